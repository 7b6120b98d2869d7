"""The events of a training. The queue actor imports this module, so it imports little."""

from dataclasses import dataclass
from typing import Any

from agefair_ray.errors import UserError


@dataclass(frozen=True)
class ProgressEvent:
    """The completed fraction of a training.

    Rank 0 sends it between reports, because `ray.train.report` synchronizes all workers.
    """

    fraction: float


@dataclass(frozen=True)
class ReportEvent:
    """The metrics that rank 0 passed to `ray.train.report`."""

    metrics: dict[str, Any]


@dataclass(frozen=True)
class FailureEvent:
    """The failure of one worker, with its exception if that is a `UserError`."""

    description: str
    user_error: UserError | None


@dataclass(frozen=True)
class CompletionEvent:
    """`Trainer.fit` has returned or raised."""

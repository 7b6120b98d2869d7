"""The schema of one entry of `stages` in a `metrics.json`."""

from typing import TypedDict


class StageTiming(TypedDict):
    """The duration of one stage.

    Attributes:
        stage: The label that the terminal shows.
        kind: The stage's key in `STAGE_VERSIONS`.
        seconds: The time that computing the output took.
        reused: Whether the output came from the cache.
    """

    stage: str
    kind: str
    seconds: float
    reused: bool

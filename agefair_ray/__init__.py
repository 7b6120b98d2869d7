"""Train and audit fair facial age estimators on Ray."""

import os
from typing import TYPE_CHECKING, Any

from agefair_ray.api import (
    adapt,
    audit,
    augment,
    demo,
    export,
    inspect,
    predict,
    run,
    scan,
    submit,
    sweep,
)
from agefair_ray.errors import StageError, UserError
from agefair_ray.log import configure_package_logger
from agefair_ray.version import VERSION

if TYPE_CHECKING:
    from agefair_ray.modeling.inference.age_model import AgeModel

__version__ = VERSION
__all__ = [
    "AgeModel",
    "StageError",
    "UserError",
    "adapt",
    "audit",
    "augment",
    "demo",
    "export",
    "inspect",
    "predict",
    "run",
    "scan",
    "submit",
    "sweep",
]

# Both libraries use the network once imported, and insightface imports both.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

configure_package_logger()


def __getattr__(name: str) -> Any:
    if name != "AgeModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agefair_ray.modeling.inference.age_model import AgeModel  # imports OpenCV and pandas

    return AgeModel

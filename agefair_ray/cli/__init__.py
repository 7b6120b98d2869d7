"""The entry point of the `agefair` command, and its exit statuses."""

import logging
import os
import sys
import warnings
from typing import NoReturn

from agefair_ray.cli.commands import app
from agefair_ray.errors import StageError, UserError, format_error_message

__all__ = ["app", "main"]

logger = logging.getLogger(__name__)

_STAGE_ERROR_EXIT_STATUS = 1
_USER_ERROR_EXIT_STATUS = 2


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. `arguments` defaults to those of the process."""
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # each image has its own thread
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # corrupt metadata in images
            app(arguments, prog_name="agefair")
    except (UserError, OSError, MemoryError) as error:
        _exit_with_error(format_error_message(error), _USER_ERROR_EXIT_STATUS)
    except StageError as error:
        _exit_with_error(str(error), _STAGE_ERROR_EXIT_STATUS)
    except ImportError as error:
        if error.name != "cv2":
            raise
        _exit_with_error(
            f"OpenCV cannot start ({error}). On a machine without a display, run: "
            "pip install --force-reinstall --no-deps opencv-python-headless",
            _USER_ERROR_EXIT_STATUS,
        )


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    logger.debug("The command failed.", exc_info=True)
    logger.error("Error: %s", message)
    sys.exit(exit_status)

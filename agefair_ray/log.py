"""Logger setup, terminal output and progress bars.

Each module logs to `logging.getLogger(__name__)`. Records of level INFO and above go to standard
error. DEBUG records, such as Ray's output and worker tracebacks, go only to `run.log` unless
`set_verbose` is on. Results go to standard output.
"""

import contextlib
import io
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

package_logger = logging.getLogger("agefair_ray")

_PROGRESS_FORMAT = "{percentage:3.0f}% of {total:,} images, {remaining} left{postfix}"
# C0 and C1 controls except tab and line feed, bidirectional overrides, and lone surrogates.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    r"""Replace each control character in `text` with its Python escape sequence.

    Example:
        >>> print(escape_control_characters("red\x1b[31m"))
        red\x1b[31m
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class EscapingFormatter(logging.Formatter):
    """A formatter that keeps control characters in users' labels and paths inert."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the formatted `record`, with its control characters escaped."""
        return escape_control_characters(super().format(record))


class _StandardErrorHandler(logging.Handler):
    """Writes to the current `sys.stderr`. `StreamHandler` would keep the one at import time."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


_terminal_handler = _StandardErrorHandler(logging.INFO)


def configure_package_logger() -> None:
    """Send the package's records to standard error, independently of the root logger."""
    _terminal_handler.setFormatter(EscapingFormatter())
    package_logger.addHandler(_terminal_handler)
    package_logger.setLevel(logging.DEBUG)  # run.log records every level
    package_logger.propagate = False


def set_verbose(is_verbose: bool) -> None:
    """Show DEBUG records on standard error if `is_verbose`, and otherwise hide them."""
    _terminal_handler.setLevel(logging.DEBUG if is_verbose else logging.INFO)


@contextlib.contextmanager
def attach_handler(handler: logging.Handler) -> Iterator[None]:
    """Add `handler` to the package logger, and remove and close it on exit."""
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        handler.close()


class _RecordBuffer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


@contextlib.contextmanager
def buffer_log_records() -> Iterator[None]:
    """Keep the records that precede a job's `run.log`. Also usable as a decorator."""
    with attach_handler(_RecordBuffer()):
        yield


def drain_buffered_records() -> list[logging.LogRecord]:
    """Return the records that `buffer_log_records` has kept, and stop keeping more."""
    records = []
    for handler in list(package_logger.handlers):
        if isinstance(handler, _RecordBuffer):
            package_logger.removeHandler(handler)
            records += handler.records
    return records


@contextlib.contextmanager
def override_log_level(level: int, *logger_names: str) -> Iterator[None]:
    """Set the loggers `logger_names` to `level`, and restore their levels on exit."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


def print_result(text: str) -> None:
    """Print `text` on standard output, with its control characters escaped."""
    print(escape_control_characters(text))


class _LoggingProgressBar(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            package_logger.info(str(self))


def create_progress_bar(label: str, total: int, initial: int = 0) -> tqdm[Any]:
    """Create a progress bar. Outside a terminal it logs a line every 30 seconds instead.

    Args:
        label: The name of the stage.
        total: The number of images that the stage processes.
        initial: The number of images that are already processed.

    Returns:
        A `tqdm` object, to be used as a context manager.
    """
    options: dict[str, Any] = {"desc": label, "total": total, "initial": initial, "leave": False}
    if sys.stderr.isatty():
        bar_format = "  {bar:24} " + _PROGRESS_FORMAT
        return tqdm(bar_format=bar_format, smoothing=0.02, delay=1, **options)
    return _LoggingProgressBar(
        bar_format="  {desc}: " + _PROGRESS_FORMAT,
        file=io.StringIO(),
        mininterval=30,
        miniters=1,
        delay=10,
        **options,
    )

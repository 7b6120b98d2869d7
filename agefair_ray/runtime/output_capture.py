"""Route Ray's output to the package logger at level DEBUG, and so to `run.log`."""

import contextlib
import logging
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any, TextIO

import ray

from agefair_ray.runtime.ray_compat import is_ray_output_thread

logger = logging.getLogger(__name__)

# `ray.train` and `ray.tune` propagate to `ray`, and `ray.data` does not.
_RAY_LOGGER_NAMES = ("ray", "ray.data")
_STANDARD_DESCRIPTORS = (1, 2)
_ANSI_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
# Ray repeats these for each new process, dataset or report, or each second of a training that has
# no dashboard. They indicate no fault.
_ROUTINE_MESSAGE = re.compile(
    "Set ray log level from environment variable"
    "|Progress bars disabled"
    "|Reporting training result"
    "|Failed to query Ray Train Controller actor state"
)


class _ThreadState(threading.local):
    is_logging = False
    is_shutting_down = False


_thread_state = _ThreadState()


def _log_ray_output(text: str) -> None:
    lines = _ANSI_COLOR_CODE.sub("", text).splitlines()
    if lines := [line for line in lines if line.strip() and not _ROUTINE_MESSAGE.search(line)]:
        logger.debug("%s", "\n".join(lines))


class _ForwardingHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _log_ray_output(f"{record.name} {record.levelname}: {logging.Formatter().format(record)}")


class _CapturingStream:
    """Logs what Ray's output threads write, and passes other threads' writes to `stream`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # In verbose mode the logger writes back to this stream, on the same thread.
        is_ray_output = is_ray_output_thread() or _thread_state.is_shutting_down
        if not is_ray_output or _thread_state.is_logging:
            return self._stream.write(text)
        _thread_state.is_logging = True
        try:
            _log_ray_output(text)
        finally:
            _thread_state.is_logging = False
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def capture_ray_loggers() -> Iterator[None]:
    """Replace the console handlers of Ray's loggers in this process, and restore them on exit."""
    forwarding_handler = _ForwardingHandler(logging.INFO)
    with contextlib.ExitStack() as stack:
        for ray_logger in map(logging.getLogger, _RAY_LOGGER_NAMES):
            stack.callback(setattr, ray_logger, "handlers", ray_logger.handlers)
            stack.callback(ray_logger.setLevel, ray_logger.level)  # `ray.init` sets it
            other_handlers = [
                handler
                for handler in ray_logger.handlers
                if isinstance(handler, logging.FileHandler)
                or not isinstance(handler, logging.StreamHandler | _ForwardingHandler)
            ]
            ray_logger.handlers = [*other_handlers, forwarding_handler]
        yield


@contextlib.contextmanager
def capture_worker_output() -> Iterator[None]:
    """Capture the worker output and the raylet errors that Ray prints in the driver."""
    stdout: Any = _CapturingStream(sys.stdout)
    stderr: Any = _CapturingStream(sys.stderr)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield


def shut_down_ray() -> None:
    """Call `ray.shutdown`, and capture the worker output that it prints on the calling thread.

    Ray withholds repeated lines for a few seconds, and prints those still pending at shutdown.
    """
    _thread_state.is_shutting_down = True
    try:
        ray.shutdown()
    finally:
        _thread_state.is_shutting_down = False


@contextlib.contextmanager
def capture_native_output() -> Iterator[None]:
    """Capture what native code and new subprocesses write to descriptors 1 and 2."""
    with tempfile.TemporaryFile() as capture_file:
        try:
            with contextlib.ExitStack() as stack:
                for descriptor in _STANDARD_DESCRIPTORS:
                    original_descriptor = os.dup(descriptor)
                    stack.callback(os.close, original_descriptor)
                    stack.callback(os.dup2, original_descriptor, descriptor)
                    os.dup2(capture_file.fileno(), descriptor)
                yield
        finally:
            capture_file.seek(0)
            _log_ray_output(capture_file.read().decode(errors="replace"))

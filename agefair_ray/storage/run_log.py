"""The `run.log` of an output directory, on a local disk or an object store."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator

from agefair_ray.log import EscapingFormatter, attach_handler, drain_buffered_records
from agefair_ray.storage import filesystem

_RECORD_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_UPLOAD_DELAY_SECONDS = 10


class _LocalLogHandler(logging.FileHandler):
    """Appends to a local file. A full disk is reported by the stage that it fails."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


class _ObjectStoreLogHandler(logging.Handler):
    """Rewrites the whole object shortly after each record, since objects cannot be appended to."""

    def __init__(self, uri: str) -> None:
        super().__init__()
        self._uri = uri
        self._chunks = [filesystem.read_bytes(uri)] if filesystem.is_file(uri) else []
        self._upload_timer: threading.Timer | None = None
        self._upload_lock = threading.Lock()
        self._uploaded_chunk_count = len(self._chunks)

    def emit(self, record: logging.LogRecord) -> None:
        self._chunks.append(f"{self.format(record)}\n".encode())
        if self._upload_timer is None:
            self._upload_timer = threading.Timer(_UPLOAD_DELAY_SECONDS, self.flush)
            self._upload_timer.daemon = True
            self._upload_timer.start()

    def flush(self) -> None:
        # A failed upload must not fail the job. The next one includes the same records.
        with self._upload_lock, contextlib.suppress(OSError):
            self._upload_timer = None
            if len(self._chunks) > self._uploaded_chunk_count:
                chunks = list(self._chunks)
                filesystem.write_bytes(self._uri, b"".join(chunks))
                self._uploaded_chunk_count = len(chunks)

    def close(self) -> None:
        if upload_timer := self._upload_timer:
            upload_timer.cancel()
        self.flush()
        super().close()


@contextlib.contextmanager
def open_run_log(location: str) -> Iterator[None]:
    """Append the package's records of every level to `location`, buffered ones first.

    Args:
        location: A local path in an existing directory, or a URI.

    Example:
        >>> import tempfile
        >>> with tempfile.NamedTemporaryFile("r") as file:
        ...     with open_run_log(file.name):
        ...         logging.getLogger("agefair_ray").debug("Retrying")
        ...     print(file.read())
        2... DEBUG agefair_ray: Retrying
    """
    handler: logging.Handler
    if filesystem.is_remote(location):
        handler = _ObjectStoreLogHandler(location)
    else:
        handler = _LocalLogHandler(location, encoding="utf-8")
    handler.setFormatter(EscapingFormatter(_RECORD_FORMAT))
    for record in drain_buffered_records():
        handler.handle(record)
    with attach_handler(handler):
        yield

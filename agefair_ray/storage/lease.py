"""A single-writer lease on a directory, for storage that has no locks.

Each writer periodically increments a heartbeat counter in its own lease file. A lease expires when
its process has exited, or when its counter does not advance for `LEASE_TIMEOUT_SECONDS`.
"""

import contextlib
import itertools
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 2.0
LEASE_TIMEOUT_SECONDS = 30.0

# A newer lease must send more heartbeats to count as active, so that of two processes that start
# together, only the newer one fails.
_OLDER_LEASE_HEARTBEAT_COUNT = 1
_NEWER_LEASE_HEARTBEAT_COUNT = 3
_PID_NAMESPACE_LINK = "/proc/self/ns/pid"


@contextlib.contextmanager
def acquire_lease(lease_directory: str, output_directory: str) -> Iterator[None]:
    """Hold the exclusive right to write to `output_directory` for the duration of the block.

    Args:
        lease_directory: The directory that stores the lease files of all writers.
        output_directory: The protected directory. It is used only in the error message.

    Yields:
        `None`, once every other lease has been released or has expired.

    Raises:
        UserError: Another process holds an active lease.
    """
    # The timestamp makes the file names sort by age.
    lease_path = filesystem.join_path(lease_directory, f"{time.time_ns()}-{uuid.uuid4().hex}.json")
    holder = {"host": socket.gethostname(), "processes": _get_pid_namespace(), "pid": os.getpid()}
    stop_event = threading.Event()

    def send_heartbeats() -> None:
        for heartbeat_count in itertools.count(1):
            if stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
                return
            with contextlib.suppress(OSError):  # the main thread's writes report a full disk
                filesystem.write_json(lease_path, holder | {"beat": heartbeat_count})

    filesystem.write_json(lease_path, holder | {"beat": 0})
    heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
    heartbeat_thread.start()
    try:
        for other_path in filesystem.list_files(lease_directory):
            if other_path == lease_path or not other_path.endswith(".json"):
                continue
            if other_path < lease_path:
                _wait_for_lease_expiry(other_path, output_directory, _OLDER_LEASE_HEARTBEAT_COUNT)
            else:
                _wait_for_lease_expiry(other_path, output_directory, _NEWER_LEASE_HEARTBEAT_COUNT)
        yield
    finally:
        stop_event.set()
        heartbeat_thread.join()
        filesystem.remove_file(lease_path)


def _wait_for_lease_expiry(lease_path: str, output_directory: str, heartbeat_count: int) -> None:
    """Remove the lease once it expires, or raise `UserError` after `heartbeat_count` heartbeats."""
    # A missing file is a released lease. Invalid JSON is one that a power failure truncated.
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
        lease = filesystem.read_json(lease_path)
        holder_name = f"process {lease['pid']} on {lease['host']}"
        is_remote_process = lease["processes"] != _get_pid_namespace()
        if is_remote_process or _is_process_running(lease["pid"]):
            logger.info("Checking whether %s still uses this directory...", holder_name)
            deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                if filesystem.read_json(lease_path)["beat"] >= lease["beat"] + heartbeat_count:
                    raise UserError(
                        f"Another run ({holder_name}) is writing to {output_directory}. Wait for "
                        "it to end, or choose another --out."
                    )
                time.sleep(HEARTBEAT_INTERVAL_SECONDS / 4)
    filesystem.remove_file(lease_path)


def _get_pid_namespace() -> str:
    """Identify this PID namespace. Containers may have the same host name but different PIDs."""
    if not os.path.exists(_PID_NAMESPACE_LINK):
        return f"{socket.gethostname()} False"  # the value that lease files store outside Linux
    return f"{socket.gethostname()} {os.readlink(_PID_NAMESPACE_LINK)}"


def _is_process_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True

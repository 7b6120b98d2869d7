"""Mutual exclusion and expiry of the single-writer lease."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agefair_ray import UserError
from agefair_ray.storage import lease


@pytest.fixture(autouse=True)
def short_lease_timeouts(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 1.5)


@pytest.fixture(scope="module")
def stale_lease(tmp_path_factory):
    """The content of the lease file of a process that exited without releasing it."""
    lease_directory = tmp_path_factory.mktemp("leases")
    script = (
        "import os\n"
        "from agefair_ray.storage.lease import acquire_lease\n"
        f"with acquire_lease({str(lease_directory)!r}, 'out'):\n"
        "    os._exit(0)\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    (lease_path,) = lease_directory.iterdir()
    return json.loads(lease_path.read_text())


def try_holding_lease(lease_directory, duration_seconds=1):
    try:
        with lease.acquire_lease(str(lease_directory), "out"):
            time.sleep(duration_seconds)
    except UserError:
        return False
    return True


def test_exactly_one_concurrent_writer_acquires_lease(tmp_path):
    with ThreadPoolExecutor(3) as executor:
        assert sum(executor.map(try_holding_lease, [tmp_path] * 3)) == 1
    assert not list(tmp_path.iterdir())


def test_released_lease_can_be_acquired_again(tmp_path):
    for _ in range(2):
        assert try_holding_lease(tmp_path, duration_seconds=0)
        assert not list(tmp_path.iterdir())


def test_lease_expires_when_local_process_exits(tmp_path, capsys, stale_lease):
    lease_path = tmp_path / "0-stale.json"
    lease_path.write_text(json.dumps(stale_lease))
    with lease.acquire_lease(str(tmp_path), "out"):
        assert capsys.readouterr().err == ""
        assert not lease_path.exists()


def test_remote_lease_expires_after_timeout(tmp_path, capsys, stale_lease):
    lease_path = tmp_path / "0-stale.json"
    lease_path.write_text(json.dumps(stale_lease | {"processes": "another machine"}))
    start_time = time.monotonic()
    with lease.acquire_lease(str(tmp_path), "out"):
        assert time.monotonic() - start_time >= lease.LEASE_TIMEOUT_SECONDS
        assert "Checking whether" in capsys.readouterr().err
        assert not lease_path.exists()

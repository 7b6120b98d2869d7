import logging
import os

import pytest
from pyarrow import fs

from agefair_ray.log import buffer_log_records
from agefair_ray.storage import filesystem
from agefair_ray.storage.run_log import open_run_log

logger = logging.getLogger("agefair_ray.example")


@pytest.fixture(params=["local", "object_store"])
def log_location(request, tmp_path, monkeypatch):
    if request.param == "local":
        return str(tmp_path / "run.log")
    bucket_root = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    (tmp_path / "bucket").mkdir()
    monkeypatch.setattr(filesystem, "get_file_system", lambda root: bucket_root)
    return "s3://bucket/run.log"


def read_messages(location):
    lines = filesystem.read_bytes(location).decode().splitlines()
    return [line.partition("agefair_ray.example: ")[2] for line in lines]


def test_run_log_appends_buffered_and_debug_records(log_location, capsys):
    with buffer_log_records():
        logger.info("preflight")
        with open_run_log(log_location):
            logger.debug("label \x1b[31m")
    logger.info("between jobs")
    with open_run_log(log_location):
        logger.warning("rerun")
    assert read_messages(log_location) == ["preflight", r"label \x1b[31m", "rerun"]
    assert capsys.readouterr().err == "preflight\nbetween jobs\nrerun\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_does_not_fail_logging(capsys):
    with open_run_log("/dev/full"):
        logger.info("progress")
    assert capsys.readouterr().err == "progress\n"

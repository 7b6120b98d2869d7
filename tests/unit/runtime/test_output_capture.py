"""Routing of Ray's output to `run.log`."""

import sys

import ray

from agefair_ray.runtime.output_capture import capture_worker_output, shut_down_ray
from agefair_ray.storage.run_log import open_run_log


def test_lines_that_ray_flushes_at_shutdown_go_only_to_run_log(monkeypatch, capsys, tmp_path):
    pending_line = "(raylet) file_system_monitor.cc:116: [repeated 2x across cluster]"
    monkeypatch.setattr(ray, "shutdown", lambda: print(pending_line, file=sys.stderr))
    with open_run_log(str(tmp_path / "run.log")), capture_worker_output():
        shut_down_ray()
        print("host program output", file=sys.stderr)
    assert capsys.readouterr().err == "host program output\n"
    assert pending_line in (tmp_path / "run.log").read_text()

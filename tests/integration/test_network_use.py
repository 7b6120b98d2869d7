"""Imports use no network, and the network isolation helper detects a command that does."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers.network_isolation import build_isolation_prefix, has_namespace_support

# The hook stops each attempt before it is made. Libraries may swallow the error, so it prints too.
IMPORT_SCRIPT = """
import sys

def block_network_access(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        print(event, arguments)
        raise OSError("no network in this test")

sys.addaudithook(block_network_access)
import agefair_ray, insightface
import agefair_ray.workflows.training_run, agefair_ray.modeling.inference.onnx_export
"""


def test_imports_open_no_network_connection():
    environment = {name: value for name, value in os.environ.items() if "ALBUMENT" not in name}
    command = [sys.executable, "-c", IMPORT_SCRIPT]
    assert subprocess.check_output(command, env=environment, text=True) == ""


@pytest.mark.skipif(not has_namespace_support(), reason="needs network namespaces")
def test_isolation_report_records_listener_and_unroutable_connection(tmp_path):
    # The address is reserved for documentation, and the namespace has no route to anywhere.
    script = """import socket, time
server = socket.create_server(("", 0))
socket.socket().connect_ex(("192.0.2.1", 9))
time.sleep(0.6)"""
    subprocess.run(
        [*build_isolation_prefix(tmp_path / "report"), sys.executable, "-c", script], check=True
    )
    report = json.loads((tmp_path / "report").read_text())
    assert report["listening"] == ["0.0.0.0"]
    assert report["attempts"] > 0

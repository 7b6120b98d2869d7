"""A Ray head node with a job server and two one-CPU nodes, on loopback, with token authentication.

The cluster runs in a subprocess, because Ray's settings persist for the life of a process.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import psutil

_OBJECT_STORE_BYTE_COUNT = 200 * 2**20
# Distinguishes the subprocess's responses from what Ray prints on the same standard output.
_RESPONSE_PREFIX = "response "


class LoopbackCluster:
    """A client of the subprocess that runs `serve_cluster_requests`.

    Attributes:
        address: The address for `ray.init`.
        job_server_url: The address for `agefair submit`.
        environment: The environment variables with which a process can connect to the cluster.
    """

    def __init__(self, process, token):
        self._process = process
        self.address, self.job_server_url = self._read_response()
        self.environment = os.environ | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def find_worker_processes(self, title_prefix):
        """Return the cluster's processes whose title starts with `title_prefix`."""
        matches = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(title_prefix):
                    matches.append(process)
        return matches

    def remove_worker_node(self, worker):
        """Kill the node that runs the process `worker`."""
        self._send_request(worker.ppid())

    def add_node(self):
        """Start another one-CPU node."""
        self._send_request(None)

    def _send_request(self, raylet_pid):
        print(json.dumps(raylet_pid), file=self._process.stdin, flush=True)
        self._read_response()

    def _read_response(self):
        line = next(line for line in self._process.stdout if line.startswith(_RESPONSE_PREFIX))
        return json.loads(line.removeprefix(_RESPONSE_PREFIX))


@contextlib.contextmanager
def start_loopback_cluster(variables):
    """Yield a `LoopbackCluster` whose processes have the extra environment `variables`."""
    token = secrets.token_hex(16)
    environment = os.environ | variables | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    with subprocess.Popen(
        [sys.executable, __file__],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield LoopbackCluster(process, token)


def find_free_port():
    """Return a loopback port that no process listens on."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def serve_cluster_requests():
    """Run the cluster until standard input closes.

    Each input line is JSON: a raylet's process id removes its node, and `null` adds a node.
    """
    from ray.cluster_utils import Cluster

    job_server_port = find_free_port()
    node_options = {
        "num_gpus": 0,
        "object_store_memory": _OBJECT_STORE_BYTE_COUNT,
        "node_ip_address": "127.0.0.1",
    }
    cluster = Cluster()
    try:
        cluster.add_node(
            num_cpus=0,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=job_server_port,
            dashboard_agent_listen_port=find_free_port(),
            **node_options,
        )
        for _ in range(2):
            cluster.add_node(num_cpus=1, **node_options)
        _write_response([cluster.address, f"http://127.0.0.1:{job_server_port}"])
        for raylet_pid in map(json.loads, sys.stdin):
            if raylet_pid is None:
                cluster.add_node(num_cpus=1, **node_options)
            else:
                nodes_by_raylet_pid = {
                    node.all_processes["raylet"][0].process.pid: node
                    for node in cluster.worker_nodes
                }
                cluster.remove_node(nodes_by_raylet_pid[raylet_pid], allow_graceful=False)
            _write_response(None)
    finally:
        cluster.shutdown()


def _write_response(value):
    print(_RESPONSE_PREFIX + json.dumps(value), flush=True)


if __name__ == "__main__":
    from agefair_ray.runtime.ray_compat import configure_loopback_environment
    from agefair_ray.runtime.session import WORKER_ENVIRONMENT

    with configure_loopback_environment() as home_directory:
        os.environ.update(WORKER_ENVIRONMENT, HOME=home_directory)
        serve_cluster_requests()

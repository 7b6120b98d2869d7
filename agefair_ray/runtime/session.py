"""Connect to Ray or start it, and restore the process's global state on exit."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import ray
import ray.data

from agefair_ray.config.schema import ResourceSettings
from agefair_ray.errors import UserError
from agefair_ray.runtime.cluster import detect_hardware
from agefair_ray.runtime.data import create_data_context
from agefair_ray.runtime.environment import override_environment
from agefair_ray.runtime.output_capture import (
    capture_native_output,
    capture_ray_loggers,
    capture_worker_output,
    shut_down_ray,
)
from agefair_ray.runtime.ray_compat import TRAIN_ENVIRONMENT, configure_loopback_environment

logger = logging.getLogger(__name__)

# Ray caches its token for the life of the process, so every start must use the same one.
_AUTH_TOKEN = secrets.token_hex(32)
_LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")

WORKER_ENVIRONMENT = TRAIN_ENVIRONMENT | {
    # By default glibc returns each step's activations to the kernel, and page-faults them back in.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    # Ray Train runs the training function in a thread, and those two apply to the main arena only.
    "MALLOC_ARENA_MAX": "1",
    # On a busy machine, torch's idle threads would spin on the cores that its other threads need.
    "GOMP_SPINCOUNT": "3000",
}


class RaySession(contextlib.ExitStack):
    """A context manager for the Ray that a job uses.

    It uses the caller's Ray if one is running, or else the cluster at `address`. Without either,
    `start` starts a local Ray, so a job whose stages are all cached starts none.

    Args:
        settings: Limits on the CPUs and GPUs to use.
        address: The address of a Ray cluster. `None` or `"local"` selects this machine.

    Attributes:
        hardware: The CPUs and GPUs that the job may use. It is set on entry.

    Raises:
        UserError: On entry, if the cluster is unreachable or has too few CPUs or GPUs.
    """

    def __init__(self, settings: ResourceSettings, address: str | None = None) -> None:
        super().__init__()
        self._settings, self._address = settings, address

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(capture_ray_loggers())
            if self._address and self._address != "local" and not ray.is_initialized():
                stack.enter_context(_connect_to_cluster(self._address))
            self.hardware = detect_hardware(self._settings)
            self.push(stack.pop_all())
        return self

    @property
    def is_single_machine(self) -> bool:
        """Whether every node has a loopback address."""
        return all(node["NodeManagerAddress"] in _LOOPBACK_ADDRESSES for node in ray.nodes())

    def start(self) -> None:
        """Start a local Ray unless one is running, and apply the package's `DataContext`."""
        if not ray.is_initialized():
            cpu_count, gpu_count = self.hardware.cpu_count, int(self.hardware.gpu_count)
            self.enter_context(start_local_ray(cpu_count, gpu_count))
        self.enter_context(ray.data.DataContext.current(create_data_context()))


@contextlib.contextmanager
def start_local_ray(cpu_count: int, gpu_count: int) -> Iterator[None]:
    """Run a Ray on this machine that listens on loopback only, until the context exits.

    Args:
        cpu_count: The number of CPUs that Ray may schedule.
        gpu_count: The number of GPUs that Ray may schedule.
    """
    # Workers need the real home directory, for their credentials.
    runtime_env = {"env_vars": {"HOME": str(Path.home())}}
    with (
        configure_loopback_environment() as home_directory,
        override_environment(WORKER_ENVIRONMENT),
        capture_worker_output(),
    ):
        os.environ.setdefault("RAY_AUTH_TOKEN", _AUTH_TOKEN)
        # At Ray's default niceness of 15, workers get almost no CPU time on a busy machine.
        os.environ.setdefault("RAY_worker_niceness", "0")
        try:
            with override_environment({"HOME": home_directory}):
                _init_ray(
                    address="local",
                    num_cpus=cpu_count,
                    num_gpus=gpu_count,
                    include_dashboard=False,
                    runtime_env=runtime_env,
                )
            yield
        finally:
            shut_down_ray()


@contextlib.contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    if address.startswith(("http://", "https://")):
        raise UserError("That address is a job server's. Send the job there with `agefair submit`.")
    if "@" in address:
        raise UserError("Give a cluster's token in RAY_AUTH_TOKEN, not in its address.")
    with capture_worker_output():
        try:
            _init_ray(address=address, runtime_env={"env_vars": WORKER_ENVIRONMENT})
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from error
        try:
            yield
        finally:
            shut_down_ray()


def _init_ray(**options: Any) -> None:
    # Ray Data's own actors make Ray's C++ core print a harmless error on the driver's descriptor 2.
    core_log_level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with override_environment({"RAY_BACKEND_LOG_LEVEL": core_log_level}), capture_native_output():
        ray.init(log_to_driver=True, **options)
    logger.debug("Ray %s has the resources %s", ray.__version__, ray.cluster_resources())

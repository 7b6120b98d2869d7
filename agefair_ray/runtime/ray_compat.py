"""Every use of a private or undocumented Ray API, each with the reason that it is needed.

pyproject.toml pins Ray's minor release because of this module. Run `make faults` before moving
the pin.
"""

import contextlib
import os
import site
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray.data._internal.execution.execution_callback import ExecutionCallback

from agefair_ray.runtime.environment import override_environment

HEAD_NODE_RESOURCE = "node:__internal_head__"
"""The only marker of the head node that every cluster has. Node labels are optional."""

TRAIN_ENVIRONMENT = {
    # The controller detects the end of a training only when it polls, by default every 2 seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
"""Ray Train settings that have no argument in its public configuration classes."""

_OUTPUT_THREAD_NAMES = ("ray_listen_error_messages", "ray_print_logs")


def get_container_cpu_limit() -> int:
    """Return the CPU count that Ray would detect. Its public API reports it only after start."""
    return int(get_num_cpus())


def is_ray_output_thread() -> bool:
    """Return whether the current thread is one on which Ray prints worker and raylet output.

    Ray prints that output directly to `sys.stdout` and `sys.stderr`, and has no option to send it
    to a logger. The thread's name is the only way to tell it from the host program's output.
    """
    return threading.current_thread().name in _OUTPUT_THREAD_NAMES


@contextlib.contextmanager
def configure_loopback_environment() -> Iterator[str]:
    """Make Ray processes that start in this context bind to loopback and contact no other host.

    Ray has no public option for either: it binds to every interface on Linux, and it queries the
    cloud metadata addresses even when usage statistics are disabled.

    Yields:
        The directory that must be `HOME` while Ray's processes start.
    """
    loopback_interface = "lo" if os.uname().sysname == "Linux" else "lo0"
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://none",  # a dashboard would report the opt-out
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "GLOO_SOCKET_IFNAME": loopback_interface,
        "NCCL_SOCKET_IFNAME": loopback_interface,
        # The job has a runtime environment, so Ray could not use workers that it prestarted.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # One machine has no preemptible node, and the watcher is one more process per training.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    # Ray reads ENABLE_RAY_CLUSTERS_ENV_VAR on import, which a library caller may have done.
    was_cluster_enabled = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with (
            tempfile.TemporaryDirectory(prefix="agefair-") as home_directory,
            override_environment(variables),
        ):
            # Ray skips the metadata queries if its home directory contains this file.
            Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
            yield home_directory
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_cluster_enabled


def iter_block_references(dataset: Any) -> Iterator[tuple[list[ray.ObjectRef[pa.Table]], int]]:
    """Execute `dataset`, and yield references to its blocks with their total row count.

    `Dataset.materialize` reports no progress to its caller, and `iter_batches` would copy every
    block to the driver.
    """
    for bundle in dataset.iter_internal_ref_bundles():
        yield list(bundle.block_refs), bundle.num_rows() or 0


def kill_actors_on_failure(context: Any) -> None:
    """Make datasets that are created under `context` kill their actors if they fail.

    Ray Data only drops its handles, which the failed tasks still reference. The actors would then
    hold their CPUs and GPUs until the driver exits, and a later stage would wait forever.
    """
    if _ForcedShutdownCallback not in context.custom_execution_callback_classes:
        context.custom_execution_callback_classes = [
            *context.custom_execution_callback_classes,
            _ForcedShutdownCallback,
        ]


class _ForcedShutdownCallback(ExecutionCallback):
    def before_execution_starts(self, executor: Any) -> None:
        # A weak reference, since a cycle would delay the release of the executor's blocks.
        original_shutdown: Any = weakref.WeakMethod(executor.shutdown)

        def shut_down_executor(force: bool, exception: BaseException | None = None) -> None:
            if shutdown := original_shutdown():
                shutdown(force=force or exception is not None, exception=exception)

        executor.shutdown = shut_down_executor


def get_data_parallel_trainer_class() -> Any:
    """Return the base class of `TorchTrainer`, which `ray.train` does not export.

    `TorchTrainer` makes the driver and the controller import torch, which takes seconds in each.
    """
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def create_controller_handle_callback(event_queue: Any) -> Any:
    """Return a Ray Train callback that puts the controller's actor handle into `event_queue`.

    `abort_training` needs the handle. Ray Train has no public way to cancel a run: its SIGINT
    handler works only on the main thread and exits with status 0, and a stop flag cannot reach
    workers that are still waiting to be scheduled.
    """
    from ray.train.v2._internal.execution.callback import ControllerCallback

    class ControllerHandleCallback(ControllerCallback):
        def after_controller_start(self, train_run_context: Any) -> None:
            event_queue.put(ray.get_runtime_context().current_actor)

    return ControllerHandleCallback()


def abort_training(controller: ray.actor.ActorHandle[Any], timeout_seconds: float) -> None:
    """Stop the workers of the Ray Train `controller`, waiting at most `timeout_seconds`."""
    with contextlib.suppress(ray.exceptions.RayError):  # the controller exits during the call
        ray.get(controller.abort.remote(), timeout=timeout_seconds)

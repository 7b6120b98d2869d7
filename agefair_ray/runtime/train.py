"""The Ray Train adapter: run a training function with retries, and stream its events."""

import contextlib
import logging
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import ray
import ray.train
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agefair_ray.config.schema import ResourceSettings
from agefair_ray.errors import StageError, UserError
from agefair_ray.runtime import ray_compat
from agefair_ray.runtime.cluster import detect_hardware
from agefair_ray.runtime.resource_plan import WorkerPoolSpec
from agefair_ray.runtime.training_events import (
    CompletionEvent,
    FailureEvent,
    ProgressEvent,
    ReportEvent,
)

logger = logging.getLogger(__name__)

MAX_FAILURES = 5
"""The number of worker failures after each of which a training resumes from its checkpoint."""

# Each attempt to schedule the workers waits a minute, so a cloud has 30 minutes to add nodes.
_MAX_SCHEDULING_ATTEMPTS = 30
_POLL_INTERVAL_SECONDS = 5
_CAPACITY_TIMEOUT_SECONDS = 60
_ABORT_TIMEOUT_SECONDS = 20


class _EventForwardingCallback(ray.train.UserCallback):
    """Sends reports and worker exceptions from the controller to the driver."""

    def __init__(self, event_queue: Queue) -> None:
        self._event_queue = event_queue

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        self._event_queue.put(ReportEvent(metrics[0]))

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for rank, error in worker_exceptions.items():
            description = "".join(traceback.format_exception_only(error)).strip()
            user_error = error if isinstance(error, UserError) else None
            self._event_queue.put(FailureEvent(f"rank {rank}: {description}", user_error))


@contextlib.contextmanager
def start_training(
    train_function: Callable[[Queue], None],
    *,
    label: str,
    pool: WorkerPoolSpec,
    checkpoint_directory: str,
    is_single_machine: bool,
) -> Iterator[Iterator[ProgressEvent | ReportEvent]]:
    """Start a Ray Train run. Leaving the context before the run ends aborts it.

    Args:
        train_function: Runs on each worker. It is passed a queue for `ProgressEvent`s.
        label: The stage's name, for errors.
        pool: The number of workers, and the resources of each.
        checkpoint_directory: A run with the same directory resumes from its last checkpoint.
        is_single_machine: Whether the workers can rendezvous through a local file.

    Yields:
        An iterator over the run's events, which ends when the run succeeds.

    Raises:
        UserError: If a worker raised one, or the cluster can no longer schedule `pool`.
        StageError: If the workers failed more than `MAX_FAILURES` times.
    """
    controllers: list[ray.actor.ActorHandle[Any]] = []
    fit_errors: list[Exception] = []

    def fit_trainer() -> None:
        try:
            trainer.fit()
        except Exception as error:
            fit_errors.append(error)
        with contextlib.suppress(Exception):  # after an abort, the queue and Ray may be shut down
            event_queue.put(CompletionEvent())

    def iter_worker_events() -> Iterator[ProgressEvent | ReportEvent]:
        for event in _iter_events(event_queue, pool):
            match event:
                case ray.actor.ActorHandle():
                    controllers.append(event)
                case FailureEvent(user_error=UserError() as error):
                    raise error  # a retry would fail in the same way
                case FailureEvent(description=description):
                    logger.debug("%s: a worker failed, on %s", label, description)
                case _:
                    yield event
        controllers.clear()
        if fit_errors:
            _raise_training_error(label, fit_errors[0])

    with _create_event_queue() as event_queue, tempfile.TemporaryDirectory() as temporary_directory:
        rendezvous_directory = temporary_directory if is_single_machine else None
        trainer = _create_trainer(
            train_function, event_queue, pool, checkpoint_directory, rendezvous_directory
        )
        logger.debug("%s on %d workers of %s", label, pool.worker_count, pool)
        # On the main thread, Ray Train would turn Ctrl-C into exit status 0.
        threading.Thread(target=fit_trainer, daemon=True).start()
        try:
            yield iter_worker_events()
        finally:
            for controller in controllers:
                ray_compat.abort_training(controller, _ABORT_TIMEOUT_SECONDS)


def _create_trainer(
    train_function: Callable[[Queue], None],
    event_queue: Queue,
    pool: WorkerPoolSpec,
    checkpoint_directory: str,
    rendezvous_directory: str | None,
) -> Any:
    use_gpu = pool.gpus_per_worker > 0
    resources_per_worker = {"CPU": pool.cpus_per_worker}
    if use_gpu:
        resources_per_worker["GPU"] = pool.gpus_per_worker
    backend_config = ray.train.BackendConfig()  # one worker needs no process group, and no torch
    if pool.worker_count > 1:
        from agefair_ray.runtime.torch_backend import create_backend_config

        backend_config = create_backend_config("nccl" if use_gpu else "gloo", rendezvous_directory)
    # mypy resolves the names in `ray.train` to the deprecated v1 classes.
    train_api: Any = ray.train
    storage_path, _, run_name = checkpoint_directory.rpartition("/")
    return ray_compat.get_data_parallel_trainer_class()(
        lambda: train_function(event_queue),
        backend_config=backend_config,
        scaling_config=ray.train.ScalingConfig(
            num_workers=pool.worker_count,
            use_gpu=use_gpu,
            resources_per_worker=resources_per_worker,
        ),
        run_config=train_api.RunConfig(
            name=run_name,
            storage_path=storage_path,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=train_api.FailureConfig(
                max_failures=MAX_FAILURES, controller_failure_limit=_MAX_SCHEDULING_ATTEMPTS
            ),
            callbacks=[
                _EventForwardingCallback(event_queue),
                ray_compat.create_controller_handle_callback(event_queue),
            ],
        ),
    )


@contextlib.contextmanager
def _create_event_queue() -> Iterator[Queue]:
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    event_queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": driver_node})
    try:
        yield event_queue
    finally:
        event_queue.shutdown(force=True)


def _iter_events(event_queue: Queue, pool: WorkerPoolSpec) -> Iterator[Any]:
    last_capacity_time = time.monotonic()
    while True:
        try:
            event = event_queue.get(timeout=_POLL_INTERVAL_SECONDS)
        except Empty:
            if _has_capacity(pool):
                last_capacity_time = time.monotonic()
            elif time.monotonic() - last_capacity_time > _CAPACITY_TIMEOUT_SECONDS:
                raise UserError(
                    f"The cluster can no longer schedule {pool.worker_count} training workers of "
                    f"{pool}. Rerun the command to resume from the last checkpoint on the "
                    "remaining nodes."
                ) from None
            continue
        if isinstance(event, CompletionEvent):
            return
        last_capacity_time = time.monotonic()
        yield event


def _has_capacity(pool: WorkerPoolSpec) -> bool:
    try:
        hardware = detect_hardware(ResourceSettings())
    except UserError:  # the cluster has no CPU left
        return False
    return hardware.count_schedulable_workers(pool) >= pool.worker_count


def _raise_training_error(label: str, error: Exception) -> None:
    if not isinstance(error, ray.train.TrainingFailedError):
        raise error
    logger.debug("%s failed: %s", label, str(error))
    cause = str(error).strip().splitlines()[-1].rstrip(".")
    retries = (
        f" after {MAX_FAILURES} retries" if isinstance(error, ray.train.WorkerGroupError) else ""
    )
    raise StageError(
        f"{label} failed{retries}: {cause}. Rerun the command to resume from the last checkpoint. "
        "If memory ran out, lower training.batch_size."
    ) from error

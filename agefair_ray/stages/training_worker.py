"""The training function that runs on each Ray Train worker."""

import errno
import os
import tempfile
import time
import zipfile
from typing import Any

import ray
import ray.train
import safetensors.torch
import torch
from ray.util.queue import Queue

from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.onnx_graph import serialize_network
from agefair_ray.modeling.training.gap_constraint import GapConstraint
from agefair_ray.modeling.training.trainer import Trainer
from agefair_ray.runtime.training_events import ProgressEvent
from agefair_ray.runtime.worker_setup import configure_worker
from agefair_ray.stages.training_job import HISTORY_FILE_NAME, TrainingJob
from agefair_ray.storage import filesystem

_STATE_FILE_NAME = "state.pt"
_PROGRESS_INTERVAL_SECONDS = 0.5


def run_training_worker(job: TrainingJob, event_queue: Queue) -> None:
    """Train from the latest checkpoint, and report each epoch with `ray.train.report`.

    Args:
        job: The network, settings and examples.
        event_queue: Receives rank 0's progress within an epoch.

    Raises:
        UserError: If the disk is full, the loss diverges or the assigned GPU is unusable.
    """
    try:
        _train_and_report(job, event_queue)
    except OSError as error:
        if os.strerror(errno.ENOSPC) not in str(error):  # Arrow's errors have no errno
            raise
        raise UserError(
            f"{error} Free some space and run again, to resume from the last checkpoint."
        ) from error


def is_checkpoint_intact(path: str) -> bool:
    """Verify the CRC-32 checksums that `torch.save` writes and `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False


def _train_and_report(job: TrainingJob, event_queue: Queue) -> None:
    device_config = configure_worker(job.pool, job.precision)
    torch.set_num_threads(device_config.thread_count)
    training_examples, validation_examples = ray.get(job.examples)
    initial_state, gap_constraint = None, None
    if job.initial_weights_path:
        initial_state = safetensors.torch.load(filesystem.read_bytes(job.initial_weights_path))
    if job.fairness:
        gap_constraint = GapConstraint(training_examples, job.fairness, job.settings.epochs)
    trainer = Trainer(
        job.network_spec,
        job.settings,
        job.seed,
        device_config,
        initial_state,
        is_classification=job.is_classification,
        gap_constraint=gap_constraint,
    )
    _restore_checkpoint(trainer)
    last_progress_time = 0.0

    def send_progress(fraction: float) -> None:
        nonlocal last_progress_time
        if trainer.rank == 0 and time.monotonic() - last_progress_time > _PROGRESS_INTERVAL_SECONDS:
            event_queue.put(ProgressEvent(fraction))
            last_progress_time = time.monotonic()

    # A CPU worker's cores all run the network. A GPU worker's cores are free to decode images.
    loader_process_count = max(1, job.pool.threads_per_worker - 2) if device_config.is_gpu else 0
    for epoch_metrics in trainer.fit(
        training_examples,
        validation_examples,
        loader_process_count=loader_process_count,
        on_progress=send_progress,
    ):
        # The history lets the driver see the epochs before a resumption.
        metrics = {**epoch_metrics, "history": list(trainer.history)}
        if epoch_metrics["epoch"] < job.settings.epochs:
            _report_with_checkpoint(metrics, trainer)
            continue
        # The stage output replaces the last checkpoint, which would also hold the optimizer state.
        if trainer.rank == 0:
            weights = serialize_network(job.network_spec, trainer.best_weights)
            weights.write_files(job.output.directory)
            filesystem.write_json(job.output.get_path(HISTORY_FILE_NAME), trainer.history)
        ray.train.report(metrics)


def _restore_checkpoint(trainer: Trainer) -> None:
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as directory:
            state_path = os.path.join(directory, _STATE_FILE_NAME)
            if is_checkpoint_intact(state_path):
                trainer.load_state_dict(torch.load(state_path, "cpu", weights_only=True))


def _report_with_checkpoint(metrics: dict[str, Any], trainer: Trainer) -> None:
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if trainer.rank == 0:
            with open(os.path.join(directory, _STATE_FILE_NAME), "wb") as file:
                torch.save(trainer.state_dict(), file)
            checkpoint = ray.train.Checkpoint.from_directory(directory)
        ray.train.report(metrics, checkpoint)

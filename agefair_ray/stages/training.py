"""Stage: train one model with Ray Train. This is the driver's side."""

import contextlib
import functools
import gc
import logging
from collections.abc import Callable, Iterable

import pandas as pd
import ray
from ray.util.queue import Queue

from agefair_ray.config.stage_graph import get_stage_settings
from agefair_ray.data.augmentation.examples import compute_examples_hash, get_group_index_columns
from agefair_ray.log import create_progress_bar
from agefair_ray.modeling.spec import ONNX_GRAPH_FILE_NAME, WEIGHTS_FILE_NAME
from agefair_ray.modeling.training.sampling import compute_epoch_length, select_training_columns
from agefair_ray.runtime.train import start_training
from agefair_ray.runtime.training_events import ProgressEvent, ReportEvent
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.training_job import HISTORY_FILE_NAME, TrainingJob
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import STAGE_VERSIONS, StageOutput

logger = logging.getLogger(__name__)

type History = list[dict[str, float]]
"""The metrics of each completed epoch."""


def train_model(
    context: StageContext,
    model_name: str,
    training_examples: pd.DataFrame,
    validation_examples: pd.DataFrame,
    initial_weights: StageOutput | None,
    *,
    is_classification: bool = False,
    on_epoch: Callable[[History], None] = lambda history: None,
) -> StageOutput:
    """Train a network, resuming from the checkpoint of an interrupted attempt.

    Args:
        context: The stage context.
        model_name: The name that the log shows.
        training_examples: With group index columns, they are trained under the gap constraint.
        validation_examples: They select the best epoch.
        initial_weights: The output of `fetch_initial_weights`, or `None` for random weights.
        is_classification: Whether the `age` column holds class indices.
        on_epoch: Called with the history after each epoch. If it raises, the training is aborted.

    Returns:
        A stage output with the best epoch's weights and `history.json`.

    Raises:
        UserError: If a worker raised one, or the cluster can no longer schedule the workers.
        StageError: If the workers still fail after the retries.
    """
    config, label = context.config, f"Training {model_name}"
    is_constrained = bool(get_group_index_columns(training_examples))
    cache_inputs = [
        get_stage_settings("constrained_training" if is_constrained else "training", config),
        context.network_spec.model_dump(),
        initial_weights.content_hash if initial_weights else None,
        is_classification,
        compute_examples_hash(training_examples),
        compute_examples_hash(validation_examples),
    ]
    run_name = filesystem.compute_settings_hash(STAGE_VERSIONS["train"], cache_inputs)
    checkpoint_directory = filesystem.join_path(context.checkpoint_directory, run_name)

    def build_output(output: StageOutput) -> None:
        context.session.start()
        examples = tuple(map(select_training_columns, (training_examples, validation_examples)))
        job = TrainingJob(
            network_spec=context.network_spec,
            settings=config.training,
            fairness=config.fairness if is_constrained else None,
            seed=config.seed,
            pool=context.resource_plan.training_pool,
            precision=config.resources.precision,
            is_classification=is_classification,
            examples=ray.put(examples),
            initial_weights_path=(
                initial_weights.get_path(WEIGHTS_FILE_NAME) if initial_weights else None
            ),
            output=output,
        )
        epoch_length = compute_epoch_length(len(training_examples), config.training)
        with start_training(
            functools.partial(_import_and_run_worker, job),
            label=label,
            pool=job.pool,
            checkpoint_directory=checkpoint_directory,
            is_single_machine=context.session.is_single_machine,
        ) as events:
            _monitor_training(events, label, epoch_length, config.training.epochs, on_epoch)
        if not filesystem.get_file_info(output.get_path(ONNX_GRAPH_FILE_NAME)).size:
            logger.warning(
                "%s could not be exported to ONNX, so CPU inference uses torch, which is slower. "
                "run.log has the cause.",
                config.training.backbone,
            )

    output = context.cache.run_stage("train", label, cache_inputs, build_output)
    filesystem.remove_directory(checkpoint_directory)
    # The last epoch is passed on only once it is cached, so that an abort cannot discard it.
    on_epoch(read_history(output))
    return output


def read_history(model: StageOutput) -> History:
    """Return the epoch metrics of an output of `train_model` or `fit_head_correction`."""
    return filesystem.read_json(model.get_path(HISTORY_FILE_NAME))


def _import_and_run_worker(job: TrainingJob, event_queue: Queue) -> None:
    gc.disable()  # importing torch creates many objects, and little garbage
    from agefair_ray.stages.training_worker import run_training_worker

    gc.freeze()
    gc.enable()
    run_training_worker(job, event_queue)


def _monitor_training(
    events: Iterable[ProgressEvent | ReportEvent],
    label: str,
    epoch_length: int,
    epoch_count: int,
    on_epoch: Callable[[History], None],
) -> None:
    image_count = epoch_length * epoch_count
    with contextlib.ExitStack() as stack:
        progress_bar = None
        for event in events:
            if isinstance(event, ProgressEvent):
                processed_count = round(event.fraction * image_count)
                if progress_bar is None:  # created late, so that start-up does not skew its rate
                    progress_bar = create_progress_bar(label, image_count, processed_count)
                    stack.enter_context(progress_bar)
                progress_bar.update(processed_count - progress_bar.n)
                continue
            logger.debug("%s: %s", label, event.metrics["history"][-1])
            if progress_bar is not None:
                postfix = f"validation MAE {event.metrics['validation_mae']:.2f}"
                progress_bar.set_postfix_str(postfix, refresh=False)
            if event.metrics["epoch"] < epoch_count:
                on_epoch(event.metrics["history"])

"""The Ray Data adapter: run an operator over a table on an actor pool, and consume the result."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import ray
import ray.data
import ray.data.exceptions

from agefair_ray.errors import StageError, UserError, format_error_message
from agefair_ray.log import create_progress_bar
from agefair_ray.runtime.ray_compat import iter_block_references, kill_actors_on_failure
from agefair_ray.runtime.resource_plan import WorkerPoolSpec

logger = logging.getLogger(__name__)

type Operator = Callable[[pa.Table], pa.Table]

_MIN_CPU_BLOCK_ROW_COUNT = 128
_MIN_GPU_BLOCK_ROW_COUNT = 512
_MAX_BLOCK_ROW_COUNT = 1024
_BLOCKS_PER_ACTOR = 8
_MIN_ROWS_PER_ACTOR = 256
_MAX_TRANSIENT_ERROR_RETRIES = 5
_TRANSIENT_OS_ERRORS = ("ConnectionResetError", "TimeoutError", "Stale file handle")


def create_data_context() -> ray.data.DataContext:
    """Return a copy of the current `DataContext`, with the settings that the stages rely on."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    context.raise_original_map_exception = True
    context.retried_map_errors = [*context.retried_io_errors, *_TRANSIENT_OS_ERRORS]
    context.max_map_retries = _MAX_TRANSIENT_ERROR_RETRIES
    kill_actors_on_failure(context)
    return context


def map_with_actor_pool(
    table: pd.DataFrame,
    operator_class: Callable[..., Operator],
    constructor_kwargs: Mapping[str, Any],
    pool: WorkerPoolSpec,
) -> ray.data.Dataset:
    """Build the dataset that applies an operator to each block of `table`.

    Args:
        table: The input rows.
        operator_class: A callable class that maps an Arrow table to an Arrow table. Ray's
            dashboard shows the operator under this class's name.
        constructor_kwargs: The arguments with which each actor constructs `operator_class`.
        pool: The maximum number of actors, and the resources of each.

    Returns:
        A lazy dataset in the row order of `table`. Ray restarts actors that die, and retries
        blocks that fail with a transient storage error.
    """
    actor_count = min(pool.worker_count, math.ceil(len(table) / _MIN_ROWS_PER_ACTOR))
    min_row_count = _MIN_GPU_BLOCK_ROW_COUNT if pool.gpus_per_worker else _MIN_CPU_BLOCK_ROW_COUNT
    block_row_count = max(len(table) // (actor_count * _BLOCKS_PER_ACTOR), min_row_count)
    block_row_count = min(block_row_count, _MAX_BLOCK_ROW_COUNT)
    arrow_table = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
    blocks = [
        arrow_table.slice(start, block_row_count) for start in range(0, len(table), block_row_count)
    ]
    actor_count = min(actor_count, len(blocks))
    operator_name = operator_class.__name__
    logger.debug("%s: %d blocks on %d actors of %s", operator_name, len(blocks), actor_count, pool)
    # `from_blocks` runs no task, whereas `from_arrow` starts workers only to read metadata.
    return ray.data.from_blocks(blocks).map_batches(
        type(operator_name, (_LazyOperator,), {}),
        fn_constructor_args=(operator_class,),
        fn_constructor_kwargs=dict(constructor_kwargs),
        batch_size=block_row_count,
        batch_format="pyarrow",
        # With min_size=1 the stage completes on the remaining nodes if a lost one is not replaced.
        compute=ray.data.ActorPoolStrategy(
            min_size=1, initial_size=actor_count, max_size=actor_count
        ),
        num_cpus=pool.cpus_per_worker,
        num_gpus=pool.gpus_per_worker,
    )


def collect_table(dataset: ray.data.Dataset, label: str, row_count: int) -> pd.DataFrame:
    """Execute `dataset` with a progress bar, and return its rows on the driver.

    Args:
        dataset: The dataset to execute.
        label: The stage's name, for the progress bar and for errors.
        row_count: The number of input rows.

    Raises:
        UserError: If an operator raised `UserError`, `OSError` or `MemoryError`, or timed out.
        StageError: If an operator raised any other exception.
    """
    block_references = _execute_dataset(dataset, label, row_count)
    with translate_worker_errors(label):
        return pa.concat_tables(ray.get(block_references)).to_pandas()


def materialize_dataset(dataset: ray.data.Dataset, label: str, row_count: int) -> ray.data.Dataset:
    """Execute `dataset` with a progress bar, and leave its blocks in the object store.

    Args:
        dataset: The dataset to execute.
        label: The stage's name, for the progress bar and for errors.
        row_count: The number of input rows.

    Returns:
        A dataset that can be read several times without executing again.

    Raises:
        UserError: As in `collect_table`.
        StageError: As in `collect_table`.
    """
    return ray.data.from_arrow_refs(_execute_dataset(dataset, label, row_count))


@contextlib.contextmanager
def translate_worker_errors(label: str) -> Iterator[None]:
    """Log the traceback of a Ray task's exception in this context, and raise the package's own.

    Args:
        label: The stage's name, for errors.

    Raises:
        UserError: If a task raised `UserError`, `OSError` or `MemoryError`, or a dataset timed out.
        StageError: If a task raised any other exception, or its worker died.
    """
    try:
        yield
    except ray.data.exceptions.ExecutionTimeoutError as error:
        timeout_seconds = ray.data.DataContext.get_current().execution_no_progress_timeout_s
        raise UserError(
            f"{label} made no progress for {timeout_seconds:g} seconds: the cluster has lost its "
            "workers, or cannot start them. See `ray status`, then run again."
        ) from error
    except ray.exceptions.RayError as error:
        logger.debug("%s failed: %s", label, str(error))
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if isinstance(cause, UserError | OSError | MemoryError):
            raise UserError(format_error_message(cause)) from None
        summary = str(cause).strip().partition("\n")[0]
        raise StageError(f"{label} failed with {type(cause).__name__}: {summary}") from error


def _execute_dataset(dataset: ray.data.Dataset, label: str, row_count: int) -> list[Any]:
    dataset.set_name(label.lower().replace(" ", "_"))
    block_references = []
    with create_progress_bar(label, row_count) as progress_bar, translate_worker_errors(label):
        for references, output_row_count in iter_block_references(dataset):
            block_references += references
            progress_bar.update(min(output_row_count, row_count - progress_bar.n))
    return block_references


class _LazyOperator:
    """Constructs the operator on the first batch.

    Ray reduces an exception in an actor's constructor to a string. On the first batch it keeps its
    type, so that a `UserError` stays one and a transient storage error is retried.
    """

    def __init__(self, operator_class: Callable[..., Operator], **constructor_kwargs: Any) -> None:
        self._operator_class, self._constructor_kwargs = operator_class, constructor_kwargs
        self._operator: Operator | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        try:
            if self._operator is None:
                self._operator = self._operator_class(**self._constructor_kwargs)
            return self._operator(batch)
        except Exception:
            # Ray does not report an attempt that it retries. This reaches the driver's run.log.
            logger.exception("%s failed on a block", type(self).__name__)
            raise

"""Content-addressed stage outputs, so that completed work is reused."""

import logging
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict

import pandas as pd
import pyarrow as pa

from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import list_data_files
from agefair_ray.storage.stage_timing import StageTiming

logger = logging.getLogger(__name__)

STAGE_VERSIONS = {
    "faces": 4,
    "split": 1,
    "overlap": 1,
    "backbone": 1,
    "start": 1,
    "model": 2,
    "train": 6,
    "sample": 1,
    "refit": 1,
    "correct": 2,
    "gaussians": 1,
    "scores": 1,
    "evaluate": 2,
    "face_size": 1,
    "trial": 3,
    "stopped": 1,
}
"""The version of each kind of cached output. Increment it when that output changes.

The keys are stored in `metrics.json`, so some differ from the modules that write them: `start` is
`initial_weights`, `sample`, `refit` and `correct` are `head_correction`, `gaussians` is
`ood_fitting`, `scores` is `augmentation`, and `evaluate` is `prediction`.
"""

_RECORD_FILE_NAME = "record.json"
_HASH_CHUNK_ROW_COUNT = 50_000


class _CompletionRecord(TypedDict):
    attempt: str
    id: str
    files: list[str]
    seconds: float


@dataclass(frozen=True)
class StageOutput:
    """The directory of one attempt at a stage.

    Attributes:
        stage_directory: The directory of all attempts with the same inputs.
        attempt_id: The name of this attempt's subdirectory.
        content_hash: The hash of the output files, which downstream stages use in their cache
            keys. It is empty while the stage is running.
    """

    stage_directory: str
    attempt_id: str
    content_hash: str = ""

    @property
    def directory(self) -> str:
        """The directory of the output files."""
        return filesystem.join_path(self.stage_directory, self.attempt_id)

    def get_path(self, file_name: str) -> str:
        """Return the path of the output file `file_name`."""
        return filesystem.join_path(self.directory, file_name)

    def write_table(self, file_name: str, table: pd.DataFrame) -> None:
        """Write `table` as Parquet, without its index."""
        arrow_table = pa.Table.from_pandas(table, preserve_index=False)
        filesystem.write_bytes(self.get_path(file_name), filesystem.serialize_parquet(arrow_table))

    def read_table(self, file_name: str) -> pd.DataFrame:
        """Read a table that `write_table` wrote."""
        return filesystem.read_parquet(self.get_path(file_name)).to_pandas()


@dataclass
class StageCache:
    """Stage outputs, keyed by stage kind, stage version and inputs.

    Each attempt writes to its own subdirectory and then writes a completion record, so concurrent
    jobs need no lock, and an interrupted attempt is never read.

    Attributes:
        directory: A local path or a URI.
        is_quiet: Log the start and end of stages at level DEBUG instead of INFO.
        stage_log: The timing of each stage that was requested.

    Example:
        >>> import tempfile
        >>> def build(output):
        ...     output.write_table("rows.parquet", pd.DataFrame({"age": [30]}))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     cache = StageCache(directory, is_quiet=True)
        ...     outputs = [cache.run_stage("split", "Splitting", [1], build) for _ in range(2)]
        >>> [timing["reused"] for timing in cache.stage_log]
        [False, True]
    """

    directory: str
    is_quiet: bool = False
    stage_log: list[StageTiming] = field(default_factory=list)

    def run_stage(
        self, kind: str, label: str, inputs: Any, build: Callable[[StageOutput], None]
    ) -> StageOutput:
        """Return the cached output of a stage, calling `build` first if there is none.

        Args:
            kind: A key of `STAGE_VERSIONS`.
            label: The name that the log shows.
            inputs: The stage's settings and the hashes of its upstream outputs, as JSON values.
            build: Writes the stage's files into the output that it is passed.

        Returns:
            The completed output.
        """
        stage_directory = self._get_stage_directory(kind, inputs)
        record = _read_completion_record(stage_directory)
        is_reused = record is not None
        if record is None:
            logger.log(self._log_level, "%s...", label)
            record = _run_attempt(StageOutput(stage_directory, uuid.uuid4().hex[:12]), build)
        self.record_timing(kind, label, record["seconds"], is_reused=is_reused)
        return StageOutput(stage_directory, record["attempt"], record["id"])

    def get_cached_output(self, kind: str, inputs: Any) -> StageOutput | None:
        """Return the completed output for `kind` and `inputs`, or `None` if there is none."""
        stage_directory = self._get_stage_directory(kind, inputs)
        record = _read_completion_record(stage_directory)
        return StageOutput(stage_directory, record["attempt"], record["id"]) if record else None

    def record_timing(self, kind: str, label: str, seconds: float, *, is_reused: bool) -> None:
        """Log the end of a stage, and append its duration to `stage_log`."""
        pa.default_memory_pool().release_unused()  # Arrow retains the memory of freed tables
        status = "done already" if is_reused else f"took {seconds:.0f} s"
        logger.log(self._log_level, "%s: %s", label, status)
        self.stage_log.append(
            StageTiming(stage=label, kind=kind, seconds=round(seconds, 1), reused=is_reused)
        )

    @property
    def _log_level(self) -> int:
        return logging.DEBUG if self.is_quiet else logging.INFO

    def _get_stage_directory(self, kind: str, inputs: Any) -> str:
        key = filesystem.compute_settings_hash(STAGE_VERSIONS[kind], inputs)
        return filesystem.join_path(self.directory, f"{kind}-{key}")


def compute_table_hash(table: pd.DataFrame) -> str:
    """Return a hash of the values of `table`, which ignores its index.

    Example:
        >>> table = pd.DataFrame({"age": [30, 40]})
        >>> compute_table_hash(table) == compute_table_hash(table.set_axis([5, 6]))
        True
    """
    # In chunks, since pandas creates a Python object for every string that it hashes.
    row_hashes = []
    for start in range(0, len(table), _HASH_CHUNK_ROW_COUNT):
        chunk = table[start : start + _HASH_CHUNK_ROW_COUNT]
        row_hashes.append(pd.util.hash_pandas_object(chunk, index=False).to_numpy().tobytes())
    return filesystem.compute_content_hash(b"".join(row_hashes))


def _run_attempt(output: StageOutput, build: Callable[[StageOutput], None]) -> _CompletionRecord:
    start_time = time.monotonic()
    build(output)
    file_names = [path.rpartition("/")[2] for path in list_data_files(output.get_path(""))]
    record = _CompletionRecord(
        attempt=output.attempt_id,
        id=_compute_output_hash(output, file_names),
        files=file_names,
        seconds=time.monotonic() - start_time,
    )
    filesystem.write_json(filesystem.join_path(output.stage_directory, _RECORD_FILE_NAME), record)
    return record


def _read_completion_record(stage_directory: str) -> _CompletionRecord | None:
    """Return the stage's record, unless it is absent or a file differs from its checksum."""
    try:
        record_path = filesystem.join_path(stage_directory, _RECORD_FILE_NAME)
        record: _CompletionRecord = filesystem.read_json(record_path)
        output = StageOutput(stage_directory, record["attempt"])
        is_intact = _compute_output_hash(output, record["files"]) == record["id"]
        return record if is_intact and "seconds" in record else None
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def _compute_output_hash(output: StageOutput, file_names: Iterable[str]) -> str:
    file_hashes = [filesystem.compute_file_hash(output.get_path(name)) for name in file_names]
    return filesystem.compute_settings_hash(file_hashes)

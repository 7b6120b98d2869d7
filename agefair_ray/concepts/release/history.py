"""The history of releases. Two different releases of the same images reveal their categories."""

import datetime
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from agefair_ray.concepts.release.key_store import ensure_private_directory, write_private_file
from agefair_ray.data.labels.groups import map_label_synonyms
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.path_matching import get_file_names
from agefair_ray.storage.tables import FORMAT_VERSION


def record_release(release_flags: pd.DataFrame, request: str, *, force: bool) -> None:
    """Check a release against the recorded ones, and record it unless it is a repetition.

    Datasets are identified by their images, so that reordering, renaming or editing a table
    does not make a new one. The check and the write are atomic across processes and threads.

    Args:
        release_flags: A table of `path`, `concept` and the boolean `released`.
        request: The attribute and the target distribution, as text.
        force: Whether to record the release even if it conflicts with an earlier one.

    Raises:
        UserError: If a record is unreadable. Unless `force` is true, also if any image was
            recorded with another `request` or another value of `released`.
    """
    directory = ensure_private_directory()
    with _lock_records(directory):
        _check_and_write_record(directory, release_flags, request, force=force)


@contextmanager
def _lock_records(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the kernel releases if the process is killed.

    `flock` locks belong to the open file, so they also exclude other threads. The file is never
    deleted, since two callers could then lock different inodes.
    """
    descriptor = os.open(directory / ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    with open(descriptor, "rb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if another thread forked while the file was open.
            fcntl.flock(lock_file, fcntl.LOCK_UN)


def _check_and_write_record(
    directory: Path, release_flags: pd.DataFrame, request: str, *, force: bool
) -> None:
    conflict = None
    for record_path in sorted(directory.glob("release-*.parquet")):
        previous_flags, previous_request = _read_record(record_path)
        previous_indices = _find_previous_indices(previous_flags, release_flags)
        is_recorded = previous_indices >= 0
        is_changed = (
            previous_flags["released"].to_numpy()[previous_indices]
            != release_flags["released"].to_numpy()
        )[is_recorded]
        if is_recorded.all() and not is_changed.any() and previous_request == request:
            return  # A repeated release reveals nothing new.
        if is_recorded.any() and previous_request != request:
            conflict = f"were balanced before to {previous_request}, but the request is {request}"
        elif is_changed.any():
            conflict = (
                "were balanced before with another table, key or setting, so that "
                f"{is_changed.sum():,} would be added to or removed from the release"
            )
        else:
            continue
        conflict = f"{is_recorded.sum():,} of these images {conflict} (the record is {record_path})"
    if conflict and not force:
        raise UserError(
            f"{conflict}. Comparing two releases reveals images' categories. Use --force only if "
            "the earlier release was never shared, or these are other images with the same names."
        )
    metadata = {"format_version": str(FORMAT_VERSION), "request": request}
    table = pa.Table.from_pandas(release_flags, preserve_index=False).replace_schema_metadata(
        metadata
    )
    timestamp = datetime.datetime.now(datetime.UTC)
    file_name = f"release-{timestamp:%Y%m%d-%H%M%S-%f}.parquet"
    write_private_file(
        directory / file_name, filesystem.serialize_parquet(table, compression="zstd")
    )


def _read_record(record_path: Path) -> tuple[pd.DataFrame, str]:
    try:
        table = filesystem.read_parquet(str(record_path))
        metadata = table.schema.metadata or {}
        if int(metadata[b"format_version"]) > FORMAT_VERSION:
            raise UserError(f"{record_path} was written by a newer agefair. Upgrade to read it.")
        return table.to_pandas(), metadata[b"request"].decode()
    except (pa.ArrowException, KeyError) as error:
        raise UserError(
            f"{record_path}, the record of an earlier release, is damaged. Restore it, or delete "
            "it if that release was never shared."
        ) from error


def _find_previous_indices(previous_flags: pd.DataFrame, release_flags: pd.DataFrame) -> np.ndarray:
    """Return each image's row index in `earlier_flags`, or -1.

    Images are matched by path, or by concept and file stem if they have moved.
    """
    previous_indices = pd.Index(previous_flags["path"]).get_indexer(release_flags["path"])
    if (is_moved := previous_indices < 0).any():
        previous_keys = _build_fallback_keys(previous_flags).drop_duplicates()
        key_indices = pd.Index(previous_keys).get_indexer(
            _build_fallback_keys(release_flags[is_moved])
        )
        previous_indices[is_moved] = np.where(
            key_indices >= 0, previous_keys.index[key_indices], -1
        )
    return previous_indices


def _build_fallback_keys(rows: pd.DataFrame) -> pd.Series:
    stems = get_file_names(rows["path"]).str.lower().str.replace(r"\.[a-z]+$", "", regex=True)
    return map_label_synonyms("concept", rows["concept"]) + "/" + stems

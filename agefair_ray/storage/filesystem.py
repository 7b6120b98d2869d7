"""File operations on a location: a local path, or any URI that pyarrow has a file system for."""

import contextlib
import hashlib
import json
import logging
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from agefair_ray.errors import UserError

logger = logging.getLogger(__name__)

PathOrUri = str | os.PathLike[str]

_OBJECT_STORE_SCHEMES = ("s3://", "gs://", "abfs://")
_MAX_CONCURRENT_REQUESTS = 32
_OPEN_FILE_CACHE_SIZE = 8192
_CHECKSUM_CHUNK_BYTES = 16 * 2**20


def is_remote(location: str) -> bool:
    """Return whether `location` is a URI rather than a local path."""
    return "://" in location


def resolve_uri(location: PathOrUri) -> str:
    """Normalize a location, so that it does not depend on the working directory of a process.

    Args:
        location: A local path, a `file://` URI or a remote URI.

    Returns:
        An absolute local path with `~` expanded, or a URI with a normalized path.

    Raises:
        UserError: The URI contains credentials or a query string.

    Example:
        >>> resolve_uri("s3://bucket/a/../b/")
        's3://bucket/b'
    """
    uri = os.fspath(location).removeprefix("file://")
    scheme, separator, path = uri.partition("://")
    # Credentials in the URI would be stored in the manifest and the saved config.
    if re.search(r"^[^/]*:.*@|\?", path):
        raise UserError("Give credentials and endpoints in the environment, not in the URI.")
    if separator:
        return scheme + separator + posixpath.normpath(path)
    return os.path.abspath(os.path.expanduser(uri))


def resolve_symlinks(location: str) -> str:
    """Return `location` with symbolic links resolved. A URI is unchanged."""
    return location if is_remote(location) else os.path.realpath(location)


def join_path(location: str, *components: str) -> str:
    """Append path components to a location.

    Args:
        location: A local path or URI.
        *components: The components to append.

    Returns:
        The arguments joined by forward slashes.

    Example:
        >>> join_path("s3://bucket/", "run", "metrics.json")
        's3://bucket/run/metrics.json'
    """
    return "/".join([location.rstrip("/"), *components])


@cache
def get_file_system(root: str) -> pafs.FileSystem:
    """Return the cached file system for a bucket or for the local disk.

    Args:
        root: `scheme://bucket`, or an empty string for the local file system.

    Returns:
        The pyarrow file system.

    Raises:
        OSError: pyarrow cannot create a file system for `root`.
    """
    try:
        return pafs.FileSystem.from_uri(root)[0] if root else pafs.LocalFileSystem()
    except pa.ArrowException as error:
        raise OSError(f"Cannot open {root.partition(':')[0]}:// locations: {error}") from error


def resolve_file_system_path(location: str) -> tuple[pafs.FileSystem, str]:
    """Split a location into the arguments that pyarrow needs.

    Args:
        location: A local path or URI.

    Returns:
        The file system, and `location` without its scheme.

    Raises:
        OSError: pyarrow has no file system for `location`.
    """
    scheme, separator, path = location.partition("://")
    if not separator:
        return get_file_system(""), location
    return get_file_system(f"{scheme}://{path.partition('/')[0]}"), path


def get_file_info(location: str) -> pafs.FileInfo:
    """Return the type, size and modification time of `location`, which need not exist."""
    file_system, path = resolve_file_system_path(location)
    return file_system.get_file_info(path)


def is_file(location: str) -> bool:
    """Return whether `location` is an existing file."""
    return bool(get_file_info(location).is_file)


def is_directory(location: str) -> bool:
    """Return whether `location` is an existing directory."""
    return bool(get_file_info(location).type == pafs.FileType.Directory)


def list_files(directory: str) -> list[str]:
    """List the files below a directory, recursively.

    Args:
        directory: A local path or URI.

    Returns:
        The sorted locations, or an empty list if `directory` does not exist. A file whose name is
        not UTF-8 is skipped with a warning.
    """
    return sorted(path for path, _ in _iter_file_entries(directory, recursive=True))


def list_entry_names(directory: str) -> list[str]:
    """List the direct children of a directory.

    Args:
        directory: A local path or URI.

    Returns:
        The base names of the files and subdirectories, in no particular order.

    Raises:
        OSError: `directory` does not exist or cannot be listed.
    """
    file_system, path = resolve_file_system_path(directory)
    return [entry.base_name for entry in file_system.get_file_info(pafs.FileSelector(path))]


def list_sibling_file_metadata(locations: Iterable[str]) -> pa.Table:
    """List every file in the parent directories of `locations`, with one listing per directory.

    Args:
        locations: Absolute file locations, which need not exist.

    Returns:
        A table with the columns `path`, `size` and `modified_ns`.

    Raises:
        OSError: An object store cannot be listed.
    """
    schema = pa.schema({"path": pa.string(), "size": pa.int64(), "modified_ns": pa.int64()})
    tables = [schema.empty_table()]
    for directory in {location.rpartition("/")[0] or "/" for location in locations}:
        # An object store's error is a permission failure or an outage, and must not be reported as
        # missing files. A local error means that the path is not a readable directory.
        ignored_errors = (
            () if directory.startswith(_OBJECT_STORE_SCHEMES) else (OSError, pa.ArrowInvalid)
        )
        with contextlib.suppress(*ignored_errors):
            rows = [
                (path, entry.size, entry.mtime_ns or 0)
                for path, entry in _iter_file_entries(directory)
            ]
            if rows:
                tables.append(pa.table(list(zip(*rows, strict=True)), schema=schema))
    return pa.concat_tables(tables)


def _iter_file_entries(
    directory: str, *, recursive: bool = False
) -> Iterator[tuple[str, pafs.FileInfo]]:
    file_system, path = resolve_file_system_path(directory)
    scheme = directory.removesuffix(path)
    selector = pafs.FileSelector(path, recursive=recursive, allow_not_found=True)
    entries = file_system.get_file_info(selector)
    for entry in entries:
        try:
            if entry.is_file:
                yield scheme + entry.path, entry
        except UnicodeDecodeError as error:
            if recursive:
                logger.warning(
                    f"Skipped {bytes(error.object)!r}: rename it, since its name is not UTF-8."
                )


def read_bytes(location: str) -> bytes:
    """Read an entire file.

    Args:
        location: A local path or URI.

    Returns:
        The file's content.

    Raises:
        OSError: The file does not exist or cannot be read.
    """
    file_system, path = resolve_file_system_path(location)
    with file_system.open_input_file(path) as file:
        return bytes(file.read())


def read_range(location: str, offset: int, length: int) -> bytes:
    """Read a byte range of a file.

    Args:
        location: A local path or URI.
        offset: The index of the first byte.
        length: The maximum number of bytes.

    Returns:
        The content of the range.

    Raises:
        OSError: The file does not exist or cannot be read.
    """
    file_system, path = resolve_file_system_path(location)
    with file_system.open_input_file(path) as file:
        return bytes(file.read_at(length, offset))


def read_ranges(ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
    """Read byte ranges of immutable files. Remote ranges are read concurrently, to hide latency.

    Args:
        ranges: `(location, offset, length)` tuples, all local or all remote. Remote file handles
            are cached, so the files must not change.

    Returns:
        The content of each range, in order.

    Raises:
        OSError: A file does not exist or cannot be read.
    """
    if not ranges or not is_remote(ranges[0][0]):
        return [read_range(*byte_range) for byte_range in ranges]

    def read_remote_range(byte_range: tuple[str, int, int]) -> bytes:
        location, offset, length = byte_range
        content: bytes = _open_cached_file(location).read_at(length, offset)
        return content

    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as executor:
        return list(executor.map(read_remote_range, ranges))


@lru_cache(_OPEN_FILE_CACHE_SIZE)
def _open_cached_file(location: str) -> pa.NativeFile:
    """Open a remote file once, because each opening costs a request."""
    file_system, path = resolve_file_system_path(location)
    return file_system.open_input_file(path)


def write_bytes(location: str, content: bytes) -> None:
    """Replace a file atomically, so that an interruption leaves the old or the new content.

    Parent directories are created. An existing local file keeps its permissions.

    Args:
        location: A local path or URI.
        content: The new content.

    Raises:
        OSError: The file cannot be written.
    """
    if is_remote(location):
        file_system, path = resolve_file_system_path(location)
        with file_system.open_output_stream(path, compression=None) as stream:
            stream.write(content)
        return
    target_path = Path(os.path.realpath(location))
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            if target_path.is_file():
                shutil.copymode(target_path, temporary_path)
            file.write(content)
        temporary_path.replace(target_path)
    except OSError as error:
        raise OSError(f"Cannot write {location}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def remove_file(location: str) -> None:
    """Delete the file at `location`, if it exists."""
    file_system, path = resolve_file_system_path(location)
    with contextlib.suppress(FileNotFoundError):
        file_system.delete_file(path)


def move_file(source: str, destination: str) -> None:
    """Rename a file, replacing the destination atomically.

    Args:
        source: The current location.
        destination: The new location, on the same file system.

    Raises:
        OSError: The file cannot be moved.
    """
    file_system, path = resolve_file_system_path(source)
    file_system.move(path, resolve_file_system_path(destination)[1])


def check_persistent_path(location: str) -> None:
    """Check that an output will outlive the Ray job that writes it.

    Args:
        location: An absolute path or URI.

    Raises:
        UserError: `location` is in the job's temporary working directory.
    """
    if "/runtime_resources/working_dir_files/" in location:
        raise UserError(
            f"{location} is in the job's temporary directory, which Ray deletes afterwards. "
            "Use an s3:// location, or an absolute path on a mount that the nodes share."
        )


def has_html_suffix(location: PathOrUri) -> bool:
    """Return whether `location` ends in `.html` or `.htm`, in any letter case."""
    return os.fspath(location).lower().endswith((".html", ".htm"))


def check_html_suffix(report_path: PathOrUri | None) -> None:
    """Check the file name of an HTML report.

    Args:
        report_path: The report's location, or `None` if no report is requested.

    Raises:
        UserError: `report_path` does not end in `.html` or `.htm`.
    """
    if report_path is not None and not has_html_suffix(report_path):
        raise UserError(
            f"Cannot write the report to {report_path}: name a file that ends in .html."
        )


def remove_directory(location: str) -> None:
    """Delete the directory at `location` recursively, if it exists."""
    if is_directory(location):
        file_system, path = resolve_file_system_path(location)
        file_system.delete_dir(path)


def read_json(location: str) -> Any:
    """Return the parsed content of the JSON file at `location`."""
    return json.loads(read_bytes(location))


def write_json(location: str, value: Any) -> None:
    """Write `value` to `location` atomically, in the format of `serialize_json`."""
    write_bytes(location, serialize_json(value))


def serialize_json(value: Any) -> bytes:
    r"""Encode a value as indented JSON.

    Args:
        value: A JSON-serializable value.

    Returns:
        The encoded text, with a trailing newline.

    Raises:
        ValueError: `value` contains NaN or infinity.

    Example:
        >>> serialize_json({"mae": 4.5})
        b'{\n  "mae": 4.5\n}\n'
    """
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def serialize_parquet(table: pa.Table, **options: Any) -> bytes:
    """Encode a table as Parquet.

    Args:
        table: The table to encode.
        **options: Keyword arguments for `pyarrow.parquet.write_table`.

    Returns:
        The content of a Parquet file.

    Example:
        >>> parse_parquet(serialize_parquet(pa.table({"age": [30]}))).to_pydict()
        {'age': [30]}
    """
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return bytes(sink.getvalue())


def read_parquet(location: str) -> pa.Table:
    """Return the table in the Parquet file at `location`."""
    return parse_parquet(read_bytes(location))


def parse_parquet(content: bytes) -> pa.Table:
    """Return the table that the Parquet bytes in `content` encode."""
    return pq.ParquetFile(pa.BufferReader(content)).read()


def compute_content_hash(content: bytes) -> str:
    """Hash bytes.

    Args:
        content: The bytes to hash.

    Returns:
        The first 128 bits of the SHA-256 digest, in hexadecimal.

    Example:
        >>> compute_content_hash(b"")
        'e3b0c44298fc1c149afbf4c8996fb924'
    """
    return hashlib.sha256(content).hexdigest()[:32]


def compute_file_hash(location: str) -> str | None:
    """Hash a file in chunks, without holding it in memory.

    Args:
        location: A local path or URI.

    Returns:
        The `compute_content_hash` of the file's content, or `None` if the file does not exist.
    """
    file_system, path = resolve_file_system_path(location)
    digest = hashlib.sha256()
    try:
        with file_system.open_input_file(path) as file:
            while chunk := file.read(_CHECKSUM_CHUNK_BYTES):
                digest.update(chunk)
    except FileNotFoundError:
        return None
    return digest.hexdigest()[:32]


def compute_settings_hash(*values: Any) -> str:
    """Hash JSON-serializable values, independently of the order of dictionary keys.

    Args:
        *values: The values to hash.

    Returns:
        16 hexadecimal digits.

    Example:
        >>> compute_settings_hash({"a": 1, "b": 2}) == compute_settings_hash({"b": 2, "a": 1})
        True
    """
    return compute_content_hash(json.dumps(values, sort_keys=True).encode())[:16]

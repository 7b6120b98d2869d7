"""Resolution, validation and writing of the commands' output files."""

import os
from collections.abc import Iterable, Sequence

import pandas as pd

from agefair_ray.concepts.readers.text_lists import is_header_line
from agefair_ray.data.labels import column_aliases
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_checks import check_output_outside_inputs
from agefair_ray.storage.tables import (
    TableSource,
    check_table_output_path,
    get_suffix,
    write_table,
)

_HEADER_SEARCH_BYTES = 1000
_RESPONSE_COLUMNS = {
    "worker": ["worker", "annotator", "worker_id"],
    "item": [*column_aliases.CONCEPT_ALIASES, *column_aliases.PATH_ALIASES],
}


def get_sibling_path(location: str, sibling_name: str) -> str:
    """Return `location` with `sibling_name` inserted before its extension.

    Example:
        >>> get_sibling_path("results/kept.csv", "removed")
        'results/kept.removed.csv'
    """
    stem, extension = os.path.splitext(location)
    return f"{stem}.{sibling_name}{extension}"


def resolve_output_paths(
    out: filesystem.PathOrUri | None, inputs: Iterable[object], sibling_name: str | None = None
) -> list[str]:
    """Resolve and validate a command's output paths, before it reads any table.

    Args:
        out: The path of the main output, or None if nothing is to be written.
        inputs: The command's inputs. Those that are not paths are ignored.
        sibling_name: The name of a second output, as for `get_sibling_path`.

    Returns:
        The absolute path of the main output, then that of the sibling. Empty if `out` is None.

    Raises:
        UserError: If a path has an unsupported extension, or would overwrite an input, the other
            output or a file of annotators' responses.
    """
    if out is None:
        return []
    main_path = filesystem.resolve_uri(out)
    output_paths = [main_path]
    if sibling_name:
        output_paths.append(get_sibling_path(main_path, sibling_name))
    sources = list(inputs)
    for index, path in enumerate(output_paths):
        check_table_output_path(path)
        check_output_outside_inputs(path, [*sources, *output_paths[:index]])
        if _contains_responses(path):
            raise UserError(f"{path} holds annotators' answers. Choose another output path.")
    return output_paths


def check_outside_response_directories(
    out: filesystem.PathOrUri, responses: Iterable[TableSource]
) -> None:
    """Reject an output inside a response directory, where a later command would read it.

    Args:
        out: The output path, which need not exist.
        responses: The response tables, files and directories, as resolved paths.

    Raises:
        UserError: If `out` is inside a directory of `responses`, after following symbolic links.
    """
    location = _resolve_symlinks(filesystem.resolve_uri(out))
    for source in responses:
        if isinstance(source, str) and location.startswith(f"{_resolve_symlinks(source)}/"):
            raise UserError(f"Write {out} outside {source}, or it would be read as answers later.")


def write_outputs(output_paths: Sequence[str], tables: Iterable[pd.DataFrame]) -> None:
    """Write each table to the corresponding path.

    Args:
        output_paths: The result of `resolve_output_paths`.
        tables: The tables, in the same order. Those without a path are not written.
    """
    for path, table in zip(output_paths, tables, strict=False):
        write_table(table, path)


def _resolve_symlinks(location: str) -> str:
    return location if filesystem.is_remote(location) else os.path.realpath(location)


def _contains_responses(path: str) -> bool:
    if get_suffix(path) != ".csv" or not filesystem.is_file(path):
        return False
    leading_bytes = filesystem.read_range(path, 0, _HEADER_SEARCH_BYTES)
    # Dropping non-ASCII and NUL bytes also decodes a UTF-16 header.
    lines = leading_bytes.decode("ascii", "ignore").replace("\0", "").splitlines()
    return any(is_header_line(line, _RESPONSE_COLUMNS) for line in lines)

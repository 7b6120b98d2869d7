"""Expand, resolve and normalize the image paths in users' tables."""

import contextlib
import functools
import re
import unicodedata

import pandas as pd

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.tables import normalize_column_name

_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}:]+)(?::0(\d)d?)?\}")
_MAX_CASE_RESOLUTION_DEPTH = 100  # `resolve_path_case` recurses once per directory


def parse_pattern_columns(pattern: str) -> list[str]:
    """Return the normalized names of the columns that a path pattern refers to.

    Args:
        pattern: A path with `{column}` placeholders, or `{column:05}` for zero padding.

    Returns:
        One column name for each placeholder.

    Raises:
        UserError: `pattern` has no placeholder, or has an invalid one.

    Example:
        >>> parse_pattern_columns("{Subject ID}/{frame:03}.jpg")
        ['subject_id', 'frame']
    """
    columns = [
        normalize_column_name(placeholder[1])
        for placeholder in _PLACEHOLDER_PATTERN.finditer(pattern)
    ]
    if not columns or re.search("[{}]", _PLACEHOLDER_PATTERN.sub("", pattern)):
        raise UserError(
            f"The path pattern {pattern!r} must name a column in braces, as in "
            "photos/{id}.jpg, or {id:05} to pad it with zeros."
        )
    return columns


def expand_path_pattern(pattern: str, cells: pd.DataFrame) -> pd.Series:
    """Substitute each row's values into a path pattern.

    Args:
        pattern: A pattern that `parse_pattern_columns` accepts.
        cells: The pattern's columns as text, under their normalized names.

    Returns:
        A path for each row, or null if one of the row's values is null.

    Example:
        >>> expand_path_pattern("img/{id:03}.jpg", pd.DataFrame({"id": ["7"]})).tolist()
        ['img/007.jpg']
    """
    prefix, *pattern_tokens = _PLACEHOLDER_PATTERN.split(pattern)
    paths = pd.Series(prefix, index=cells.index, dtype="str")
    for column_name, width, literal in zip(
        pattern_tokens[::3], pattern_tokens[1::3], pattern_tokens[2::3], strict=True
    ):
        paths += cells[normalize_column_name(column_name)].str.zfill(int(width or 0)) + literal
    return paths


def resolve_relative_paths(paths: pd.Series, directory: str) -> pd.Series:
    """Convert paths to absolute locations.

    Args:
        paths: Absolute paths, relative paths or URIs, with forward slashes or backslashes.
        directory: The directory that relative paths start from.

    Returns:
        The normalized absolute locations. Nulls are preserved.

    Raises:
        UserError: A URI contains credentials or a query string.

    Example:
        >>> resolve_relative_paths(pd.Series(["a/1.jpg", "/b/2.jpg"]), "/data").tolist()
        ['/data/a/1.jpg', '/b/2.jpg']
    """

    def resolve_path(path: str) -> str:
        path = path.replace("\\", "/")
        is_absolute = path.startswith(("/", "~/")) or filesystem.is_remote(path)
        return filesystem.resolve_uri(
            path if is_absolute else filesystem.join_path(directory, path)
        )

    return paths.map(resolve_path, na_action="ignore").astype("str")


def normalize_path(path: str) -> str:
    """Return a comparison key that ignores case and Unicode form, as Windows and macOS do.

    Args:
        path: A path or a file name.

    Returns:
        `path` in NFC form, case-folded.

    Example:
        >>> normalize_path("Photos/A.JPG")
        'photos/a.jpg'
    """
    return unicodedata.normalize("NFC", path).casefold()


def normalize_paths(paths: pd.Series) -> pd.Series:
    """Apply `normalize_path` to a column.

    Args:
        paths: Paths or file names.

    Returns:
        The comparison keys. Nulls are preserved.

    Example:
        >>> normalize_paths(pd.Series(["A.JPG", "Straße.jpg"])).tolist()
        ['a.jpg', 'strasse.jpg']
    """
    paths = paths.astype("str")
    # For ASCII text, the vectorized `lower` gives the same result and is much faster.
    if paths.dropna().str.isascii().all():
        return paths.str.lower()
    return paths.map(normalize_path, na_action="ignore").astype("str")


def get_filename_keys(paths: pd.Series) -> pd.Series:
    """Return each file name without its extensions, letter case and leading zeros.

    Args:
        paths: Paths that contain a forward slash.

    Returns:
        Keys for joining a table's ids to files.

    Example:
        >>> get_filename_keys(pd.Series(["/data/007A.chip.jpg"])).tolist()
        ['7a']
    """
    file_names = paths.str.replace(r"^.*/0*|\.[^/]*$", "", regex=True)
    return normalize_paths(file_names)


def resolve_path_case(paths: pd.Series) -> pd.Series:
    """Replace each path component with the file system's case and Unicode form of it.

    Args:
        paths: Absolute locations.

    Returns:
        The corrected paths. A component is unchanged unless exactly one directory entry matches it.
    """

    @functools.cache
    def list_names_by_key(directory: str) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError):
            for name in filesystem.list_entry_names(directory or "/"):
                names_by_key.setdefault(normalize_path(name), []).append(name)
        return names_by_key

    def resolve_path(path: str) -> str:
        directory, _, name = path.rpartition("/")
        if not name or directory.endswith(":/"):  # the root, or a bucket
            return path
        if path.count("/") > _MAX_CASE_RESOLUTION_DEPTH:
            return path
        matches = list_names_by_key(resolve_directory(directory)).get(normalize_path(name), [])
        return f"{resolve_directory(directory)}/{matches[0] if len(matches) == 1 else name}"

    resolve_directory = functools.cache(resolve_path)
    return paths.map(resolve_path, na_action="ignore").astype("str")

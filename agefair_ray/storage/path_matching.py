"""Match image paths by suffix, for tables that were written on different machines.

Both matchers try exact paths first, and then compare `normalize_paths` results truncated by
`_extract_suffixes`. They differ in how they resolve ambiguity: `match_prediction_paths` selects
one suffix length for the entire table, and `match_path_suffixes` selects one for each path.
"""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from agefair_ray.errors import UserError
from agefair_ray.storage.file_listing import IMAGE_EXTENSION_PATTERN
from agefair_ray.storage.paths import normalize_paths

logger = logging.getLogger(__name__)

_MAX_SUFFIX_COMPONENT_COUNT = 4


def match_prediction_paths(
    labeled_paths: pd.Series, prediction_paths: pd.Series, system_name: str
) -> pd.Series:
    r"""Find the prediction for each labeled path.

    Exact paths are tried first, then suffixes of decreasing length, with and without the file
    extension. The first key that is unique in both tables and matches any image is used.

    Args:
        labeled_paths: The paths of the labels. They may repeat or be null.
        prediction_paths: The non-null paths of the predictions.
        system_name: The name of the predictions in messages.

    Returns:
        On the index of `labeled_paths`, the position in `prediction_paths`, or -1 if none matches.

    Raises:
        UserError: `prediction_paths` has duplicates, or no path matches unambiguously.

    Example:
        >>> labeled_paths = pd.Series(["/data/a/1.jpg", "/data/b/1.jpg"])
        >>> match_prediction_paths(labeled_paths, pd.Series([r"C:\B\1.jpg"]), "model").tolist()
        [-1, 0]
    """
    duplicate_paths = prediction_paths[prediction_paths.duplicated()]
    if len(duplicate_paths):
        raise UserError(
            f"{system_name} has several rows for {duplicate_paths.iloc[0]}. Keep one for each "
            "image, or add a face_index column in which the face to evaluate is 0."
        )
    unique_paths = labeled_paths.dropna().drop_duplicates()
    join_keys = _iter_join_keys(unique_paths, prediction_paths)
    for component_count, label_keys, prediction_keys in join_keys:
        if not (label_keys.is_unique and prediction_keys.is_unique):
            continue
        row_keys = labeled_paths.map(label_keys.set_axis(unique_paths))
        match_indices = pd.Index(prediction_keys).get_indexer(row_keys)
        if (match_indices >= 0).any():
            if component_count == 1:
                logger.warning(
                    f"{system_name} is joined by file name alone: its directories differ from "
                    "those of the labels."
                )
            return pd.Series(match_indices, index=labeled_paths.index)
    example_path = next(iter(prediction_paths), "no path")
    raise UserError(
        f"No path in {system_name} matches exactly one labeled image. It has {example_path}, and "
        f"the labels have {labeled_paths.iloc[0]}."
    )


def match_path_suffixes(paths: pd.Series, suffixes: pd.Series) -> np.ndarray:
    """Find the longest of `suffixes` that each path ends with.

    Every component of a suffix must match: `a/1.jpg` never matches `b/1.jpg`. An exact match takes
    precedence. The other suffixes are compared after normalization, and are ignored if that makes
    two of them equal.

    Args:
        paths: The full paths, with forward slashes.
        suffixes: Unique full or partial paths, with forward slashes. A leading `../` is ignored.

    Returns:
        For each of `paths`, the position in `suffixes`, or -1 if none matches.

    Raises:
        UserError: A suffix matches two different paths.

    Example:
        >>> paths = pd.Series(["/data/a/1.jpg", "/data/b/1.jpg", "/data/b/2.jpg"])
        >>> match_path_suffixes(paths, pd.Series(["2.JPG", "a/1.jpg"])).tolist()
        [1, -1, 0]
    """
    match_indices = pd.Index(suffixes).get_indexer(paths)
    unmatched_suffixes = suffixes.reset_index(drop=True).drop(match_indices[match_indices >= 0])
    suffix_keys = normalize_paths(unmatched_suffixes).str.replace(r"^(\.\./)+", "", regex=True)
    suffix_keys = suffix_keys.drop_duplicates(keep=False)
    keys_by_component_count = list(suffix_keys.groupby(suffix_keys.str.count("/") + 1))
    for component_count, keys in reversed(keys_by_component_count):
        unmatched_rows = np.flatnonzero(match_indices < 0)
        unmatched_paths = paths.iloc[unmatched_rows]
        path_keys = _extract_suffixes(normalize_paths(unmatched_paths), component_count)
        key_indices = pd.Index(keys).get_indexer(path_keys)
        is_matched = key_indices >= 0
        _check_unambiguous_suffixes(unmatched_paths[is_matched], path_keys[is_matched])
        match_indices[unmatched_rows[is_matched]] = keys.index[key_indices[is_matched]]
    return match_indices


def normalize_path_separators(paths: pd.Series) -> pd.Series:
    """Return `paths` with forward slashes and without a leading `./`."""
    return paths.str.replace("\\", "/").str.removeprefix("./")


def get_parent_directories(paths: pd.Series) -> pd.Series:
    """Return `paths` without their last component. A bare file name gives an empty string."""
    return paths.str.replace(r"/?[^/]*$", "", regex=True)


def get_file_names(paths: pd.Series) -> pd.Series:
    """Return the last component of each of `paths`."""
    return paths.str.replace(r"^.*/", "", regex=True)


def _extract_suffixes(paths: pd.Series, component_count: int) -> pd.Series:
    """Return the last `component_count` components of each path. A shorter path is unchanged."""
    # Splitting in Arrow is several times faster than a regex or than `Series.str.split`.
    path_array = pa.array(paths, pa.large_string())
    components = pc.split_pattern(path_array, "/", max_splits=component_count, reverse=True)
    has_prefix = pc.greater(pc.list_value_length(components), component_count)
    suffixes = pc.binary_join(pc.list_slice(components, 1), pa.scalar("/", pa.large_string()))
    suffixes = pc.if_else(has_prefix, suffixes, path_array)
    return pd.Series(pd.array(suffixes, dtype="str"), index=paths.index)


def _iter_join_keys(
    labeled_paths: pd.Series, prediction_paths: pd.Series
) -> Iterator[tuple[int | None, pd.Series, pd.Series]]:
    """Yield a suffix length (`None` for exact paths) and both tables' keys, strictest first."""
    yield None, labeled_paths, prediction_paths
    labeled_paths = normalize_paths(labeled_paths.str.replace("\\", "/"))
    prediction_paths = normalize_paths(prediction_paths.str.replace("\\", "/"))
    for component_count in range(_MAX_SUFFIX_COMPONENT_COUNT, 0, -1):
        label_keys = _extract_suffixes(labeled_paths, component_count)
        prediction_keys = _extract_suffixes(prediction_paths, component_count)
        yield component_count, label_keys, prediction_keys
        yield component_count, _strip_extensions(label_keys), _strip_extensions(prediction_keys)


def _strip_extensions(paths: pd.Series) -> pd.Series:
    return paths.str.replace(IMAGE_EXTENSION_PATTERN, "", regex=True)


def _check_unambiguous_suffixes(paths: pd.Series, suffixes: pd.Series) -> None:
    """Raise `UserError` if two different `paths` have the same value in `suffixes`."""
    pairs = pd.DataFrame({"path": paths.array, "suffix": suffixes.array}).drop_duplicates()
    ambiguous_suffixes = pairs.loc[pairs["suffix"].duplicated(), "suffix"]
    if len(ambiguous_suffixes):
        suffix = ambiguous_suffixes.iloc[0]
        first_path, second_path = pairs.loc[pairs["suffix"] == suffix, "path"].head(2)
        raise UserError(
            f"{suffix} could be {first_path} or {second_path}. Add parent directories to its path."
        )

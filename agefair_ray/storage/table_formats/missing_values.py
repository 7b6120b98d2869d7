"""Recognize the markers of missing values in a table's cells."""

from collections.abc import Collection

import pandas as pd

from agefair_ray.storage.manifest_columns import is_manifest

_MISSING_VALUE_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown", "?", "-")
_IDENTIFIER_COLUMNS = ("path", "source", "subject", "worker", "concept", "item")
# Markers that are also names. pandas and R write `NA`, `NaN` and `nan`, never these spellings.
_CAPITALIZED_NAMES = ("Na", "Nan", "Null")
_LOWER_CASE_NAMES = tuple(column_name.lower() for column_name in _CAPITALIZED_NAMES)


def find_missing_values(
    column_name: str, cells: pd.Series, header_names: Collection[str]
) -> pd.Series:
    """Find the cells of a column that denote a missing value.

    A manifest lowercases its subjects and writes a missing value as an empty cell, so `nan` is a
    subject there, and a marker in any other table.

    Args:
        column_name: The column's canonical name.
        cells: The column's trimmed text.
        header_names: All column names of the table, which show whether it is a manifest.

    Returns:
        A boolean mask on the index of `cells`.

    Example:
        >>> find_missing_values("subject", pd.Series(["NaN", "Nan"]), ["subject"]).tolist()
        [True, False]
    """
    if column_name == "source" and is_manifest(header_names):
        return cells == ""
    is_marker = cells.str.lower().isin(_MISSING_VALUE_MARKERS)
    if column_name == "subject":
        is_marker |= cells == "None"
    if column_name in _IDENTIFIER_COLUMNS and is_marker.any():
        is_marker &= ~cells.isin(_CAPITALIZED_NAMES)
        if column_name != "subject" or is_manifest(header_names):
            is_marker &= ~cells.isin(_LOWER_CASE_NAMES)
    return is_marker

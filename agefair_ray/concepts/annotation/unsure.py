"""Normalization of the spellings of the response Unsure."""

import re

import pandas as pd

from agefair_ray.data.labels.categories import (
    CATEGORY_SEPARATOR,
    CATEGORY_SEPARATOR_PATTERN,
    UNSURE,
)

UNSURE_RATING = 0
"""The code for Unsure in a numeric column of ratings. It is outside the rating scale."""

_UNSURE_RESPONSE = re.compile(
    r"[?\uff1f.\-\u2013\u2014]+|unsure|not sure|uncertain|unclear|unknown|unk|not known"
    r"|n[./]?a|not applicable|idk|no idea"
    r"|(?:i )?(?:do not|don\W?t) know|(?:i )?(?:can ?not|can\W?t) (?:tell|say)"
)
# Programs write these for an empty cell.
_NULL_MARKERS = frozenset({"nan", "null", "<na>", "#n/a"})


def normalize_unsure_responses(cells: pd.Series) -> pd.Series:
    """Replace `unknown`, `?`, `N/A` and similar with `UNSURE`, and null markers with null.

    Args:
        cells: A string column. A cell may contain several categories.

    Returns:
        The normalized cells.

    Example:
        >>> normalize_unsure_responses(pd.Series(["N/A", "male", "null"])).tolist()
        ['unsure', 'male', nan]
    """
    normalized = {cell: _normalize_cell(cell) for cell in cells.dropna().unique()}
    return cells.map(normalized).astype("str")


def _normalize_cell(cell: str) -> str | None:
    if cell.lower() in _NULL_MARKERS:
        return None
    parts = list(filter(str.strip, re.split(CATEGORY_SEPARATOR_PATTERN, cell)))
    if not any(map(_is_unsure, parts)):
        return cell
    return CATEGORY_SEPARATOR.join(
        dict.fromkeys(UNSURE if _is_unsure(part) else part for part in parts)
    )


def _is_unsure(response: str) -> bool:
    text = " ".join(response.lower().replace("_", " ").split())
    return _UNSURE_RESPONSE.fullmatch(text.rstrip(".?!") or text) is not None

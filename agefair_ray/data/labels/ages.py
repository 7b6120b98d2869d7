"""Age classes, decades, and parsing of age labels."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from agefair_ray.errors import UserError
from agefair_ray.storage.tables import parse_numbers

AGE_CLASS_COUNT = 101
LAST_DECADE_INDEX = 7

_CLOSED_RANGE_PATTERN = "^([0-9]{1,3}) ?(?:-|\N{EN DASH}|to) ?([0-9]{1,3})$"
_OPEN_RANGE_PATTERN = r"(?i)^(?:more than ([0-9]{1,3})|([0-9]{1,3}) ?\+)$"


def floor_ages(ages: ArrayLike) -> np.ndarray:
    """Round ages down to completed years.

    Args:
        ages: Ages in years, without nulls.

    Returns:
        An int64 array.

    Example:
        >>> floor_ages([0.5, 17.9]).tolist()
        [0, 17]
    """
    return np.floor(np.asarray(ages, dtype=float)).astype(np.int64)


def get_decade_indices(ages: ArrayLike) -> np.ndarray:
    """Return the decade index of each age. Ages of 70 and over have `LAST_DECADE_INDEX`.

    Args:
        ages: Ages in years, without nulls.

    Returns:
        An int64 array.

    Example:
        >>> get_decade_indices([9, 25, 95]).tolist()
        [0, 2, 7]
    """
    return np.minimum(floor_ages(ages) // 10, LAST_DECADE_INDEX)


def format_decade(decade_index: int) -> str:
    """Format a decade as an age range.

    Args:
        decade_index: A value from `get_decade_indices`.

    Returns:
        The decade's label.

    Example:
        >>> format_decade(2), format_decade(LAST_DECADE_INDEX)
        ('20-29', '70+')
    """
    min_age = 10 * decade_index
    return f"{min_age}+" if decade_index == LAST_DECADE_INDEX else f"{min_age}-{min_age + 9}"


def format_age_ranges(ages: Iterable[int]) -> str:
    """Format ages as a list in which consecutive values are merged into ranges.

    Args:
        ages: Distinct integer ages in ascending order.

    Returns:
        A comma-separated list.

    Example:
        >>> format_age_ranges([3, 7, 8, 9])
        '3, 7-9'
    """
    ranges: list[list[int]] = []
    for age in ages:
        if ranges and age == ranges[-1][1] + 1:
            ranges[-1][1] = age
        else:
            ranges.append([age, age])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges)


def parse_ages(location: str, cells: pd.Series) -> pd.DataFrame:
    """Parse cells that contain an exact age or an age band.

    Args:
        location: The table's path or URI, for error messages.
        cells: Strings indexed by row number. FairFace's `more than 70` is a band that includes 70.

    Returns:
        The float columns `age`, `age_band_low` and `age_band_high`, on the index of `cells`.

    Raises:
        UserError: A cell is neither a number nor a range, or its lower bound exceeds its upper.

    Example:
        >>> parse_ages("labels.csv", pd.Series(["25", "3-9", "70+"], name="age"))
            age  age_band_low  age_band_high
        0  25.0           NaN            NaN
        1   NaN           3.0            9.0
        2   NaN          70.0            NaN
    """
    codes, texts = pd.factorize(cells.where(cells.str.contains(r"[^0-9.,]")))
    closed_ranges, open_ranges = (
        pd.Series(texts, dtype="str").str.extract(pattern).astype(float)
        for pattern in (_CLOSED_RANGE_PATTERN, _OPEN_RANGE_PATTERN)
    )
    bounds = pd.DataFrame(
        {"low": closed_ranges[0].fillna(open_ranges.max(axis=1)), "high": closed_ranges[1]}
    )
    bands = bounds.reindex(codes).set_axis(cells.index)
    ages = parse_numbers(location, cells.where(bands["low"].isna()))
    if len(inverted_ranges := cells[bands["low"] > bands["high"]]):
        raise UserError(
            f"{location}, row {inverted_ranges.index[0]}: the range {inverted_ranges.iloc[0]!r} "
            "runs backwards: its lower bound exceeds its upper bound."
        )
    return pd.DataFrame({"age": ages, "age_band_low": bands["low"], "age_band_high": bands["high"]})

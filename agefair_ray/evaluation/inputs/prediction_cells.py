"""Parse the values in a table of predictions: ages, ranges, failure codes and flags."""

import logging

import numpy as np
import pandas as pd

from agefair_ray.data.labels.ages import parse_ages
from agefair_ray.errors import UserError
from agefair_ray.storage.tables import parse_numbers

logger = logging.getLogger(__name__)

MAX_TRUE_AGE = 125
_MIN_AGE_FOR_ZERO_SENTINEL = 13
_MAX_OVERSHOOT_YEARS = 5
_MAX_OVERSHOOT_ERROR_YEARS = 25
_BOOLEANS_BY_TEXT = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "seen"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "unseen"], False),
}


def parse_predicted_ages(location: str, rows: pd.DataFrame) -> pd.Series:
    """Convert each row's prediction to one number. A range counts as its midpoint.

    Args:
        location: The table's name in error messages.
        rows: Text columns: `predicted_age`, or else `predicted_low` and `predicted_high`.

    Returns:
        The predicted ages, with NaN for null cells.

    Raises:
        UserError: A cell is not a number or a range, or `predicted_high` is absent.

    Example:
        >>> parse_predicted_ages("a.csv", pd.DataFrame({"predicted_age": ["30", "21-28"]})).tolist()
        [30.0, 24.5]
    """
    if "predicted_age" in rows:
        parsed_ages = parse_ages(location, rows["predicted_age"])
        return parsed_ages["age"].fillna(
            parsed_ages[["age_band_low", "age_band_high"]].mean(axis=1)
        )
    if "predicted_high" not in rows:
        raise UserError(f"{location} has a range's low end and no column predicted_high.")
    lower_bounds = parse_numbers(location, rows["predicted_low"])
    upper_bounds = parse_numbers(location, rows["predicted_high"])
    return (lower_bounds + upper_bounds) / 2


def mask_sentinels(system_name: str, predictions: pd.Series, true_ages: pd.Series) -> pd.Series:
    """Replace failure codes such as -1 and 999 with null.

    A code is an integer that is not an age, or any value that is far from both the valid range
    and the true age, such as -99.9. A regression's -0.4 is a prediction. Zero is a code too if
    most of the images that get it are not of children.

    Args:
        system_name: The name of the predictions in the warning.
        predictions: The predicted ages.
        true_ages: The true ages, on the same index.

    Returns:
        `predictions`, with NaN for failure codes and infinite values.

    Example:
        >>> mask_sentinels("model", pd.Series([-0.4, 999.0]), pd.Series([1, 30])).tolist()
        [-0.4, nan]
    """
    predictions = predictions.where(np.isfinite(predictions))
    is_sentinel = (predictions % 1 == 0) & ~predictions.between(0, MAX_TRUE_AGE)
    overshoot = (predictions - predictions.clip(0, MAX_TRUE_AGE)).abs()
    is_near_true_age = (predictions - true_ages).abs() <= _MAX_OVERSHOOT_ERROR_YEARS
    is_sentinel |= (overshoot > _MAX_OVERSHOOT_YEARS) & ~is_near_true_age
    is_zero = predictions == 0
    if (true_ages[is_zero] >= _MIN_AGE_FOR_ZERO_SENTINEL).mean() > 0.5:
        is_sentinel |= is_zero
    if is_sentinel.any():
        logger.warning(
            f"{system_name}: {is_sentinel.sum():,} predictions are failure codes, such as "
            f"{predictions[is_sentinel].iloc[0]:g}, and count as unanswered."
        )
    return predictions.mask(is_sentinel)


def parse_booleans(location: str, column: pd.Series) -> pd.Series:
    """Convert a text column to booleans.

    Args:
        location: The table's name in the error message.
        column: A column that `read_table` returned.

    Returns:
        The booleans. A null cell is false.

    Raises:
        UserError: A cell is not a recognized spelling of true or false.

    Example:
        >>> parse_booleans("a.csv", pd.Series(["Yes", "0", None])).tolist()
        [True, False, False]
    """
    values = column.str.lower().map(_BOOLEANS_BY_TEXT)
    invalid_cells = column[values.isna() & column.notna()]
    if len(invalid_cells):
        raise UserError(
            f"{location}, row {invalid_cells.index[0]}: {column.name} must be true or false, got "
            f"{invalid_cells.iloc[0]!r}."
        )
    return values.eq(True)

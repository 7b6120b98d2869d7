"""Rates of missing predictions, overall and in the age range where they are highest.

A low overall rate can hide a high rate at a few ages.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from agefair_ray.evaluation.bootstrap import round_for_json
from agefair_ray.evaluation.quantiles import compute_beta_quantile
from agefair_ray.evaluation.schema import MissingPredictionCounts, MissingPredictionRange
from agefair_ray.evaluation.strata import format_age_range, get_age_limits

MAX_MISSING_PREDICTION_FRACTION = 0.05
_WINDOW_WIDTHS_YEARS = (1, 2, 3, 5, 10, 20)
_ERROR_RATE = 0.05


def count_missing_predictions(rows: pd.DataFrame) -> MissingPredictionCounts:
    """Count the rows without a prediction.

    Args:
        rows: Rows with a `predicted_age` that may be null.

    Returns:
        The count and the fraction, which is 0 if there are no rows.

    Example:
        >>> count_missing_predictions(pd.DataFrame({"predicted_age": [20, None]}))
        {'unanswered': 1, 'unanswered_share': 0.5}
    """
    missing_count = int(rows["predicted_age"].isna().sum())
    return {"unanswered": missing_count, "unanswered_share": missing_count / max(len(rows), 1)}


def find_peak_missing_prediction_range(
    rows: pd.DataFrame, labels_by_grouping: Mapping[str, pd.Series]
) -> MissingPredictionRange | None:
    """Find the age range and group whose missing fraction has the highest lower bound.

    The candidates are each band label and sliding windows of ages, for all rows and for each
    group. The Clopper-Pearson bounds are simultaneous, so that random failures in a small
    range are not significant.

    Args:
        rows: Rows with an age or an age band, and a `predicted_age` that may be null.
        labels_by_grouping: Each row's group label, for each attribute and intersection.

    Returns:
        The range, or None if every row has a prediction.
    """
    is_missing = rows["predicted_age"].isna().to_numpy()
    if not is_missing.any():
        return None
    label_indices, age_labels = pd.MultiIndex.from_arrays(get_age_limits(rows)).factorize()
    min_ages, max_ages = (age_labels.get_level_values(level).to_numpy() for level in (0, 1))
    windows = [
        (start, start + width - 1)
        for width in _WINDOW_WIDTHS_YEARS
        for start in np.unique(min_ages)
    ]
    ranges = np.array(list(dict.fromkeys([*windows, *age_labels])))
    range_mask = (ranges[:, :1] <= min_ages) & (max_ages <= ranges[:, 1:])

    group_names: list[str | None] = []
    count_tables = []
    for column, labels in [(None, np.zeros(len(rows))), *labels_by_grouping.items()]:
        group_indices, group_labels = pd.factorize(labels)
        group_names += [None if column is None else f"{column}: {label}" for label in group_labels]
        # The extra last column collects the rows without a label, whose group index is -1.
        counts = np.zeros((2, len(age_labels), len(group_labels) + 1))
        np.add.at(counts, (is_missing.astype(int), label_indices, group_indices), 1)
        count_tables.append(counts[..., :-1])
    predicted_counts, missing_counts = range_mask @ np.concatenate(count_tables, axis=2)

    level = _ERROR_RATE / np.count_nonzero(predicted_counts + missing_counts)
    lower_bounds = np.nan_to_num(compute_beta_quantile(level, missing_counts, predicted_counts + 1))
    peak_index = np.unravel_index(lower_bounds.argmax(), lower_bounds.shape)
    image_count = int(predicted_counts[peak_index] + missing_counts[peak_index])
    return {
        "ages": format_age_range(*ranges[peak_index[0]]),
        "group": group_names[peak_index[1]],
        "n": image_count,
        "share": round_for_json(missing_counts[peak_index] / max(image_count, 1)),
        "lower_bound": round_for_json(lower_bounds[peak_index]),
    }


def format_missing_prediction_scope(peak_range: MissingPredictionRange) -> str:
    """Format the ages and the group of a range.

    Args:
        peak_range: The result of `find_peak_missing_prediction_range`.

    Returns:
        Text such as `ages 17` or `ages 13-17, gender: female`.
    """
    scope = f"ages {peak_range['ages']}"
    return f"{scope}, {peak_range['group']}" if peak_range["group"] else scope

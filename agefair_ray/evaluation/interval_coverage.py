"""The coverage of prediction intervals and the calibration of probabilities on test data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.data.labels.ages import format_decade, get_decade_indices
from agefair_ray.evaluation.bootstrap import to_json_float
from agefair_ray.evaluation.schema import (
    Coverage,
    IntervalCoverage,
    ProbabilityReliability,
    ReliabilityBin,
)

_PROBABILITY_BIN_EDGES = [0.02, 0.1, 0.3, 0.7, 0.9, 0.98]


def compute_interval_coverage(rows: pd.DataFrame, group_columns: Sequence[str]) -> IntervalCoverage:
    """Compute the fraction of intervals that contain the true age, and their mean width.

    Args:
        rows: Rows with `age`, `predicted_age`, `age_low` and `age_high`.
        group_columns: The columns by which the coverage is broken down.

    Returns:
        The overall coverage, and the coverage by predicted decade, true decade and group.

    Example:
        >>> rows = pd.DataFrame({"age": [20, 30], "predicted_age": 21})
        >>> compute_interval_coverage(rows.assign(age_low=18, age_high=24), [])
        {'n': 2, 'coverage': 0.5, 'width_years': 6.0, 'by': ...}
    """
    labels_by_grouping = {
        "predicted age": _get_decade_labels(rows["predicted_age"]),
        "true age": _get_decade_labels(rows["age"]),
        **{column: rows[column] for column in group_columns},
    }
    return {
        **summarize_coverage(rows),
        "by": {
            grouping_name: {
                label: summarize_coverage(group_rows) for label, group_rows in rows.groupby(labels)
            }
            for grouping_name, labels in labels_by_grouping.items()
        },
    }


def summarize_coverage(rows: pd.DataFrame) -> Coverage:
    """Return the coverage and the mean width of the intervals from `age_low` to `age_high`."""
    return {
        "n": len(rows),
        "coverage": to_json_float(rows["age"].between(rows["age_low"], rows["age_high"]).mean()),
        "width_years": to_json_float((rows["age_high"] - rows["age_low"]).mean()),
    }


def compute_probability_reliability(
    probabilities: pd.Series, is_over: pd.Series
) -> ProbabilityReliability | None:
    """Compute the Brier score and the reliability table for one age threshold.

    Args:
        probabilities: Each row's predicted probability of being at or over the threshold.
        is_over: Whether each row's true age is at or over the threshold.

    Returns:
        The metrics, or None if all `probabilities` are null.
    """
    if probabilities.isna().all():
        return None
    table = pd.DataFrame({"predicted": probabilities, "actual": is_over})
    bin_indices = np.digitize(probabilities, _PROBABILITY_BIN_EDGES)
    return {
        "brier_score": to_json_float(((probabilities - is_over) ** 2).mean()),
        "bins": [_summarize_bin(bin_rows) for _, bin_rows in table.groupby(bin_indices)],
    }


def _get_decade_labels(ages: pd.Series) -> pd.Series:
    return pd.Series([format_decade(index) for index in get_decade_indices(ages)], index=ages.index)


def _summarize_bin(rows: pd.DataFrame) -> ReliabilityBin:
    means = rows.mean()
    return {
        "n": len(rows),
        "predicted": to_json_float(means["predicted"]),
        "actual": to_json_float(means["actual"]),
    }

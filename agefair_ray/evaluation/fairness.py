"""Fairness metrics for each attribute, with their null means, p-values and intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.evaluation.accuracy import compute_group_accuracy, compute_overall_accuracy
from agefair_ray.evaluation.age_group_table import (
    AgeGroupTable,
    compute_fairness_score,
    compute_gap,
    compute_group_mean_ranges,
    get_comparable_age_mask,
)
from agefair_ray.evaluation.bootstrap import (
    CONFIDENCE_LEVEL,
    ClusterBootstrap,
    to_json_float,
    to_json_interval,
)
from agefair_ray.evaluation.null_distribution import sample_null_sums
from agefair_ray.evaluation.schema import AttributeMetrics, Interval, SplitMetrics


def compute_metrics(
    bootstrap: ClusterBootstrap, group_columns: Sequence[str], threshold_years: float
) -> SplitMetrics:
    """Compute the overall accuracy, and the fairness metrics of each attribute.

    Args:
        bootstrap: The rows with an exact age and a prediction.
        group_columns: The attributes, as columns of `bootstrap.rows`.
        threshold_years: The threshold of the fairness score.

    Returns:
        The metrics of one model on one split.
    """
    return {
        **compute_overall_accuracy(bootstrap),
        "attributes": {
            column: compute_attribute_metrics(bootstrap, bootstrap.rows[column], threshold_years)
            for column in group_columns
        },
    }


def compute_attribute_metrics(
    bootstrap: ClusterBootstrap, labels: pd.Series, threshold_years: float
) -> AttributeMetrics:
    """Compute the fairness score, the gap and each group's accuracy for one attribute.

    Args:
        bootstrap: The rows with an exact age and a prediction.
        labels: Each row's group label, or null.
        threshold_years: The threshold of the fairness score.

    Returns:
        The metrics. The score and the gap are None if no groups can be compared.

    Example:
        >>> rows = pd.DataFrame({"age": 20, "predicted_age": [20, 22] * 10, "subject": None})
        >>> labels = pd.Series(["a", "b"] * 10)
        >>> metrics = compute_attribute_metrics(ClusterBootstrap(rows, 100), labels, 3)
        >>> metrics["gap"], metrics["fairness_score"]
        (2.0, 0.0)
    """
    table = AgeGroupTable.from_labels(bootstrap.ages, labels)
    counts = table.sum_by_cell()
    # Index 0 holds the observed sums, and the other indices hold null samples.
    sums = np.concatenate(
        [table.sum_by_cell(bootstrap.predicted_ages)[None], sample_null_sums(bootstrap, table)]
    )
    scores = compute_fairness_score(counts, sums, threshold_years)
    gaps = compute_gap(table.ages, counts, sums)
    ranges = compute_group_mean_ranges(counts, sums)
    ages = table.ages[get_comparable_age_mask(counts)]
    is_passing = ranges[0] < threshold_years / 2
    group_accuracies = (
        compute_group_accuracy(bootstrap, table.group_indices, len(table.group_labels))
        if table.group_labels
        else []
    )
    return {
        "fairness_score": to_json_float(scores[0]),
        "fairness_score_chance": to_json_float(scores[1:].mean()),
        "fairness_score_interval": _compute_score_interval(ranges, threshold_years / 2),
        "fairness_score_p_value": _compute_p_value(-scores),
        "ages_counted": len(ages),
        "ages_passed": ages[is_passing].tolist(),
        "ages_failed": ages[~is_passing].tolist(),
        "gap": to_json_float(gaps[0]),
        "gap_chance": to_json_float(gaps[1:].mean()),
        "gap_interval": _compute_gap_interval(gaps),
        "gap_p_value": _compute_p_value(gaps),
        "unknown": int((~table.has_group).sum()),
        "groups": dict(zip(table.group_labels, group_accuracies, strict=True)),
    }


def _compute_p_value(statistics: np.ndarray) -> float | None:
    """Return the fraction of `statistics` that are at least the observed one, at index 0."""
    if np.isnan(statistics[0]):
        return None
    return to_json_float(np.mean(statistics >= statistics[0] - 1e-9))


def _compute_gap_interval(gaps: np.ndarray) -> Interval | None:
    """Return the observed gap, `gaps[0]`, plus and minus a quantile of the null gaps.

    A bootstrap of a range is biased upward. However, noise changes the range of the group effects
    by at most the range of the noise itself.
    """
    noise_bound = np.quantile(gaps[1:], CONFIDENCE_LEVEL)
    if np.isnan(noise_bound):
        return None
    return to_json_interval(max(0, gaps[0] - noise_bound), gaps[0] + noise_bound)


def _compute_score_interval(ranges: np.ndarray, tolerance_years: float) -> Interval | None:
    """Bound the score by the ages that pass under any noise, and those that pass under some."""
    if not ranges.shape[1]:
        return None
    noise_bound = np.quantile(ranges[1:], CONFIDENCE_LEVEL, axis=0)
    return to_json_interval(
        100 * np.mean(ranges[0] + noise_bound < tolerance_years),
        100 * np.mean(ranges[0] - noise_bound < tolerance_years),
    )

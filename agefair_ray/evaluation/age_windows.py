"""Detection of bias in narrow age windows, which a decade's mean can dilute or cancel."""

import numpy as np
import pandas as pd

from agefair_ray.data.labels.ages import floor_ages
from agefair_ray.evaluation.age_group_table import MIN_IMAGES_IN_BAND, AgeGroupTable
from agefair_ray.evaluation.bootstrap import ClusterBootstrap, round_for_json, to_json_interval
from agefair_ray.evaluation.contrasts import estimate_contrasts
from agefair_ray.evaluation.quantiles import compute_normal_quantile, compute_t_quantile
from agefair_ray.evaluation.schema import WindowBias
from agefair_ray.evaluation.strata import ALL_AGES, build_strata, format_age_range

_WINDOW_WIDTHS_YEARS = (1, 2, 3, 5, 10)
_MAX_CANDIDATE_COUNT = 30


def find_largest_window_bias(
    bootstrap: ClusterBootstrap, labels: pd.Series, error_rate: float
) -> WindowBias | None:
    """Find the group and sliding age window whose bias has the highest lower bound.

    Each group is compared with all others together, so the cost is linear in the group count.

    Args:
        bootstrap: The rows with an exact age and a prediction.
        labels: Each row's group label, or null.
        error_rate: The family-wise error rate of the intervals (Bonferroni correction).

    Returns:
        The bias, or None if every interval contains zero.
    """
    table = AgeGroupTable.from_labels(bootstrap.ages, labels)
    if len(table.group_labels) < 2:
        return None
    windows = np.array(
        [(age, age + width - 1) for width in _WINDOW_WIDTHS_YEARS for age in table.ages]
    )
    windows = windows[np.isin(windows[:, 1], table.ages)]
    window_mask = (windows[:, :1] <= table.ages) & (table.ages <= windows[:, 1:])
    estimates, standard_errors = _estimate_pooled_biases(
        table, bootstrap.signed_errors, window_mask
    )
    if len(table.group_labels) == 2:  # The second group's contrasts mirror the first's.
        estimates[:, 1] = np.nan
    level = 1 - error_rate / (2 * max(int(np.isfinite(estimates).sum()), 1))

    # The pooled standard error is a lower bound of the cluster-robust one, so few candidates need
    # the latter.
    pooled_bounds = np.nan_to_num(
        np.abs(estimates) - compute_normal_quantile(level) * standard_errors
    )
    largest_bias: WindowBias | None = None
    best_bound, ages = 1e-6, floor_ages(bootstrap.ages)
    for flat_index in np.argsort(-pooled_bounds, axis=None, kind="stable")[:_MAX_CANDIDATE_COUNT]:
        window_index, group_index = divmod(flat_index, len(table.group_labels))
        if pooled_bounds[window_index, group_index] <= best_bound:
            break
        first_age, last_age = windows[window_index]
        is_used = table.has_group & (first_age <= ages) & (ages <= last_age)
        is_member = table.group_indices[is_used] == group_index
        bias_years, margin = _estimate_robust_bias(bootstrap.rows[is_used], is_member, level)
        if abs(bias_years) - margin > best_bound:
            best_bound = abs(bias_years) - margin
            largest_bias = {
                "ages": format_age_range(first_age, last_age),
                "group": table.group_labels[group_index],
                "years": round_for_json(bias_years),
                "magnitude_interval": to_json_interval(best_bound, abs(bias_years) + margin),
            }
    return largest_bias


def _estimate_pooled_biases(
    table: AgeGroupTable, errors: np.ndarray, window_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the biases at equal age, and their standard errors for independent rows.

    `window_mask` has shape (windows, ages) and each result has shape (windows, groups). A bias is
    NaN where the group or its complement has fewer than `MIN_IMAGES_IN_BAND` images.
    """
    counts, sums = table.sum_by_cell(), table.sum_by_cell(errors)
    totals = counts.sum(axis=1, keepdims=True)
    means = sums.sum(axis=1, keepdims=True) / totals
    squared_deviations = table.sum_by_cell(errors**2).sum(axis=1, keepdims=True) - totals * means**2
    precision = window_mask @ (counts * (1 - counts / totals))
    min_counts = np.minimum(window_mask @ counts, window_mask @ (totals - counts))
    with np.errstate(invalid="ignore", divide="ignore"):
        estimates = window_mask @ (sums - counts * means) / precision
        residual_squares = (window_mask @ squared_deviations - estimates**2 * precision).clip(min=0)
        standard_errors = np.sqrt(residual_squares / (window_mask @ (totals - 1) - 1) / precision)
    is_valid = (min_counts >= MIN_IMAGES_IN_BAND) & (precision > 0)
    return np.where(is_valid, estimates, np.nan), standard_errors


def _estimate_robust_bias(
    rows: pd.DataFrame, is_member: np.ndarray, level: float
) -> tuple[float, float]:
    """Return the bias of the `is_member` rows and its margin, or NaN for too few subjects."""
    labels = pd.Series(np.where(is_member, "group", "rest"), index=rows.index)
    (strata,) = build_strata(rows, labels)
    for contrast in pd.concat(estimate_contrasts(strata)).itertuples():
        if (contrast.measure, contrast.ages) == ("signed_error", ALL_AGES):
            critical_value = float(compute_t_quantile(level, contrast.degrees_of_freedom))
            return contrast.years, critical_value * contrast.standard_error
    return np.nan, np.nan

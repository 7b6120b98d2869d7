"""Error metrics for images with an exact age, overall and by group, with confidence intervals."""

from typing import cast

import numpy as np

from agefair_ray.data.labels.ages import LAST_DECADE_INDEX, get_decade_indices
from agefair_ray.evaluation.bootstrap import (
    ClusterBootstrap,
    compute_bootstrap_interval,
    summarize_proportion,
    to_json_float,
)
from agefair_ray.evaluation.schema import AccuracyMetrics, GroupAccuracy, OverallAccuracy

_DECADE_COUNT = LAST_DECADE_INDEX + 1
_MIN_AGE_DISTRIBUTION_COVERAGE = 0.9
"""The fraction of all images that a group's decades must cover for `same_age_mix_mae`."""


def compute_group_accuracy(
    bootstrap: ClusterBootstrap, group_indices: np.ndarray, group_count: int
) -> list[GroupAccuracy]:
    """Compute the error metrics of each group.

    Args:
        bootstrap: The rows with an exact age and a prediction.
        group_indices: Each row's group index, or a negative value if its group is unknown.
        group_count: The number of groups.

    Returns:
        The metrics, in the order of the group indices.
    """
    estimates = _resample_error_metrics(bootstrap, group_indices, group_count)
    return [
        _summarize_group(
            bootstrap,
            group_indices == group_index,
            {metric: values[:, group_index] for metric, values in estimates.items()},
        )
        for group_index in range(group_count)
    ]


def compute_overall_accuracy(bootstrap: ClusterBootstrap) -> OverallAccuracy:
    """Compute the error metrics of all rows.

    Args:
        bootstrap: The rows with an exact age and a prediction.

    Returns:
        The metrics, with the MAE of a constant prediction as a baseline.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"age": [20, 40], "predicted_age": [21, 37], "subject": None})
        >>> accuracy = compute_overall_accuracy(ClusterBootstrap(rows, 100))
        >>> accuracy["mae"], accuracy["signed_error"], accuracy["constant_guess_mae"]
        (2.0, -1.0, 10.0)
    """
    ages = bootstrap.ages
    (accuracy,) = compute_group_accuracy(bootstrap, np.zeros(len(ages), int), 1)
    metrics = {key: value for key, value in accuracy.items() if not key.startswith("same_age_mix")}
    baseline_mae = np.abs(ages - np.median(ages)).mean() if len(ages) else np.nan
    return {**cast(AccuracyMetrics, metrics), "constant_guess_mae": to_json_float(baseline_mae)}


def _resample_error_metrics(
    bootstrap: ClusterBootstrap, group_indices: np.ndarray, group_count: int
) -> dict[str, np.ndarray]:
    """Return each metric with shape (1 + bootstrap samples, groups). Row 0 is observed."""
    decade_indices = get_decade_indices(bootstrap.ages)
    cell_indices = np.where(group_indices >= 0, group_indices * _DECADE_COUNT + decade_indices, -1)

    def resample_cell_sums(values: np.ndarray | None = None) -> np.ndarray:
        sums = bootstrap.resample_sums(cell_indices, group_count * _DECADE_COUNT, values)
        return sums.reshape(-1, group_count, _DECADE_COUNT)

    image_counts = resample_cell_sums()
    absolute_sums = resample_cell_sums(np.abs(bootstrap.signed_errors))
    signed_sums = bootstrap.resample_sums(group_indices, group_count, bootstrap.signed_errors)
    decade_counts = np.bincount(decade_indices, minlength=_DECADE_COUNT)
    decade_weights = decade_counts / max(len(decade_indices), 1)
    has_images = image_counts > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        decade_maes = np.where(has_images, absolute_sums / image_counts, 0)
        estimates = {
            "mae": absolute_sums.sum(2) / image_counts.sum(2),
            "signed_error": signed_sums / image_counts.sum(2),
            "balanced_mae": decade_maes.sum(2) / has_images.sum(2),
            "same_age_mix_mae": decade_maes @ decade_weights / (has_images @ decade_weights),
        }
    has_low_coverage = has_images[0] @ decade_weights < _MIN_AGE_DISTRIBUTION_COVERAGE
    estimates["same_age_mix_mae"][:, has_low_coverage] = np.nan
    return estimates


def _summarize_group(
    bootstrap: ClusterBootstrap, is_member: np.ndarray, estimates: dict[str, np.ndarray]
) -> GroupAccuracy:
    subject_indices = bootstrap.subject_indices[is_member]
    subject_count = int(np.count_nonzero(np.bincount(subject_indices)))
    absolute_errors = np.abs(bootstrap.signed_errors[is_member])
    within_5_years = summarize_proportion(absolute_errors <= 5, subject_indices)
    mae, signed_error = estimates["mae"], estimates["signed_error"]
    balanced_mae, reweighted_mae = estimates["balanced_mae"], estimates["same_age_mix_mae"]
    return {
        "n": len(subject_indices),
        "subjects": subject_count,
        "mae": to_json_float(mae[0]),
        "mae_interval": compute_bootstrap_interval(mae, subject_count, 0),
        "signed_error": to_json_float(signed_error[0]),
        "signed_error_interval": compute_bootstrap_interval(signed_error, subject_count),
        "balanced_mae": to_json_float(balanced_mae[0]),
        "balanced_mae_interval": compute_bootstrap_interval(balanced_mae, subject_count, 0),
        "same_age_mix_mae": to_json_float(reweighted_mae[0]),
        "same_age_mix_mae_interval": compute_bootstrap_interval(reweighted_mae, subject_count, 0),
        "within_5_years": within_5_years["share"],
        "within_5_years_interval": within_5_years["interval"],
    }

"""Accuracy on test images whose true age is known only as a band."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.evaluation.bootstrap import (
    ClusterBootstrap,
    compute_bootstrap_interval,
    summarize_proportion,
    to_json_float,
)
from agefair_ray.evaluation.schema import BandAccuracy, BandHitRate, Interval
from agefair_ray.evaluation.strata import get_band_centers


def summarize_band_accuracy(
    rows: pd.DataFrame, group_columns: Sequence[str], bootstrap_sample_count: int
) -> BandAccuracy | None:
    """Compute the hit rate of band-labeled rows, and bounds for the MAE.

    The MAEs cover all rows with a prediction, so that the gate's limits apply to both label types.

    Args:
        rows: Rows with an age or an age band, and a `predicted_age` that may be null.
        group_columns: The columns by which the metrics are broken down.
        bootstrap_sample_count: The number of bootstrap samples for the MAE bounds.

    Returns:
        The metrics, or None if every row has an exact age.
    """
    if rows["age"].notna().all():
        return None
    predicted_rows = rows.dropna(subset="predicted_age")
    predicted_ages = predicted_rows["predicted_age"]
    centers = predicted_rows["age"].fillna(get_band_centers(predicted_rows))
    bootstrap = ClusterBootstrap(predicted_rows.assign(age=centers), bootstrap_sample_count)
    nearest_ages = predicted_rows["age"].fillna(
        predicted_ages.clip(predicted_rows["age_band_low"], predicted_rows["age_band_high"])
    )
    distances = np.abs(bootstrap.predicted_ages - nearest_ages.to_numpy(float))
    (mae_bounds,) = _compute_mae_bounds(bootstrap, distances, np.zeros(len(distances), int), 1)
    group_mae_bounds = {}
    for column in group_columns:
        group_indices, labels = pd.factorize(predicted_rows[column], sort=True)
        bounds = _compute_mae_bounds(bootstrap, distances, group_indices, len(labels))
        group_mae_bounds[column] = dict(zip(labels, bounds, strict=True))
    return {
        **compute_band_hit_rate(rows[rows["age"].isna()], group_columns),
        "center_mae": to_json_float((predicted_ages - centers).abs().mean()),
        "constant_guess_center_mae": to_json_float((centers - centers.quantile()).abs().mean()),
        "mae_bounds": mae_bounds,
        "group_mae_bounds": group_mae_bounds,
    }


def compute_band_hit_rate(rows: pd.DataFrame, group_columns: Sequence[str]) -> BandHitRate:
    """Compute the fraction of rows whose rounded prediction is within their age band.

    Args:
        rows: Band-labeled rows. A null `predicted_age` counts as outside the band.
        group_columns: The columns by which the rate is broken down.

    Returns:
        The overall rate, and the rate of each group.
    """
    rounded_ages = np.floor(rows["predicted_age"].clip(lower=0) + 0.5)
    max_ages = rows["age_band_high"].fillna(np.inf)
    is_in_band = rounded_ages.between(rows["age_band_low"], max_ages).to_numpy()
    subject_indices = ClusterBootstrap(rows, bootstrap_sample_count=0).subject_indices
    return {
        **summarize_proportion(is_in_band, subject_indices),
        "groups": {
            column: {
                label: summarize_proportion(is_in_band[row_indices], subject_indices[row_indices])
                for label, row_indices in rows.groupby(column).indices.items()
            }
            for column in group_columns
        },
    }


def _compute_mae_bounds(
    bootstrap: ClusterBootstrap, distances: np.ndarray, group_indices: np.ndarray, group_count: int
) -> list[Interval | None]:
    """Bound each group's MAE by the `distances` to the bands and the errors from their centers.

    The errors from the centers overstate the MAE if ages are uniform within a band.
    """
    counts = bootstrap.resample_sums(group_indices, group_count)
    distance_sums = bootstrap.resample_sums(group_indices, group_count, distances)
    error_sums = bootstrap.resample_sums(
        group_indices, group_count, np.abs(bootstrap.signed_errors)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_distances, center_maes = distance_sums / counts, error_sums / counts
    bounds = []
    for group_index in range(group_count):
        subject_count = len(pd.unique(bootstrap.subject_indices[group_indices == group_index]))
        lower = compute_bootstrap_interval(mean_distances[:, group_index], subject_count, 0)
        upper = compute_bootstrap_interval(center_maes[:, group_index], subject_count, 0)
        bounds.append([lower[0], upper[1]] if lower and upper else None)
    return bounds

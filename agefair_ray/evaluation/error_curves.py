"""Metrics as functions of the true age or of the challenge age, which the reports plot."""

import numpy as np
import pandas as pd

from agefair_ray.evaluation.bootstrap import (
    CONFIDENCE_LEVEL,
    MIN_SUBJECTS_FOR_INTERVAL,
    ClusterBootstrap,
)
from agefair_ray.evaluation.quantiles import compute_t_quantile

_AGE_BIN_WIDTH_YEARS = 5


def compute_error_curves(
    rows: pd.DataFrame, group_column: str
) -> dict[str, dict[str, pd.DataFrame]]:
    """Compute each group's mean errors in five-year bins of true age.

    Args:
        rows: Rows that `ClusterBootstrap` accepts, with `group_column`.
        group_column: The attribute whose groups are compared.

    Returns:
        By group label, and then by `signed` or `absolute`, a table indexed by bin center. Its
        columns are the `mean` and the `margin` of its confidence interval. Both are NaN in a bin
        with fewer than `MIN_SUBJECTS_FOR_INTERVAL` subjects.
    """
    bootstrap = ClusterBootstrap(rows, bootstrap_sample_count=0)
    signed_errors = bootstrap.signed_errors
    errors = pd.DataFrame({"signed": signed_errors, "absolute": np.abs(signed_errors)})
    bin_starts = bootstrap.ages // _AGE_BIN_WIDTH_YEARS * _AGE_BIN_WIDTH_YEARS
    bin_centers = bin_starts + _AGE_BIN_WIDTH_YEARS // 2
    # Average per subject first, so that many images of a few subjects do not narrow the intervals.
    grouping_keys = [rows[group_column].array, bin_centers, bootstrap.subject_indices]
    subject_errors = errors.groupby(grouping_keys).mean()
    return {
        label: {error_type: _summarize_bins(group_errors[error_type]) for error_type in errors}
        for label, group_errors in subject_errors.groupby(level=0)
    }


def compute_challenge_rates(predicted_ages: pd.Series, challenge_ages: np.ndarray) -> np.ndarray:
    """Return the fraction of `predicted_ages` below each challenge age, or NaN if it is empty.

    Example:
        >>> compute_challenge_rates(pd.Series([17.0, 24.0]), np.array([18, 25]))
        array([0.5, 1. ])
    """
    if predicted_ages.empty:
        return np.full(len(challenge_ages), np.nan)
    return np.searchsorted(np.sort(predicted_ages), challenge_ages) / len(predicted_ages)


def _summarize_bins(subject_errors: pd.Series) -> pd.DataFrame:
    bins = subject_errors.groupby(level=1).agg(["mean", "sem", "size"])
    bins = bins.where(bins["size"] >= MIN_SUBJECTS_FOR_INTERVAL)
    critical_values = compute_t_quantile((1 + CONFIDENCE_LEVEL) / 2, bins["size"] - 1)
    return bins[["mean"]].assign(margin=bins["sem"] * critical_values)

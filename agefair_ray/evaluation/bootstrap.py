"""The cluster bootstrap over subjects, and confidence intervals for means and proportions."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from agefair_ray.evaluation.inputs.duplicate_rows import RESAMPLING_ID_COLUMN
from agefair_ray.evaluation.quantiles import compute_beta_quantile, compute_t_quantile
from agefair_ray.evaluation.schema import Interval, Proportion

CONFIDENCE_LEVEL = 0.95
MIN_SUBJECTS_FOR_INTERVAL = 5

# Subjects are merged at random into at most this many clusters. The clusters stay independent,
# and a bootstrap sample costs the same for a million rows as for a thousand.
_MAX_CLUSTER_COUNT = 2000
_JSON_DECIMALS = 8


class ClusterBootstrap:
    """A bootstrap that resamples subjects, because errors on one subject's images are correlated.

    Args:
        rows: A table with `age`, `predicted_age` and the ID to resample by, which is
            `RESAMPLING_ID_COLUMN` if present and otherwise `subject`. Each null ID counts as a
            distinct subject.
        bootstrap_sample_count: The number of bootstrap samples.
        seed: The seed of all random streams.

    Attributes:
        ages: Each row's true age.
        predicted_ages: Each row's predicted age.
        signed_errors: `predicted_ages - ages`.
        subject_indices: Each row's subject index, below `subject_count`.
        subject_count: The number of distinct subjects.
        cluster_count: The number of resampling clusters, each of one or more subjects.

    Example:
        >>> rows = pd.DataFrame({"age": 20, "predicted_age": [21, 23, 19], "subject": list("aab")})
        >>> bootstrap = ClusterBootstrap(rows, bootstrap_sample_count=100)
        >>> sums = bootstrap.resample_sums(np.zeros(3, int), 1, bootstrap.signed_errors)
        >>> bootstrap.subject_count, sums.shape, sums[0]
        (2, (101, 1), array([3.]))
    """

    def __init__(self, rows: pd.DataFrame, bootstrap_sample_count: int, seed: int = 0) -> None:
        self.rows, self.bootstrap_sample_count, self.seed = rows, bootstrap_sample_count, seed
        self.ages = rows["age"].to_numpy(float)
        self.predicted_ages = rows["predicted_age"].to_numpy(float)
        self.signed_errors = self.predicted_ages - self.ages
        subject_ids = rows[RESAMPLING_ID_COLUMN if RESAMPLING_ID_COLUMN in rows else "subject"]
        self.subject_indices, known_ids = pd.factorize(subject_ids)
        is_unknown = self.subject_indices < 0
        self.subject_indices[is_unknown] = len(known_ids) + np.arange(is_unknown.sum())
        self.subject_count = len(known_ids) + int(is_unknown.sum())
        self.cluster_count = max(1, min(self.subject_count, _MAX_CLUSTER_COUNT))

    @cached_property
    def cluster_indices(self) -> np.ndarray:
        """Each row's cluster index."""
        permutation = self.create_rng("clusters").permutation(self.subject_count)
        return permutation[self.subject_indices] % self.cluster_count

    @cached_property
    def cluster_weights(self) -> np.ndarray:
        """Each cluster's multiplicity: 1 in row 0, followed by a row per bootstrap sample."""
        bootstrap_samples = self.create_rng("bootstrap").integers(
            self.cluster_count, size=(self.bootstrap_sample_count, self.cluster_count)
        )
        multiplicities = [
            np.bincount(indices, minlength=self.cluster_count) for indices in bootstrap_samples
        ]
        return np.vstack([np.ones(self.cluster_count), *multiplicities])

    def create_rng(self, stream_name: str) -> np.random.Generator:
        """Return a generator that is seeded by `seed` and `stream_name`."""
        return np.random.default_rng([self.seed, *stream_name.encode()])

    def sum_by_cluster(
        self, bin_indices: np.ndarray, bin_count: int, values: np.ndarray | None = None
    ) -> sparse.csr_array:
        """Sum per-row values by cluster and bin.

        Args:
            bin_indices: Each row's bin. Rows with a negative index are excluded.
            bin_count: The number of bins.
            values: Each row's value. If None, rows are counted.

        Returns:
            A sparse array of shape (`cluster_count`, `bin_count`).
        """
        has_bin = bin_indices >= 0
        summands = np.ones(has_bin.sum()) if values is None else values[has_bin].astype(float)
        coordinates = (self.cluster_indices[has_bin], bin_indices[has_bin])
        return sparse.csr_array((summands, coordinates), shape=(self.cluster_count, bin_count))

    def resample_sums(
        self, bin_indices: np.ndarray, bin_count: int, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Sum per-row values by bin, in the observed data and in each bootstrap sample.

        Args:
            bin_indices: Each row's bin. Rows with a negative index are excluded.
            bin_count: The number of bins.
            values: Each row's value. If None, rows are counted.

        Returns:
            An array of shape (1 + `bootstrap_sample_count`, `bin_count`). Row 0 is observed.
        """
        cluster_sums = self.sum_by_cluster(bin_indices, bin_count, values)
        return np.asarray(self.cluster_weights @ cluster_sums)


def assign_run_resampling_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """Set the resampling ID to `unit`, which links both subjects and near-duplicates.

    Args:
        rows: Rows of a run's manifest.

    Returns:
        A copy of `rows` with `RESAMPLING_ID_COLUMN`.
    """
    return rows.assign(**{RESAMPLING_ID_COLUMN: rows["unit"]})


def round_for_json(value: float) -> float:
    """Return a finite `value` as a Python float, rounded to the precision of stored results."""
    return round(float(value), _JSON_DECIMALS)


def to_json_float(value: float) -> float | None:
    """Convert a number that may be undefined for storage in JSON.

    Args:
        value: A Python or NumPy number.

    Returns:
        The rounded value, or None if it is NaN or infinite.

    Example:
        >>> to_json_float(1 / 3), to_json_float(np.nan)
        (0.33333333, None)
    """
    return round_for_json(value) if np.isfinite(value) else None


def to_json_interval(lower_bound: float, upper_bound: float) -> Interval:
    """Return two finite bounds as a list of rounded Python floats."""
    return [round_for_json(lower_bound), round_for_json(upper_bound)]


def compute_bootstrap_interval(
    estimates: np.ndarray, subject_count: int, min_value: float = -np.inf
) -> Interval | None:
    """Compute a Student's t confidence interval from the bootstrap standard error.

    Args:
        estimates: The observed statistic, followed by its value in each bootstrap sample.
        subject_count: The number of subjects, which sets the degrees of freedom.
        min_value: The value to which the lower bound is clipped.

    Returns:
        The interval, or None if `subject_count` is below `MIN_SUBJECTS_FOR_INTERVAL`, or if the
        statistic is undefined in the observed data or in half of the bootstrap samples.

    Example:
        >>> compute_bootstrap_interval(np.array([1.0, 0.0, 2.0]), subject_count=100, min_value=0)
        [0.0, 2.99...]
    """
    observed, replicates = estimates[0], estimates[1:]
    replicates = replicates[np.isfinite(replicates)]
    if (
        subject_count < MIN_SUBJECTS_FOR_INTERVAL
        or not np.isfinite(observed)
        or 2 * len(replicates) < len(estimates)
    ):
        return None
    standard_error = replicates.std() * np.sqrt(subject_count / (subject_count - 1))
    margin = compute_t_quantile((1 + CONFIDENCE_LEVEL) / 2, subject_count - 1) * standard_error
    return to_json_interval(max(min_value, observed - margin), observed + margin)


def compute_clopper_pearson_bound(fraction: float, subject_count: int, level: float) -> float:
    """Compute a one-sided Clopper-Pearson confidence bound for a proportion.

    Args:
        fraction: The observed proportion.
        subject_count: The sample size. Counting subjects instead of images is conservative if a
            subject has several images.
        level: The quantile. Above 0.5 it gives an upper bound, otherwise a lower bound.

    Returns:
        The bound, from 0 to 1.

    Example:
        >>> round(compute_clopper_pearson_bound(0.0, subject_count=100, level=0.95), 2)
        0.03
    """
    success_count = fraction * subject_count
    failure_count = subject_count - success_count
    if level > 0.5:
        if fraction == 1:
            return 1.0
        return float(compute_beta_quantile(level, success_count + 1, failure_count))
    if fraction == 0:
        return 0.0
    return float(compute_beta_quantile(level, success_count, failure_count + 1))


def summarize_proportion(is_positive: np.ndarray, subject_indices: np.ndarray) -> Proportion:
    """Compute a proportion with its Clopper-Pearson interval and one-sided upper bound.

    Args:
        is_positive: Each row's boolean outcome.
        subject_indices: Each row's subject index.

    Returns:
        The summary. All values except `n` are None if there are no rows.

    Example:
        >>> summarize_proportion(np.array([True, False]), np.arange(2))
        {'n': 2, 'share': 0.5, 'interval': [0.01..., 0.98...], 'upper_bound': 0.97...}
    """
    if not len(is_positive):
        return {"n": 0, "share": None, "interval": None, "upper_bound": None}
    fraction, subject_count = float(is_positive.mean()), len(pd.unique(subject_indices))
    tail_probability = (1 - CONFIDENCE_LEVEL) / 2
    return {
        "n": len(is_positive),
        "share": to_json_float(fraction),
        "interval": to_json_interval(
            compute_clopper_pearson_bound(fraction, subject_count, tail_probability),
            compute_clopper_pearson_bound(fraction, subject_count, 1 - tail_probability),
        ),
        "upper_bound": to_json_float(
            compute_clopper_pearson_bound(fraction, subject_count, CONFIDENCE_LEVEL)
        ),
    }

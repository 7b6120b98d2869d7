"""The fairness score and the gap, from counts and sums of predictions per age and group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from agefair_ray.data.labels.ages import floor_ages, get_decade_indices

MIN_IMAGES_IN_BAND = 10


@dataclass(frozen=True)
class AgeGroupTable:
    """The assignment of rows to the cells of a table of true ages by groups.

    Attributes:
        ages: The distinct true ages of the rows with a group, as sorted integers.
        group_labels: The distinct group labels, sorted.
        group_indices: Each row's index in `group_labels`, or -1 if its group is unknown.
        age_indices: The index in `ages` of each row that has a group.

    Example:
        >>> labels = pd.Series(["a", "b", "a", None])
        >>> AgeGroupTable.from_labels(np.array([20, 20.5, 30, 40]), labels).sum_by_cell().tolist()
        [[1, 1], [1, 0]]
    """

    ages: np.ndarray
    group_labels: list[str]
    group_indices: np.ndarray
    age_indices: np.ndarray

    @classmethod
    def from_labels(cls, ages: np.ndarray, labels: pd.Series) -> AgeGroupTable:
        """Create the table.

        Args:
            ages: Each row's true age, which is rounded down.
            labels: Each row's group label, or null.

        Returns:
            A table of the ages and groups that occur.
        """
        group_indices, group_labels = pd.factorize(labels, sort=True)
        age_indices, distinct_ages = pd.factorize(floor_ages(ages)[group_indices >= 0], sort=True)
        return cls(distinct_ages, list(group_labels), group_indices, age_indices)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of ages and the number of groups."""
        return len(self.ages), len(self.group_labels)

    @property
    def cell_count(self) -> int:
        """The number of ages times the number of groups."""
        return len(self.ages) * len(self.group_labels)

    @cached_property
    def has_group(self) -> np.ndarray:
        """Whether each row has a group label."""
        return self.group_indices >= 0

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """Each row's index in the flattened table, or -1 if its group is unknown."""
        indices = self.group_indices.copy()
        indices[self.has_group] += self.age_indices * len(self.group_labels)
        return indices

    def sum_by_cell(self, values: np.ndarray | None = None) -> np.ndarray:
        """Sum per-row values by age and group.

        Args:
            values: Each row's value. If None, rows are counted.

        Returns:
            An array of shape (ages, groups).
        """
        # Bin 0 collects the rows without a group.
        sums = np.bincount(self.cell_indices + 1, values, minlength=self.cell_count + 1)
        return sums[1:].reshape(self.shape)


def get_comparable_age_mask(counts: np.ndarray) -> np.ndarray:
    """Find the ages at which every group has an image.

    Args:
        counts: Image counts of shape (ages, groups).

    Returns:
        A boolean mask over ages. It is all False if there are fewer than two groups.
    """
    return np.asarray((counts > 0).all(axis=1) & (counts.shape[1] > 1))


def compute_group_mean_ranges(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Compute the range of the groups' mean predictions at each comparable age.

    Args:
        counts: Image counts of shape (ages, groups).
        sums: Sums of predictions, of shape (..., ages, groups).

    Returns:
        An array of shape (..., comparable ages).
    """
    is_comparable = get_comparable_age_mask(counts)
    means = sums[..., is_comparable, :] / counts[is_comparable]
    return np.asarray(means.max(axis=-1, initial=-np.inf) - means.min(axis=-1, initial=np.inf))


def compute_fairness_score(
    counts: np.ndarray, sums: np.ndarray, threshold_years: float
) -> np.ndarray:
    """Compute the fairness score of the paper's equations 6-8.

    Args:
        counts: Image counts of shape (ages, groups).
        sums: Sums of predictions, of shape (..., ages, groups).
        threshold_years: An age passes if the range of the group means is below half of this.

    Returns:
        The percentage of comparable ages that pass, or NaN if no age is comparable.

    Example:
        >>> float(compute_fairness_score(np.ones((2, 2)), np.array([[20, 21], [30, 35]]), 3))
        50.0
    """
    ranges = compute_group_mean_ranges(counts, sums)
    if not ranges.shape[-1]:
        return np.full(sums.shape[:-2], np.nan)
    return np.asarray(100 * (ranges < threshold_years / 2).mean(axis=-1))


def compute_gap(ages: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Compute the range of the group effects at equal true age, averaged over decades.

    Args:
        ages: The table's true ages.
        counts: Image counts of shape (..., ages, groups), which broadcasts to that of `sums`.
        sums: Sums of predictions, of shape (..., ages, groups).

    Returns:
        The gap in years, or NaN if no decade has two groups with `MIN_IMAGES_IN_BAND` images.

    Example:
        >>> gap = compute_gap(np.array([20]), np.array([[10, 10]]), np.array([[200, 220]]))
        >>> round(float(gap), 6)
        2.0
    """
    decade_indices = get_decade_indices(ages)
    range_sum, compared_decade_count = np.zeros((2, *sums.shape[:-2]))
    for decade_index in np.unique(decade_indices):
        is_in_decade = decade_indices == decade_index
        decade_counts, decade_sums = counts[..., is_in_decade, :], sums[..., is_in_decade, :]
        has_min_image_count = decade_counts.sum(axis=-2, keepdims=True) >= MIN_IMAGES_IN_BAND
        ranges = _compute_effect_range(
            decade_counts * has_min_image_count, decade_sums * has_min_image_count
        )
        range_sum = range_sum + np.maximum(ranges, 0)
        compared_decade_count = compared_decade_count + np.isfinite(ranges)
    return np.where(
        compared_decade_count > 0, range_sum / np.maximum(compared_decade_count, 1), np.nan
    )


def _compute_effect_range(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Fit group effects by least squares with age fixed effects, and return their range.

    The range is minus infinity where no two groups can be compared.
    """
    group_fractions = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    overlap, identity = counts.mT @ group_fractions, np.eye(counts.shape[-1], dtype=bool)
    normal_matrix = identity * counts.sum(axis=-2, keepdims=True) - overlap
    # If no chain of common ages connects two groups, their effects are confounded with age.
    path_counts = np.linalg.matrix_power((overlap > 0).astype(float), len(identity))
    is_connected = (path_counts > 0) & ~identity
    expected_sums = sums.sum(axis=-1, keepdims=True) * group_fractions
    centered_sums = (sums - expected_sums).sum(axis=-2, keepdims=True)
    effects = centered_sums @ np.linalg.pinv(normal_matrix, rtol=1e-9, hermitian=True)
    return np.asarray(np.where(is_connected, effects - effects.mT, -np.inf).max(axis=(-2, -1)))

"""The null distribution of a model's predictions, under which groups of equal age do not differ."""

import numpy as np

from agefair_ray.evaluation.age_group_table import AgeGroupTable
from agefair_ray.evaluation.bootstrap import ClusterBootstrap

_MAX_PERMUTATION_ROW_COUNT = 500
_MIN_ROWS_FOR_NORMAL_APPROXIMATION = 50


def sample_null_sums(bootstrap: ClusterBootstrap, table: AgeGroupTable) -> np.ndarray:
    """Sample sums of predictions with the observed variance and no group effect.

    This is a permutation test if each subject has one image, and a sign-flip test otherwise.

    Args:
        bootstrap: The rows with an exact age and a prediction.
        table: The assignment of those rows to ages and groups.

    Returns:
        An array of shape (`bootstrap.bootstrap_sample_count`, ages, groups).
    """
    counts = table.sum_by_cell()
    row_counts = np.maximum(counts.sum(axis=1), 1)
    means = table.sum_by_cell(bootstrap.predicted_ages).sum(axis=1) / row_counts
    deviations = np.zeros(len(bootstrap.predicted_ages))
    deviations[table.has_group] = (
        bootstrap.predicted_ages[table.has_group] - means[table.age_indices]
    )
    if bootstrap.subject_count < len(deviations):
        deviation_sums = _sample_sign_flip_sums(bootstrap, table, deviations)
    else:
        deviation_sums = _sample_permutation_sums(bootstrap, table, deviations)
    return counts * means[:, None] + deviation_sums


def _sample_permutation_sums(
    bootstrap: ClusterBootstrap, table: AgeGroupTable, deviations: np.ndarray
) -> np.ndarray:
    """Sum `deviations` by cell after permuting the group labels within each true age."""
    rng, counts = bootstrap.create_rng("shuffle"), table.sum_by_cell()
    sample_count = bootstrap.bootstrap_sample_count
    sums = np.zeros((sample_count, *counts.shape))
    order = np.argsort(table.age_indices, kind="stable")
    deviations_by_age = np.split(deviations[table.has_group][order], np.cumsum(counts.sum(axis=1)))
    for age_index, (values, group_sizes) in enumerate(zip(deviations_by_age, counts, strict=False)):
        if len(values) <= _MAX_PERMUTATION_ROW_COUNT:
            permutations = rng.permuted(np.tile(values, (sample_count, 1)), axis=1)
            sums[:, age_index] = permutations @ np.repeat(
                np.eye(len(group_sizes)), group_sizes, axis=0
            )
            continue
        # With many rows, independent samples approximate a permutation's group differences.
        for group_index, group_size in enumerate(group_sizes):
            sums[:, age_index, group_index] = (
                rng.normal(0, values.std() * np.sqrt(group_size), sample_count)
                if group_size >= _MIN_ROWS_FOR_NORMAL_APPROXIMATION
                else rng.choice(values, (sample_count, group_size)).sum(axis=1)
            )
    return sums


def _sample_sign_flip_sums(
    bootstrap: ClusterBootstrap, table: AgeGroupTable, deviations: np.ndarray
) -> np.ndarray:
    """Sum `deviations` by cell with a random sign per cluster, since its errors are correlated."""
    cluster_sums = bootstrap.sum_by_cluster(table.cell_indices, table.cell_count, deviations)
    signs = bootstrap.create_rng("signs").choice(
        [-1.0, 1.0], (bootstrap.bootstrap_sample_count, bootstrap.cluster_count)
    )
    sums = (signs @ cluster_sums).reshape(bootstrap.bootstrap_sample_count, *table.shape)
    age_count, group_count = table.shape
    age_indices = table.cell_indices // max(1, group_count)
    cluster_counts = (bootstrap.sum_by_cluster(age_indices, age_count) > 0).sum(0)
    # Bessel's correction: deviations from the mean of few clusters understate the variance.
    return np.asarray(sums * np.sqrt(cluster_counts / np.maximum(cluster_counts - 1, 1))[:, None])

"""Least-squares contrasts between all pairs of groups, with a fixed effect for each stratum.

One group is compared with all later groups at a time. Per-cluster sums are sparse, so the cost
is proportional to the number of contrasts times the number of clusters.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from agefair_ray.evaluation.age_group_table import MIN_IMAGES_IN_BAND
from agefair_ray.evaluation.schema import ErrorMeasure
from agefair_ray.evaluation.strata import Strata


class _ClusterSums:
    """The sum of one per-row value for each group, cluster and stratum."""

    def __init__(self, strata: Strata, values: np.ndarray | None = None) -> None:
        bootstrap, table = strata.bootstrap, strata.age_group_table
        stratum_count, group_count = table.shape
        self.cluster_count, self.stratum_count = bootstrap.cluster_count, stratum_count
        self.totals = table.sum_by_cell(values).T
        """Groups x strata."""
        group_indices = table.group_indices[table.has_group]
        summands = np.ones(len(group_indices)) if values is None else values[table.has_group]
        row_indices = (
            group_indices * self.cluster_count + bootstrap.cluster_indices[table.has_group]
        )
        self._blocks = sparse.csr_array(
            (summands, (row_indices, group_indices * stratum_count + table.age_indices)),
            shape=(group_count * self.cluster_count, group_count * stratum_count),
        )

    def split_blocks(self, group_index: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the clusters x strata block of `group_index`, and the later groups' blocks."""
        end_row = (group_index + 1) * self.cluster_count
        end_column = (group_index + 1) * self.stratum_count
        block = self._blocks[
            end_row - self.cluster_count : end_row, end_column - self.stratum_count : end_column
        ]
        return block, self._blocks[end_row:, end_column:]

    def compute_weighted_sums(
        self, group_index: int, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum over strata with `weights`, for `group_index` and the later group of each pair.

        `weights` is 2 x pairs x strata x scopes. Each result is pairs x clusters x scopes.
        """
        block, later_blocks = self.split_blocks(group_index)
        _, pair_count, stratum_count, scope_count = weights.shape
        group_sums = block @ weights[0].transpose(1, 0, 2).reshape(stratum_count, -1)
        later_group_sums = later_blocks @ weights[1].reshape(-1, scope_count)
        return (
            group_sums.reshape(-1, pair_count, scope_count).transpose(1, 0, 2),
            later_group_sums.reshape(pair_count, -1, scope_count),
        )

    def count_clusters(self, group_index: int) -> np.ndarray:
        """Count the clusters with a row in either group of a pair, as pairs x strata."""
        block, later_blocks = self.split_blocks(group_index)
        is_present, entries = block.toarray() > 0, later_blocks.tocoo()
        is_new = ~is_present[entries.row % self.cluster_count, entries.col % self.stratum_count]
        new_counts = np.bincount(entries.col[is_new], minlength=later_blocks.shape[1])
        return np.asarray(is_present.sum(axis=0) + new_counts.reshape(-1, self.stratum_count))


def estimate_contrasts(strata: Strata) -> Iterator[pd.DataFrame]:
    """Estimate the difference in each error measure between each pair of groups.

    Args:
        strata: The rows and their strata.

    Yields:
        Tables with a row for each measure, pair and scope in which both groups have enough
        subjects. The columns are `measure`, `ages`, `group`, `other`, `years`, `standard_error`,
        `degrees_of_freedom` and `age_mix_allowance`.
    """
    errors, group_labels = strata.bootstrap.signed_errors, strata.age_group_table.group_labels
    counts = _ClusterSums(strata)
    sums: dict[ErrorMeasure, _ClusterSums] = {
        "signed_error": _ClusterSums(strata, errors),
        "absolute_error": _ClusterSums(strata, np.abs(errors)),
    }
    squares = strata.age_group_table.sum_by_cell(errors**2).T
    for group_index, group_label in enumerate(group_labels[:-1]):
        with np.errstate(invalid="ignore", divide="ignore"):
            design = _PairDesign(strata, counts, group_index)
            allowance = design.compute_age_mix_allowance(sums["signed_error"].totals)
            fits = {
                measure: design.fit_contrasts(values, squares) for measure, values in sums.items()
            }
        for measure, fit in fits.items():
            is_valid = design.has_enough_subjects & np.isfinite(sum(fit.values()))
            pair_indices, scope_indices = np.nonzero(is_valid)
            yield pd.DataFrame(
                {
                    "measure": measure,
                    "ages": np.array(strata.scope_names)[scope_indices],
                    "group": group_label,
                    "other": np.array(group_labels[group_index + 1 :])[pair_indices],
                    **{column: values[is_valid] for column, values in fit.items()},
                    "age_mix_allowance": allowance[is_valid],
                }
            )


class _PairDesign:
    """The regression design for one group against each later group. Results are pairs x scopes."""

    def __init__(self, strata: Strata, counts: _ClusterSums, group_index: int) -> None:
        self._strata, self._counts, self._group_index = strata, counts, group_index
        self._sizes = self._stack_pairs(counts.totals)
        self._totals = np.maximum(self._sizes.sum(axis=0), 1)
        self._scopes = strata.scope_matrix * (self._sizes > 0).all(axis=0)[..., None]
        self._contrast = np.array([1, 0])[:, None, None] - self._sizes[0] / self._totals
        self._stratum_precision = (self._contrast**2 * self._sizes).sum(axis=0)
        self._precision = self._sum_by_scope(self._stratum_precision)

        group_weights, later_group_weights = counts.compute_weighted_sums(
            group_index, self._contrast[..., None] ** 2 * self._scopes
        )
        subject_counts = np.minimum(
            (group_weights > 0).sum(axis=1), (later_group_weights > 0).sum(axis=1)
        )
        self.has_enough_subjects = subject_counts >= MIN_IMAGES_IN_BAND
        self._effective_cluster_counts = self._precision**2 / _sum_cluster_squares(
            group_weights + later_group_weights
        )
        # Residuals from a stratum's fitted mean are too small by this factor.
        cluster_counts = counts.count_clusters(group_index)
        self._residual_scale = np.sqrt(cluster_counts / np.maximum(cluster_counts - 1, 1))

    def fit_contrasts(self, sums: _ClusterSums, squares: np.ndarray) -> dict[str, np.ndarray]:
        """Estimate the contrasts of `sums`. `squares` has the sums of squares, groups x strata."""
        pair_sums, contrast = self._stack_pairs(sums.totals), self._contrast
        means = pair_sums.sum(axis=0) / self._totals
        scores = (contrast * (pair_sums - self._sizes * means)).sum(axis=0)
        estimates = self._sum_by_scope(scores) / self._precision

        # The cluster-robust (sandwich) variance.
        weights = (contrast * self._residual_scale)[..., None] * self._scopes
        fitted_means = means[..., None] + contrast[..., None] * np.nan_to_num(estimates)[:, None]
        residuals = np.add(*sums.compute_weighted_sums(self._group_index, weights))
        residuals -= np.add(
            *self._counts.compute_weighted_sums(self._group_index, weights * fitted_means)
        )
        degrees_of_freedom = self._effective_cluster_counts - 1
        uncorrected_variance = _sum_cluster_squares(residuals) / self._precision**2
        robust_variance = uncorrected_variance * self._effective_cluster_counts / degrees_of_freedom

        # A small group's variance can be low by chance, so the pooled variance is a lower bound.
        squared_deviations = self._stack_pairs(squares).sum(axis=0) - self._totals * means**2
        residual_squares = (
            self._sum_by_scope(squared_deviations) - estimates**2 * self._precision
        ).clip(min=0)
        pooled_variance = (
            residual_squares / (self._sum_by_scope(self._totals - 1) - 1) / self._precision
        )
        return {
            "years": estimates,
            "standard_error": np.sqrt(np.maximum(robust_variance, pooled_variance)),
            "degrees_of_freedom": degrees_of_freedom,
        }

    def compute_age_mix_allowance(self, error_sums: np.ndarray) -> np.ndarray:
        """Return the years of each contrast that the unknown ages within bands may explain.

        Two groups' mean ages may differ by half a band's width, or by more if that is the
        distance between their mean predictions after clipping to the band. A system that is
        unbiased for both groups therefore exceeds the allowance only by noise, at any ages.
        The allowance is zero for exact ages.
        """
        low, high = self._strata.unbiased_error_bounds.T
        clipped_means = (self._stack_pairs(error_sums) / np.maximum(self._sizes, 1)).clip(low, high)
        allowance = np.maximum((high - low) / 2, np.abs(clipped_means[0] - clipped_means[1]))
        return self._sum_by_scope(allowance * self._stratum_precision) / self._precision

    def _stack_pairs(self, table: np.ndarray) -> np.ndarray:
        """Convert a `table` of shape (groups, strata) to shape (2, pairs, strata)."""
        return np.stack(
            np.broadcast_arrays(table[self._group_index], table[self._group_index + 1 :])
        )

    def _sum_by_scope(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("pa,pas->ps", values, self._scopes))


def _sum_cluster_squares(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("pcs,pcs->ps", values, values))

"""Each group's bias per source and decade, relative to the faces of the same source and age.

Sources differ both in their groups and in the bias of their age labels, so faces are compared only
within a source.
"""

import numpy as np
import pandas as pd
import torch

from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages, get_decade_indices
from agefair_ray.modeling.training.gap_constraint import (
    ERROR_SMOOTHING_YEARS,
    build_smoothing_kernel,
)

# The Gaussian process prior of a group's bias. Its standard deviation is relative to that of the
# errors in the decade, so that infants' biases are smaller than adults'.
_PRIOR_RELATIVE_STD = 0.2
_PRIOR_LENGTH_DECADES = 2.0
_PRIOR_SOURCE_CORRELATION = 0.7
_VARIANCE_PRIOR_IMAGE_COUNT = 10
_MIN_ERROR_VARIANCE = 0.01


class GroupCells:
    """The cells of one attribute. A cell is a group in one source and one decade.

    Args:
        examples: Rows with `age` and `source`.
        group_indices: Each row's group, or -1 if it is unknown. Such rows are ignored.

    Attributes:
        cell_sizes: The number of rows in each cell.
    """

    def __init__(self, examples: pd.DataFrame, group_indices: np.ndarray) -> None:
        self._row_indices = torch.from_numpy(np.flatnonzero(group_indices >= 0))
        rows = examples[group_indices >= 0]
        source_indices, sources = pd.factorize(rows["source"], use_na_sentinel=False)
        keys = [group_indices[group_indices >= 0], source_indices, get_decade_indices(rows["age"])]
        cell_keys, cell_indices = np.unique(np.stack(keys), axis=1, return_inverse=True)
        self._cell_groups, self._cell_sources, self._cell_decades = torch.from_numpy(cell_keys)
        self._cell_indices = torch.from_numpy(cell_indices)
        self._strata = torch.from_numpy(source_indices * AGE_CLASS_COUNT + floor_ages(rows["age"]))
        self._source_count = len(sources)
        self._smoothing = build_smoothing_kernel(ERROR_SMOOTHING_YEARS)
        self.cell_sizes = torch.bincount(self._cell_indices)

    def estimate_bias(self, errors: torch.Tensor, is_held_out: torch.Tensor) -> torch.Tensor:
        """Estimate the bias of each row's cell, as the posterior mean of a Gaussian process.

        A cell alone has too few faces, so the prior shares evidence between a group's adjacent
        decades and between its sources.

        Args:
            errors: Each row's signed error, in years.
            is_held_out: Whether the network was trained without the row. Only those errors count.

        Returns:
            One bias in years per row, which is 0 where the group is unknown.
        """
        is_used = is_held_out[self._row_indices]
        strata, cell_indices = self._strata[is_used], self._cell_indices[is_used]
        bias = torch.zeros_like(errors)
        if not len(strata):
            return bias
        residuals = self._subtract_stratum_means(errors[self._row_indices][is_used, None], strata)
        indicators = torch.eye(len(self.cell_sizes))[cell_indices]
        cell_stds = self._estimate_error_stds(residuals[:, 0], self._cell_decades[cell_indices])
        row_stds = cell_stds[cell_indices, None]
        design = self._subtract_stratum_means(indicators, strata) / row_stds
        covariance = self._build_prior_correlation() * torch.outer(cell_stds, cell_stds)
        covariance *= _PRIOR_RELATIVE_STD**2
        system = covariance @ (design.T @ design) + torch.eye(len(covariance))
        cell_bias = torch.linalg.solve(system, covariance @ (design.T @ (residuals / row_stds)))
        return bias.index_copy(0, self._row_indices, cell_bias[self._cell_indices, 0])

    def compute_excess(self, errors: torch.Tensor) -> torch.Tensor:
        """Return each cell's mean of `errors`, less that of all rows of the same source and age."""
        residuals = self._subtract_stratum_means(errors[self._row_indices, None], self._strata)
        sums = torch.zeros(len(self.cell_sizes)).index_add(0, self._cell_indices, residuals[:, 0])
        return sums / self.cell_sizes

    def _subtract_stratum_means(self, values: torch.Tensor, strata: torch.Tensor) -> torch.Tensor:
        """Subtract from each column its kernel-smoothed mean at the row's source and age."""
        columns = torch.cat([values, torch.ones(len(values), 1)], dim=1)
        sums = torch.zeros(self._source_count * AGE_CLASS_COUNT, columns.shape[1])
        sums = sums.index_add(0, strata, columns).unflatten(0, (-1, AGE_CLASS_COUNT))
        row_sums = (self._smoothing @ sums).flatten(0, 1)[strata]
        return values - row_sums[:, :-1] / row_sums[:, -1:]

    def _estimate_error_stds(self, residuals: torch.Tensor, decades: torch.Tensor) -> torch.Tensor:
        """Return the standard deviation in each cell's decade, shrunk toward the overall one."""
        decade_count = int(self._cell_decades.max()) + 1
        squares = residuals.square()
        sums = torch.bincount(decades, squares, decade_count)
        counts = torch.bincount(decades, minlength=decade_count)
        variances = (sums + _VARIANCE_PRIOR_IMAGE_COUNT * squares.mean()) / (
            counts + _VARIANCE_PRIOR_IMAGE_COUNT
        )
        return variances.clamp(min=_MIN_ERROR_VARIANCE).sqrt()[self._cell_decades]

    def _build_prior_correlation(self) -> torch.Tensor:
        is_same_group = self._cell_groups[:, None] == self._cell_groups
        is_same_source = self._cell_sources[:, None] == self._cell_sources
        distances = (self._cell_decades[:, None] - self._cell_decades) / _PRIOR_LENGTH_DECADES
        source_correlation = torch.where(is_same_source, 1, _PRIOR_SOURCE_CORRELATION)
        return is_same_group * source_correlation * (-distances.square() / 2).exp()

"""A training constraint that equalizes the groups' mean signed error at each true age.

Group labels enter only the loss. They are neither inputs nor outputs of the network.
"""

import pandas as pd
import torch
import torch.distributed as dist
from torch import nn

from agefair_ray.config.schema import FairnessSettings
from agefair_ray.data.augmentation.examples import get_group_indices
from agefair_ray.data.labels.ages import (
    AGE_CLASS_COUNT,
    LAST_DECADE_INDEX,
    floor_ages,
    get_decade_indices,
)

ERROR_SMOOTHING_YEARS = 1.5
_PRIOR_SMOOTHING_YEARS = 4.0
_PRIOR_IMAGE_COUNT = 0.5
# These bounds limit the damage if a group has no images at some ages, or is not visually distinct.
_MAX_OFFSET = 2.0
_MAX_MULTIPLIER = 0.3
_DAMPING_IMAGE_COUNT = 30
_EMA_DECAY = 0.98
_WARMUP_FRACTION = 0.1
"""The multipliers stay at zero for this fraction of training, while errors are uninformative."""


def build_smoothing_kernel(bandwidth_years: float) -> torch.Tensor:
    """Build a Gaussian kernel over the age classes.

    Args:
        bandwidth_years: The kernel's standard deviation.

    Returns:
        A matrix of shape (101, 101) whose columns sum to 1.
    """
    ages = torch.arange(AGE_CLASS_COUNT)
    return (-(((ages[:, None] - ages) / bandwidth_years) ** 2) / 2).softmax(0)


class GapConstraint(nn.Module):
    """Logit adjustment by group priors, and Lagrange multipliers for each group and decade.

    Each per-group buffer has one row per group of each attribute, and a last row for unknown
    labels, which the group index -1 selects. The buffer names are checkpoint keys.

    Args:
        examples: The training examples, with `age` and the group index columns.
        settings: Provides `prior_weight` and `constraint_rate`.
        epochs: The number of training epochs, by which the step size is divided.

    Attributes:
        offsets: The logit adjustment for each group and age.
        bands: The one-hot decade of each age.
        band_counts: The number of examples in each group and decade.
        centring: 1 for each pair of groups that belong to the same attribute.
        smoothing: The kernel that smooths errors across ages.
        multipliers: The Lagrange multiplier of each group and decade.
        recent: Exponentially decayed sums of the errors and of the weights at each age.
    """

    offsets: torch.Tensor
    bands: torch.Tensor
    band_counts: torch.Tensor
    centring: torch.Tensor
    smoothing: torch.Tensor
    multipliers: torch.Tensor
    recent: torch.Tensor

    def __init__(self, examples: pd.DataFrame, settings: FairnessSettings, epochs: int) -> None:
        super().__init__()
        self._step_size = settings.constraint_rate / epochs
        group_indices = torch.tensor(get_group_indices(examples))
        age_classes = torch.tensor(floor_ages(examples["age"]))
        self._row_count = int(group_indices.max()) + 2
        counts = self._sum_by_group_and_age(
            group_indices, age_classes, torch.ones(len(age_classes))
        )
        counts[-1] = 0
        attribute_indices = torch.full((self._row_count,), -1)
        attribute_indices[group_indices] = torch.arange(group_indices.shape[1]).expand_as(
            group_indices
        )
        same_attribute_mask = (attribute_indices[:, None] == attribute_indices).float()

        # The log ratio of each group's frequency at each age to its overall frequency.
        group_totals = counts.sum(1, keepdim=True)
        group_fractions = group_totals / (same_attribute_mask @ group_totals).clamp(min=1)
        smoothed_counts = (
            counts @ build_smoothing_kernel(_PRIOR_SMOOTHING_YEARS)
            + _PRIOR_IMAGE_COUNT * group_fractions
        )
        log_ratios = (
            (smoothed_counts / (same_attribute_mask @ smoothed_counts) / group_fractions)
            .log()
            .nan_to_num(0)
        )
        bands = torch.eye(LAST_DECADE_INDEX + 1)[get_decade_indices(range(AGE_CLASS_COUNT))]
        buffers = {
            "offsets": settings.prior_weight * log_ratios.clamp(-_MAX_OFFSET, _MAX_OFFSET),
            "bands": bands,
            "band_counts": counts @ bands,
            "centring": same_attribute_mask,
            "smoothing": build_smoothing_kernel(ERROR_SMOOTHING_YEARS),
            "multipliers": torch.zeros(self._row_count, LAST_DECADE_INDEX + 1),
            "recent": torch.zeros(2, AGE_CLASS_COUNT),
        }
        for buffer_name, buffer in buffers.items():
            self.register_buffer(buffer_name, buffer)

    def adjust_logits(self, logits: torch.Tensor, group_indices: torch.Tensor) -> torch.Tensor:
        """Add each face's group age priors, so that the network does not learn to infer them.

        Args:
            logits: A tensor of shape (faces, 101).
            group_indices: A tensor of shape (faces, attributes).

        Returns:
            The logits to compute the loss from.
        """
        return logits + self.offsets[group_indices].sum(1)

    def compute_penalty(
        self, predicted_ages: torch.Tensor, ages: torch.Tensor, group_indices: torch.Tensor
    ) -> torch.Tensor:
        """Compute the Lagrangian term of the loss.

        Args:
            predicted_ages: Differentiable age estimates.
            ages: The true ages.
            group_indices: A tensor of shape (faces, attributes).

        Returns:
            For each face, the sum of its multipliers times its signed error.
        """
        multipliers_by_age = self.multipliers @ self.bands.T
        return multipliers_by_age[group_indices, ages.long()[:, None]].sum(1) * (
            predicted_ages - ages
        )

    @torch.no_grad()
    def update_multipliers(
        self,
        predicted_ages: torch.Tensor,
        ages: torch.Tensor,
        group_indices: torch.Tensor,
        weights: torch.Tensor,
        progress_fraction: float,
    ) -> None:
        """Take a dual ascent step on each group's bias relative to all faces of the same age.

        In distributed training, every worker must call this for every batch.

        Args:
            predicted_ages: The batch's age estimates.
            ages: The true ages.
            group_indices: A tensor of shape (faces, attributes).
            weights: The example weights, which are zero for padding rows.
            progress_fraction: The completed fraction of training. During warm-up, only `recent`
                is updated.
        """
        summands = (weights * (predicted_ages - ages), weights)
        batch_sums = torch.stack(
            [
                self._sum_by_group_and_age(group_indices, ages.long(), summand)
                for summand in summands
            ]
        )
        if dist.is_initialized():  # every worker must compute the multipliers of the global batch
            dist.all_reduce(batch_sums)
        self.recent.mul_(_EMA_DECAY).add_(batch_sums.sum(1))
        if progress_fraction < _WARMUP_FRACTION:
            return
        recent_errors, recent_counts = self.recent @ self.smoothing
        errors, counts = batch_sums
        group_bias = (errors - counts * recent_errors / recent_counts.clamp(min=1e-6)) @ self.bands
        new_multipliers = self.multipliers + self._step_size * group_bias / (
            self.band_counts + _DAMPING_IMAGE_COUNT
        )
        # Center each attribute's multipliers per decade, so they do not shift the mean error.
        attribute_counts = (self.centring @ self.band_counts).clamp(min=1)
        new_multipliers -= self.centring @ (new_multipliers * self.band_counts) / attribute_counts
        self.multipliers = new_multipliers.clamp(-_MAX_MULTIPLIER, _MAX_MULTIPLIER) * (
            self.band_counts > 0
        )

    def _sum_by_group_and_age(
        self, group_indices: torch.Tensor, age_classes: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        table = values.new_zeros(self._row_count, AGE_CLASS_COUNT)
        return table.index_put_(
            (group_indices, age_classes[:, None]), values[:, None], accumulate=True
        )

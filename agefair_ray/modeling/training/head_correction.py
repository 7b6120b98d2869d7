"""Reduce the age gap between groups after training, by a minimal change to the output layer.

Group labels enter only the objective. They are neither inputs nor outputs of the network.
"""

from collections.abc import Callable

import pandas as pd
import torch

from agefair_ray.config.schema import FairnessSettings, ReadoutMethod
from agefair_ray.data.augmentation.examples import get_group_indices
from agefair_ray.data.holdout import HELD_OUT_COLUMN
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.training.group_bias import GroupCells

_MAX_COMPONENT_COUNT = 512
_IMAGES_PER_COMPONENT = 20
_MIN_VARIANCE_RATIO = 1e-6
_RIDGE_PENALTY = 0.03
_DAMPING_IMAGE_COUNT = 30
_CELL_WEIGHT_EXPONENT = 0.5
_MAX_ITERATIONS = 60
# The logit update is a linear combination of sigmoids, one centered in each decade.
_SIGMOID_BASIS = torch.sigmoid(
    (torch.arange(AGE_CLASS_COUNT) - torch.arange(5, 90, 10)[:, None]) / 3
)


def fit_corrected_head(
    weight: torch.Tensor,
    bias: torch.Tensor,
    embeddings: torch.Tensor,
    examples: pd.DataFrame,
    settings: FairnessSettings,
    readout: ReadoutMethod,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Fit a low-rank update of the output layer that removes each group's bias per decade.

    L-BFGS minimizes the cross-entropy to the baseline predictions, plus the squared group
    biases, plus a ridge penalty.

    Args:
        weight: The baseline head's weight, of shape (101, dimensions).
        bias: Its bias, of shape (101,).
        embeddings: Embeddings of shape (faces, dimensions).
        examples: The `age`, `source`, `HELD_OUT_COLUMN` and group index columns of each embedding.
            Biases are measured on the held-out rows, and the update's effect on all rows.
        settings: Provides `gap_weight` and `overshoot`.
        readout: The model's readout. `likeliest` has no gradient, so `median` replaces it.

    Returns:
        The corrected weight and bias.
    """
    logits, embedding_mean = embeddings @ weight.T + bias, embeddings.mean(0)
    whitening = _compute_pca_whitening(embeddings - embedding_mean)
    if not whitening.numel():  # all embeddings are equal
        return weight, bias
    features, baseline_probabilities = (embeddings - embedding_mean) @ whitening, logits.softmax(1)
    readout = "expected" if readout == "expected" else "median"
    baseline_ages = decode_age(baseline_probabilities, readout)
    compute_gap_loss = _create_gap_loss(examples, baseline_ages, settings.overshoot)
    coefficients = torch.zeros(whitening.shape[1], len(_SIGMOID_BASIS), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [coefficients], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        corrected_logits = logits + features @ coefficients @ _SIGMOID_BASIS
        gap_loss = compute_gap_loss(decode_age(corrected_logits.softmax(1), readout))
        distillation_loss = torch.nn.functional.cross_entropy(
            corrected_logits, baseline_probabilities
        )
        total_loss = (
            distillation_loss
            + settings.gap_weight * gap_loss
            + _RIDGE_PENALTY * coefficients.square().sum()
        )
        total_loss.backward()
        return total_loss

    optimizer.step(compute_loss)
    weight_update = (whitening @ coefficients.detach() @ _SIGMOID_BASIS).T
    return (weight + weight_update).contiguous(), bias - weight_update @ embedding_mean


def _create_gap_loss(
    examples: pd.DataFrame, baseline_ages: torch.Tensor, overshoot: float
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return the function from corrected ages to the weighted mean squared bias that remains."""
    errors = baseline_ages - torch.tensor(examples["age"].to_numpy(), dtype=torch.float32)
    is_held_out = torch.tensor(examples[HELD_OUT_COLUMN].to_numpy())
    terms = []
    for group_indices in get_group_indices(examples).T:
        if (group_indices < 0).all():
            continue
        cells = GroupCells(examples, group_indices)
        bias = (1 + overshoot) * cells.estimate_bias(errors, is_held_out)
        # An audit counts small groups as much as large ones, but their means are less precise.
        sizes = cells.cell_sizes
        weights = sizes**_CELL_WEIGHT_EXPONENT * sizes / (sizes + _DAMPING_IMAGE_COUNT)
        terms.append((cells, bias, weights / (sizes**_CELL_WEIGHT_EXPONENT).sum()))

    def compute_gap_loss(corrected_ages: torch.Tensor) -> torch.Tensor:
        shifts = corrected_ages - baseline_ages
        losses = (
            weights @ cells.compute_excess(bias + shifts).square() for cells, bias, weights in terms
        )
        return sum(losses, torch.zeros(()))

    return compute_gap_loss


def _compute_pca_whitening(centered_embeddings: torch.Tensor) -> torch.Tensor:
    """Return a whitening projection onto as many principal components as the row count supports."""
    variances, components = torch.linalg.eigh(
        centered_embeddings.T @ centered_embeddings / len(centered_embeddings)
    )
    component_count = min(
        _MAX_COMPONENT_COUNT, len(centered_embeddings) // _IMAGES_PER_COMPONENT + 1
    )
    variances, components = variances[-component_count:], components[:, -component_count:]
    has_variance = variances > _MIN_VARIANCE_RATIO * variances[-1]
    whitening: torch.Tensor = components[:, has_variance] / variances[has_variance].sqrt()
    return whitening

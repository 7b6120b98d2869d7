"""Refit the output layer on the embeddings of faces that the network has not seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.data.holdout import HELD_OUT_COLUMN
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.modeling.readout import average_view_probabilities
from agefair_ray.modeling.training.losses import compute_age_loss

_LOSS_SETTINGS = TrainingSettings(label_spread_years=2.0, l1_weight=0.05)
_HOLDOUT_PENALTY = 0.5
_BIAS_PENALTY = 1.0
_TEMPERATURE_PENALTY = 10.0
_REPLAY_WEIGHT_PER_AGE = 0.005
"""The loss weight of each replayed age, relative to that of all labeled faces."""
_MAX_ITERATIONS = 60
_MAX_COMPONENT_COUNT = 256
_WHITENING_EXPONENT = 0.25
_MIN_VARIANCE = 1e-8


def _build_sigmoid_basis(spacing_years: int) -> torch.Tensor:
    """Return smooth step functions of the age class, of shape (functions, 101)."""
    centers = torch.arange(spacing_years / 2, AGE_CLASS_COUNT - spacing_years / 2, spacing_years)
    return torch.sigmoid(3 * (torch.arange(AGE_CLASS_COUNT) - centers[:, None]) / spacing_years)


_BIAS_BASIS = _build_sigmoid_basis(5)
_WEIGHT_BASIS = _build_sigmoid_basis(15)


@dataclass(frozen=True)
class HeadParameters:
    """An output layer.

    Attributes:
        weight: A tensor of shape (101, dimensions).
        bias: A tensor of shape (101,).
    """

    weight: torch.Tensor
    bias: torch.Tensor

    @classmethod
    def from_safetensors(cls, safetensors_bytes: bytes) -> HeadParameters:
        """Read the output layer from the weights of a whole network."""
        state = safetensors.torch.load(safetensors_bytes)
        return cls(state["head.weight"], state["head.bias"])

    def compute_logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Apply the layer along the last axis of `embeddings`."""
        return embeddings @ self.weight.T + self.bias

    def predict_probabilities(self, views: torch.Tensor) -> np.ndarray:
        """Return the age distributions of `views`, of shape (views, faces, dimensions)."""
        return np.asarray(average_view_probabilities(self.compute_logits(views).softmax(2)))


@dataclass(frozen=True)
class ReplaySet:
    """Embeddings of the ages that the new domain lacks, whose predictions should not change.

    Attributes:
        embeddings: A tensor of shape (samples, dimensions).
        age_count: The number of distinct ages among them.
    """

    embeddings: torch.Tensor
    age_count: int


def fit_adapted_head(
    head: HeadParameters,
    views: torch.Tensor,
    ages: torch.Tensor,
    replay: ReplaySet,
    penalty: float,
    loss_weights: torch.Tensor | None = None,
) -> HeadParameters:
    """Fit a temperature, a bias update and a ridge-penalized weight update by L-BFGS.

    Both updates are smooth functions of the age class. The loss is that of training on the labeled
    faces, plus the cross-entropy to the predictions of `head` on `replay`.

    Args:
        head: The original output layer.
        views: Embeddings of shape (views, faces, dimensions).
        ages: The true age of each face.
        replay: The embeddings whose predictions are preserved. It may be empty.
        penalty: The ridge penalty of the weight update, relative to the loss of one face.
        loss_weights: The weight of each face, with a mean of 1. The default is uniform.

    Returns:
        The adapted output layer.
    """
    labeled_embeddings, labels = views.flatten(0, 1), ages.repeat(len(views))
    weights = 1 if loss_weights is None else loss_weights.repeat(len(views))
    embeddings, mean = torch.cat([labeled_embeddings, replay.embeddings]), views.mean((0, 1))
    projection = _compute_projection(embeddings - mean)
    logits, features = head.compute_logits(embeddings), (embeddings - mean) @ projection
    replay_targets = logits[len(labels) :].softmax(1)
    replay_weight = _REPLAY_WEIGHT_PER_AGE * replay.age_count / max(1, len(replay_targets))

    # With this scale, one step size suits the temperature and the coefficients.
    temperature_scale = 0.3
    log_scale = torch.zeros((), requires_grad=True)
    bias_coefficients = torch.zeros(len(_BIAS_BASIS), requires_grad=True)
    weight_coefficients = torch.zeros(features.shape[1], len(_WEIGHT_BASIS), requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [log_scale, bias_coefficients, weight_coefficients],
        max_iter=_MAX_ITERATIONS,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        labeled_logits, replay_logits = (
            (temperature_scale * log_scale).exp() * logits
            + bias_coefficients @ _BIAS_BASIS
            + features @ weight_coefficients @ _WEIGHT_BASIS
        ).tensor_split([len(labels)])
        penalties = (
            _TEMPERATURE_PENALTY * log_scale.square()
            + _BIAS_PENALTY * bias_coefficients.square().sum()
            + penalty * weight_coefficients.square().sum()
        )
        total_loss = (
            (weights * compute_age_loss(labeled_logits, labels, _LOSS_SETTINGS)).mean()
            - replay_weight * (replay_targets * replay_logits.log_softmax(1)).sum()
            + penalties / len(ages)
        )
        total_loss.backward()
        return total_loss

    optimizer.step(compute_loss)
    with torch.no_grad():
        scale = (temperature_scale * log_scale).exp()
        weight_update = (projection @ weight_coefficients @ _WEIGHT_BASIS).T
        return HeadParameters(
            (scale * head.weight + weight_update).contiguous(),
            scale * head.bias + bias_coefficients @ _BIAS_BASIS - weight_update @ mean,
        )


def refit_on_holdout(
    head: HeadParameters, embeddings: torch.Tensor, examples: pd.DataFrame
) -> HeadParameters:
    """Refit a newly trained output layer on the faces that were withheld from its network.

    One epoch leaves the layer underfitted along the embeddings' directions of low variance.

    Args:
        head: The trained output layer.
        embeddings: A tensor of shape (faces, dimensions).
        examples: The `age`, `weight` and `HELD_OUT_COLUMN` of each face.

    Returns:
        The refitted layer.
    """
    is_held_out = torch.tensor(examples[HELD_OUT_COLUMN].to_numpy())
    ages, weights = torch.tensor(examples[["age", "weight"]].to_numpy(np.float32))[is_held_out].T
    views, replay = embeddings[is_held_out][None], ReplaySet(embeddings[:0], age_count=0)
    return fit_adapted_head(head, views, ages, replay, _HOLDOUT_PENALTY, weights / weights.mean())


def _compute_projection(centered_embeddings: torch.Tensor) -> torch.Tensor:
    """Return a partially whitening projection onto the principal components, of total variance 1.

    Without whitening, the ridge penalty would permit changes along only the first few components.
    """
    covariance = centered_embeddings.T @ centered_embeddings / len(centered_embeddings)
    variances, components = torch.linalg.eigh(covariance)
    variances = variances[-_MAX_COMPONENT_COUNT:].clamp(min=_MIN_VARIANCE)
    scales = variances**-_WHITENING_EXPONENT
    scales /= (variances * scales.square()).sum().sqrt()
    return torch.as_tensor(components[:, -_MAX_COMPONENT_COUNT:] * scales)

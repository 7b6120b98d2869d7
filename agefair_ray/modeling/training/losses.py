"""The training loss for age classification."""

import torch
from torch import nn

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.modeling.readout import decode_age


def compute_age_loss(
    logits: torch.Tensor, ages: torch.Tensor, settings: TrainingSettings
) -> torch.Tensor:
    """Compute the cross-entropy against each (soft) label, plus the L1 error of the mean age.

    Args:
        logits: A tensor of shape (faces, 101).
        ages: The true ages, as floats.
        settings: Provides `l1_weight` and `label_spread_years`, which is 0 for one-hot labels.

    Returns:
        One loss per face.

    Example:
        >>> settings = TrainingSettings(label_spread_years=0, l1_weight=0)
        >>> compute_age_loss(torch.zeros(1, 101), torch.tensor([30.0]), settings)
        tensor([4.6151])
    """
    if settings.label_spread_years:
        distances = torch.arange(AGE_CLASS_COUNT, device=ages.device) - ages[:, None]
        labels = (-((distances / settings.label_spread_years) ** 2) / 2).softmax(1)
    else:
        labels = ages.long()
    errors = (decode_age(logits.softmax(1), "expected") - ages).abs()
    return (
        nn.functional.cross_entropy(logits, labels, reduction="none") + settings.l1_weight * errors
    )

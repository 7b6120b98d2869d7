"""Simulate the embeddings of the ages that a new domain lacks, from a model's class Gaussians.

A saved model holds no training face, so these samples stand in for them during adaptation.
"""

import numpy as np
import torch

from agefair_ray.config.schema import OodSettings
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages
from agefair_ray.modeling.ood.gaussians import ClassGaussians
from agefair_ray.modeling.ood.likelihoods import l2_normalize
from agefair_ray.modeling.training.head_adaptation import ReplaySet

_COVERAGE_WINDOW_YEARS = 5
_MIN_WINDOW_IMAGE_COUNT = 5
_MIN_WINDOW_FRACTION = 0.01
"""So that a few mislabeled images in a large set do not count."""
_SAMPLES_PER_AGE = 8


def find_covered_ages(ages: np.ndarray) -> list[int]:
    """List the ages within the range of `ages` that have enough faces within two years.

    Args:
        ages: The true ages of the new domain's faces.

    Returns:
        Integer ages in ascending order.

    Example:
        >>> find_covered_ages(np.array([20] * 10 + [21] * 10 + [70]))
        [20, 21, 22, 23]
    """
    years = floor_ages(ages)
    counts = np.bincount(years, minlength=AGE_CLASS_COUNT)
    window_counts = np.convolve(counts, np.ones(_COVERAGE_WINDOW_YEARS), mode="same")
    min_count = max(_MIN_WINDOW_IMAGE_COUNT, _MIN_WINDOW_FRACTION * len(ages))
    return [age for age in range(years.min(), years.max() + 1) if window_counts[age] >= min_count]


def sample_replay_set(
    gaussians: ClassGaussians,
    settings: OodSettings,
    embeddings: np.ndarray,
    ages: np.ndarray,
    seed: int,
) -> ReplaySet:
    """Sample from the Gaussian of each age that the model knows and `ages` do not cover.

    Args:
        gaussians: The model's class Gaussians.
        settings: The settings that they were fitted with.
        embeddings: The new domain's embeddings, of shape (faces, dimensions).
        ages: Their true ages.
        seed: The random seed.

    Returns:
        The samples, which are empty if every age is covered.
    """
    rng = np.random.default_rng(seed)
    class_indices = np.flatnonzero(~np.isin(gaussians.ages, find_covered_ages(ages)))
    shape = (len(class_indices), _SAMPLES_PER_AGE, embeddings.shape[1])
    noise, whitening = rng.standard_normal(shape, dtype=np.float32), gaussians.whitening
    if whitening.ndim == 2:
        deviations = noise / whitening[class_indices, None]
    else:
        deviations = noise @ np.linalg.inv(
            whitening if len(whitening) == 1 else whitening[class_indices]
        )
    samples = (gaussians.centres[class_indices, None] + deviations).reshape(-1, shape[2])
    if settings.unit_length:  # the Gaussians hold no norms, so the new domain's are used
        norms = rng.choice(np.linalg.norm(embeddings, axis=1), (len(samples), 1))
        samples = norms * l2_normalize(samples)
    return ReplaySet(torch.from_numpy(samples), len(class_indices))

"""Convert distributions over the 101 age classes to years. Each class is uniform over its year.

Training passes torch tensors and inference passes NumPy arrays, so these functions use only the
methods that both have.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from agefair_ray.config.schema import ReadoutMethod
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT


def average_view_probabilities(view_probabilities: Collection[Any]) -> Any:
    """Average the age distributions of a face and, under flip averaging, of its mirror image.

    Args:
        view_probabilities: One array or tensor of shape (faces, ages) per view.

    Returns:
        Their mean, of shape (faces, ages).

    Example:
        >>> average_view_probabilities([np.array([[1.0, 0.0]]), np.array([[0.5, 0.5]])])
        array([[0.75, 0.25]])
    """
    return sum(view_probabilities) / len(view_probabilities)


def decode_age[Array: Any](probabilities: Array, readout: ReadoutMethod) -> Array:
    """Reduce age distributions to point estimates.

    Args:
        probabilities: An array or tensor of shape (faces, 101).
        readout: `likeliest` for the mode, `expected` for the mean, or `median`.

    Returns:
        One age in years per face.

    Example:
        >>> probabilities = np.zeros((1, 101))
        >>> probabilities[0, [20, 40]] = 0.75, 0.25
        >>> decode_age(probabilities, "expected"), decode_age(probabilities, "likeliest")
        (array([25.]), array([20.]))
    """
    if readout == "likeliest":
        return 1.0 * probabilities.argmax(1)
    if readout == "expected":
        return (1 - probabilities.cumsum(1))[:, :-1].sum(1)
    return compute_age_quantile(probabilities, 0.5)


def compute_age_quantile[Array: Any](probabilities: Array, quantile_level: float | Array) -> Array:
    """Compute a quantile of each age distribution.

    Args:
        probabilities: An array or tensor of shape (faces, 101).
        quantile_level: A cumulative probability from 0 to 1, or one per face, of shape (faces, 1).

    Returns:
        One age per face, from 0 to 100.

    Example:
        >>> compute_age_quantile(np.eye(101)[[30]], 0.75)
        array([30.25])
    """
    mass_below = probabilities.cumsum(1) - probabilities
    years_below = ((quantile_level - mass_below) / probabilities.clip(min=1e-12)).clip(0, 1).sum(1)
    return (years_below - 0.5).clip(0, AGE_CLASS_COUNT - 1)


def compute_age_cdf(probabilities: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Evaluate each face's cumulative distribution. This inverts `compute_age_quantile`.

    Args:
        probabilities: An array of shape (faces, 101).
        ages: One age per face.

    Returns:
        The probability mass below each age.

    Example:
        >>> compute_age_cdf(np.eye(101)[[30]], np.array([30.25]))
        array([0.75])
    """
    return (probabilities * (ages[:, None] - np.arange(AGE_CLASS_COUNT) + 0.5).clip(0, 1)).sum(1)

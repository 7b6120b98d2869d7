"""Quantile functions of the distributions that confidence intervals use.

They call the `scipy.special` functions that underlie the `ppf` methods of `scipy.stats`. Importing
`scipy.stats` takes about 1 CPU second, which adds over 40% to `agefair audit` on 500 rows.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def compute_normal_quantile(probability: float) -> float:
    """Return `scipy.stats.norm.ppf(probability)`."""
    return float(special.ndtri(probability))


def compute_t_quantile(probability: float, degrees_of_freedom: ArrayLike) -> np.ndarray:
    """Compute `scipy.stats.t.ppf(probability, degrees_of_freedom)`.

    Args:
        probability: The cumulative probability.
        degrees_of_freedom: A positive number, or an array of them.

    Returns:
        The quantiles, with the shape of `degrees_of_freedom`.

    Example:
        >>> compute_t_quantile(0.975, [10, 1000]).round(2)
        array([2.23, 1.96])
    """
    return np.asarray(special.stdtrit(degrees_of_freedom, probability))


def compute_beta_quantile(probability: float, alpha: ArrayLike, beta: ArrayLike) -> np.ndarray:
    """Compute `scipy.stats.beta.ppf(probability, alpha, beta)`.

    Args:
        probability: The cumulative probability.
        alpha: The first shape parameter.
        beta: The second shape parameter.

    Returns:
        The quantiles, with the broadcast shape of `alpha` and `beta`. NaN where `alpha` is 0.
    """
    return np.asarray(special.betaincinv(alpha, beta, probability))

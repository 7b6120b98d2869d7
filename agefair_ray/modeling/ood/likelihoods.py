"""Log-likelihoods under each age's Gaussian, as matrix products on any device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agefair_ray.modeling.ood.gaussians import ClassGaussians


class LogLikelihoodEvaluator:
    """A callable that evaluates the log-density of every class.

    Squared distances are expanded around the mean of the class means, which limits float32
    cancellation.

    Args:
        gaussians: The fitted classes.
        to_device: Converts an array to the type and device of the embeddings.
    """

    def __init__(
        self, gaussians: ClassGaussians, to_device: Callable[[np.ndarray], Any] = np.asarray
    ) -> None:
        origin, whitening = gaussians.centres.mean(0), gaussians.whitening
        centers = gaussians.centres - origin
        if whitening.ndim == 2:
            whitening = whitening**2
            linear_terms = centers * whitening
        elif len(whitening) == 1:
            linear_terms = centers @ whitening[0] @ whitening[0].T
        else:
            linear_terms = (centers[:, None] @ whitening @ whitening.transpose(0, 2, 1))[:, 0]
        constant_terms = (gaussians.log_scales - (linear_terms * centers).sum(1) / 2).astype(
            np.float32
        )
        self._origin, self._whitening, self._linear_terms, self._constant_terms = map(
            to_device, (origin, whitening, linear_terms, constant_terms)
        )

    def __call__(self, embeddings: Any) -> Any:
        """Return the log-likelihoods of `embeddings`, of shape (images, classes)."""
        centered_embeddings = embeddings - self._origin
        if self._whitening.ndim == 2:
            quadratic_terms = centered_embeddings**2 @ self._whitening.T
        else:
            quadratic_terms = ((centered_embeddings @ self._whitening) ** 2).sum(2).T
        return (
            self._constant_terms + centered_embeddings @ self._linear_terms.T - quadratic_terms / 2
        )


def l2_normalize(embeddings: Any) -> Any:
    """Scale each row to unit length.

    Args:
        embeddings: An array or tensor of shape (images, dimensions).

    Returns:
        The scaled rows. A row of zeros is unchanged.

    Example:
        >>> l2_normalize(np.array([[3.0, 4.0]]))
        array([[0.6, 0.8]])
    """
    return embeddings / ((embeddings**2).sum(1)[:, None] ** 0.5).clip(min=1e-12)

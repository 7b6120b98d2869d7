"""Class-conditional Gaussians over embeddings (Equations 2-4), and the scores from them."""

import math
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from agefair_ray.config.schema import CovarianceType, OodSettings
from agefair_ray.modeling.ood.statistics import SufficientStatistics

_DIAGONAL_PRIOR_IMAGE_COUNT = 10
_MIN_VARIANCE = 1e-10


@dataclass(frozen=True)
class ClassGaussians:
    """One Gaussian for each age that has training images.

    The field names are the keys of `gaussians.safetensors`.

    Attributes:
        ages: The age of each class.
        centres: The class means, of shape (classes, d).
        whitening: Maps deviations from a mean to standard normals. The shape is (1, d, d) for a
            shared covariance, (classes, d, d) for full ones and (classes, d) for diagonal ones.
        log_scales: Each class's log-density at its mean.
        offset: The training set's mean runner-up log-likelihood, which the `llr` score subtracts.
    """

    ages: np.ndarray
    centres: np.ndarray
    whitening: np.ndarray
    log_scales: np.ndarray
    offset: np.ndarray

    def compute_ood_scores(self, log_likelihoods: np.ndarray, settings: OodSettings) -> np.ndarray:
        """Compute each image's score from its log-likelihood under every class.

        Args:
            log_likelihoods: An array of shape (images, classes).
            settings: Provides `top_classes` and `score`.

        Returns:
            One score per image. Under `llr`, higher is closer to the training data.
        """
        return self.compute_log_likelihood_ratio(
            *compute_top_k_log_likelihoods(log_likelihoods, settings.top_classes), settings
        )

    def compute_log_likelihood_ratio(
        self, top_log_likelihoods: np.ndarray, runner_up_means: np.ndarray, settings: OodSettings
    ) -> np.ndarray:
        """Compute the scores from the results of `compute_top_k_log_likelihoods`.

        Args:
            top_log_likelihoods: Each image's highest log-likelihood.
            runner_up_means: Each image's mean runner-up log-likelihood.
            settings: If `score` is `llr`, `offset` is subtracted; otherwise `runner_up_means`.

        Returns:
            One score per image.
        """
        return top_log_likelihoods - (self.offset if settings.score == "llr" else runner_up_means)

    def to_bytes(self) -> bytes:
        """Serialize the fields as safetensors."""
        arrays = {name: np.asarray(values, order="C") for name, values in vars(self).items()}
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> ClassGaussians:
        """Parse the result of `to_bytes`."""
        return cls(**safetensors.numpy.load(content))


def compute_top_k_log_likelihoods(
    log_likelihoods: np.ndarray, top_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Summarize the highest log-likelihoods of each image.

    Args:
        log_likelihoods: An array of shape (images, classes).
        top_classes: The number of classes to consider.

    Returns:
        The highest value, and the mean of those ranked 2 to `top_classes`. With one class, both
        are the highest value.

    Example:
        >>> compute_top_k_log_likelihoods(np.array([[-4.0, -1.0, -9.0, -2.0]]), 3)
        (array([-1.]), array([-3.]))
    """
    top_k = -np.sort(-log_likelihoods.astype(float))[:, :top_classes]
    return top_k[:, 0], top_k[:, 1:].mean(1) if top_k.shape[1] > 1 else top_k[:, 0]


def fit_gaussians(statistics: SufficientStatistics, covariance: CovarianceType) -> ClassGaussians:
    """Fit a Gaussian to each age that has embeddings.

    The estimate of Equation 3 is singular for most ages, so every covariance is shrunk: the
    shared one toward a multiple of the identity, and a class's own toward the shared one, with
    more shrinkage for fewer images.

    Args:
        statistics: The sums over the training embeddings.
        covariance: `shared`, `diagonal` or `full`, which needs `class_outer_product_sums`.

    Returns:
        The Gaussians, with an `offset` of zero.

    Example:
        >>> embeddings, ages = np.array([[0.0], [2.0], [7.0]]), np.array([20, 20, 60])
        >>> statistics = SufficientStatistics.from_embeddings(embeddings, ages)
        >>> fit_gaussians(statistics, "shared").centres.tolist()
        [[1.0], [7.0]]
    """
    ages = np.flatnonzero(statistics.class_counts)
    counts, sums = statistics.class_counts[ages, None], statistics.class_sums[ages]
    centers = sums / counts
    dimension_count = centers.shape[1]
    shared_covariance = _apply_oas_shrinkage(
        (statistics.outer_product_sum - sums.T @ centers) / counts.sum(), counts.sum()
    )
    if covariance == "diagonal":
        scatter = (statistics.class_sums_of_squares[ages] - sums * centers).clip(min=0)
        variances = scatter + _DIAGONAL_PRIOR_IMAGE_COUNT * np.diag(shared_covariance)
        whitening = (variances / (counts + _DIAGONAL_PRIOR_IMAGE_COUNT)) ** -0.5
        diagonals = whitening
    else:
        class_covariances = (
            (
                statistics.class_outer_product_sums[int(age)]
                - np.outer(class_sum, center)
                + dimension_count * shared_covariance
            )
            / (class_count + dimension_count)
            for age, class_count, class_sum, center in zip(ages, counts, sums, centers, strict=True)
        )
        covariances = class_covariances if covariance == "full" else [shared_covariance]
        whitening = np.stack([_compute_whitening_matrix(matrix) for matrix in covariances])
        diagonals = np.diagonal(whitening, axis1=1, axis2=2)
    log_scales = np.log(diagonals, dtype=float).sum(1) - dimension_count / 2 * math.log(2 * math.pi)
    return ClassGaussians(
        ages=ages,
        centres=centers.astype(np.float32),
        whitening=whitening.astype(np.float32, copy=False),
        log_scales=log_scales,
        offset=np.zeros(()),
    )


def _apply_oas_shrinkage(covariance: np.ndarray, sample_count: float) -> np.ndarray:
    """Apply oracle approximating shrinkage (Chen et al., 2010), which needs only merged sums."""
    dimension_count = len(covariance)
    variance = max(np.trace(covariance) / dimension_count, _MIN_VARIANCE)
    mean_square = np.mean(covariance**2)
    denominator = (sample_count + 1) * (mean_square - variance**2 / dimension_count)
    shrinkage = min((mean_square + variance**2) / denominator, 1.0) if denominator > 0 else 1.0
    return np.asarray((1 - shrinkage) * covariance + shrinkage * variance * np.eye(dimension_count))


def _compute_whitening_matrix(covariance: np.ndarray) -> np.ndarray:
    from scipy import linalg  # imported lazily, because prediction does not need it

    inverse, _ = linalg.lapack.dtrtri(linalg.cholesky(covariance))
    return np.asarray(inverse, dtype=np.float32)

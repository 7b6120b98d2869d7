"""The smallest face, in pixels of the photo, for which a model's estimates are reliable."""

from collections.abc import Mapping

import numpy as np

DEFAULT_MIN_FACE_SIZE = 48
"""For a model without a measurement of its own."""
CANDIDATE_FACE_SIZES = (24, 30, 36, 48, 56)
MAX_MIN_FACE_SIZE = 64
"""Faces of this size are ordinary input, so they always get an estimate."""
SMALL_FACE_SIZE = 48
"""Faces under this size have a calibration of their own."""
ADULT_AGE = 18
MIN_SAMPLE_SIZE = 20

_MIN_MINOR_COUNT = 50
_MAX_MAE_INCREASE_YEARS = 1.5
_MAX_MINOR_SHIFT_YEARS = 2.0


def select_min_face_size(
    ages: np.ndarray, predictions: np.ndarray, downscaled: Mapping[int, np.ndarray]
) -> int:
    """Return the smallest face size at and above which downscaling is within tolerance.

    A size passes if it raises the MAE by at most 1.5 years, and the mean estimate of minors by at
    most two. With too few minors to test that, the result is at least `DEFAULT_MIN_FACE_SIZE`.

    Args:
        ages: True ages of validation faces.
        predictions: Their estimates at full resolution.
        downscaled: Their estimates at each face size in pixels.

    Returns:
        A face size in pixels, at most `MAX_MIN_FACE_SIZE`.

    Example:
        >>> ages = np.full(50, 10.0)
        >>> select_min_face_size(ages, ages, {24: ages + 5, 32: ages, 40: ages})
        32
    """
    is_minor = ages < ADULT_AGE
    has_minors = is_minor.sum() >= _MIN_MINOR_COUNT
    min_face_size = MAX_MIN_FACE_SIZE
    for size in sorted(downscaled, reverse=True):
        error_increases = np.abs(downscaled[size] - ages) - np.abs(predictions - ages)
        shifts = (downscaled[size] - predictions)[is_minor]
        if error_increases.mean() > _MAX_MAE_INCREASE_YEARS or (
            has_minors and shifts.mean() > _MAX_MINOR_SHIFT_YEARS
        ):
            break
        min_face_size = size
    return min_face_size if has_minors else max(min_face_size, DEFAULT_MIN_FACE_SIZE)

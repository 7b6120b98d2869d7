"""Decide whether a model's training ages support a probability of being over an age."""

import math
from collections.abc import Sequence

SUPPORT_WINDOW_YEARS = 10
MIN_SUPPORT_IMAGE_COUNT = 10
_MIN_SUPPORT_FRACTION = 0.02
"""Of both windows together, so that a few mislabeled images in a large set do not count."""
_RANGE_MARGIN_YEARS = 5


def has_support_in_counts(threshold: float, age_counts: Sequence[int]) -> bool:
    """Check for enough images within `SUPPORT_WINDOW_YEARS` below and above a threshold.

    Args:
        threshold: An age in years.
        age_counts: The number of training images at each age, from 0.

    Returns:
        Whether both windows have enough images.

    Example:
        >>> adults_only = [0] * 18 + [50] * 83
        >>> has_support_in_counts(18, adults_only), has_support_in_counts(25, adults_only)
        (False, True)
    """
    index = math.ceil(threshold)
    count_below = sum(age_counts[max(0, index - SUPPORT_WINDOW_YEARS) : index])
    count_above = sum(age_counts[index : index + SUPPORT_WINDOW_YEARS])
    return min(count_below, count_above) >= max(
        MIN_SUPPORT_IMAGE_COUNT, _MIN_SUPPORT_FRACTION * (count_below + count_above)
    )


def has_support_in_range(threshold: float, age_range: tuple[float, float]) -> bool:
    """Check a threshold for a model that stores only the range of its training ages.

    Args:
        threshold: An age in years.
        age_range: The lowest and the highest training age.

    Returns:
        Whether the range extends far enough below and above `threshold`.

    Example:
        >>> has_support_in_range(18, (16, 90)), has_support_in_range(25, (16, 90))
        (False, True)
    """
    min_age, max_age = age_range
    # A range that starts in infancy has nothing missing below it.
    has_support_below = min_age < threshold and min_age <= max(threshold - _RANGE_MARGIN_YEARS, 1)
    return has_support_below and max_age >= threshold + _RANGE_MARGIN_YEARS - 1

"""The thresholds of the `concepts` commands, with one settings class per step."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agefair_ray.config.loader import parse_settings
from agefair_ray.config.schema import Settings
from agefair_ray.errors import UserError

MIN_RATING, MAX_RATING = 1, 5


class FilterThresholds(Settings):
    """The thresholds of `filter`.

    Attributes:
        min_imageability: The lowest score at which a concept is imageable.
    """

    min_imageability: float = Field(default=4, ge=MIN_RATING, le=MAX_RATING)


class RatingThresholds(Settings):
    """The thresholds of `imageability`.

    Attributes:
        max_error: An annotator whose root mean square error on the gold questions is at least
            this is excluded.
        likely_in_a_row: The number of consecutive likely ratings that meets the stopping rule.
        likely_deviations: A rating is likely if it is within this many standard deviations of the
            mean of the earlier ratings.
        max_standard_error: The stopping rule is not met while the standard error of the mean
            exceeds this. A value of 2 disables the check.
    """

    max_error: float = Field(default=2, gt=0)
    likely_in_a_row: int = Field(default=3, ge=1)
    likely_deviations: float = Field(default=1, gt=0)
    max_standard_error: float = Field(default=0.5, gt=0)


class ConsensusThresholds(Settings):
    """The thresholds of `demographics`.

    Attributes:
        min_iou: An annotator whose mean intersection over union on the gold questions is below
            this is excluded.
        min_votes: The number of annotators who must select a category for it to be accepted.
        min_vote_share: The fraction of an image's annotators who must also select it.
    """

    min_iou: float = Field(default=0.5, ge=0, le=1)
    min_votes: int = Field(default=2, ge=1)
    min_vote_share: float = Field(default=0.5, gt=0, le=1)


class BalanceThresholds(Settings):
    """The thresholds of `balance`.

    Attributes:
        max_released: The maximum fraction of a category that is released.
        min_category: A concept with fewer images than this in any target category is not released.
        min_target_share: The minimum fraction of a category in a non-uniform target.
    """

    max_released: float = Field(default=0.9, gt=0, le=0.9)
    min_category: int = Field(default=10, ge=2)
    min_target_share: float = Field(default=0.1, gt=0, le=0.5)


class AnalysisThresholds(FilterThresholds, BalanceThresholds):
    """The thresholds of `analyse`, which include those of `filter` and `balance`.

    Attributes:
        min_images: A concept with fewer images than this is not analyzed.
    """

    min_images: int = Field(default=100, ge=1)


THRESHOLD_NAMES = {
    name
    for settings_class in (RatingThresholds, ConsensusThresholds, AnalysisThresholds)
    for name in settings_class.model_fields
}


def parse_thresholds[Section: Settings](
    settings_class: type[Section], overrides: Mapping[str, Any]
) -> Section:
    """Validate a command's threshold overrides.

    Args:
        settings_class: The settings class of the command.
        overrides: The new values, by threshold name.

    Returns:
        An instance of `settings_class`, with defaults for the other thresholds.

    Raises:
        UserError: If a name is not a field of `settings_class`, or a value is invalid.

    Example:
        >>> parse_thresholds(FilterThresholds, {"min_imageability": 4.5})
        FilterThresholds(min_imageability=4.5)
    """
    if unknown_names := set(overrides) - set(settings_class.model_fields):
        raise UserError(
            f"This command has no setting {min(unknown_names)}. "
            f"Its settings are {', '.join(settings_class.model_fields)}."
        )
    return parse_settings(settings_class, dict(overrides))

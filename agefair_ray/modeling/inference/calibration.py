"""Split-conformal calibration of age distributions, fitted on the held-out calibration split.

The calibration is the empirical distribution of the predicted CDF at the true ages. Both the
intervals and the probabilities of being over an age are interpolated from it. A network can be
underconfident about children and overconfident about adults, so the distribution is estimated
separately around several predicted ages.
"""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from agefair_ray.config.schema import Settings
from agefair_ray.modeling.inference.face_size import ADULT_AGE
from agefair_ray.modeling.readout import compute_age_cdf, compute_age_quantile

DEFAULT_COVERAGE = 0.9
_MAX_KNOT_COUNT = 200
_OOD_QUANTILE = 0.01
_ANCHOR_AGES = [2.0, 7.0, 15.0, 24.0, 40.0, 65.0]
_PRIOR_IMAGE_COUNT = 30
"""The weight of the overall distribution in that of each anchor age, and of minors."""
_MINORS_LOWER_TAIL_FRACTION = 0.65
"""Few minors are above their interval, so the lower tail gets over half of the miss rate."""


class Calibration(Settings):
    """A piecewise linear map from predicted to observed cumulative probabilities.

    Attributes:
        images: The number of calibration images.
        predicted_shares: The predicted cumulative probability at each knot, in ascending order.
        actual_shares: The fraction of true ages below each of those predicted quantiles.
        llr_threshold: The first percentile of the calibration images' OOD scores.
        anchor_ages: Predicted median ages, in ascending order. If there are none, `actual_shares`
            applies to every face.
        actual_fractions_by_anchor: `actual_shares` for the faces around each anchor age. A face's
            map is interpolated linearly between the two nearest anchors.
        actual_fractions_of_minors: `actual_shares` for the faces whose true age is under 18. None
            if there were too few.

    Example:
        >>> identity = Calibration(
        ...     images=100, predicted_shares=[0, 1], actual_shares=[0, 1], llr_threshold=0
        ... )
        >>> probabilities = np.eye(101)[[30]]
        >>> identity.compute_interval(probabilities, coverage=0.5)
        (array([29.75]), array([30.25]))
        >>> identity.compute_probability_over(probabilities, threshold=18)
        array([1.])
    """

    images: int
    predicted_shares: list[float]
    actual_shares: list[float]
    llr_threshold: float
    anchor_ages: list[float] = Field(default_factory=list)
    actual_fractions_by_anchor: list[list[float]] = Field(default_factory=list)
    actual_fractions_of_minors: list[float] | None = None

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        maps = [self.actual_shares, *self.actual_fractions_by_anchor]
        maps.append(self.actual_fractions_of_minors or self.actual_shares)
        lengths = {len(shares) for shares in (self.predicted_shares, *maps)}
        if len(lengths) > 1 or len(self.anchor_ages) != len(self.actual_fractions_by_anchor):
            raise ValueError("the lists of the calibration differ in length")
        return self

    @classmethod
    def from_predictions(
        cls, probabilities: np.ndarray, ages: np.ndarray, scores: np.ndarray
    ) -> Calibration:
        """Fit the calibration on faces that were used neither for training nor for selection.

        Args:
            probabilities: Uncalibrated age distributions, of shape (faces, 101).
            ages: The true ages.
            scores: The OOD scores.

        Returns:
            The fitted calibration.
        """
        cdf_values = compute_age_cdf(probabilities, ages)
        order = np.argsort(cdf_values, kind="stable")
        knot_indices = np.unique(
            np.linspace(0, len(order) - 1, _MAX_KNOT_COUNT).round().astype(int)
        )
        actual_shares = (knot_indices + 1) / (len(order) + 1)
        is_minor = ages < ADULT_AGE
        weights = np.column_stack([is_minor, _compute_anchor_weights(probabilities, _ANCHOR_AGES)])
        counts = weights[order].cumsum(axis=0)
        # As in `actual_shares`, the counts are those of a sample that has one more image.
        knot_counts = counts[knot_indices] * len(order) / (len(order) + 1)
        subset_shares = (knot_counts + _PRIOR_IMAGE_COUNT * actual_shares[:, None]) / (
            counts[-1] + _PRIOR_IMAGE_COUNT
        )
        minors_map, *anchor_maps = ([0, *shares, 1] for shares in subset_shares.T)
        return cls(
            images=len(order),
            predicted_shares=[0, *cdf_values[order][knot_indices].clip(0, 1), 1],
            actual_shares=[0, *actual_shares, 1],
            llr_threshold=np.quantile(scores, _OOD_QUANTILE),
            anchor_ages=_ANCHOR_AGES,
            actual_fractions_by_anchor=anchor_maps,
            actual_fractions_of_minors=minors_map if is_minor.sum() >= _PRIOR_IMAGE_COUNT else None,
        )

    def _get_maps(self) -> list[list[float]]:
        return self.actual_fractions_by_anchor or [self.actual_shares]

    def compute_interval(
        self, probabilities: np.ndarray, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute an equal-tailed conformal interval for each face, extended to cover minors.

        Minors who look older fall below an equal-tailed interval more often than its level says.
        So a lower bound is extended to the ages under 18 that the minors' own calibration admits.

        Args:
            probabilities: Uncalibrated age distributions, of shape (faces, 101).
            coverage: The fraction of true ages that the intervals should contain.

        Returns:
            The lower bounds and the upper bounds, in years.
        """
        tail_levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        distributions = probabilities.astype(float)
        anchor_levels = [
            np.interp(tail_levels, shares, self.predicted_shares) for shares in self._get_maps()
        ]
        levels = _compute_anchor_weights(distributions, self.anchor_ages) @ anchor_levels
        lower_bounds = compute_age_quantile(distributions, levels[:, :1])
        if shares := self.actual_fractions_of_minors:
            lower_tail = _MINORS_LOWER_TAIL_FRACTION * (1 - coverage)
            lower_level = np.interp(lower_tail, shares, self.predicted_shares)
            minor_bounds = compute_age_quantile(distributions, lower_level)
            is_extended = minor_bounds < np.minimum(lower_bounds, ADULT_AGE)
            lower_bounds = np.where(is_extended, minor_bounds, lower_bounds)
        return lower_bounds, compute_age_quantile(distributions, levels[:, 1:])

    def compute_probability_over(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        """Compute the calibrated probability that each face is at least `threshold` years old.

        Args:
            probabilities: Uncalibrated age distributions, of shape (faces, 101).
            threshold: An age in years.

        Returns:
            One probability per face.
        """
        # Labels are integers, so the class of `threshold` starts half a year below it.
        boundaries = np.full(len(probabilities), threshold - 0.5)
        cdf_values = compute_age_cdf(probabilities.astype(float), boundaries)
        anchor_cdf_values = np.column_stack(
            [np.interp(cdf_values, self.predicted_shares, shares) for shares in self._get_maps()]
        )
        weights = _compute_anchor_weights(probabilities, self.anchor_ages)
        return np.asarray(1 - (weights * anchor_cdf_values).sum(axis=1)).clip(0, 1)


def _compute_anchor_weights(probabilities: np.ndarray, anchor_ages: list[float]) -> np.ndarray:
    """Return the interpolation weights of each face's median, of shape (faces, anchors or 1)."""
    if not anchor_ages:
        return np.ones((len(probabilities), 1))
    medians = compute_age_quantile(probabilities, 0.5)
    return np.column_stack(
        [np.interp(medians, anchor_ages, one_hot) for one_hot in np.eye(len(anchor_ages))]
    )


def format_probability_column(age: float) -> str:
    """Return the name of the column for the threshold `age`, such as `probability_over_18`."""
    return f"probability_over_{age:g}"

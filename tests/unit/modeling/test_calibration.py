"""Conformal calibration gives nominal coverage and calibrated threshold probabilities."""

import numpy as np
import pytest
from scipy.special import softmax

from agefair_ray.modeling.inference.calibration import Calibration
from agefair_ray.modeling.inference.saved_model import read_model_description
from tests.helpers.builders import FORMAT_V1_DIRECTORY


def make_overconfident_predictions(face_count, rng):
    """Return distributions (half as wide as the errors, and a year too high), ages and scores."""
    mean_ages = rng.uniform(20, 70, face_count)
    error_std = mean_ages / 12
    ages = np.round(rng.normal(mean_ages, error_std))
    z_scores = (np.arange(101) - mean_ages[:, None] - 1) / (error_std[:, None] / 2)
    return softmax(-(z_scores**2) / 2, axis=1), ages, rng.normal(size=face_count)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9])
def test_calibration_corrects_overconfident_predictions(coverage):
    rng = np.random.default_rng(0)
    calibration = Calibration.from_predictions(*make_overconfident_predictions(4000, rng))
    probabilities, ages, scores = make_overconfident_predictions(8000, rng)
    lower_bounds, upper_bounds = calibration.compute_interval(probabilities, coverage)
    is_covered = (lower_bounds <= ages) & (ages <= upper_bounds)
    assert is_covered.mean() == pytest.approx(coverage, abs=0.025)
    assert (scores < calibration.llr_threshold).mean() == pytest.approx(0.01, abs=0.005)
    probability_over = calibration.compute_probability_over(probabilities, 40)
    is_uncertain = (probability_over >= 0.05) & (probability_over <= 0.5)
    assert probability_over[is_uncertain].mean() == pytest.approx(
        (ages >= 40)[is_uncertain].mean(), abs=0.04
    )


def test_coverage_holds_for_children_and_adults_with_opposite_miscalibration():
    rng = np.random.default_rng(0)
    mean_ages = rng.choice([10.0, 50.0], 8000) + rng.uniform(-3, 3, 8000)
    is_child = mean_ages < 18
    ages = np.round(rng.normal(mean_ages, np.where(is_child, 1.5, 8)))
    probabilities = softmax(-(((np.arange(101) - mean_ages[:, None]) / 4) ** 2) / 2, axis=1)
    calibration = Calibration.from_predictions(probabilities[::2], ages[::2], ages[::2])
    lower_bounds, upper_bounds = calibration.compute_interval(probabilities, 0.9)
    is_covered = ((lower_bounds <= ages) & (ages <= upper_bounds))[1::2]
    assert is_covered[is_child[1::2]].mean() == pytest.approx(0.9, abs=0.03)
    assert is_covered[~is_child[1::2]].mean() == pytest.approx(0.9, abs=0.03)


def test_calibration_rejects_lists_of_different_lengths():
    calibration = Calibration.from_predictions(
        *make_overconfident_predictions(50, np.random.default_rng(0))
    )
    with pytest.raises(ValueError, match="differ in length"):
        Calibration.model_validate(calibration.model_dump() | {"anchor_ages": [30]})


def test_intervals_cover_minors_who_are_rare_among_adults():
    rng = np.random.default_rng(0)
    ages = np.round(rng.normal(27, 6, 12_000))
    # The exact posterior given an apparent age with errors of 6 years: marginally calibrated.
    mean_ages = (27 + rng.normal(ages, 6)) / 2
    probabilities = softmax(-((np.arange(101) - mean_ages[:, None]) ** 2) / 36, axis=1)
    calibration = Calibration.from_predictions(probabilities[::2], ages[::2], ages[::2])

    def compute_minors_coverage(calibration):
        lower_bounds, upper_bounds = calibration.compute_interval(probabilities[1::2], 0.9)
        return ((lower_bounds <= ages[1::2]) & (ages[1::2] <= upper_bounds))[ages[1::2] < 18].mean()

    equal_tailed = calibration.model_copy(update={"actual_fractions_of_minors": None})
    assert compute_minors_coverage(equal_tailed) < 0.7
    assert compute_minors_coverage(calibration) > 0.86


def test_only_small_faces_use_the_small_face_calibration():
    probabilities, ages, scores = make_overconfident_predictions(300, np.random.default_rng(0))
    description = read_model_description(str(FORMAT_V1_DIRECTORY / "model"))
    small_face_calibration = Calibration.from_predictions(probabilities, ages, scores)
    arguments = (ages[:2], probabilities[:2], scores[:2])
    options = {"over": [40], "face_sizes": np.array([47.9, 48])}
    actual, expected_small, expected_large = (
        description.model_copy(update=changes).build_estimates(*arguments, **options)
        for changes in (
            {"small_face_calibration": small_face_calibration},
            {"calibration": small_face_calibration},
            {},
        )
    )
    columns = ["age_low", "age_high", "probability_over_40"]
    assert actual.loc[0, columns].equals(expected_small.loc[0, columns])
    assert not actual.loc[0, columns].equals(expected_large.loc[0, columns])
    assert actual.loc[1].equals(expected_large.loc[1])

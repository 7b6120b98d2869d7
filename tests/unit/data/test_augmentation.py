"""Planning, selection and rendering of augmentation candidates."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray.config.schema import AugmentationSettings
from agefair_ray.data.augmentation.candidates import (
    compute_augmentation_ratios,
    plan_candidates,
    select_candidates,
)
from agefair_ray.data.augmentation.recipes import IDENTITY_RECIPE
from agefair_ray.data.augmentation.transforms import apply_recipe
from tests.helpers.builders import make_manifest_rows

CURATED_ROWS = make_manifest_rows(
    {(5, "a", "s"): 4, (5, "b", "s"): 20, (45, "a", "s"): 20, (45, "b", "s"): 40}
)


def make_scored_candidates(count=840):
    """Return candidates in which young faces have the lowest LLR, as in real data."""
    candidates = plan_candidates(CURATED_ROWS, ["ethnicity"], count, seed=0)
    return candidates.assign(llr=candidates["age"] + np.random.default_rng(0).random(count))


def test_augmentation_ratios_match_manual_calculation():
    # Median 10, mean 12, maximum 35: no ratio exceeds ceil(35 / 12) = 3.
    assert compute_augmentation_ratios(np.array([1, 4, 10, 10, 35])).tolist() == [3, 3, 1, 1, 1]


def test_candidate_counts_follow_ratios_in_any_row_order():
    candidates = plan_candidates(CURATED_ROWS, ["ethnicity"], 88, seed=0)
    assert candidates.groupby(["age", "ethnicity"]).size().tolist() == [8, 20, 20, 40]
    pd.testing.assert_frame_equal(
        candidates, plan_candidates(CURATED_ROWS[::-1], ["ethnicity"], 88, 0)
    )


def test_filter_rejects_all_ages_only_with_age_bands():
    def get_rejected_ages(**settings):
        result = select_candidates(
            make_scored_candidates(), 0, AugmentationSettings(**settings), seed=0
        )
        assert (~result["passed"]).sum() == pytest.approx(42, abs=1)
        return set(result.loc[~result["passed"], "age"])

    assert get_rejected_ages() == {5, 45}
    assert get_rejected_ages(within_age_bands=False) == {5}


def test_filter_accepts_multiple_quantile_ranges():
    settings = AugmentationSettings(quantiles=[(0, 0.05), (0.95, 1)], within_age_bands=False)
    result = select_candidates(make_scored_candidates(), 30, settings, seed=0).sort_values("llr")
    assert result["passed"].tolist() == [True] * 42 + [False] * 756 + [True] * 42
    assert not (result["selected"] & ~result["passed"]).any()


def test_selection_fills_smallest_cells_up_to_limit_per_face():
    result = select_candidates(make_scored_candidates(), 20, AugmentationSettings(), seed=0)
    selected_rows = result[result["selected"]]
    assert selected_rows.groupby(["age", "ethnicity"]).size().to_dict() == {
        (5, "a"): 12,
        (5, "b"): 4,
        (45, "a"): 4,
    }
    assert selected_rows["face_id"].value_counts().max() == 3


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, lambda face: face),
        ({"mirror": 1}, lambda face: face[:, ::-1]),
        ({"brightness": 2}, lambda face: 2 * face),
        ({"rotation_degrees": 90}, lambda face: np.rot90(face, -1)),
        ({"shift_x": 0.25}, lambda face: np.pad(face[:, :24], ((0, 0), (8, 0), (0, 0)))),
    ],
)
def test_apply_recipe_matches_reference_transform(changes, expected):
    face = np.random.default_rng(0).integers(0, 128, (32, 32, 3), dtype=np.uint8)
    actual = apply_recipe(face, list((IDENTITY_RECIPE | changes).values()))
    np.testing.assert_allclose(actual.astype(int), expected(face), atol=1)


@pytest.mark.parametrize("column", list(IDENTITY_RECIPE)[:-4])  # See test_policies for the rest.
def test_each_recipe_parameter_changes_image_deterministically(column):
    face = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    step = 20 if column.endswith("degrees") else 0.2
    recipe = list((IDENTITY_RECIPE | {column: IDENTITY_RECIPE[column] + step}).values())
    assert (apply_recipe(face, recipe) != face).mean() > 0.5
    np.testing.assert_array_equal(apply_recipe(face, recipe), apply_recipe(face, recipe))

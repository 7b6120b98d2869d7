"""Algorithm 2 and the other curation strategies."""

import numpy as np
import pandas as pd
import pytest

import agefair_ray
from agefair_ray.config.schema import Config, CurationSettings
from agefair_ray.data.curation.balanced import curate_balanced_subset, select_eligible_rows
from agefair_ray.data.curation.strategies import apply_curation_strategy
from agefair_ray.data.manifest import select_valid_rows
from tests.helpers.builders import make_manifest_rows

DEFAULT_SETTINGS = CurationSettings()


@pytest.fixture(scope="module")
def utkface_rows(test_data_directory):
    rows = select_valid_rows(agefair_ray.scan(test_data_directory / "data" / "UTKFace")).dropna(
        subset="ethnicity"
    )
    return rows.assign(face_id=rows["path"])


@pytest.mark.parametrize(
    ("only", "eligible_count", "floor", "cap", "selected_count"),
    [
        ({"ethnicity": ["White", "Black", "Asian"]}, 14_416, 19, 26, 4_271),
        ({}, 18_954, 19, 22, 6_037),
    ],
)
def test_utkface_curation_matches_reference_counts(
    utkface_rows, only, eligible_count, floor, cap, selected_count
):
    settings = CurationSettings(only=only, ages="all", small_group_share=0)
    result = curate_balanced_subset(utkface_rows, ["ethnicity"], settings, seed=0)
    assert len(select_eligible_rows(utkface_rows, settings)) == eligible_count
    assert (result.floor, result.cap, len(result.selected_rows)) == (floor, cap, selected_count)


def test_target_count_is_smallest_group_clipped_to_floor_and_cap():
    # a: 0.2 quantile 4, 0.8 quantile 9.  b: 3 and 20.
    counts = {"a": [1, 4, 6, 8, 9, 30], "b": [2, 3, 20, 7, 20, 20]}
    rows = make_manifest_rows(
        {(age, group, "s"): count for group in counts for age, count in enumerate(counts[group])}
    )
    result = curate_balanced_subset(rows, ["ethnicity"], DEFAULT_SETTINGS, seed=0)
    selected_counts = pd.crosstab(result.selected_rows["ethnicity"], result.selected_rows["age"])
    assert (result.floor, result.cap) == (4, 9)
    assert selected_counts.to_numpy().tolist() == [[1, 4, 6, 7, 9, 9], [2, 3, 6, 7, 9, 9]]


def test_larger_sources_compensate_for_exhausted_source():
    sizes = {("a", "small"): 2, ("a", "mid"): 8, ("a", "large"): 50, ("b", "large"): 12}
    rows = make_manifest_rows({(30, *cell): count for cell, count in sizes.items()})
    selected_rows = curate_balanced_subset(
        rows, ["ethnicity"], DEFAULT_SETTINGS, seed=0
    ).selected_rows
    by_source = selected_rows[selected_rows["ethnicity"] == "a"]["source"].value_counts().to_dict()
    assert by_source == {"small": 2, "mid": 5, "large": 5}


@pytest.mark.parametrize("ages", ["present", "all"])
def test_narrow_age_range_keeps_all_rows(ages):
    rows = make_manifest_rows({(age, group, "s"): 10 for age in range(20, 30) for group in "ab"})
    selected_rows = curate_balanced_subset(
        rows, ["ethnicity"], CurationSettings(ages=ages), seed=0
    ).selected_rows
    assert len(selected_rows) == len(rows)


def test_small_groups_and_unlabeled_rows_do_not_affect_cap():
    cells = {(age, group, "s"): 10 for age in range(20, 60) for group in "ab"}
    rows = make_manifest_rows(
        cells | {(30, "tiny", "s"): 2, (30, None, "s"): 25, (5, None, "s"): 3}
    )
    result = curate_balanced_subset(rows, ["ethnicity"], DEFAULT_SETTINGS, seed=0)
    assert (result.cap, result.small_groups, result.unlabeled_image_count) == (10, ["tiny"], 28)
    assert len(result.selected_rows) == 800 + 2 + 10 + 3


@pytest.mark.parametrize("seed", range(8))
def test_subset_is_capped_and_independent_of_row_order(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, 3000))
    rows = pd.DataFrame(
        {
            "face_id": map(str, range(row_count)),
            "age": rng.uniform(0, rng.uniform(1, 101), row_count),
            "gender": rng.choice(["female", "male", None], row_count),
            "ethnicity": rng.choice(list("abc"), row_count, p=rng.dirichlet([1, 1, 1])),
            "source": rng.choice(list("xy"), row_count),
        }
    )
    groups = ["gender", "ethnicity"]
    result = curate_balanced_subset(rows, groups, DEFAULT_SETTINGS, seed)
    shuffled_result = curate_balanced_subset(
        rows.sample(frac=1, random_state=seed), groups, DEFAULT_SETTINGS, seed
    )
    assert (
        set(result.selected_rows["face_id"])
        == set(shuffled_result.selected_rows["face_id"])
        <= set(rows["face_id"])
    )
    assert (
        result.selected_rows.groupby([result.selected_rows["age"] // 1, *groups]).size().max()
        <= result.cap
    )
    assert set(result.selected_rows["age"] // 1) == set(rows["age"] // 1)


def select_with_strategy(strategy, **settings):
    cells = {
        (age, group, source): count
        for age in (20, 30, 40)
        for group, source, count in [("a", "x", 5 * age), ("b", "y", age // 2)]
    }
    config = Config(groups="ethnicity", curation={"strategy": strategy, **settings})
    return apply_curation_strategy(make_manifest_rows(cells), config).selected_rows


def test_baselines_match_subset_size_but_not_group_balance():
    balanced_rows, age_only_rows, random_rows = map(
        select_with_strategy, ("balanced", "age_only", "random")
    )
    assert (
        len(balanced_rows)
        == len(age_only_rows)
        == len(random_rows)
        < len(select_with_strategy("none"))
        == 495
    )
    assert age_only_rows.groupby("age").size().equals(balanced_rows.groupby("age").size())
    assert not random_rows.groupby("age").size().equals(balanced_rows.groupby("age").size())
    minority_fractions = [
        (selected_rows["ethnicity"] == "b").mean()
        for selected_rows in (balanced_rows, age_only_rows, random_rows)
    ]
    assert minority_fractions[0] > 0.4 > 0.2 > max(minority_fractions[1:])
    assert set(select_with_strategy("none", sources="y")["source"]) == {"y"}


def test_private_strategy_selects_90_percent_of_smallest_group_per_age():
    assert select_with_strategy("private").groupby(["age", "ethnicity"]).size().tolist() == [
        9,
        9,
        13,
        13,
        18,
        18,
    ]

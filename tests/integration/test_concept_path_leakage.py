"""`balance` rejects paths that predict the attribute, and accepts all others."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from benchmarks.simulators.path_schemes import LEAKING_SCHEMES, NEUTRAL_SCHEMES, make_labeled_paths


@pytest.fixture(autouse=True)
def agefair_home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path))


def assert_rejected(rows):
    with pytest.raises(UserError, match="paths reveal gender"):
        concepts.balance(rows, attribute="gender")


@pytest.mark.parametrize("scheme", LEAKING_SCHEMES)
def test_leaking_paths_are_rejected(scheme, tmp_path):
    assert_rejected(make_labeled_paths(LEAKING_SCHEMES[scheme], 3, 80))
    assert not list(tmp_path.rglob("release-*"))


@pytest.mark.parametrize("scheme", NEUTRAL_SCHEMES)
def test_neutral_paths_are_accepted(scheme):
    rows = make_labeled_paths(NEUTRAL_SCHEMES[scheme], 20, 60)
    assert concepts.balance(rows, attribute="gender").images["concept"].nunique() == 20


def test_smallest_table_is_rejected_only_if_it_leaks():
    assert_rejected(make_labeled_paths(LEAKING_SCHEMES["serial range"], 1, 20))
    rows = make_labeled_paths(NEUTRAL_SCHEMES["imagenet"], 1, 20)
    assert len(concepts.balance(rows, attribute="gender").images) == 18


def test_category_word_in_one_path_is_rejected():
    rows = make_labeled_paths(NEUTRAL_SCHEMES["hex"], 1, 100)
    rows.loc[0, "path"] = "smiling_Woman3.jpg"
    assert_rejected(rows)


@pytest.mark.parametrize("file_name", ["SmilingWoman390.jpg", "img300female.jpg"])
def test_category_word_delimited_by_case_or_digits_is_rejected(file_name):
    rows = make_labeled_paths(NEUTRAL_SCHEMES["imagenet"], 1, 100)
    rows.loc[0, "path"] = file_name
    assert_rejected(rows)


def test_short_category_word_in_one_random_name_is_accepted():
    rows = make_labeled_paths(NEUTRAL_SCHEMES["base64"], 1, 100)
    rows.loc[99, "path"] = "x7QzMan4Kp0a.jpg"
    assert len(concepts.balance(rows, attribute="gender").images)


def test_code_that_excludes_one_of_four_categories_is_rejected():
    def make_path(row):
        return f"{row.token}_{'x' if row.gender != 'd' and row.serial % 2 else 'y'}.jpg"

    assert_rejected(make_labeled_paths(make_path, 1, 400, categories=list("abcd")))


def test_suffix_that_differs_between_small_concepts_is_rejected():
    def make_path(row):
        return f"{row.token}_{'ab'[(int(row.concept[1:]) + row.is_female) % 2]}.jpg"

    assert_rejected(make_labeled_paths(make_path, 100, 20))


def test_weak_association_is_accepted():
    def make_path(row):
        return f"site{int(row.serial % 100 < 45 + 10 * row.is_female)}/{row.token[:8]}.jpg"

    assert len(concepts.balance(make_labeled_paths(make_path, 1, 4000), attribute="gender").images)


def test_leak_in_one_concept_is_detected_in_a_sampled_table(monkeypatch):
    monkeypatch.setattr("agefair_ray.concepts.release.leak_checks._SAMPLE_ROW_COUNT", 100)
    assert_rejected(make_labeled_paths(LEAKING_SCHEMES["one concept marked"], 10, 200))


def test_release_hides_input_order_and_concept_spelling():
    rows = make_labeled_paths(NEUTRAL_SCHEMES["hex"], 1, 400)
    rows["concept"] = np.where(rows["gender"] == "female", "Ski racer", "ski_racer")
    images = concepts.balance(rows.assign(title=rows["gender"]), attribute="gender").images
    assert list(images) == ["path", "concept"] and images["concept"].nunique() == 1
    pd.testing.assert_index_equal(images.index, pd.RangeIndex(len(images)))
    pd.testing.assert_frame_equal(concepts.balance(rows[::-1], attribute="gender").images, images)

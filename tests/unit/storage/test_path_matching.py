"""The normalization that both path matchers apply, and their different ambiguity rules."""

import unicodedata

import pandas as pd
import pytest

from agefair_ray import UserError
from agefair_ray.storage.path_matching import match_path_suffixes, match_prediction_paths


@pytest.mark.parametrize(
    ("path", "suffix"),
    [
        ("/data/a/img.jpg", "A/IMG.JPG"),
        ("/data/a/zoë.jpg", unicodedata.normalize("NFD", "a/ZOË.jpg")),
        ("/data/a/straße.jpg", "A/STRASSE.JPG"),
        ("/data/line\nbreak/a/1.jpg", "a/1.jpg"),
    ],
)
def test_both_matchers_normalize_paths_identically(path, suffix):
    paths, suffixes = pd.Series(["/data/b/other.jpg", path]), pd.Series([suffix])
    assert match_path_suffixes(paths, suffixes).tolist() == [-1, 0]
    assert match_prediction_paths(paths, suffixes, "model").tolist() == [-1, 0]


def test_exact_match_takes_precedence_over_case_folding():
    paths = pd.Series(["/data/A.jpg", "/data/a.jpg"])
    assert match_path_suffixes(paths, paths[::-1]).tolist() == [1, 0]
    assert match_prediction_paths(paths, paths[::-1], "model").tolist() == [1, 0]


def test_longest_suffix_is_selected_for_each_path():
    paths = pd.Series(["/data/a/1.jpg", "/data/b/1.jpg"])
    assert match_path_suffixes(paths, pd.Series(["1.jpg", "../a/1.jpg"])).tolist() == [1, 0]


def test_ambiguous_suffix_raises_user_error():
    with pytest.raises(UserError, match=r"could be /a/1\.jpg or /b/1\.jpg"):
        match_path_suffixes(pd.Series(["/a/1.jpg", "/b/1.jpg"]), pd.Series(["1.jpg"]))


def test_only_prediction_paths_match_across_directories_and_extensions():
    paths, other_paths = pd.Series(["/data/a/1.jpg"]), pd.Series(["b/1.png"])
    assert match_path_suffixes(paths, other_paths).tolist() == [-1]
    assert match_prediction_paths(paths, other_paths, "model").tolist() == [0]

"""Balanced releases: their distribution, privacy and validation."""

import hashlib
import stat

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from benchmarks.simulators.annotations import make_image_rows, write_text_file

SKEWED_COUNTS = {("skier", "male"): 200, ("skier", "female"): 50, ("skier", "unsure"): 7}


@pytest.fixture(autouse=True)
def private_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "balancing"


@pytest.fixture
def key_file(tmp_path):
    return write_text_file(tmp_path / "key.txt", "0123456789abcdef" * 2)


def release_rows(table, attribute="gender", **options):
    images = concepts.balance(table, attribute=attribute, **options).images
    return table.set_index("path").loc[images["path"]]


@pytest.mark.parametrize("seed", range(8))
def test_release_is_maximal_meets_target_and_ignores_row_order(seed, key_file):
    rng = np.random.default_rng(seed)
    categories = ["p", "q", "r", "s"][: rng.integers(2, 5)]
    fractions = 0.1 + rng.dirichlet([1] * len(categories)) * (1 - 0.1 * len(categories))
    cell_counts = {
        (concept, category): rng.integers(10, 90)
        for concept in "abc"
        for category in [*categories, "unsure", None]
    }
    table = make_image_rows(cell_counts, "kind")
    target = pd.Series(fractions if seed % 3 else 1 / len(categories), index=categories)
    request = {"attribute": "kind", "target": target.to_dict(), "key": key_file}
    images = concepts.balance(table, **request).images

    assert list(images) == ["path", "concept"] and images["path"].is_unique
    selected_rows = images.merge(table)
    assert len(selected_rows) == len(images) and set(selected_rows["kind"]) == set(categories)
    counts = pd.crosstab(selected_rows["concept"], selected_rows["kind"])
    max_counts = pd.crosstab(table["concept"], table["kind"])[categories] * 9 // 10
    assert (counts <= max_counts).all(axis=None)
    expected_counts = np.outer((max_counts / target).min(axis=1), target)
    assert (np.abs(counts - expected_counts) < 1).all(axis=None)
    shuffled_table = table.sample(frac=1, random_state=seed)
    pd.testing.assert_frame_equal(concepts.balance(shuffled_table, **request).images, images)


def test_release_has_90_percent_of_smallest_category():
    table = make_image_rows({**SKEWED_COUNTS, ("skier", "female, male"): 20})
    assert release_rows(table)["gender"].value_counts().to_dict() == {"female": 45, "male": 45}


def test_union_of_releases_excludes_10_percent_of_each_category(key_file):
    table = make_image_rows(SKEWED_COUNTS)
    targets = [None, "f=0.9,m=0.1", "female=20%,male=80%", "female=0.1,male=0.9"]
    all_released_rows = pd.concat(
        release_rows(table, target=target, key=key_file, force=True) for target in targets
    )
    counts = all_released_rows[~all_released_rows.index.duplicated()]["gender"].value_counts()
    assert counts.to_dict() == {"male": 180, "female": 45}


def test_selection_matches_keyed_blake2_order(key_file):
    """A different hash would change existing users' releases on upgrade, which leaks labels."""
    table = make_image_rows({("a", "female"): 10, ("a", "male"): 10})
    secret = hashlib.sha256(key_file.read_bytes()).digest()
    digests = table["path"].map(
        lambda path: hashlib.blake2b(path.encode(), key=secret, digest_size=8)
    )
    sorted_digests = (
        digests.map(lambda digest: digest.digest()[::-1].hex())
        .sort_values()
        .groupby(table["gender"])
    )
    excluded_paths = set(table["path"]) - set(release_rows(table, key=key_file).index)
    assert excluded_paths == set(table["path"][sorted_digests.tail(1).index])


def test_row_order_is_independent_of_category(key_file):
    rows = release_rows(make_image_rows({("a", "male"): 4000, ("a", "female"): 500}), key=key_file)
    female_fractions = (rows["gender"] == "female").to_numpy().reshape(4, -1).mean(axis=1)
    assert female_fractions == pytest.approx([0.5] * 4, abs=0.1)


def test_default_key_is_private_and_determines_release(tmp_path, private_directory, monkeypatch):
    table, output_path = make_image_rows(SKEWED_COUNTS), tmp_path / "public" / "list.csv"
    first_release = concepts.balance(table, output_path, attribute="gender").images
    assert (
        list(output_path.parent.iterdir()) == [output_path]
        and "male" not in output_path.read_text()
    )
    assert all(stat.S_IMODE(file.stat().st_mode) == 0o600 for file in private_directory.iterdir())
    assert concepts.balance(table, attribute="gender").images.equals(first_release)
    assert sorted(file.suffix for file in private_directory.glob("[!.]*")) == [".parquet", ".txt"]
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path / "other"))
    assert not concepts.balance(table, attribute="gender").images.equals(first_release)
    assert concepts.balance(
        table, attribute="gender", key=private_directory / "key.txt", force=True
    )[0].equals(first_release)


def test_concept_with_small_category_is_excluded():
    small_counts = {("nurse", "female"): 80, ("nurse", "male"): 9, ("monk", "male"): 30}
    images, refused = concepts.balance(
        make_image_rows(SKEWED_COUNTS | small_counts), attribute="sex"
    )
    assert set(images["concept"]) == {"skier"}
    assert refused.to_numpy().tolist() == [["monk", "female", 0], ["nurse", "male", 9]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attribute": ["gender", "age"]}, "one attribute at a time"),
        ({"attribute": "gender,age"}, "one attribute at a time"),
        ({"attribute": "age"}, "no column for age"),
        ({"target": "female"}, "two or more categories"),
        ({"target": "female=0.95,male=0.05"}, "min_target_share is 0.1"),
        ({"target": "female=1,male=0"}, "above 0"),
        ({"target": "female=0.5,male=0.3"}, "add up to 0.8"),
        ({"target": "female,unsure"}, "not Unsure"),
        ({"target": "female,mael"}, "No image has gender mael"),
        ({"min_category": 51}, "needs 51 images .*; the best, skier, has 50 female"),
        ({"max_released": 1}, "max_released"),
    ],
)
def test_invalid_options_raise_user_error(options, message):
    with pytest.raises(UserError, match=message):
        concepts.balance(make_image_rows(SKEWED_COUNTS), **{"attribute": "gender", **options})


def test_leaking_paths_duplicate_images_and_short_keys_are_rejected(tmp_path):
    table = make_image_rows(SKEWED_COUNTS)
    with pytest.raises(UserError, match="paths reveal gender"):
        release_rows(table.assign(path=table["gender"] + "/" + table["path"]))
    with pytest.raises(UserError, match="listed twice, and its concept differs"):
        release_rows(pd.concat([table, table.head(1).assign(concept="nurse")]))
    with pytest.raises(UserError, match="could be guessed"):
        release_rows(table, key=write_text_file(tmp_path / "key.txt", "secret"))

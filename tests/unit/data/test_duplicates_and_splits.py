"""Near-duplicate clustering and split assignment."""

import cv2
import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError
from agefair_ray.config.schema import SplitSettings
from agefair_ray.data.duplicates import cluster_near_duplicates, mark_duplicates
from agefair_ray.data.faces.perceptual_hash import compute_fingerprint
from agefair_ray.data.splits import assign_splits
from agefair_ray.data.summary import flag_split_leakage
from agefair_ray.data.synthetic import generate_synthetic_face
from tests.helpers.builders import make_random_fingerprints

SETTINGS = SplitSettings()


def cluster_images(images):
    fingerprints = np.stack(
        [np.frombuffer(compute_fingerprint(image), np.int8) for image in images]
    )
    return cluster_near_duplicates(fingerprints, SETTINGS.copy_similarity)


def test_re_encoded_resized_and_mirrored_duplicates_are_clustered():
    rng = np.random.default_rng(0)
    faces = [generate_synthetic_face(rng.uniform(1, 80), "male", "teal", rng) for _ in range(1200)]
    downscaled_faces = [
        cv2.resize(face, (70, 70), interpolation=cv2.INTER_AREA) for face in faces[:20]
    ]
    jpegs = [
        cv2.imencode(".jpg", face, [cv2.IMWRITE_JPEG_QUALITY, 30])[1] for face in downscaled_faces
    ]
    duplicates = [cv2.imdecode(jpeg, 1) for jpeg in jpegs] + [
        cv2.flip(face, 1) for face in faces[20:40]
    ]
    cluster_ids = cluster_images(faces + duplicates)
    assert cluster_ids[1200:].tolist() == cluster_ids[:40].tolist()
    assert len(set(cluster_ids)) > 1180


def test_blank_images_are_not_clustered():
    assert (
        len(
            set(
                cluster_images(
                    [np.full((64, 64, 3), intensity, np.uint8) for intensity in (0, 90, 255)]
                )
            )
        )
        == 3
    )


def test_cluster_keeps_median_age_and_majority_label(monkeypatch):
    rows = pd.DataFrame(
        [
            *[("a", 30, "male"), ("a", 36, "female"), ("a", 31, None), ("a", 33, "female")],
            *[("b", 20, "male"), ("b", 20, "female")],
            *[("c", 10, "male"), ("c", 50, "male")],
            ("d", 70, "male"),
        ],
        columns=["face_id", "age", "gender"],
    )
    rows = rows.assign(
        path=list("123456789"),
        status="ok",
        published_split=None,
        shard="unread",
    )
    monkeypatch.setattr("agefair_ray.data.duplicates.read_fingerprints", make_random_fingerprints)
    manifest, duplicates = mark_duplicates(rows, ["gender"], SETTINGS)
    valid_rows = manifest[manifest["status"] == "ok"].fillna("unknown")
    assert valid_rows[["age", "gender"]].to_numpy().tolist() == [
        [31, "female"],
        [20, "unknown"],
        [70, "male"],
    ]
    assert manifest["status"].value_counts().to_dict() == {"copy": 4, "ok": 3, "copies_disagree": 2}
    assert duplicates["gender"].equals(rows["gender"].loc[duplicates.index])


def make_random_manifest(rng, row_count, subject_count, prefix=""):
    return pd.DataFrame(
        {
            "copy_set": [
                f"{prefix}{index}" for index in rng.integers(row_count * 20, size=row_count)
            ],
            "subject": [
                f"{prefix}{index}" if index < subject_count else None
                for index in rng.integers(2 * subject_count, size=row_count)
            ],
            "age": 30,
            "status": "ok",
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_subject_or_cluster_spans_two_splits(seed):
    manifest = assign_splits(
        make_random_manifest(np.random.default_rng(seed), 6000, 900), SETTINGS, seed
    )
    for column in ("subject", "copy_set"):
        assert manifest.groupby(column)["split"].nunique().max() == 1
    fractions = manifest["split"].value_counts(normalize=True).to_dict()
    assert fractions == pytest.approx({"train": 0.75, "validation": 0.1, "test": 0.15}, abs=0.03)


def test_each_image_is_in_the_test_split_of_exactly_one_fold():
    manifest = make_random_manifest(np.random.default_rng(0), 3000, 400)
    folds = [
        assign_splits(manifest, SplitSettings(test=1 / 3, fold=fold_index), 0)
        for fold_index in range(3)
    ]
    assert set(sum(fold["split"] == "test" for fold in folds)) == {1}


def test_fold_out_of_range_raises_value_error():
    with pytest.raises(ValueError, match="no fold 3"):
        SplitSettings(test=1 / 3, fold=3)


def test_splits_are_stable_under_added_and_shuffled_rows():
    rng = np.random.default_rng(0)
    original = make_random_manifest(rng, 1000, 100)
    added_images = original.dropna().assign(
        copy_set=[f"!{index}" for index in range(len(original.dropna()))]
    )
    extended = pd.concat(
        [original, added_images, make_random_manifest(rng, 500, 50, "new")], ignore_index=True
    )
    extended_splits = assign_splits(extended.sample(frac=1, random_state=0), SETTINGS, 0)[
        "split"
    ].sort_index()
    assert assign_splits(original, SETTINGS, 0)["split"].equals(extended_splits[:1000])


def make_six_row_manifest(subjects):
    return pd.DataFrame(
        {"copy_set": list("abcdef"), "subject": list(subjects), "age": 30, "status": "ok"}
    )


def test_minimum_subject_count_fills_every_split():
    for seed in range(10):
        assert (
            assign_splits(make_six_row_manifest("123455"), SETTINGS, seed)["split"].nunique() == 3
        )


def test_too_few_subjects_raise_user_error():
    with pytest.raises(UserError, match="2 different subjects"):
        assign_splits(make_six_row_manifest("111222"), SETTINGS, 0)


def test_calibration_rows_are_complete_subjects_of_the_validation_split():
    manifest = assign_splits(make_random_manifest(np.random.default_rng(0), 6000, 900), SETTINGS, 0)
    assert set(manifest.query("calibration")["split"]) == {"validation"}
    assert manifest.groupby("subject")["calibration"].nunique().max() == 1
    assert manifest["calibration"].mean() == pytest.approx(0.05, abs=0.015)


def test_published_splits_are_kept_and_leaking_rows_excluded():
    manifest = pd.DataFrame({"copy_set": map(str, range(400)), "subject": None, "status": "ok"})
    manifest = manifest.assign(age=30.0, published_split=["train"] * 300 + ["test"] * 100)
    manifest.loc[[0, 399], "subject"] = "in both"
    result = assign_splits(
        manifest.astype({"subject": "str"}), SplitSettings(keep_published=True), 0
    )
    assert result["status"].tolist() == ["leaks_across_splits"] + ["ok"] * 399
    assert set(result["split"][300:]) == {"test"}
    assert set(result["split"][1:300]) == {"train", "validation"}
    leaks = flag_split_leakage(manifest.astype({"subject": "str"}))
    assert np.flatnonzero(leaks["subject"]).tolist() == [0, 399]


def test_age_band_rows_are_valid_only_in_the_test_split():
    manifest = make_random_manifest(np.random.default_rng(0), 600, 50)
    manifest["age"] = manifest["age"].where(manifest.index >= 200)
    age_band_rows = assign_splits(manifest, SETTINGS, 0)[:200]
    assert set(age_band_rows.query("status == 'ok'")["split"]) == {"test"}
    assert set(age_band_rows["status"]) == {"ok", "age_band_outside_test"}

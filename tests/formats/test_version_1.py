"""Files of format version 1, as `write_fixtures.py` wrote them at commit a1a5e4f."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import agefair_ray
from agefair_ray import concepts
from agefair_ray.config.loader import load_config
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.augmentation.transforms import apply_recipe
from agefair_ray.data.splits import assign_splits, hash_to_unit_interval
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.inference.saved_model import SavedModel

FIXTURE_DIRECTORY = Path(__file__).parent / "version_1"
LABEL_COLUMNS = ["path", "source", "age", "gender", "ethnicity", "subject"]


def assert_contains(actual, expected):
    """Assert that every key of the nested mapping `expected` has its value in `actual`."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_contains(actual[key], value)
        else:
            assert actual[key] == value, key


@pytest.fixture
def release_home(tmp_path, monkeypatch):
    home = shutil.copytree(FIXTURE_DIRECTORY / "home", tmp_path / "home")
    monkeypatch.setenv("AGEFAIR_HOME", str(home))
    return home


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_model_reproduces_stored_predictions(backend, tmp_path):
    model_directory = shutil.copytree(FIXTURE_DIRECTORY / "model", tmp_path / "model")
    if backend == "torch":
        description = json.loads((model_directory / "model.json").read_text())
        del description["checksums"]["graph.onnx"]
        (model_directory / "model.json").write_text(json.dumps(description))
        (model_directory / "graph.onnx").unlink()
    expected = pd.read_csv(FIXTURE_DIRECTORY / "expected_predictions.csv")
    model = agefair_ray.AgeModel(model_directory, aligned=True)
    model.device_config = DeviceConfig("cpu", "float32")
    actual = model.predict(
        [FIXTURE_DIRECTORY / "faces" / file_name for file_name in expected["path"]], over=[18, 40]
    )
    columns = expected.columns.drop("path")
    pd.testing.assert_frame_equal(
        actual[columns], expected[columns], check_dtype=False, rtol=1e-3, atol=5e-3
    )


def test_model_loads_every_stored_field():
    model = SavedModel.from_directory(str(FIXTURE_DIRECTORY / "model"))
    expected = json.loads((FIXTURE_DIRECTORY / "model" / "model.json").read_text())
    del expected["format_version"]
    assert_contains(model.description.model_dump(mode="json"), expected)
    training_rows = pd.read_parquet(FIXTURE_DIRECTORY / "manifest.parquet").query(
        "split == 'train'"
    )
    assert set(model.training_face_ids) == set(training_rows.query("status == 'ok'")["face_id"])


def test_config_loads_every_stored_setting():
    expected = yaml.safe_load((FIXTURE_DIRECTORY / "config.yaml").read_text())
    assert_contains(
        load_config(FIXTURE_DIRECTORY / "config.yaml").model_dump(mode="json"), expected
    )


@pytest.mark.parametrize("file_name", ["manifest.parquet", "scanned_manifest.csv"])
def test_manifest_is_read_as_a_source(file_name):
    expected = pd.read_parquet(FIXTURE_DIRECTORY / "manifest.parquet")[LABEL_COLUMNS]
    pd.testing.assert_frame_equal(
        agefair_ray.scan(FIXTURE_DIRECTORY / file_name)[LABEL_COLUMNS], expected
    )


def test_split_hash_is_stable():
    actual = hash_to_unit_interval(["subject 001", "0123456789abcdef0123456789abcdef"], 0)
    assert actual.tolist() == [0.5392725623332026, 0.8021071720308193]


def test_stored_splits_are_reproduced():
    expected = pd.read_parquet(FIXTURE_DIRECTORY / "manifest.parquet")
    config = load_config(FIXTURE_DIRECTORY / "config.yaml")
    unsplit = expected.drop(columns=["split", "calibration"])
    actual = assign_splits(unsplit, config.split, config.split_seed)
    columns = ["split", "calibration"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns])


def test_recipes_render_the_stored_images():
    recipes = pd.read_parquet(FIXTURE_DIRECTORY / "rendered_recipes.parquet")
    face = np.asarray(Image.open(FIXTURE_DIRECTORY / "faces" / "0000.png").reduce(2))
    actual = [apply_recipe(face, recipe) for recipe in recipes[RECIPE_COLUMNS].to_numpy().tolist()]
    expected = np.hsplit(
        np.asarray(Image.open(FIXTURE_DIRECTORY / "rendered_recipes.png")), len(recipes)
    )
    mean_errors = np.abs(np.subtract(actual, expected, dtype=float)).mean(axis=(1, 2, 3))
    assert mean_errors.max() < 0.5


def test_run_recipes_have_the_recipe_columns():
    columns = pd.read_parquet(FIXTURE_DIRECTORY / "recipes.parquet").columns
    assert columns[2 : 2 + len(RECIPE_COLUMNS)].tolist() == RECIPE_COLUMNS


def test_run_predictions_audit_to_the_stored_metrics():
    expected = json.loads((FIXTURE_DIRECTORY / "metrics.json").read_text())["test"]
    actual = agefair_ray.audit(FIXTURE_DIRECTORY / "predictions.parquet")
    for key in ("n", "mae", "balanced_mae", "signed_error", "within_5_years"):
        assert actual[key] == pytest.approx(expected[key]), key


def test_key_reproduces_the_stored_release(release_home):
    release = concepts.balance(FIXTURE_DIRECTORY / "concept_labels.csv", attribute="gender")
    expected = pd.read_csv(FIXTURE_DIRECTORY / "expected_release.csv")
    assert release.images.to_numpy().tolist() == expected.to_numpy().tolist()
    assert len(list(release_home.glob("balancing/release-*.parquet"))) == 1


def test_release_record_rejects_another_target(release_home):
    with pytest.raises(agefair_ray.UserError, match="balanced before"):
        concepts.balance(
            FIXTURE_DIRECTORY / "concept_labels.csv", attribute="gender", target=["female", "male"]
        )

"""`agefair adapt` on a model of format version 1 and synthetic faces, without Ray."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import ray

import agefair_ray
from agefair_ray.cli import main
from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.data.synthetic import generate_synthetic_face
from agefair_ray.devices import DeviceConfig
from agefair_ray.errors import UserError
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.modeling.inference.predictor import AgePredictor
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.modeling.spec import SerializedNetwork
from tests.helpers.builders import FORMAT_V1_DIRECTORY, validate_metrics_file

MODEL_DIRECTORY = FORMAT_V1_DIRECTORY / "model"


def write_faces(directory, ages, seed):
    """Write faces that look 20 years older than their labels, and return the label table's path."""
    directory.mkdir()
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": ages, "gender": rng.choice(["female", "male"], len(ages))})
    rows["path"] = [f"{index}.jpg" for index in rows.index]
    for row in rows.itertuples():
        face = generate_synthetic_face(row.age + 20, row.gender, "teal", rng)
        (directory / row.path).write_bytes(encode_face(face))
    rows.to_csv(directory / f"{directory.name}.csv", index=False)
    return directory / f"{directory.name}.csv"


@pytest.fixture(scope="module")
def labels_path(tmp_path_factory):
    path = write_faces(tmp_path_factory.mktemp("data") / "kiosk", np.repeat(range(45, 65), 6), 1)
    (path.parent / "0.jpg").write_text("not an image")
    return path


@pytest.fixture(scope="module")
def output_directory(labels_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted")
    test_path = write_faces(tmp_path_factory.mktemp("data") / "school", range(5, 15), 2)
    arguments = ["--data", labels_path, "--test-data", test_path, "--out", directory, "--aligned"]
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit, match="0"):
        monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("adapt started Ray."))
        main(["adapt", str(MODEL_DIRECTORY), *map(str, arguments), "evaluation.resamples=100"])
    return directory


def test_metrics_compare_both_models_on_held_out_faces(output_directory):
    validate_metrics_file(output_directory, RunMetrics)
    metrics = json.loads((output_directory / "metrics.json").read_text())
    original, adapted = metrics["models"]["original"], metrics["models"]["adapted"]
    assert metrics["test"]["mae"] == adapted["test"]["mae"] < original["test"]["mae"]
    assert metrics["test_by_source"]["kiosk"]["n"] == metrics["test"]["n"]
    assert metrics["external_tests"]["school"]["models"].keys() == {"original", "adapted"}
    assert metrics["data"]["statuses"]["unreadable_image"] == 1
    assert "Refitting the last layer" in (output_directory / "run.log").read_text()


def test_saved_model_reproduces_the_test_predictions(output_directory):
    expected = pd.read_parquet(output_directory / "predictions.parquet")
    actual = agefair_ray.predict(output_directory, expected["path"].tolist(), aligned=True)
    actual = actual.set_index("path").loc[expected["path"]]
    columns = ["predicted_age", "age_low", "age_high"]
    np.testing.assert_allclose(actual[columns], expected[columns], atol=0.01)
    assert not actual["seen_in_training"].any()


def test_onnx_graph_matches_the_adapted_weights(output_directory):
    model = SavedModel.from_directory(str(output_directory))
    assert model.weights.onnx_bytes
    spec, device_config = model.description.network, DeviceConfig(precision="float32")
    faces = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    onnx_ages, torch_ages = (
        AgePredictor(spec, weights, device_config, None, model.description.ood).predict_batch(
            faces, ["age"]
        )["age"]
        for weights in (model.weights, SerializedNetwork(model.weights.safetensors_bytes, b""))
    )
    np.testing.assert_allclose(onnx_ages, torch_ages, atol=0.01)


def test_model_records_the_new_faces_and_source(output_directory):
    original, adapted = map(
        SavedModel.from_directory, map(str, (MODEL_DIRECTORY, output_directory))
    )
    manifest = pd.read_parquet(output_directory / "manifest.parquet")
    new_face_ids = manifest.query("status == 'ok' and split == 'train'")["face_id"]
    assert set(adapted.training_face_ids) == {*original.training_face_ids, *new_face_ids}
    assert adapted.description.sources == ["kiosk", "labels"]
    assert adapted.description.calibration.images == len(new_face_ids)


def test_adaptation_to_adults_warns_and_withholds_the_probability_over_18(output_directory):
    assert (
        pd.read_parquet(output_directory / "predictions.parquet")["probability_over_18"]
        .isna()
        .all()
    )
    for file_name in ("report.html", "model/README.md"):
        assert "few or no children" in (output_directory / file_name).read_text()


def test_adapting_again_to_the_same_faces_raises_user_error(
    output_directory, labels_path, tmp_path
):
    with pytest.raises(UserError, match="seen_in_training"):
        agefair_ray.adapt(output_directory, labels_path, tmp_path, aligned=True)


@pytest.mark.parametrize("relative_path", [".", "model"])
@pytest.mark.parametrize("is_run", [True, False], ids=["run", "adaptation"])
def test_output_cannot_replace_or_hide_the_model(
    output_directory, labels_path, tmp_path, relative_path, is_run
):
    directory = shutil.copytree(FORMAT_V1_DIRECTORY if is_run else output_directory, tmp_path / "a")
    expected_paths = sorted(directory.rglob("*"))
    with pytest.raises(UserError, match="Choose another"):
        agefair_ray.adapt(directory / "model", labels_path, directory / relative_path, aligned=True)
    assert sorted(directory.rglob("*")) == expected_paths


@pytest.mark.parametrize("override", ["faces.margin=0.3", "training.epochs=2", "cache=elsewhere"])
def test_inapplicable_setting_raises_user_error(labels_path, tmp_path, override):
    with pytest.raises(UserError, match=f"Setting {override.partition('=')[0]}"):
        agefair_ray.adapt(MODEL_DIRECTORY, labels_path, tmp_path, overrides=[override])


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"subject": "ann"}, "1 different subjects"), ({"age": "20-29"}, "only an age band")],
)
def test_unusable_labels_raise_user_error(labels_path, tmp_path, columns, message):
    rows = pd.read_csv(labels_path)
    rows["path"] = [str(labels_path.parent / path) for path in rows["path"]]
    rows.assign(**columns).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(UserError, match=message):
        agefair_ray.adapt(MODEL_DIRECTORY, tmp_path / "labels.csv", tmp_path / "out", aligned=True)

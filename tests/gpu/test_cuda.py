"""Training and prediction on a CUDA device. `make test-gpu` runs these tests."""

import json

import numpy as np
import pandas as pd
import pytest

import agefair_ray
from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.devices import DeviceConfig, get_gpu_count
from tests.helpers.builders import FORMAT_V1_DIRECTORY, run_cli

DEFAULT_BACKBONE = "vit_base_patch32_clip_quickgelu_224.openai"
AGE_COLUMNS = ["predicted_age", "age_low", "age_high"]
PROBABILITY_COLUMNS = ["probability_over_18", "probability_over_40"]
# bfloat16 has 8 significant bits. These tolerances are absolute, against float32.
BFLOAT16_AGE_TOLERANCE_YEARS = 0.5
BFLOAT16_PROBABILITY_TOLERANCE = 0.05


@pytest.fixture(scope="module", autouse=True)
def require_cuda():
    """Skip at setup, since `get_gpu_count` imports torch on a machine with a CUDA driver."""
    if not get_gpu_count():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo")
    run_on_gpu("demo", "--out", output_directory)
    return output_directory


@pytest.fixture(scope="module")
def vit_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("vit")
    labels_file = write_synthetic_dataset(str(tmp_path_factory.mktemp("drawings")))
    overrides = [
        "synthetic=true",
        "models=[all_data]",
        # Without pretrained weights, the GPU preset would select a ResNet.
        f"training.backbone={DEFAULT_BACKBONE}",
        "training.pretrained=false",
        "training.input_size=96",
        "training.epochs=5",
        "training.batch_size=32",
        "training.learning_rate=0.0001",
    ]
    run_on_gpu("run", "--data", labels_file, "--out", output_directory, "--aligned", *overrides)
    return output_directory


def run_on_gpu(*arguments):
    """Run a command with `resources.gpus=1`, which fails instead of falling back to the CPU."""
    process = run_cli(*arguments, "resources.gpus=1")
    assert process.returncode == 0, process.stderr
    assert "and 1 GPUs" in process.stderr


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_test_predictions(run_directory):
    return pd.read_parquet(run_directory / "predictions.parquet")


def predict_faces(model_directory, paths, device_config):
    model = agefair_ray.AgeModel(model_directory, aligned=True)
    model.device_config = device_config
    return model.predict(paths, over=[18, 40])


def predict_version_1_faces(precision):
    """Return the predictions on CUDA at `precision`, and the stored predictions."""
    expected = pd.read_csv(FORMAT_V1_DIRECTORY / "expected_predictions.csv")
    paths = [FORMAT_V1_DIRECTORY / "faces" / file_name for file_name in expected.pop("path")]
    actual = predict_faces(FORMAT_V1_DIRECTORY / "model", paths, DeviceConfig("cuda", precision))
    return actual[expected.columns], expected


def test_float32_reproduces_stored_predictions():
    actual, expected = predict_version_1_faces("float32")
    # The same tolerances as on the CPU, in tests/formats.
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-3, atol=5e-3)


def test_bfloat16_approximates_stored_predictions():
    actual, expected = predict_version_1_faces("bfloat16")
    for columns, tolerance in (
        (AGE_COLUMNS, BFLOAT16_AGE_TOLERANCE_YEARS),
        (PROBABILITY_COLUMNS, BFLOAT16_PROBABILITY_TOLERANCE),
    ):
        np.testing.assert_allclose(actual[columns], expected[columns], rtol=0, atol=tolerance)
    np.testing.assert_allclose(actual["llr"], expected["llr"], rtol=0.05)
    for column in ("status", "unlike_training"):
        assert actual[column].tolist() == expected[column].tolist()


def test_demo_models_learn(demo_directory):
    ages = read_test_predictions(demo_directory)["age"]
    baseline_mae = (ages - ages.median()).abs().mean()
    models = read_metrics(demo_directory)["models"]
    assert list(models) == ["all_data", "curated", "augmented", "fair"]
    for model_name, model in models.items():
        assert model["test"]["mae"] < baseline_mae / 3, model_name


def test_demo_runs_the_face_size_stage(demo_directory):
    stages = read_metrics(demo_directory)["stages"]
    assert [stage["reused"] for stage in stages if stage["kind"] == "face_size"] == [False]


def test_predict_in_process_reproduces_test_ages(demo_directory):
    expected = read_test_predictions(demo_directory)
    assert agefair_ray.AgeModel(demo_directory, aligned=True).device_config.is_gpu
    actual = agefair_ray.predict(demo_directory, expected["path"], aligned=True)
    np.testing.assert_allclose(actual["predicted_age"], expected["predicted_age"], atol=0.1)


def test_predict_on_ray_reproduces_test_ages(demo_directory, tmp_path):
    expected = read_test_predictions(demo_directory)
    output_file = tmp_path / "ages.parquet"
    options = ["--out", output_file, "--aligned", "--address", "local"]
    process = run_cli("predict", demo_directory, *expected["path"], *options)
    assert process.returncode == 0, process.stderr
    actual = pd.read_parquet(output_file)
    np.testing.assert_allclose(actual["predicted_age"], expected["predicted_age"], atol=0.1)


@pytest.mark.parametrize(
    ("precision", "tolerance_years"),
    [("float32", 0.05), ("bfloat16", BFLOAT16_AGE_TOLERANCE_YEARS)],
)
def test_vit_ages_agree_on_cuda_and_cpu(vit_directory, precision, tolerance_years):
    paths = read_test_predictions(vit_directory)["path"][:64]
    cpu_ages, cuda_ages = (
        predict_faces(vit_directory, paths, device_config)["predicted_age"]
        for device_config in (DeviceConfig("cpu", "float32"), DeviceConfig("cuda", precision))
    )
    assert cpu_ages.std() > 1, "predicted_age is nearly constant, so the comparison is vacuous"
    np.testing.assert_allclose(cuda_ages, cpu_ages, rtol=0, atol=tolerance_years)

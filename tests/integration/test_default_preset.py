"""One run with the default pretrained backbone and the default models."""

import numpy as np
import pytest
import yaml

import agefair_ray
from agefair_ray.config.schema import TrainingSettings
from agefair_ray.data.synthetic import write_synthetic_dataset

IMAGE_COUNT = 120
OVERRIDES = [
    "aligned=true",
    "resources.gpus=0",  # the preset depends on the device
    "training.min_epoch_images=0",
    "evaluation.resamples=100",
]


@pytest.fixture(scope="module")
def cached_pretrained_weights():
    """Download the default backbone's weights into the Hugging Face cache."""
    from agefair_ray.modeling.pretrained import fetch_pretrained_weights

    try:
        fetch_pretrained_weights(TrainingSettings())
    except agefair_ray.UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module", autouse=True)
def metrics(cached_pretrained_weights, data_directory, output_directory):
    labels_path = write_synthetic_dataset(str(data_directory), IMAGE_COUNT)
    return agefair_ray.run(data=labels_path, out=output_directory, overrides=OVERRIDES)


def test_config_records_pretrained_transformer_preset(output_directory):
    settings = yaml.safe_load((output_directory / "config.yaml").read_text())
    expected = {
        "backbone": "vit_base_patch32_clip_quickgelu_224.openai",
        "pretrained": True,
        "input_size": 160,
        "epochs": 1,
        "frozen_share": 0.92,
        "echo_factor": 3,
    }
    assert {key: settings["training"][key] for key in expected} == expected
    assert settings["fairness"]["correction"] == "head"


def test_fair_model_is_built_by_head_correction(metrics):
    assert list(metrics["models"]) == ["all_data", "fair"]
    stage_kinds = [stage["kind"] for stage in metrics["stages"]]
    assert [stage_kinds.count(kind) for kind in ("train", "refit", "correct")] == [1, 1, 1]


def test_saved_model_predicts_finite_ages(data_directory, output_directory):
    paths = sorted(data_directory.glob("*.jpg"))[:4]
    predictions = agefair_ray.predict(output_directory / "model", paths, aligned=True)
    assert predictions["status"].tolist() == ["ok"] * len(paths)
    assert np.isfinite(predictions["predicted_age"].to_numpy(float)).all()

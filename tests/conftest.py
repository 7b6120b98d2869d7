"""Fixtures that several test modules use."""

import os
from pathlib import Path

import pytest

from agefair_ray.data.synthetic import write_synthetic_dataset
from tests.helpers.builders import create_training_examples


@pytest.fixture(scope="session")
def test_data_directory():
    """The directory of real faces and detector weights. Without it, the test is skipped."""
    default_directory = Path(__file__).parents[2] / "shared"
    directory = Path(os.environ.get("AGEFAIR_TEST_DATA", default_directory)).absolute()
    if not (directory / "data").is_dir():
        pytest.skip("needs real faces: point AGEFAIR_TEST_DATA at them (docs/development.md)")
    return directory


@pytest.fixture(scope="session")
def detector_file(test_data_directory):
    return test_data_directory / "models" / "det_500m.onnx"


@pytest.fixture(scope="session")
def synthetic_labels_path(tmp_path_factory):
    """The label table of 300 synthetic images, which are in the same directory."""
    return Path(write_synthetic_dataset(str(tmp_path_factory.mktemp("drawings")), 300))


@pytest.fixture(scope="session")
def training_examples(synthetic_labels_path, tmp_path_factory):
    return create_training_examples(synthetic_labels_path, tmp_path_factory.mktemp("store"))

"""The default margin follows the images, and keeps aligned inputs and fingerprints comparable."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray.config.schema import Config, FaceSettings
from agefair_ray.data.faces.alignment import decode_face
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.modeling.inference.saved_model import read_model_description
from agefair_ray.workflows.alignment_defaults import resolve_input_size, resolve_margin
from tests.helpers.builders import FORMAT_V1_DIRECTORY

CONTEXT_SETTINGS = FaceSettings(margin=0.25, aligned_margin=0)


@pytest.fixture(scope="module")
def manifest(test_data_directory):
    """Return 12 tight crops and 4 photos."""
    tables = []
    for source, pattern, count in (("crops", "UTKFace/3*", 12), ("photos", "APPA-REAL/valid/*", 4)):
        paths = sorted(map(str, (test_data_directory / "data").glob(pattern)))[:count]
        tables.append(pd.DataFrame({"path": paths, "source": source}))
    return pd.concat(tables, ignore_index=True).assign(
        status="ok", age=30.0, aligned=False, outside=False
    )


def test_pool_with_photos_gets_a_margin(manifest, detector_file):
    assert resolve_margin(Config(), manifest, detector_file.read_bytes()).faces == CONTEXT_SETTINGS


@pytest.mark.parametrize("column", ["outside", "aligned"])
def test_external_or_aligned_photos_do_not_cause_a_margin(manifest, detector_file, column):
    manifest = manifest.assign(**{column: manifest["source"] == "photos"})
    assert resolve_margin(Config(), manifest, detector_file.read_bytes()).faces.margin == 0


@pytest.mark.parametrize(
    "config", [Config(faces={"margin": 0}), Config(training={"backbone": "resnet18"})]
)
def test_explicit_setting_or_other_backbone_gets_no_margin(manifest, detector_file, config):
    assert resolve_margin(config, manifest, detector_file.read_bytes()).faces.margin == 0


def test_initial_model_determines_margin_and_input_size(manifest, detector_file):
    model_directory = str(FORMAT_V1_DIRECTORY / "model")
    network = read_model_description(model_directory).network
    config = Config(training={"start_from": model_directory, "backbone": network.backbone})
    config = resolve_margin(resolve_input_size(config), manifest, detector_file.read_bytes())
    assert config.faces.margin == network.alignment.margin
    assert config.training.input_size == network.input_size != Config().training.input_size


def test_fingerprint_does_not_depend_on_the_margin(manifest, detector_file):
    detector, path = FaceDetector(detector_file.read_bytes()), manifest["path"].iloc[-1]
    fingerprints = [
        np.frombuffer(extract_face(path, settings, detector)["fingerprint"], np.int8)
        for settings in (FaceSettings(), CONTEXT_SETTINGS)
    ]
    assert np.corrcoef(fingerprints)[0, 1] > 0.97


def test_aligned_tight_crop_is_padded_to_the_margin(manifest, detector_file):
    detector, path = FaceDetector(detector_file.read_bytes()), manifest["path"].iloc[0]
    detected_face, padded_face, unpadded_face = (
        decode_face(extract_face(path, settings, face_detector)["jpeg"], 224, 32).astype(float)
        for settings, face_detector in [
            (CONTEXT_SETTINGS, detector),
            (CONTEXT_SETTINGS, None),
            (FaceSettings(margin=0.25), None),
        ]
    )
    padded_error = np.abs(padded_face - detected_face).mean()
    assert padded_error < np.abs(unpadded_face - detected_face).mean() / 2


def test_aligned_margin_may_not_exceed_the_margin():
    with pytest.raises(ValueError, match="aligned_margin needs a margin"):
        FaceSettings(aligned_margin=0.2)

"""Prediction gives a status, a null or an error where an estimate would be wrong."""

import io
import json
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFile

import agefair_ray
from agefair_ray import AgeModel, UserError
from agefair_ray.cli import main
from agefair_ray.data.faces.decoding import decode_image
from agefair_ray.modeling.inference.face_size import CANDIDATE_FACE_SIZES, select_min_face_size
from agefair_ray.modeling.inference.saved_model import SavedModel
from tests.helpers.builders import FORMAT_V1_DIRECTORY

FACE_PATH = FORMAT_V1_DIRECTORY / "faces" / "0000.png"
YUNET_FILE_NAME = "face_detection_yunet_2023mar.onnx"
ESTIMATE_COLUMNS = ["predicted_age", "age_low", "age_high", "probability_over_18", "llr"]


@pytest.fixture(scope="module")
def model():
    return AgeModel(FORMAT_V1_DIRECTORY / "model", aligned=True)


@pytest.fixture
def copy_version_1_model(tmp_path):
    def copy_model(**fields):
        directory = shutil.copytree(FORMAT_V1_DIRECTORY / "model", tmp_path / "model")
        description = json.loads((directory / "model.json").read_text())
        (directory / "model.json").write_text(json.dumps(description | fields))
        return directory

    return copy_model


@pytest.fixture
def save_model(tmp_path):
    def write_model(**fields):
        saved_model = SavedModel.from_directory(str(FORMAT_V1_DIRECTORY / "model"))
        description = saved_model.description.model_copy(update=fields)
        replace(saved_model, description=description).write_files(str(tmp_path / "model"))
        return tmp_path / "model"

    return write_model


@pytest.fixture(scope="module")
def portrait(test_data_directory):
    return Image.open(min(test_data_directory.glob("data/London/neutral_front/*"))).reduce(3)


def test_small_aligned_face_has_a_status_and_null_estimates(model):
    rows = model.predict(
        [np.asarray(Image.open(FACE_PATH).resize((size, size))) for size in (21, 84)]
    )
    assert rows["status"].tolist() == ["face_too_small", "ok"]
    assert rows["face_size"].tolist() == [21, 84]
    assert rows[ESTIMATE_COLUMNS].isna().sum(axis=1).tolist() == [len(ESTIMATE_COLUMNS), 0]


def test_small_detected_face_keeps_its_box(portrait, detector_file):
    photo = portrait.copy()
    photo.paste(portrait.resize((70, 70)), (0, 0))
    rows = AgeModel(FORMAT_V1_DIRECTORY / "model", detector=detector_file).predict(
        np.asarray(photo)
    )
    assert rows["status"].tolist() == ["ok", "face_too_small"]
    assert rows["face_size"][1] == pytest.approx(rows["face_size"][0] * 70 / photo.width, rel=0.15)
    assert rows["box_right"][1] < 70
    assert rows["predicted_age"].notna().tolist() == [True, False]


def test_stored_min_face_size_is_applied(save_model):
    rows = AgeModel(save_model(min_face_size=200), aligned=True).predict(FACE_PATH)
    assert rows["status"].tolist() == ["face_too_small"]


@pytest.mark.parametrize(
    ("minor_shifts", "adult_shifts", "minor_count", "expected"),
    [
        ({}, {}, 50, 24),
        ({24: 9, 30: 3}, {}, 50, 36),
        ({36: 3}, {}, 50, 48),
        ({}, {24: 4}, 50, 30),
        ({56: 5}, {}, 50, 64),
        ({}, {}, 5, 48),
    ],
)
def test_min_face_size_selection(minor_shifts, adult_shifts, minor_count, expected):
    ages = np.repeat([10.0, 40.0], [minor_count, 200])
    downscaled = {
        size: ages + np.where(ages < 18, minor_shifts.get(size, 0), adult_shifts.get(size, 0))
        for size in CANDIDATE_FACE_SIZES
    }
    assert select_min_face_size(ages, ages, downscaled) == expected


def get_supported_thresholds(model_directory, thresholds):
    row = AgeModel(model_directory, aligned=True).predict(FACE_PATH, over=thresholds).iloc[0]
    return [age for age in thresholds if pd.notna(row[f"probability_over_{age}"])]


def test_version_1_model_has_no_probability_outside_its_age_range(copy_version_1_model):
    directory = copy_version_1_model(age_range=[21, 90])
    assert get_supported_thresholds(directory, [18, 21, 40, 95]) == [40]


@pytest.mark.parametrize("adults_per_age", [20, 5000])
def test_a_few_mislabeled_minors_do_not_support_a_probability(save_model, adults_per_age):
    age_counts = [adults_per_age // 500] * 21 + [adults_per_age] * 70 + [0] * 10
    age_counts[15] += 3
    directory = save_model(age_counts=age_counts, age_range=(0, 90))
    assert get_supported_thresholds(directory, [18, 21, 40, 95]) == [40]


def test_different_detector_architecture_is_rejected(
    copy_version_1_model, test_data_directory, monkeypatch
):
    directory = copy_version_1_model(detector="insightface")
    monkeypatch.setenv("AGEFAIR_DETECTOR", str(test_data_directory / "models" / YUNET_FILE_NAME))
    with pytest.raises(UserError, match="trained with the detector insightface"):
        AgeModel(directory)


def test_detector_must_match_the_recorded_checksum(save_model, detector_file):
    directory = save_model(detector="insightface", detector_checksum="0123")
    with pytest.raises(UserError, match="SHA-256 0123"):
        AgeModel(directory, detector=detector_file)
    checksum = agefair_ray.storage.filesystem.compute_content_hash(detector_file.read_bytes())
    directory = save_model(detector="insightface", detector_checksum=checksum)
    assert AgeModel(directory, detector=detector_file).detector_weights


def test_aligned_version_1_model_needs_a_named_detector(
    copy_version_1_model, detector_file, monkeypatch
):
    directory = copy_version_1_model(synthetic=False)
    monkeypatch.setenv("AGEFAIR_DETECTOR", str(detector_file))
    with pytest.raises(UserError, match="no record of how its crops were framed"):
        AgeModel(directory)
    assert AgeModel(directory, detector=detector_file).detector_weights


@pytest.mark.parametrize("file_name", ["labels.csv", "labels.parquet", "photos.zip"])
def test_predict_rejects_a_file_that_is_not_an_image(model, tmp_path, file_name):
    (tmp_path / file_name).write_text("path,age\n0000.png,30\n")
    arguments = [
        FORMAT_V1_DIRECTORY / "model",
        tmp_path / file_name,
        "--aligned",
        "--out",
        tmp_path / "out.csv",
    ]
    with pytest.raises(SystemExit) as exit_info:
        main(["predict", *map(str, arguments)])
    assert exit_info.value.code == 2
    with pytest.raises(UserError, match="is not an image"):
        model.predict(tmp_path / file_name)


def test_image_with_an_unusual_extension_is_read(model, tmp_path):
    assert model.predict(shutil.copy(FACE_PATH, tmp_path / "upload.bin"))["status"].tolist() == [
        "ok"
    ]


def test_every_input_type_gives_the_same_prediction(model):
    buffer = io.BytesIO()
    Image.open(FACE_PATH).save(buffer, "PNG")
    expected = model.predict(FACE_PATH)["predicted_age"].tolist()
    with FACE_PATH.open("rb") as file:
        for photo in (
            buffer,
            file,
            bytearray(FACE_PATH.read_bytes()),
            Image.open(FACE_PATH),
            [buffer],
        ):
            assert model.predict(photo)["predicted_age"].tolist() == expected


@pytest.mark.parametrize(
    "photos", [pd.DataFrame({"path": [FACE_PATH]}), {"a": FACE_PATH}, 7, [None]]
)
def test_unsupported_input_types_are_rejected(model, photos):
    with pytest.raises(UserError, match="Pass"):
        model.predict(photos)


def test_predict_function_rejects_a_file_object():
    with pytest.raises(UserError, match="AgeModel"):
        agefair_ray.predict(
            FORMAT_V1_DIRECTORY / "model", io.BytesIO(FACE_PATH.read_bytes()), aligned=True
        )


def test_decoding_does_not_change_warning_filters(monkeypatch):
    """Two overlapping `catch_warnings` blocks restore each other's filters."""
    expected, observed, original_load = list(warnings.filters), [], ImageFile.ImageFile.load
    barrier = threading.Barrier(2)

    def load_and_record(image):
        observed.append(list(warnings.filters))
        return original_load(image)

    def decode_after_barrier(content):
        barrier.wait()
        return decode_image(content)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load_and_record)
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(decode_after_barrier, [FACE_PATH.read_bytes()] * 2))
    assert observed
    assert all(filters == expected for filters in [*observed, warnings.filters])


def test_pillow_pixel_limit_is_not_changed():
    assert Image.MAX_IMAGE_PIXELS < 100_000_000


def test_out_of_memory_is_an_error_and_not_a_status(tmp_path, monkeypatch, capsys):
    def fail_allocation(image):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load", fail_allocation)
    arguments = [
        FORMAT_V1_DIRECTORY / "model",
        FACE_PATH,
        "--aligned",
        "--out",
        tmp_path / "out.csv",
    ]
    with pytest.raises(SystemExit) as exit_info:
        main(["predict", *map(str, arguments)])
    assert exit_info.value.code == 2
    assert "Out of memory" in capsys.readouterr().err

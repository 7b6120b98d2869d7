"""Aligned crops are checked against the framing of a real detector."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from agefair_ray import AgeModel, UserError
from agefair_ray.config.schema import Alignment
from agefair_ray.data.faces.alignment import resize_aligned_face
from agefair_ray.data.faces.decoding import decode_image
from agefair_ray.data.faces.framing import MEAN_FACE_SIZE, encode_mean_face
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.stages.framing import check_aligned_sources
from tests.helpers.builders import FORMAT_V1_DIRECTORY, STORED_FACE_SIZE, create_face_store


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("UTKFace/*", None), ("APPA-REAL/train/*", "of the size"), ("AFAD/*/*/*", "position")],
)
def test_aligned_model_detects_only_if_its_framing_matches(
    tmp_path, test_data_directory, detector_file, pattern, message
):
    files = sorted((test_data_directory / "data").glob(pattern))
    image_pyramids = (decode_image(file.read_bytes()) for file in files[:: len(files) // 60])
    alignment = Alignment(size=MEAN_FACE_SIZE)
    faces = np.stack([resize_aligned_face(pyramid, alignment) for pyramid in image_pyramids])
    saved_model = SavedModel.from_directory(str(FORMAT_V1_DIRECTORY / "model"))
    description = saved_model.description.model_copy(update={"synthetic": False})
    directory = str(tmp_path / "model")
    replace(saved_model, description=description, mean_face=encode_mean_face(faces)).write_files(
        directory
    )
    if message is None:
        assert AgeModel(directory, detector=detector_file).detector_weights
    else:
        with pytest.raises(UserError, match=message):
            AgeModel(directory, detector=detector_file)


def test_pooled_aligned_sources_must_match_the_detectors_framing(
    test_data_directory, detector_file, tmp_path
):
    files = {
        source: sorted((test_data_directory / "data").glob(pattern))[::70][:40]
        for source, pattern in (("tight", "UTKFace/*"), ("loose", "APPA-REAL/train/*"))
    }
    manifest = pd.concat(
        create_face_store(paths, tmp_path / source).read_index().assign(source=source)
        for source, paths in files.items()
    )
    arguments = (Alignment(size=STORED_FACE_SIZE), detector_file.read_bytes())
    check_aligned_sources(manifest.assign(aligned=manifest["source"] == "tight"), *arguments)
    with pytest.raises(UserError, match="source loose is declared as aligned"):
        check_aligned_sources(manifest.assign(aligned=True), *arguments)

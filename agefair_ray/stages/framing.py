"""Record and check the framing of sources that are declared as aligned."""

import pandas as pd

from agefair_ray.config.schema import Alignment
from agefair_ray.data.augmentation.examples import create_examples
from agefair_ray.data.augmentation.image_loading import IMAGE_LOADING_COLUMNS, load_faces
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.framing import (
    MEAN_FACE_IMAGE_COUNT,
    MEAN_FACE_SIZE,
    encode_mean_face,
    find_framing_error,
)
from agefair_ray.data.manifest import select_valid_rows
from agefair_ray.errors import UserError


def compute_mean_face(examples: pd.DataFrame, alignment: Alignment) -> bytes:
    """Average a sample of stored faces.

    Args:
        examples: Rows with a stored face.
        alignment: The settings that the faces were stored with.

    Returns:
        The average image, as a PNG.
    """
    sample = examples.sort_values("face_id").head(MEAN_FACE_IMAGE_COUNT)
    records = sample[IMAGE_LOADING_COLUMNS].to_records(index=False)
    return encode_mean_face(load_faces(records, alignment.size, MEAN_FACE_SIZE))


def check_aligned_sources(
    manifest: pd.DataFrame, alignment: Alignment, detector_weights: bytes
) -> None:
    """Check that each source that is declared as aligned is framed as the detector frames faces.

    Args:
        manifest: A preprocessed manifest.
        alignment: The settings that the faces were stored with.
        detector_weights: The detector that aligned the other sources.

    Raises:
        UserError: If the mean face of an aligned source has a different framing.
    """
    for source, rows in select_valid_rows(manifest[manifest["aligned"]]).groupby("source"):
        mean_face = compute_mean_face(create_examples(rows), alignment)
        if error := find_framing_error(mean_face, FaceDetector(detector_weights), alignment):
            raise UserError(
                f"The source {source} is declared as aligned, but its images are not framed as "
                f"the detector frames the other sources: {error}. Remove its `aligned` setting."
            )

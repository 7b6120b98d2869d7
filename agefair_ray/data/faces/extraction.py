"""Convert one image file to one row of the face store."""

from collections.abc import Container
from typing import Any

from agefair_ray.config.schema import FaceSettings
from agefair_ray.data.faces.alignment import (
    align_face,
    crop_margin,
    encode_face,
    resize_aligned_face,
)
from agefair_ray.data.faces.decoding import RejectedImageError, decode_image, read_image_bytes
from agefair_ray.data.faces.detection import FaceDetector, select_single_face
from agefair_ray.data.faces.perceptual_hash import compute_fingerprint
from agefair_ray.storage import filesystem


def extract_face(
    path: str,
    settings: FaceSettings,
    detector: FaceDetector | None,
    stored_face_ids: Container[str] = (),
) -> dict[str, Any]:
    """Read, decode, detect, align and encode the face in one image file.

    Args:
        path: The image's local path or URI.
        settings: The crop geometry and the threshold for a second face.
        detector: The detector, or `None` if the image is already aligned.
        stored_face_ids: Content hashes of the images that the store already has.

    Returns:
        A row for `FaceStore.add_shard`, with `face_id`, `status`, `jpeg` and `fingerprint`. A
        rejected image has only `status` and, if it was read, `face_id`. An image that is already
        stored has only `face_id`.
    """
    row: dict[str, Any] = {}
    try:
        content = read_image_bytes(path)
        row["face_id"] = filesystem.compute_content_hash(content)
        if row["face_id"] in stored_face_ids:
            return row
        pyramid = decode_image(content)
        if detector is None:
            face = resize_aligned_face(pyramid, settings)
        else:
            detection = select_single_face(
                detector.detect_faces(pyramid), settings.second_face_size
            )
            face = align_face(pyramid, detection.landmarks, settings.size, settings.margin)
    except RejectedImageError as error:
        return row | {"status": error.status}
    return row | {
        "status": "ok",
        "jpeg": encode_face(face),
        # Without the margin, so that a tight crop matches the photo that it was cut from.
        "fingerprint": compute_fingerprint(crop_margin(face, settings.margin)),
    }

"""Check that crops declared as aligned are framed as the detector would frame them."""

import cv2
import numpy as np

from agefair_ray.config.schema import Alignment
from agefair_ray.data.faces.alignment import fit_similarity_transform
from agefair_ray.data.faces.decoding import decode_image
from agefair_ray.data.faces.detection import FaceDetector

MEAN_FACE_SIZE = 112
MEAN_FACE_IMAGE_COUNT = 500

_MAX_SCALE_RATIO = 1.12
_MAX_CENTER_OFFSET = 0.06
"""As a fraction of the crop's side."""


def encode_mean_face(faces: np.ndarray) -> bytes:
    """Average aligned faces into one image, which records their framing.

    Args:
        faces: A uint8 array of count x height x width x 3.

    Returns:
        A grayscale PNG.
    """
    mean_face = faces.mean(axis=(0, 3)).round().astype(np.uint8)
    return cv2.imencode(".png", mean_face)[1].tobytes()


def find_framing_error(
    mean_face: bytes, detector: FaceDetector, alignment: Alignment
) -> str | None:
    """Compare the framing of a mean face with the framing that `alignment` specifies.

    Args:
        mean_face: The result of `encode_mean_face`.
        detector: The detector that locates the mean face's landmarks.
        alignment: The expected crop geometry.

    Returns:
        A clause that describes the difference in scale or position, or `None` if there is none.
    """
    pyramid = decode_image(mean_face)
    faces = detector.detect_faces(pyramid)
    if not faces:
        return "the detector finds no face in their average image"
    scale, shift = fit_similarity_transform(faces[0].landmarks, pyramid.width, alignment.margin)
    center = complex(*faces[0].landmarks.mean(axis=0))
    if abs(np.log(scale)) > np.log(_MAX_SCALE_RATIO):
        return f"their faces are {1 / abs(scale):.0%} of the size that the detector gives"
    if (offset := abs(scale * center + shift - center) / pyramid.width) > _MAX_CENTER_OFFSET:
        return f"their faces are off the detector's position by {offset:.0%} of the side"
    return None

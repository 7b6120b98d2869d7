"""Select the alignment margin from the context that the images have around their faces."""

import contextlib
from collections.abc import Sequence

import numpy as np

from agefair_ray.data.faces.alignment import fit_similarity_transform
from agefair_ray.data.faces.decoding import RejectedImageError, decode_image, read_image_bytes
from agefair_ray.data.faces.detection import FaceDetector

CONTEXT_MARGIN = 0.25
"""The margin that includes the hair, the ears and the neck."""

_MIN_COVERED_FRACTION = 0.8
_GRID_AXIS = np.linspace(0.025, 0.975, 20)
_GRID_POINTS = (_GRID_AXIS[:, None] + 1j * _GRID_AXIS).ravel()


def compute_covered_fraction(landmarks: np.ndarray, width: int, height: int) -> float:
    """Compute the fraction of a crop with `CONTEXT_MARGIN` that lies within its image.

    Args:
        landmarks: A 5 x 2 array of pixel coordinates.
        width: The image's width in pixels.
        height: The image's height in pixels.

    Returns:
        A fraction from 0 to 1. Alignment fills the rest of the crop with edge pixels.
    """
    rotation_scale, shift = fit_similarity_transform(landmarks, 1, CONTEXT_MARGIN)
    points = (_GRID_POINTS - shift) / rotation_scale
    x, y = points.real, points.imag
    return float(np.mean((x >= 0) & (x <= width) & (y >= 0) & (y <= height)))


def measure_context_fraction(paths: Sequence[str], detector: FaceDetector) -> float:
    """Measure how many images have room for `CONTEXT_MARGIN` around their largest face.

    Args:
        paths: Image files. Those that are unreadable or have no face are ignored.
        detector: The face detector.

    Returns:
        The fraction of the faces whose image covers at least 80% of the crop, or 0 without faces.
    """
    has_context = []
    for path in paths:
        with contextlib.suppress(RejectedImageError):
            pyramid = decode_image(read_image_bytes(path))
            for face in detector.detect_faces(pyramid)[:1]:
                fraction = compute_covered_fraction(face.landmarks, pyramid.width, pyramid.height)
                has_context.append(fraction >= _MIN_COVERED_FRACTION)
    return float(np.mean(has_context)) if has_context else 0.0

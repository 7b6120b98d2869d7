"""Find the rotation of faces that are sideways or upside down in a photo.

Both detectors find most such faces, but with a lower score and with wrong landmarks.
"""

from dataclasses import replace

import cv2
import numpy as np

from agefair_ray.data.faces.detector_backends import DetectorBackend
from agefair_ray.data.faces.face import DetectedFace
from agefair_ray.data.faces.image_pyramid import ImagePyramid

_CROP_SIZE = 96
"""Side in pixels of the crop that is detected again."""
_CROP_FACE_SIZE = 68
_MAX_LEVEL_ROLL_DEGREES = 30
_MAX_UNROTATED_ROLL_DEGREES = 60
_ROTATION_SCORE_PENALTY = 0.02


def find_quarter_turns(
    pyramid: ImagePyramid, face: DetectedFace, backend: DetectorBackend
) -> int | None:
    """Find the rotation that makes `face` upright.

    A face with a small roll and a high score is upright. Any other is cropped, and the crop is
    detected again at each rotation.

    Args:
        pyramid: The image.
        face: A detection in that image.
        backend: The network that made the detection.

    Returns:
        Counterclockwise quarter turns, from 0 to 3. If no rotation shows a face: 0 when the roll
        is at most 45 degrees, and otherwise `None`.
    """
    if (
        abs(face.roll_degrees) <= _MAX_LEVEL_ROLL_DEGREES
        and face.score >= backend.min_upright_score
    ):
        return 0
    crop, scores = _crop_face(pyramid, face), {}
    centered_face = replace(face, box=np.array([1, 1, 3, 3]) * _CROP_SIZE / 4)
    for quarter_turns in range(4):
        # Most photos are upright, so a rotated crop must meet stricter conditions.
        max_roll = _MAX_LEVEL_ROLL_DEGREES if quarter_turns else _MAX_UNROTATED_ROLL_DEGREES
        penalty = _ROTATION_SCORE_PENALTY if quarter_turns else 0
        candidate_scores = [
            candidate.score - penalty
            for candidate in backend(np.ascontiguousarray(np.rot90(crop, quarter_turns)))
            if abs(candidate.roll_degrees) <= max_roll and candidate.has_overlap(centered_face)
        ]
        if candidate_scores:
            scores[quarter_turns] = max(candidate_scores)
            if scores[quarter_turns] >= backend.min_upright_score:
                break
    if scores:
        return max(scores, key=scores.__getitem__)
    return 0 if abs(face.roll_degrees) <= 45 else None


def unrotate_face(
    face: DetectedFace, rotated_pyramid: ImagePyramid, quarter_turns: int
) -> DetectedFace:
    """Map a detection in a rotated image back to the original image.

    Args:
        face: A detection in `rotated_pyramid`.
        rotated_pyramid: The result of `pyramid.rotate(quarter_turns)`.
        quarter_turns: The counterclockwise rotation to undo.

    Returns:
        The detection in the coordinates of `pyramid`.
    """
    points = np.vstack([face.box.reshape(2, 2), face.landmarks])
    width, height = rotated_pyramid.width, rotated_pyramid.height
    for _ in range(quarter_turns):
        points = np.column_stack([height - 1 - points[:, 1], points[:, 0]])
        width, height = height, width
    return replace(face, box=np.sort(points[:2], axis=0).ravel(), landmarks=points[2:])


def _crop_face(pyramid: ImagePyramid, face: DetectedFace) -> np.ndarray:
    scale = _CROP_FACE_SIZE / face.box_size
    pixels, reduction = pyramid.get_level_for_scale(scale)
    shift = _CROP_SIZE / 2 - scale * (face.box[:2] + face.box[2:]) / 2
    matrix = np.column_stack([np.eye(2) * scale * reduction, shift])
    return cv2.warpAffine(pixels, matrix, (_CROP_SIZE, _CROP_SIZE))

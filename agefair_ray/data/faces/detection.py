"""Multi-scale face detection, which stops at the smallest input size that resolves the faces."""

from collections import defaultdict

import cv2
import numpy as np

from agefair_ray.data.faces.decoding import RejectedImageError
from agefair_ray.data.faces.detector_backends import load_detector_backend
from agefair_ray.data.faces.face import DetectedFace
from agefair_ray.data.faces.image_pyramid import ImagePyramid
from agefair_ray.data.faces.orientation import find_quarter_turns, unrotate_face

_DETECTION_SIZES = (128, 320, 640, 1280)
_STRIDE = 32
_INTERMEDIATE_SIZE = 320
_MAX_REGULAR_SIZE = 640
"""Larger input sizes are used only for photos with no detection so far."""
# For a face of this size in the detector's input pixels, the landmarks are precise and any face of
# half the size is detected too, so a larger input size would change nothing.
_MIN_RESOLVED_FACE_SIZE = 48


class FaceDetector:
    """Detects faces and their five landmarks at any scale and in any of four orientations.

    Args:
        weights: The ONNX file of SCRFD or YuNet.

    Raises:
        UserError: If `weights` is neither.
    """

    def __init__(self, weights: bytes) -> None:
        self._backend = load_detector_backend(weights)

    def detect_faces(
        self, pyramid: ImagePyramid, *, include_small_faces: bool = False
    ) -> list[DetectedFace]:
        """Detect the faces in an image.

        Args:
            pyramid: The image.
            include_small_faces: Also search for faces far smaller than the largest, which may
                otherwise be missed.

        Returns:
            The faces, largest first. The landmarks of a rotated face follow its rotation.
        """
        faces_by_turns = self._group_by_rotation(pyramid, include_small_faces)
        faces = faces_by_turns[0]
        for quarter_turns in (1, 2, 3):
            if faces_by_turns[quarter_turns]:
                # Repeat the full search, so that the result equals that for an upright photo.
                rotated_pyramid = pyramid.rotate(quarter_turns)
                for face in self._group_by_rotation(rotated_pyramid, include_small_faces)[0]:
                    unrotated_face = unrotate_face(face, rotated_pyramid, quarter_turns)
                    if _is_distinct(unrotated_face, faces):
                        faces.append(unrotated_face)
        return sorted(faces, key=lambda face: -face.box_size)

    def _group_by_rotation(
        self, pyramid: ImagePyramid, include_small_faces: bool
    ) -> dict[int | None, list[DetectedFace]]:
        faces_by_turns = defaultdict(list)
        for face in self._search_sizes(pyramid, include_small_faces):
            faces_by_turns[find_quarter_turns(pyramid, face, self._backend)].append(face)
        return faces_by_turns

    def _search_sizes(self, pyramid: ImagePyramid, include_small_faces: bool) -> list[DetectedFace]:
        """Detect at increasing input sizes, until a face is large enough for precise landmarks."""
        longer_side = pyramid.longer_side
        resolved_faces: list[DetectedFace] = []
        small_faces: list[DetectedFace] = []
        for size in _DETECTION_SIZES:
            min_box_size = _MIN_RESOLVED_FACE_SIZE * longer_side / size
            may_resolve_face = not include_small_faces and any(
                face.box_size >= min_box_size for face in small_faces
            )
            if (
                size == _INTERMEDIATE_SIZE
                and longer_side > _MAX_REGULAR_SIZE
                and not may_resolve_face
            ):
                continue  # The next size would have to run anyway.
            detections = [
                face
                for face in self._detect_at_size(pyramid, size)
                if _is_distinct(face, resolved_faces)
            ]
            detections += [face for face in small_faces if _is_distinct(face, detections)]
            resolved_faces += [face for face in detections if face.box_size >= min_box_size]
            small_faces = [face for face in detections if face.box_size < min_box_size]
            if resolved_faces and (
                not include_small_faces or size >= min(longer_side / 2, _MAX_REGULAR_SIZE)
            ):
                break
            if size >= longer_side or (small_faces and size >= _MAX_REGULAR_SIZE):
                break
        faces = resolved_faces + [self._refine_landmarks(pyramid, face) for face in small_faces]
        return faces or self._detect_padded(pyramid)

    def _detect_at_size(self, pyramid: ImagePyramid, size: int) -> list[DetectedFace]:
        scale = size / pyramid.longer_side
        image, reduction = pyramid.get_level_for_scale(scale)
        scaled_shape = [max(1, round(length * scale * reduction)) for length in image.shape[:2]]
        height, width = (min(length, size) for length in scaled_shape)
        canvas = np.zeros((height + -height % _STRIDE, width + -width % _STRIDE, 3), np.uint8)
        canvas[:height, :width] = cv2.resize(image, (width, height))
        return [face.transform_coordinates((0, 0), 1 / scale) for face in self._backend(canvas)]

    def _refine_landmarks(self, pyramid: ImagePyramid, face: DetectedFace) -> DetectedFace:
        """Detect `face` again in a crop around it, since a small face's landmarks are imprecise."""
        image, reduction = pyramid.get_level_for_scale(_DETECTION_SIZES[0] / (2 * face.box_size))
        center = (face.box[:2] + face.box[2:]) / 2
        corners = np.maximum([center - face.box_size, center + face.box_size], 0) / reduction
        (left, top), (right, bottom) = corners.astype(int)
        crop = image[top:bottom, left:right]
        detections = (
            self._detect_at_size(ImagePyramid.from_array(crop), _DETECTION_SIZES[0])
            if crop.size
            else []
        )
        mapped_faces = (
            detection.transform_coordinates((left, top), reduction) for detection in detections
        )
        return next(filter(face.has_overlap, mapped_faces), face)

    def _detect_padded(self, pyramid: ImagePyramid) -> list[DetectedFace]:
        """Detect with a black border, which reveals a face that extends beyond the image."""
        image, reduction = pyramid.get_level_for_scale(_DETECTION_SIZES[0] / pyramid.longer_side)
        if max(image.shape[:2]) > _INTERMEDIATE_SIZE:  # The image is too narrow to downscale.
            return []
        border = max(image.shape[:2]) // 4
        padded = np.pad(image, ((border, border), (border, border), (0, 0)))
        detections = self._detect_at_size(ImagePyramid.from_array(padded), _DETECTION_SIZES[0])
        return [face.transform_coordinates((-border, -border), reduction) for face in detections]


def select_single_face(faces: list[DetectedFace], second_face_size: float) -> DetectedFace:
    """Select the subject of a photo that must show one person.

    Args:
        faces: Detected faces, largest first.
        second_face_size: The size, as a fraction of the largest face's, from which a second face
            makes the subject ambiguous.

    Returns:
        The largest face.

    Raises:
        RejectedImageError: With the status `no_face` or `several_faces`.
    """
    if not faces:
        raise RejectedImageError("no_face")
    if len(faces) > 1 and faces[1].box_size >= second_face_size * faces[0].box_size:
        raise RejectedImageError("several_faces")
    return faces[0]


def _is_distinct(face: DetectedFace, known_faces: list[DetectedFace]) -> bool:
    return not any(face.has_overlap(known_face) for known_face in known_faces)

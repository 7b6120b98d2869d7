"""The SCRFD and YuNet face detection networks, behind one interface."""

import functools
import threading
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from agefair_ray.config.schema import DetectorName
from agefair_ray.data.faces.face import DetectedFace
from agefair_ray.devices import create_single_threaded_session
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

_YUNET_MIN_SCORE, _SCRFD_MIN_SCORE = 0.6, 0.5
_YUNET_CACHE_SIZE = 16
_SCRFD_NMS_THRESHOLD = 0.4
_SCRFD_STRIDES = (8, 16, 32)


class DetectorBackend(Protocol):
    """A network that detects faces in one image at one scale.

    Attributes:
        min_upright_score: A measured score that sideways and upside-down faces do not reach.
    """

    min_upright_score: float

    def __call__(self, canvas: np.ndarray) -> list[DetectedFace]:
        """Return the faces in `canvas`, a uint8 RGB image with sides that are multiples of 32."""
        ...


def infer_detector_name(weights: bytes) -> DetectorName:
    """Identify a detector by an output name that only YuNet's graph has.

    Args:
        weights: The content of an ONNX file.

    Returns:
        `yunet` or `insightface`.
    """
    return "yunet" if b"obj_32" in weights else "insightface"


class DetectorIdentity(NamedTuple):
    """The detector that aligned a set of faces.

    Attributes:
        name: The detector's architecture.
        checksum: The content hash of its ONNX file.
    """

    name: DetectorName
    checksum: str


def identify_detector(weights: bytes | None) -> DetectorIdentity | None:
    """Compute the identity of a detector.

    Args:
        weights: The content of an ONNX file, or `None` if no detector is used.

    Returns:
        The identity, or `None` without `weights`.
    """
    if not weights:
        return None
    return DetectorIdentity(infer_detector_name(weights), filesystem.compute_content_hash(weights))


def load_detector_backend(weights: bytes) -> DetectorBackend:
    """Load a detector, and validate it on a blank image.

    Args:
        weights: The content of an ONNX file.

    Returns:
        The YuNet or SCRFD backend.

    Raises:
        UserError: If `weights` is not a supported face detector.
    """
    try:
        backend = _YuNet(weights) if infer_detector_name(weights) == "yunet" else _Scrfd(weights)
        backend(np.zeros((128, 128, 3), np.uint8))
    except Exception as error:  # onnxruntime's errors share no base class
        raise UserError(
            f"The detector's file is not a face detector ({error}). Give the ONNX file of YuNet, "
            "or of an insightface SCRFD model such as det_500m.onnx."
        ) from error
    return backend


class _Scrfd:
    """SCRFD on ONNX Runtime. insightface's class is slow to import, and decodes all anchors."""

    min_upright_score = 0.83

    def __init__(self, weights: bytes) -> None:
        self._session = create_single_threaded_session(weights)
        self._input_name = self._session.get_inputs()[0].name
        if len(self._session.get_outputs()) != 3 * len(_SCRFD_STRIDES):
            raise ValueError("it does not output scores, boxes and landmarks")

    def __call__(self, canvas: np.ndarray) -> list[DetectedFace]:
        input_tensor = np.empty((1, 3, *canvas.shape[:2]), np.float32)
        input_tensor[0] = cv2.split(canvas)
        input_tensor -= 127.5
        input_tensor /= 128
        outputs = self._session.run(None, {self._input_name: input_tensor})
        detections = []
        for level, stride in enumerate(_SCRFD_STRIDES):
            scores, box_distances, landmark_offsets = (
                output.reshape(-1, output.shape[-1]) for output in outputs[level::3]
            )
            anchor_indices = np.flatnonzero(scores >= _SCRFD_MIN_SCORE)
            # Each cell of the stride's grid has two anchors.
            rows, columns = np.divmod(anchor_indices // 2, canvas.shape[1] // stride)
            offsets = np.hstack(
                [box_distances[anchor_indices] * (-1, -1, 1, 1), landmark_offsets[anchor_indices]]
            )
            coordinates = (np.tile(np.column_stack([columns, rows]), 7) + offsets) * stride
            detections.append(np.hstack([coordinates, scores[anchor_indices]]))
        faces = np.concatenate(detections)
        boxes = np.hstack([faces[:, :2], faces[:, 2:4] - faces[:, :2]])
        faces = faces[
            list(cv2.dnn.NMSBoxes(boxes.tolist(), faces[:, -1].tolist(), 0, _SCRFD_NMS_THRESHOLD))
        ]
        return _create_faces(faces[:, :4], faces[:, 4:14], faces[:, 14])


class _YuNet(threading.local):
    """YuNet on OpenCV, whose detectors are stateful: each thread caches one per input shape."""

    min_upright_score = 0.93

    def __init__(self, weights: bytes) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        graph, empty_config = np.frombuffer(weights, np.uint8), np.empty(0, np.uint8)
        self._get_model = functools.lru_cache(_YUNET_CACHE_SIZE)(
            lambda shape: cv2.FaceDetectorYN.create(
                "onnx", graph, empty_config, shape, _YUNET_MIN_SCORE
            )
        )

    def __call__(self, canvas: np.ndarray) -> list[DetectedFace]:
        model = self._get_model(canvas.shape[1::-1])
        detections = model.detect(cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR))[1]
        faces = np.empty((0, 15)) if detections is None else detections
        boxes = np.hstack([faces[:, :2], faces[:, :2] + faces[:, 2:4]])
        return _create_faces(boxes, faces[:, 4:14], faces[:, 14])


def _create_faces(
    boxes: np.ndarray, landmarks: np.ndarray, scores: np.ndarray
) -> list[DetectedFace]:
    rows = zip(boxes, landmarks.reshape(-1, 5, 2), scores.tolist(), strict=True)
    return [DetectedFace(*row) for row in rows]

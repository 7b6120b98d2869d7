"""`AgeModel`, the public interface for in-process prediction on photos."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from agefair_ray.data.faces.alignment import (
    align_face,
    decode_face,
    encode_face,
    resize_aligned_face,
)
from agefair_ray.data.faces.decoding import RejectedImageError, decode_image, read_image_bytes
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.face import DetectedFace
from agefair_ray.data.faces.image_pyramid import ImagePyramid
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.devices import DeviceConfig, get_cpu_count, get_gpu_count
from agefair_ray.errors import UserError
from agefair_ray.log import create_progress_bar
from agefair_ray.modeling.inference.calibration import DEFAULT_COVERAGE
from agefair_ray.modeling.inference.image_inputs import (
    ImageInput,
    list_image_inputs,
    normalize_image_input,
)
from agefair_ray.modeling.inference.prediction_table import (
    BOX_COLUMNS,
    FACE_COLUMN_TYPES,
    STATUS_COLUMN_TYPES,
)
from agefair_ray.modeling.inference.predictor import INFERENCE_BATCH_SIZE, AgePredictor, OutputName
from agefair_ray.modeling.inference.preprocessing_checks import load_model_detector
from agefair_ray.modeling.inference.saved_model import SavedModel, resolve_model_directory
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

_OUTPUT_NAMES: tuple[OutputName, ...] = ("age", "probabilities", "llr")
_CHUNK_IMAGE_COUNT = 256


class AgeModel:
    """A saved model, loaded once to predict on many photos in this process, without Ray.

    Args:
        folder: The path or URI of a `model/` directory, or of the run that contains it.
        detector: `insightface`, `yunet` or a weights file. The default is `AGEFAIR_DETECTOR`, or
            else the detector that the model was trained with.
        aligned: Whether each image is one aligned face. If so, no detector is loaded.

    Attributes:
        directory: The absolute path or URI of the `model/` directory.
        description: The content of `model.json`, including `min_face_size` and `age_range`.
        detector_weights: The detector's ONNX file content. None if `aligned` is set.
        device_config: The device, precision and thread count of the network. The default is CUDA
            if it is available. Assign it before the first call of `predict`.
        detection_thread_count: The number of threads that decode photos and detect faces.

    Raises:
        UserError: The model is missing, damaged or of a newer format, or the detector does not
            reproduce the model's training preprocessing.

    Example:
        >>> model = AgeModel("runs/utk/model")  # doctest: +SKIP
        >>> predictions = model.predict("photo.jpg", over=[18, 21])  # doctest: +SKIP
        >>> predictions[["predicted_age", "probability_over_21", "status"]]  # doctest: +SKIP
    """

    def __init__(
        self,
        folder: filesystem.PathOrUri,
        *,
        detector: filesystem.PathOrUri | None = None,
        aligned: bool = False,
    ) -> None:
        self.directory = resolve_model_directory(filesystem.resolve_uri(folder))
        self._saved_model = SavedModel.from_directory(self.directory)
        self.description = self._saved_model.description
        if self.description.synthetic:
            logger.warning(
                "This model was trained on synthetic drawings, and is not valid for real faces."
            )
        self.detector_weights = None
        if not aligned:
            self.detector_weights = load_model_detector(
                self._saved_model, os.fspath(detector or "")
            )
        self._detector = (
            None if self.detector_weights is None else FaceDetector(self.detector_weights)
        )
        self._training_face_ids = set(self._saved_model.training_face_ids)
        self.device_config = DeviceConfig(
            "cuda" if get_gpu_count() else "cpu", thread_count=get_cpu_count()
        )
        self.detection_thread_count = get_cpu_count()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the predictor, which cannot be pickled and is recreated on first use."""
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    @cached_property
    def _predictor(self) -> AgePredictor:
        spec, saved_model = self.description.network, self._saved_model
        return AgePredictor(
            spec,
            saved_model.weights,
            self.device_config,
            saved_model.gaussians,
            self.description.ood,
        )

    def predict(
        self,
        photos: ImageInput | Iterable[ImageInput],
        *,
        over: Sequence[float] = (18,),
        coverage: float = DEFAULT_COVERAGE,
    ) -> pd.DataFrame:
        """Detect the faces in photos and estimate their ages.

        Args:
            photos: One photo or an iterable of them. A photo is a path or URI, an image file's
                bytes, a binary file object, a PIL image, or a uint8 RGB array of shape
                (height, width, 3).
            over: Age thresholds. Each adds a column with the probability of at least that age.
            coverage: The fraction of true ages that `age_low` to `age_high` should contain.

        Returns:
            One row per face, in the order of `photos` and with the largest face first. A photo
            without a usable face has one row, whose `status` gives the reason. The columns are:

            - `path`: The photo's path, or its index in `photos` if it has none.
            - `face_index`, `box_left`, `box_top`, `box_right`, `box_bottom`, `face_size`: The
              face's rank by size, and its position and size in pixels of the photo.
            - `predicted_age`, `age_low`, `age_high`: The estimate and its interval, in years.
            - `probability_over_AGE`: Null unless the training ages lie on both sides of `AGE`.
            - `llr`, `unlike_training`: The out-of-distribution score, and whether it is below the
              first percentile of the calibration split.
            - `seen_in_training`: Whether the file's content is that of a training image. Null
              for PIL images and arrays.
            - `status`: `ok`, or why the estimates are null, such as `no_face`, or
              `face_too_small` for a face below the model's `min_face_size`.

        Raises:
            UserError: A photo has an unsupported type, a path names a directory or a file that is
                not an image, or `over` or `coverage` is out of range.

        Example:
            >>> model = AgeModel("runs/utk/model")  # doctest: +SKIP
            >>> predictions = model.predict(["a.jpg", "b.jpg"], coverage=0.8)  # doctest: +SKIP
            >>> predictions.query("status == 'ok'")["predicted_age"]  # doctest: +SKIP
        """
        image_inputs = list_image_inputs(photos)
        check_prediction_arguments(over, coverage)
        chunk_starts = range(0, max(1, len(image_inputs)), _CHUNK_IMAGE_COUNT)
        chunk_tables = []
        with (
            ThreadPoolExecutor(self.detection_thread_count) as executor,
            create_progress_bar("Predicting", len(image_inputs)) as progress_bar,
        ):

            def submit_chunk(chunk_start: int) -> Iterator[list[dict[str, Any]]]:
                chunk = image_inputs[chunk_start : chunk_start + _CHUNK_IMAGE_COUNT]
                return executor.map(self._extract_faces, chunk, count(chunk_start))

            pending_rows = submit_chunk(0)
            for chunk_start in chunk_starts:
                rows_by_image = list(pending_rows)
                # Detection often blocks on the GIL, so overlap the next chunk with inference.
                pending_rows = submit_chunk(chunk_start + _CHUNK_IMAGE_COUNT)
                chunk_tables.append(
                    self._build_prediction_table(
                        [row for rows in rows_by_image for row in rows], over, coverage
                    )
                )
                progress_bar.update(len(rows_by_image))
        return pd.concat(chunk_tables, ignore_index=True)

    def _extract_faces(self, image_input: ImageInput, index: int) -> list[dict[str, Any]]:
        row: dict[str, Any] = {"path": str(index)}
        content = normalize_image_input(image_input, index)
        try:
            if isinstance(content, str):
                row["path"] = content
                content = read_image_bytes(content)
            if isinstance(content, bytes):
                row["seen_in_training"] = (
                    filesystem.compute_content_hash(content) in self._training_face_ids
                )
            image_pyramid = (
                decode_image(content)
                if isinstance(content, bytes)
                else ImagePyramid.from_array(content)
            )
            faces = (
                self._detector.detect_faces(image_pyramid, include_small_faces=True)
                if self._detector
                else [None]
            )
            if not faces:
                return [row | {"status": "no_face"}]
            return [
                row | {"face_index": face_index} | self._prepare_face(image_pyramid, face)
                for face_index, face in enumerate(faces)
            ]
        except RejectedImageError as rejection:
            return [row | {"status": rejection.status}]

    def _prepare_face(
        self, image_pyramid: ImagePyramid, face: DetectedFace | None
    ) -> dict[str, Any]:
        """Return a face's columns and network input. `None` takes the whole image as the face."""
        spec, image_size = self.description.network, (image_pyramid.width, image_pyramid.height)
        size, margin = spec.alignment.size, spec.alignment.margin
        box = face.box.clip(0, (*image_size, *image_size)).round(1) if face else (0, 0, *image_size)
        tight_crop_size = image_pyramid.shorter_side / (1 + 2 * spec.alignment.input_margin)
        face_size = round(face.box_size if face else tight_crop_size, 1)
        columns = dict(zip(BOX_COLUMNS, box, strict=True)) | {"face_size": face_size}
        if face_size < self.description.min_face_size:
            return columns | {"status": "face_too_small"}
        crop = (
            align_face(image_pyramid, face.landmarks, size, margin)
            if face
            else resize_aligned_face(image_pyramid, spec.alignment)
        )
        # Apply the face store's JPEG round trip, to match the training inputs.
        pixels = decode_face(encode_face(crop), size, spec.input_size)
        return columns | {"face": pixels, "status": "ok"}

    def _build_prediction_table(
        self, rows: list[dict[str, Any]], over: Sequence[float], coverage: float
    ) -> pd.DataFrame:
        faces = {row_index: row["face"] for row_index, row in enumerate(rows) if "face" in row}
        pixels, batch_size = list(faces.values()), INFERENCE_BATCH_SIZE
        batch_outputs = [
            self._predictor.predict_batch(
                np.stack(pixels[start : start + batch_size]), _OUTPUT_NAMES
            )
            for start in range(0, len(pixels), batch_size)
        ]
        empty_outputs = (np.empty(0), np.empty((0, AGE_CLASS_COUNT)), np.empty(0))
        ages, probabilities, scores = (
            np.concatenate([empty_output, *(outputs[output_name] for outputs in batch_outputs)])
            for output_name, empty_output in zip(_OUTPUT_NAMES, empty_outputs, strict=True)
        )
        face_sizes = np.array([rows[row_index]["face_size"] for row_index in faces])
        estimates = self.description.build_estimates(
            ages, probabilities, scores, over=over, coverage=coverage, face_sizes=face_sizes
        )
        table = pd.DataFrame(rows, columns=[*FACE_COLUMN_TYPES, *STATUS_COLUMN_TYPES]).astype(
            FACE_COLUMN_TYPES | STATUS_COLUMN_TYPES
        )
        return table[list(FACE_COLUMN_TYPES)].join(
            [estimates.round(4).set_axis(list(faces)), table[list(STATUS_COLUMN_TYPES)]]
        )


def check_prediction_arguments(over: Sequence[float], coverage: float) -> None:
    """Validate the arguments of `AgeModel.predict`.

    Args:
        over: Age thresholds in years.
        coverage: The nominal coverage of the intervals.

    Raises:
        UserError: `coverage` is outside [0.5, 1), or a threshold is outside the age classes.

    Example:
        >>> check_prediction_arguments([18, 21], 0.9)
    """
    if not 0.5 <= coverage < 1:
        raise UserError(f"`coverage` must be in [0.5, 1), such as 0.9, got {coverage}.")
    invalid_ages = [age for age in over if not 0 < age < AGE_CLASS_COUNT]
    if invalid_ages:
        raise UserError(f"`over` must contain ages above 0 and at most 100, got {invalid_ages}.")

"""Read and write the `model/` directory: JSON, safetensors, ONNX and Parquet, with no pickle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import ValidationError

from agefair_ray.config.schema import DetectorName, OodSettings, Settings
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.age_support import has_support_in_counts, has_support_in_range
from agefair_ray.modeling.inference.calibration import (
    DEFAULT_COVERAGE,
    Calibration,
    format_probability_column,
)
from agefair_ray.modeling.inference.face_size import DEFAULT_MIN_FACE_SIZE, SMALL_FACE_SIZE
from agefair_ray.modeling.spec import (
    ONNX_GRAPH_FILE_NAME,
    WEIGHTS_FILE_NAME,
    NetworkSpec,
    SerializedNetwork,
)
from agefair_ray.storage import filesystem
from agefair_ray.storage.staged_files import replace_files, resolve_current_file

MODEL_FORMAT_VERSION = 2
GAUSSIANS_FILE_NAME = "gaussians.safetensors"
DESCRIPTION_FILE_NAME = "model.json"
_TRAINING_FACES_FILE_NAME = "training_faces.parquet"
_MEAN_FACE_FILE_NAME = "mean_face.png"
_CHECKSUMMED_FILE_NAMES = (
    WEIGHTS_FILE_NAME,
    ONNX_GRAPH_FILE_NAME,
    GAUSSIANS_FILE_NAME,
    _TRAINING_FACES_FILE_NAME,
    _MEAN_FACE_FILE_NAME,
)
_EMPTY_CHECKSUM = filesystem.compute_content_hash(b"")


class ModelDescription(Settings):
    """The content of `model.json`.

    Attributes:
        format_version: The version of the `model/` format.
        network: The architecture and preprocessing.
        ood: The settings that the class Gaussians were fitted with.
        calibration: The calibration of intervals, probabilities and the OOD threshold.
        small_face_calibration: The calibration of intervals and probabilities for faces under
            `SMALL_FACE_SIZE`. If it is None, they use `calibration`.
        detector: The training detector. None if every source was already aligned.
        detector_checksum: The content hash of its file. None without a detector, or if it was not
            recorded.
        min_face_size: The smallest `face_size`, in pixels, that gets an estimate.
        trained_on: `all_data`, `curated`, `augmented` or `fair`.
        sources: The names of the training datasets.
        age_range: The lowest and the highest training age.
        age_counts: The training images at each age from 0 to 100. None if not recorded.
        synthetic: Whether the model was trained on synthetic faces.
        checksums: The content hashes of the other files, which detect an incomplete copy.
    """

    format_version: int = MODEL_FORMAT_VERSION
    network: NetworkSpec
    ood: OodSettings
    calibration: Calibration
    small_face_calibration: Calibration | None = None
    detector: DetectorName | None
    detector_checksum: str | None
    min_face_size: int
    trained_on: str
    sources: list[str]
    age_range: tuple[float, float]
    age_counts: list[int] | None
    synthetic: bool
    checksums: dict[str, str] = {}

    def has_threshold_support(self, age: float) -> bool:
        """Return whether the training ages lie on both sides of `age`."""
        if self.age_counts is None:
            return has_support_in_range(age, self.age_range)
        return has_support_in_counts(age, self.age_counts)

    def build_estimates(
        self,
        ages: np.ndarray,
        probabilities: np.ndarray,
        scores: np.ndarray,
        *,
        over: Sequence[float],
        coverage: float = DEFAULT_COVERAGE,
        face_sizes: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """Build the columns of a prediction table that derive from the network's outputs.

        Args:
            ages: The predicted ages.
            probabilities: Uncalibrated age distributions, of shape (faces, 101).
            scores: The OOD scores.
            over: The age thresholds that get a probability column.
            coverage: The fraction of true ages that the intervals should contain.
            face_sizes: Each face's size in pixels of its photo, if that is known.

        Returns:
            One row per face. Each interval is extended to include the predicted age. The
            probabilities are null for a threshold that the training ages do not support.
        """
        table = self._calibrate_estimates(self.calibration, ages, probabilities, over, coverage)
        if self.small_face_calibration and face_sizes is not None:
            is_small = face_sizes < SMALL_FACE_SIZE
            table.loc[is_small] = self._calibrate_estimates(
                self.small_face_calibration, ages[is_small], probabilities[is_small], over, coverage
            ).to_numpy()
        is_out_of_distribution = scores < self.calibration.llr_threshold
        return table.assign(
            llr=scores.astype(float),
            unlike_training=pd.array(is_out_of_distribution, dtype="boolean"),
        )

    def _calibrate_estimates(
        self,
        calibration: Calibration,
        ages: np.ndarray,
        probabilities: np.ndarray,
        over: Sequence[float],
        coverage: float,
    ) -> pd.DataFrame:
        lower_bounds, upper_bounds = calibration.compute_interval(probabilities, coverage)
        columns = {
            "predicted_age": ages,
            "age_low": np.minimum(lower_bounds, ages),
            "age_high": np.maximum(upper_bounds, ages),
        }
        for threshold in over:
            if self.has_threshold_support(threshold):
                probability_over = calibration.compute_probability_over(probabilities, threshold)
            else:
                probability_over = np.full(len(ages), np.nan)
            columns[format_probability_column(threshold)] = probability_over
        return pd.DataFrame(columns, dtype=float)


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """The content of a `model/` directory.

    Attributes:
        description: The content of `model.json`.
        weights: The network's weights and ONNX graph.
        gaussians: The serialized `ClassGaussians`.
        training_face_ids: The content hashes of the files that it was trained or pretrained on.
        mean_face: If every source was already aligned, the mean training image as a PNG, for the
            framing check. Otherwise empty.
    """

    description: ModelDescription
    weights: SerializedNetwork
    gaussians: bytes
    training_face_ids: list[str]
    mean_face: bytes = b""

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of each of the model's files by name."""
        face_ids_parquet = filesystem.serialize_parquet(
            pa.table({"face_id": sorted(self.training_face_ids)})
        )
        files = self.weights.file_contents | {
            GAUSSIANS_FILE_NAME: self.gaussians,
            _TRAINING_FACES_FILE_NAME: face_ids_parquet,
        }
        if self.mean_face:
            files[_MEAN_FACE_FILE_NAME] = self.mean_face
        checksums = {
            file_name: filesystem.compute_content_hash(content)
            for file_name, content in files.items()
        }
        description = self.description.model_dump(mode="json") | {"checksums": checksums}
        return files | {DESCRIPTION_FILE_NAME: filesystem.serialize_json(description)}

    def write_files(self, directory: str) -> None:
        """Replace the model in `directory`. An interruption leaves the old model or the new one."""
        with replace_files(directory, self.serialize_files()):
            pass

    @classmethod
    def from_directory(cls, directory: str) -> SavedModel:
        """Read a model of any supported format version, and verify its checksums.

        Args:
            directory: A `model/` directory, or the run that contains it.

        Returns:
            The model, migrated to the current format version.

        Raises:
            UserError: A file is missing or damaged, or the format version is too new.
        """
        directory = resolve_model_directory(directory)
        description = read_model_description(directory)
        files = {}
        for file_name in _CHECKSUMMED_FILE_NAMES:
            file = resolve_current_file(directory, file_name)
            checksum = description.checksums.get(file_name, _EMPTY_CHECKSUM)
            is_stored = checksum != _EMPTY_CHECKSUM and filesystem.is_file(file)
            files[file_name] = filesystem.read_bytes(file) if is_stored else b""
            is_required = file_name not in (ONNX_GRAPH_FILE_NAME, _MEAN_FACE_FILE_NAME)
            if filesystem.compute_content_hash(files[file_name]) != checksum or (
                is_required and not is_stored
            ):
                raise UserError(f"{file} is missing or damaged. Copy the whole model again.")
        return cls(
            description=description,
            weights=SerializedNetwork(files[WEIGHTS_FILE_NAME], files[ONNX_GRAPH_FILE_NAME]),
            gaussians=files[GAUSSIANS_FILE_NAME],
            training_face_ids=filesystem.parse_parquet(files[_TRAINING_FACES_FILE_NAME])[
                "face_id"
            ].to_pylist(),
            mean_face=files[_MEAN_FACE_FILE_NAME],
        )


def resolve_model_directory(location: str) -> str:
    """Return the `model/` subdirectory of `location` if it holds a model, otherwise `location`."""
    model_subdirectory = filesystem.join_path(location, "model")
    return (
        model_subdirectory
        if filesystem.is_file(resolve_current_file(model_subdirectory, DESCRIPTION_FILE_NAME))
        else location
    )


def list_model_files(location: str) -> list[str]:
    """Return every path that a model may read, whether or not the file exists."""
    directory = resolve_model_directory(location)
    return [
        filesystem.join_path(directory, file_name)
        for file_name in (DESCRIPTION_FILE_NAME, *_CHECKSUMMED_FILE_NAMES)
    ]


def read_model_description(location: str) -> ModelDescription:
    """Read only `model.json`, and migrate it to the current format version.

    Args:
        location: A `model/` directory, or the run that contains it.

    Raises:
        UserError: The file is missing or damaged, or the format version is too new.
    """
    directory = resolve_model_directory(location)
    file = (
        resolve_current_file(directory, DESCRIPTION_FILE_NAME)
        if filesystem.is_directory(directory)
        else None
    )
    if file is None or not filesystem.is_file(file):
        raise UserError(
            f"{directory} is not a model: it has no {DESCRIPTION_FILE_NAME}. "
            "Pass a run's model/ directory."
        )
    try:
        fields = filesystem.read_json(file)
        if fields["format_version"] > MODEL_FORMAT_VERSION:
            raise UserError(
                f"{directory} has format version {fields['format_version']}, and this release "
                f"reads up to {MODEL_FORMAT_VERSION}. Upgrade agefair-ray."
            )
        if fields["format_version"] == 1:
            fields = _migrate_version_1(fields)
        return ModelDescription.model_validate(fields)
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{file} is damaged: {error}") from error


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        "format_version": 2,
        "detector_checksum": None,
        "age_counts": None,
        "min_face_size": DEFAULT_MIN_FACE_SIZE,
    }

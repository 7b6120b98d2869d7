"""Stage: calibrate a trained model, and assemble the files of its `model/` directory."""

import numpy as np
import pandas as pd

from agefair_ray.data.augmentation.examples import DatasetSplits
from agefair_ray.data.augmentation.image_loading import SOURCE_SIZE_COLUMN
from agefair_ray.data.faces.detector_backends import DetectorIdentity
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages
from agefair_ray.modeling.inference.calibration import Calibration
from agefair_ray.modeling.inference.face_size import SMALL_FACE_SIZE
from agefair_ray.modeling.inference.saved_model import (
    GAUSSIANS_FILE_NAME,
    ModelDescription,
    SavedModel,
)
from agefair_ray.modeling.spec import SerializedNetwork
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.face_size import measure_min_face_size
from agefair_ray.stages.framing import compute_mean_face
from agefair_ray.stages.initial_weights import InitialWeights
from agefair_ray.stages.prediction import predict_split
from agefair_ray.stages.trained_model import TrainedModel
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageOutput

_MAX_SMALL_FACE_COUNT = 1000


def calibrate_model(
    context: StageContext,
    model: TrainedModel,
    *,
    gaussians: StageOutput,
    predictions: pd.DataFrame,
    splits: DatasetSplits,
    initial_weights: InitialWeights,
    detector: DetectorIdentity | None,
) -> SavedModel:
    """Fit a model's conformal calibration and its minimum face size.

    Args:
        context: The stage context.
        model: The model to calibrate.
        gaussians: Its output of `fit_class_gaussians`.
        predictions: Its output of `predict_split` with Gaussians, for at least the calibration
            split.
        splits: The dataset splits.
        initial_weights: Supplies the faces and sources that pretraining used.
        detector: The detector that aligned the faces, or `None` if all sources were aligned.

    Returns:
        The model, ready to be written.
    """
    config, network_spec, faces = context.config, context.network_spec, model.training_faces
    min_face_size = measure_min_face_size(context, model.output, splits.validation)
    description = ModelDescription(
        network=network_spec,
        ood=config.ood,
        calibration=_fit_calibration(predictions.loc[splits.calibration.index]),
        small_face_calibration=_calibrate_small_faces(
            context, model, gaussians, splits.calibration, min_face_size
        ),
        detector=detector.name if detector else None,
        detector_checksum=detector.checksum if detector else None,
        min_face_size=min_face_size,
        trained_on=model.name,
        sources=sorted({*faces["source"].unique(), *initial_weights.source_names}),
        age_range=(faces["age"].min(), faces["age"].max()),
        age_counts=np.bincount(floor_ages(faces["age"]), minlength=AGE_CLASS_COUNT).tolist(),
        synthetic=config.synthetic,
    )
    return SavedModel(
        description=description,
        weights=SerializedNetwork.from_directory(model.output.directory),
        gaussians=filesystem.read_bytes(gaussians.get_path(GAUSSIANS_FILE_NAME)),
        training_face_ids=list({*faces["face_id"], *initial_weights.training_face_ids}),
        mean_face=b"" if detector else compute_mean_face(faces, network_spec.alignment),
    )


def _fit_calibration(predictions: pd.DataFrame) -> Calibration:
    ages, scores = predictions[["age", "llr"]].to_numpy().T
    return Calibration.from_predictions(np.stack(predictions["probabilities"]), ages, scores)


def _calibrate_small_faces(
    context: StageContext,
    model: TrainedModel,
    gaussians: StageOutput,
    calibration_faces: pd.DataFrame,
    min_face_size: int,
) -> Calibration | None:
    """Calibrate on faces that are downscaled to the small sizes that get an estimate, if any."""
    if min_face_size >= SMALL_FACE_SIZE:
        return None
    faces = calibration_faces.head(_MAX_SMALL_FACE_COUNT)
    face_sizes = np.linspace(min_face_size, SMALL_FACE_SIZE, len(faces))
    crop_sizes = list(map(context.network_spec.alignment.compute_crop_size, face_sizes))
    faces = faces.assign(**{SOURCE_SIZE_COLUMN: crop_sizes})
    label = "Calibrating on small faces"
    return _fit_calibration(predict_split(context, label, faces, [model], {model.name: gaussians}))

"""Load the detector for a saved model, and reject preprocessing that it was not trained with."""

import logging

from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.detector_backends import infer_detector_name, load_detector_backend
from agefair_ray.data.faces.detector_weights import fetch_detector_weights
from agefair_ray.data.faces.framing import find_framing_error
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

_ALIGNED_HINT = (
    "Pass crops that are framed like its training images, with --aligned, or retrain it "
    "without --aligned."
)


def load_model_detector(model: SavedModel, detector: str | None) -> bytes:
    """Load a detector, and check it against a model's training preprocessing.

    Args:
        model: The model that will receive the detected faces.
        detector: A detector name or weights file. If it is empty, `AGEFAIR_DETECTOR` is used, or
            else the detector that the model was trained with.

    Returns:
        The detector's weights.

    Raises:
        UserError: The detector does not reproduce the model's training preprocessing.
    """
    description = model.description
    is_unchecked = description.detector is None and not (model.mean_face or description.synthetic)
    if is_unchecked and not detector:
        raise UserError(
            "The model was trained with --aligned, and has no record of how its crops were "
            f"framed. {_ALIGNED_HINT} If its crops ran from brow to chin, as UTKFace's do, "
            "confirm that by naming a detector, as in --detector insightface."
        )
    weights = fetch_detector_weights(detector, description.detector or "insightface")
    load_detector_backend(weights)  # rejects a file that is not a detector
    if is_unchecked:
        logger.warning(
            "The model was trained with --aligned: ages are wrong unless crops ran brow to chin."
        )
    _check_model_detector(model, weights)
    return weights


def _check_model_detector(model: SavedModel, weights: bytes) -> None:
    """Raise `UserError` unless the detector `weights` reproduce the training preprocessing."""
    description = model.description
    if description.detector is not None:
        detector_name, checksum = (
            infer_detector_name(weights),
            filesystem.compute_content_hash(weights),
        )
        expected_checksum = description.detector_checksum
        if detector_name != description.detector or expected_checksum not in (None, checksum):
            raise UserError(
                f"The model was trained with the detector {description.detector} (SHA-256 "
                f"{expected_checksum or 'not recorded'}), but the selected one is {detector_name} "
                f"(SHA-256 {checksum}). Other landmarks change the estimated ages. Select the "
                "training detector with --detector or AGEFAIR_DETECTOR, or retrain with this one."
            )
    elif model.mean_face and not description.synthetic:
        alignment = description.network.alignment
        error = find_framing_error(model.mean_face, FaceDetector(weights), alignment)
        if error:
            raise UserError(
                "The model was trained with --aligned, on crops that are not framed as the "
                f"detector frames photos: {error}. {_ALIGNED_HINT}"
            )

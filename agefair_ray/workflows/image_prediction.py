"""The workflow of `agefair predict`: estimate ages in this process, or on Ray for many images."""

import logging
from collections.abc import Sequence

import pandas as pd

from agefair_ray.data.faces.image_files import find_images
from agefair_ray.modeling.inference.prediction_table import check_prediction_output
from agefair_ray.storage import filesystem, tables

logger = logging.getLogger(__name__)

MIN_IMAGES_FOR_RAY = 20_000


def predict_images(
    model_path: filesystem.PathOrUri,
    locations: Sequence[str],
    output_path: filesystem.PathOrUri | None,
    *,
    detector: filesystem.PathOrUri | None,
    is_aligned: bool,
    over: Sequence[float],
    coverage: float,
    address: str | None,
) -> pd.DataFrame:
    """Return one row per face in `locations`. `agefair_ray.predict` describes the arguments."""
    paths = find_images(locations)
    if output_path is not None:
        input_paths = [*locations, model_path, detector]
        check_prediction_output(filesystem.resolve_uri(output_path), input_paths)

    from agefair_ray.modeling.inference.age_model import AgeModel

    model = AgeModel(model_path, detector=detector, aligned=is_aligned)
    if address is None and len(paths) < MIN_IMAGES_FOR_RAY:
        predictions = model.predict(paths, over=over, coverage=coverage)
    else:
        from agefair_ray.workflows.batch_prediction import predict_on_ray

        predictions = predict_on_ray(model, paths, over, coverage, address)
    unsupported_ages = [age for age in over if not model.description.has_threshold_support(age)]
    if unsupported_ages:
        logger.warning(
            "The probability of being over %s is null: the model had too few training images "
            "just below or just above that age.",
            ", ".join(f"{age:g}" for age in unsupported_ages),
        )
    if output_path is not None:
        tables.write_table(predictions, filesystem.resolve_uri(output_path))
    return predictions

"""Stage: measure the smallest reliable face size on downscaled validation faces."""

import numpy as np
import pandas as pd

from agefair_ray.data.augmentation.examples import compute_examples_hash
from agefair_ray.data.augmentation.image_loading import SOURCE_SIZE_COLUMN
from agefair_ray.modeling.inference.face_size import (
    ADULT_AGE,
    CANDIDATE_FACE_SIZES,
    DEFAULT_MIN_FACE_SIZE,
    MIN_SAMPLE_SIZE,
    select_min_face_size,
)
from agefair_ray.runtime.data import collect_table
from agefair_ray.stages.batch_inference import InferenceRequest, create_inference_dataset
from agefair_ray.stages.context import StageContext
from agefair_ray.storage.stage_cache import StageOutput

_LABEL = "Measuring errors on small faces"
_PREDICTIONS_FILE_NAME = "predictions.parquet"
_MAX_FACES_PER_AGE_GROUP = 100


def measure_min_face_size(
    context: StageContext, model: StageOutput, validation_faces: pd.DataFrame
) -> int:
    """Return the smallest face, in pixels, that `model` estimates reliably.

    Args:
        context: The stage context.
        model: The stage output with the model's weights.
        validation_faces: A sample of their minors and of their adults is downscaled to each size.
    """
    is_minor = validation_faces["age"] < ADULT_AGE
    faces = validation_faces.groupby(is_minor).head(_MAX_FACES_PER_AGE_GROUP)
    if len(faces) < MIN_SAMPLE_SIZE:
        return DEFAULT_MIN_FACE_SIZE
    alignment = context.network_spec.alignment
    source_sizes = [alignment.size, *map(alignment.compute_crop_size, CANDIDATE_FACE_SIZES)]

    def build_output(output: StageOutput) -> None:
        examples = pd.concat(faces.assign(**{SOURCE_SIZE_COLUMN: size}) for size in source_sizes)
        request = InferenceRequest(model.directory, {"predicted_age": "age"})
        dataset = create_inference_dataset(context, examples, [request])
        output.write_table(_PREDICTIONS_FILE_NAME, collect_table(dataset, _LABEL, len(examples)))

    cache_inputs = [
        model.content_hash,
        context.config.resources.precision,
        source_sizes,
        compute_examples_hash(faces),
    ]
    table = context.cache.run_stage("face_size", _LABEL, cache_inputs, build_output).read_table(
        _PREDICTIONS_FILE_NAME
    )
    predictions, *downscaled_predictions = np.split(
        table["predicted_age"].to_numpy(float), len(source_sizes)
    )
    predictions_by_size = dict(zip(CANDIDATE_FACE_SIZES, downscaled_predictions, strict=True))
    return select_min_face_size(faces["age"].to_numpy(), predictions, predictions_by_size)

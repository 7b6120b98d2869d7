"""Stage: predict the ages of held-out faces."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from agefair_ray.data.augmentation.examples import compute_examples_hash
from agefair_ray.modeling.inference.predictor import OutputName
from agefair_ray.modeling.inference.saved_model import GAUSSIANS_FILE_NAME
from agefair_ray.runtime.data import collect_table
from agefair_ray.stages.batch_inference import InferenceRequest, create_inference_dataset
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.trained_model import TrainedModel
from agefair_ray.storage.stage_cache import StageOutput

_PREDICTIONS_FILE_NAME = "predictions.parquet"


def predict_split(
    context: StageContext,
    label: str,
    faces: pd.DataFrame,
    models: Sequence[TrainedModel],
    gaussians: Mapping[str, StageOutput] | None = None,
) -> pd.DataFrame:
    """Run `models` on `faces`, decoding each face once and running each backbone once.

    Args:
        context: The stage context.
        label: The name that the log shows.
        faces: The examples to predict.
        models: The models to run.
        gaussians: The class Gaussians of at most one model, under that model's name.

    Returns:
        A table with the index of `faces`, the true `age`, and each model's ages under its name.
        The model in `gaussians` also supplies `probabilities` and `llr`, the log-likelihood ratio.
    """
    gaussians = gaussians or {}

    def build_output(output: StageOutput) -> None:
        dataset = create_inference_dataset(context, faces, _create_requests(models, gaussians))
        output.write_table(_PREDICTIONS_FILE_NAME, collect_table(dataset, label, len(faces)))

    cache_inputs = [
        {model.name: model.output.content_hash for model in models},
        {model_name: output.content_hash for model_name, output in gaussians.items()},
        context.config.resources.precision,
        context.config.ood.model_dump() if gaussians else None,
        compute_examples_hash(faces),
    ]
    output = context.cache.run_stage("evaluate", label, cache_inputs, build_output)
    predictions = output.read_table(_PREDICTIONS_FILE_NAME).set_axis(faces.index)
    return predictions.astype({model.name: float for model in models})


def _create_requests(
    models: Sequence[TrainedModel], gaussians: Mapping[str, StageOutput]
) -> list[InferenceRequest]:
    # The first model of each backbone runs in full, so the one with Gaussians comes first.
    models_by_backbone: dict[str, list[TrainedModel]] = defaultdict(list)
    for model in sorted(models, key=lambda model: model.name not in gaussians):
        models_by_backbone[model.embeddings.model_name].append(model)
    requests = []
    for model, *other_models in models_by_backbone.values():
        outputs_by_column: dict[str, OutputName] = {model.name: "age"}
        gaussians_path = None
        if model.name in gaussians:
            outputs_by_column |= {"probabilities": "probabilities", "llr": "llr"}
            gaussians_path = gaussians[model.name].get_path(GAUSSIANS_FILE_NAME)
        head_directories = {
            other_model.name: other_model.output.directory for other_model in other_models
        }
        directory = model.output.directory
        requests.append(
            InferenceRequest(directory, outputs_by_column, gaussians_path, head_directories)
        )
    return requests

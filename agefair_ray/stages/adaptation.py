"""Stage: refit a saved model's output layer and calibration on the embeddings of a new domain."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from agefair_ray.config.schema import Config
from agefair_ray.data.augmentation.examples import assign_group_indices
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages
from agefair_ray.evaluation.run_metrics import ADAPTED_MODEL_NAME, ORIGINAL_MODEL_NAME
from agefair_ray.modeling.inference.calibration import Calibration
from agefair_ray.modeling.inference.head_replacement import replace_head
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.modeling.ood.gaussians import ClassGaussians
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.training.domain_adaptation import adapt_head
from agefair_ray.modeling.training.head_adaptation import HeadParameters
from agefair_ray.modeling.training.replay import sample_replay_set
from agefair_ray.storage.stage_cache import StageCache


@dataclass(frozen=True, kw_only=True)
class AdaptedModel:
    """The result of `refit_model`.

    Attributes:
        saved_model: The adapted model, ready to be written.
        penalty: The selected ridge penalty. None if the output layer was not refitted.
        predictions: For each example, both models' ages under their names, `llr`, the adapted
            model's `probabilities`, and `original_probabilities`. The adapted model's predictions
            for the training split are out of fold.
    """

    saved_model: SavedModel
    penalty: float | None
    predictions: pd.DataFrame


def refit_model(
    model: SavedModel,
    examples: pd.DataFrame,
    views: np.ndarray,
    scores: np.ndarray,
    attributes: Sequence[str],
    config: Config,
    cache: StageCache,
) -> AdaptedModel:
    """Adapt `model` to the rows of `examples` whose `split` is `train`, and predict all rows.

    Args:
        model: The original model.
        examples: An example table.
        views: Its embeddings, of shape (views, faces, dimensions).
        scores: Its OOD scores.
        attributes: The group columns whose gaps are corrected.
        config: Supplies the seed and the `fairness` settings.
        cache: Receives the stage's duration.

    Returns:
        The adapted model, and the predictions of both models.
    """
    start_time, description = time.monotonic(), model.description
    readout, is_train = description.network.readout, (examples["split"] == "train").to_numpy()
    faces = assign_group_indices(examples[is_train], attributes)
    ages = faces["age"].to_numpy()
    head = HeadParameters.from_safetensors(model.weights.safetensors_bytes)
    gaussians = ClassGaussians.from_bytes(model.gaussians)
    result = adapt_head(
        head,
        torch.from_numpy(views[:, is_train]),
        faces,
        sample_replay_set(gaussians, description.ood, views[0, is_train], ages, config.seed),
        settings=config.fairness,
        readout=readout,
        seed=config.seed,
    )

    original_probabilities = head.predict_probabilities(torch.from_numpy(views))
    probabilities = result.head.predict_probabilities(torch.from_numpy(views))
    probabilities[is_train] = result.out_of_fold_probabilities
    predictions = {
        ORIGINAL_MODEL_NAME: decode_age(original_probabilities, readout).astype(float),
        ADAPTED_MODEL_NAME: decode_age(probabilities, readout).astype(float),
        "original_probabilities": list(original_probabilities),
        "probabilities": list(probabilities),
        "llr": scores,
    }
    # The calibration holds only for the new domain's ages, so they replace the original ones.
    changes = {
        "calibration": Calibration.from_predictions(
            probabilities[is_train], ages, scores[is_train]
        ),
        "small_face_calibration": None,
        "trained_on": ADAPTED_MODEL_NAME,
        "sources": sorted({*description.sources, *faces["source"].unique()}),
        "age_range": (float(ages.min()), float(ages.max())),
        "age_counts": np.bincount(floor_ages(ages), minlength=AGE_CLASS_COUNT).tolist(),
    }
    saved_model = replace(
        model,
        description=description.model_copy(update=changes),
        weights=replace_head(model.weights, result.head.weight.numpy(), result.head.bias.numpy()),
        training_face_ids=[*model.training_face_ids, *faces["face_id"]],
    )
    label = "Refitting the last layer"
    cache.record_timing("correct", label, time.monotonic() - start_time, is_reused=False)
    return AdaptedModel(
        saved_model=saved_model,
        penalty=result.penalty,
        predictions=pd.DataFrame(predictions, index=examples.index),
    )

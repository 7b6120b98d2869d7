"""Stage: train a network to predict each face's source dataset (Cao et al., Section 4.6)."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from agefair_ray.data.augmentation.examples import DatasetSplits
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.prediction import predict_split
from agefair_ray.stages.trained_model import TrainedModel
from agefair_ray.stages.training import History, train_model
from agefair_ray.storage.stage_cache import StageOutput

_CLASSIFICATION_SETTINGS = {"label_spread_years": 0.0, "l1_weight": 0.0, "readout": "likeliest"}


def train_source_classifier(
    context: StageContext,
    splits: DatasetSplits,
    training_faces: pd.DataFrame,
    initial_weights: StageOutput | None,
    on_epoch: Callable[[History], None],
) -> StageOutput:
    """Train as `train_model` does, with source indices in place of ages.

    Args:
        context: The stage context.
        splits: Supplies the source names and the validation faces.
        training_faces: The faces to train on. Each source gets the same total weight.
        initial_weights: The weights to start from, or `None` for random weights.
        on_epoch: Called with the history after each epoch.

    Returns:
        A stage output with the same files as `train_model`.
    """
    source_names = _list_source_names(splits)

    def label_with_source(faces: pd.DataFrame) -> pd.DataFrame:
        faces = faces[faces["source"].isin(source_names)]
        source_sizes = faces.groupby("source")["source"].transform("size")
        source_indices = source_names.get_indexer(faces["source"]).astype(float)
        weights = len(faces) / len(source_names) / source_sizes
        return faces.assign(age=source_indices, weight=weights)

    return train_model(
        _configure_classification(context),
        "the source classifier",
        label_with_source(training_faces),
        label_with_source(splits.validation),
        initial_weights,
        is_classification=True,
        on_epoch=on_epoch,
    )


def predict_sources(
    context: StageContext, splits: DatasetSplits, faces: pd.DataFrame, classifier: TrainedModel
) -> pd.Series:
    """Predict the source dataset of each face.

    Args:
        context: The stage context.
        splits: The splits that the classifier was trained with.
        faces: The examples to classify.
        classifier: The model whose weights `train_source_classifier` wrote.

    Returns:
        The source names, with the index of `faces`.
    """
    predictions = predict_split(_configure_classification(context), "Testing", faces, [classifier])
    return predictions[classifier.name].map(dict(enumerate(_list_source_names(splits))))


def _list_source_names(splits: DatasetSplits) -> pd.Index:
    return pd.Index(sorted(splits.train["source"].unique()))


def _configure_classification(context: StageContext) -> StageContext:
    settings = context.config.training.model_copy(update=_CLASSIFICATION_SETTINGS)
    return replace(
        context,
        config=context.config.model_copy(update={"training": settings}),
        network_spec=context.network_spec.model_copy(update={"readout": settings.readout}),
    )

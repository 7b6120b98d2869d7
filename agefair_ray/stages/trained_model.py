"""A trained model, as the stages after training take it."""

from dataclasses import dataclass

import pandas as pd

from agefair_ray.stages.embeddings import EmbeddingSet
from agefair_ray.storage.stage_cache import StageOutput


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """A model's weights, and the data that it was trained on.

    Attributes:
        name: The model variant, such as `fair`.
        output: The stage output with the weights.
        training_faces: The training images, without augmentations.
        example_count: The number of training examples, with augmentations.
        embeddings: The backbone's embeddings of `training_faces`, or of their holdout. Models that
            share a backbone share this object.
    """

    name: str
    output: StageOutput
    training_faces: pd.DataFrame
    example_count: int
    embeddings: EmbeddingSet

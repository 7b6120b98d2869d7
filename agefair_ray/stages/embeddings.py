"""A backbone's embeddings of its training faces, shared by the stages that read them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import ray.data

from agefair_ray.runtime.data import materialize_dataset
from agefair_ray.stages.batch_inference import InferenceRequest, create_inference_dataset
from agefair_ray.stages.context import StageContext
from agefair_ray.storage.stage_cache import StageOutput

EMBEDDING_BATCH_SIZE = 8192
"""The number of embeddings that a consumer holds in memory at a time."""


class EmbeddingSet:
    """Embeddings that are computed only if a stage that reads them has no cached output.

    Args:
        model_name: The name of the model whose backbone computes them.
        model: The stage output with that model's weights.
        faces: The faces to embed.
    """

    def __init__(self, model_name: str, model: StageOutput, faces: pd.DataFrame) -> None:
        self.model_name, self.model, self._faces = model_name, model, faces
        self._dataset: ray.data.Dataset | None = None

    def sort_faces(self) -> pd.DataFrame:
        """Return the faces in the order of the embeddings.

        They are sorted by age, so that a batch updates the covariances of few age classes.
        """
        return self._faces.sort_values("age", kind="stable")

    def materialize(self, context: StageContext) -> ray.data.Dataset:
        """Return the `age` and `embedding` columns, running the backbone on the first call."""
        if self._dataset is None:
            request = InferenceRequest(self.model.directory, {"embedding": "embedding"})
            dataset = create_inference_dataset(context, self.sort_faces(), [request])
            label = f"Embedding with {self.model_name}"
            self._dataset = materialize_dataset(dataset, label, len(self._faces))
        return self._dataset

    def release(self) -> None:
        """Let Ray free the embeddings. A later `materialize` computes them again."""
        self._dataset = None


def get_embedding_matrix(batch: pa.Table) -> np.ndarray:
    """Return the `embedding` column of `batch` with one row per face.

    Example:
        >>> get_embedding_matrix(pa.table({"embedding": [[1.0, 2.0], [3.0, 4.0]]})).shape
        (2, 2)
    """
    return np.asarray(batch["embedding"].combine_chunks().flatten()).reshape(len(batch), -1)

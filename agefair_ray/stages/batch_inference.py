"""The Ray Data operator that runs trained networks on stored faces."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import ray.data

from agefair_ray.config.schema import OodSettings, Precision
from agefair_ray.data.augmentation.image_loading import (
    IMAGE_LOADING_COLUMNS,
    SOURCE_SIZE_COLUMN,
    iter_row_batches,
    load_faces,
)
from agefair_ray.modeling.inference.predictor import (
    INFERENCE_BATCH_SIZE,
    AgePredictor,
    LinearHead,
    OutputName,
)
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.spec import WEIGHTS_FILE_NAME, NetworkSpec, SerializedNetwork
from agefair_ray.runtime.data import map_with_actor_pool
from agefair_ray.runtime.resource_plan import WorkerPoolSpec
from agefair_ray.runtime.worker_setup import configure_worker
from agefair_ray.stages.context import StageContext
from agefair_ray.storage import filesystem


@dataclass(frozen=True)
class InferenceRequest:
    """The outputs to compute with one backbone.

    Attributes:
        weights_directory: The directory of the model's weights.
        outputs_by_column: The model output that each result column holds.
        gaussians_path: The model's class Gaussians, which the output `llr` requires.
        extra_head_directories: For each further column of ages, the weights directory of a model
            with the same backbone.
    """

    weights_directory: str
    outputs_by_column: Mapping[str, OutputName]
    gaussians_path: str | None = None
    extra_head_directories: Mapping[str, str] = field(default_factory=dict)


def create_inference_dataset(
    context: StageContext, examples: pd.DataFrame, requests: Sequence[InferenceRequest]
) -> ray.data.Dataset:
    """Start Ray, and build the dataset that runs `requests` on `examples`.

    Args:
        context: The stage context.
        examples: Rows with a stored face and a recipe. Each is decoded once for all requests.
        requests: The models to run.

    Returns:
        A lazy dataset with each example's true `age` and the columns of `requests`.
    """
    context.session.start()
    weights_path = filesystem.join_path(requests[0].weights_directory, WEIGHTS_FILE_NAME)
    pool = context.resource_plan.select_inference_pool(filesystem.get_file_info(weights_path).size)
    constructor_kwargs = {
        "requests": requests,
        "network_spec": context.network_spec,
        "ood_settings": context.config.ood,
        "pool": pool,
        "precision": context.config.resources.precision,
    }
    columns = [*IMAGE_LOADING_COLUMNS, "age", *examples.columns.intersection([SOURCE_SIZE_COLUMN])]
    return map_with_actor_pool(examples[columns], ModelRunner, constructor_kwargs, pool)


class ModelRunner:
    """A Ray Data operator that renders each example and runs the requested models on it.

    Args:
        requests: The models to load.
        network_spec: The architecture that they share.
        ood_settings: The `ood` settings.
        pool: The resources of this actor.
        precision: The `resources.precision` setting.
    """

    def __init__(
        self,
        requests: Sequence[InferenceRequest],
        network_spec: NetworkSpec,
        ood_settings: OodSettings,
        pool: WorkerPoolSpec,
        precision: Precision,
    ) -> None:
        device_config = configure_worker(pool, precision)
        self._network_spec, self._thread_count = network_spec, pool.threads_per_worker
        self._predictors: list[tuple[InferenceRequest, AgePredictor]] = []
        self._extra_heads: dict[str, LinearHead] = {}
        for request in requests:
            weights = SerializedNetwork.from_directory(request.weights_directory)
            gaussians_path = request.gaussians_path
            gaussians = filesystem.read_bytes(gaussians_path) if gaussians_path else None
            predictor = AgePredictor(network_spec, weights, device_config, gaussians, ood_settings)
            self._predictors.append((request, predictor))
            for column, directory in request.extra_head_directories.items():
                weights_path = filesystem.join_path(directory, WEIGHTS_FILE_NAME)
                self._extra_heads[column] = LinearHead(filesystem.read_bytes(weights_path))

    def __call__(self, examples: pa.Table) -> pa.Table:
        """Return the `age` column of `examples`, with one column per requested output."""
        batches = iter_row_batches(examples.to_pandas(), INFERENCE_BATCH_SIZE)
        chunks_by_column: dict[str, list[np.ndarray]] = defaultdict(list)
        with ThreadPoolExecutor(self._thread_count) as executor:
            for images in executor.map(self._load_images, batches):
                for column, values in self._predict_batch(images):
                    chunks_by_column[column].append(values)
        columns = {
            column: _convert_to_arrow(np.concatenate(chunks))
            for column, chunks in chunks_by_column.items()
        }
        return pa.table({"age": examples["age"], **columns})

    def _load_images(self, examples: np.recarray) -> np.ndarray:
        spec = self._network_spec
        return load_faces(examples, spec.alignment.size, spec.input_size)

    def _predict_batch(self, images: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        for request, predictor in self._predictors:
            requested_outputs = set(request.outputs_by_column.values())
            if request.extra_head_directories:
                requested_outputs.add("views")
            outputs = predictor.predict_batch(images, requested_outputs)
            for column, output_name in request.outputs_by_column.items():
                yield column, outputs[output_name]
            for column in request.extra_head_directories:
                probabilities = self._extra_heads[column].predict_probabilities(outputs["views"])
                yield column, decode_age(probabilities, self._network_spec.readout)


def _convert_to_arrow(values: np.ndarray) -> pa.Array:
    flat_values = pa.array(values.ravel())
    if values.ndim == 1:
        return flat_values
    return pa.FixedSizeListArray.from_arrays(flat_values, values.shape[1])

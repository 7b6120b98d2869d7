"""The arguments of the training function. The driver imports this module, and not torch."""

from dataclasses import dataclass

import pandas as pd
import ray

from agefair_ray.config.schema import FairnessSettings, Precision, TrainingSettings
from agefair_ray.modeling.spec import NetworkSpec
from agefair_ray.runtime.resource_plan import WorkerPoolSpec
from agefair_ray.storage.stage_cache import StageOutput

HISTORY_FILE_NAME = "history.json"


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """What each Ray Train worker needs.

    Attributes:
        network_spec: The network to train.
        settings: The `training` settings.
        fairness: The settings of the gap constraint, or `None` to train without it.
        seed: Determines the initialization and the order of each epoch.
        pool: The resources of each worker.
        precision: The `resources.precision` setting.
        is_classification: Whether the labels are source indices instead of ages.
        examples: The training examples and the validation examples, in the object store.
        initial_weights_path: A safetensors file, or `None` for random initialization.
        output: Where rank 0 writes the weights and the history.
    """

    network_spec: NetworkSpec
    settings: TrainingSettings
    fairness: FairnessSettings | None
    seed: int
    pool: WorkerPoolSpec
    precision: Precision
    is_classification: bool
    examples: ray.ObjectRef[tuple[pd.DataFrame, pd.DataFrame]]
    initial_weights_path: str | None
    output: StageOutput

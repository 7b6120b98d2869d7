"""Stage: fit a model's class Gaussians to its training faces, for out-of-distribution scores."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
import ray.data

from agefair_ray.config.schema import OodSettings
from agefair_ray.config.stage_graph import get_stage_settings
from agefair_ray.data.augmentation.examples import compute_examples_hash
from agefair_ray.data.labels.ages import floor_ages
from agefair_ray.modeling.inference.saved_model import GAUSSIANS_FILE_NAME
from agefair_ray.modeling.ood.gaussians import (
    ClassGaussians,
    compute_top_k_log_likelihoods,
    fit_gaussians,
)
from agefair_ray.modeling.ood.likelihoods import LogLikelihoodEvaluator, l2_normalize
from agefair_ray.modeling.ood.statistics import SufficientStatistics
from agefair_ray.runtime.data import collect_table, translate_worker_errors
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.embeddings import EMBEDDING_BATCH_SIZE, EmbeddingSet, get_embedding_matrix
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageOutput

_SCORES_FILE_NAME = "scores.parquet"
_MIN_BLOCKS_PER_TASK = 32
# Each outer product has dimensions x dimensions elements, too many to compute for a small block.
_BLOCKS_PER_OUTER_PRODUCT = 8
_LIKELIHOOD_CHUNK_ROW_COUNT = 256


def fit_class_gaussians(context: StageContext, embeddings: EmbeddingSet) -> StageOutput:
    """Fit one Gaussian per age class, and score the training faces under them.

    Args:
        context: The stage context.
        embeddings: The embeddings of the model's training faces. They stay on the workers.

    Returns:
        A stage output with the Gaussians, and the scores that `read_training_scores` returns.
    """
    settings = context.config.ood
    label = f"Fitting the Gaussians of {embeddings.model_name}"
    faces = embeddings.sort_faces()

    def build_output(output: StageOutput) -> None:
        dataset = embeddings.materialize(context)
        max_task_count = context.resource_plan.inference_pool.worker_count
        with translate_worker_errors(label):
            statistics = _reduce_statistics(dataset, settings, max_task_count)
        gaussians = fit_gaussians(statistics, settings.covariance)
        likelihood_dataset = dataset.map_batches(
            functools.partial(
                _compute_top_likelihoods, gaussians=gaussians.to_bytes(), settings=settings
            ),
            batch_size=EMBEDDING_BATCH_SIZE,
            batch_format="pyarrow",
        )
        likelihoods = collect_table(likelihood_dataset, label, len(faces))
        top_class, other_classes = likelihoods[["top_class", "other_classes"]].to_numpy().T
        gaussians = replace(gaussians, offset=other_classes.mean())
        filesystem.write_bytes(output.get_path(GAUSSIANS_FILE_NAME), gaussians.to_bytes())
        scores = gaussians.compute_log_likelihood_ratio(top_class, other_classes, settings)
        output.write_table(_SCORES_FILE_NAME, pd.DataFrame({"llr": scores}))

    cache_inputs = [
        get_stage_settings("ood_fitting", context.config),
        embeddings.model.content_hash,
        compute_examples_hash(faces),
    ]
    return context.cache.run_stage("gaussians", label, cache_inputs, build_output)


def read_training_scores(gaussians: StageOutput) -> pd.Series:
    """Return the `llr` of each training face, from an output of `fit_class_gaussians`."""
    return gaussians.read_table(_SCORES_FILE_NAME)["llr"]


def _reduce_statistics(
    dataset: ray.data.Dataset, settings: OodSettings, max_task_count: int
) -> SufficientStatistics:
    """Sum with plain tasks, since `Dataset.aggregate` starts a pool of shuffle actors."""
    blocks = dataset.to_arrow_refs()
    task_count = min(max_task_count, math.ceil(len(blocks) / _MIN_BLOCKS_PER_TASK))
    task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_compute_statistics)
    futures = [
        task.remote([blocks[index] for index in block_indices], settings)
        for block_indices in np.array_split(range(len(blocks)), task_count)
    ]
    return functools.reduce(operator.add, map(ray.get, futures))


def _compute_statistics(
    blocks: Sequence[ray.ObjectRef[pa.Table]], settings: OodSettings
) -> SufficientStatistics:
    chunks = batched(blocks, _BLOCKS_PER_OUTER_PRODUCT, strict=False)
    batches = (pa.concat_tables(ray.get(list(chunk))) for chunk in chunks)
    partial_statistics = (
        SufficientStatistics.from_embeddings(
            _get_normalized_embeddings(batch, settings),
            floor_ages(batch["age"]),
            include_class_outer_products=settings.covariance == "full",
        )
        for batch in batches
    )
    return functools.reduce(operator.add, partial_statistics)


def _compute_top_likelihoods(batch: pa.Table, gaussians: bytes, settings: OodSettings) -> pa.Table:
    evaluator = LogLikelihoodEvaluator(ClassGaussians.from_bytes(gaussians))
    embeddings = _get_normalized_embeddings(batch, settings)
    results = []
    for start in range(0, len(embeddings), _LIKELIHOOD_CHUNK_ROW_COUNT):
        log_likelihoods = evaluator(embeddings[start : start + _LIKELIHOOD_CHUNK_ROW_COUNT])
        results.append(compute_top_k_log_likelihoods(log_likelihoods, settings.top_classes))
    top_class, other_classes = np.concatenate(results, axis=1)
    return pa.table({"top_class": top_class, "other_classes": other_classes})


def _get_normalized_embeddings(batch: pa.Table, settings: OodSettings) -> np.ndarray:
    embeddings = get_embedding_matrix(batch)
    return l2_normalize(embeddings) if settings.unit_length else embeddings

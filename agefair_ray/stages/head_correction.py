"""Stages: sample a network's embeddings, then refit and correct its output layer on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import ray
import safetensors.numpy

from agefair_ray.config.schema import FairnessSettings, ReadoutMethod
from agefair_ray.config.stage_graph import get_stage_settings
from agefair_ray.data.augmentation.examples import (
    assign_group_indices,
    compute_examples_hash,
    get_group_index_columns,
)
from agefair_ray.data.holdout import HELD_OUT_COLUMN
from agefair_ray.modeling.spec import SerializedNetwork
from agefair_ray.modeling.training.loss_weights import assign_loss_weights
from agefair_ray.runtime.data import translate_worker_errors
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.embeddings import EMBEDDING_BATCH_SIZE, EmbeddingSet, get_embedding_matrix
from agefair_ray.stages.training_job import HISTORY_FILE_NAME
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import list_data_files
from agefair_ray.storage.stage_cache import StageOutput, compute_table_hash

if TYPE_CHECKING:  # only workers import torch
    from torch import Tensor

    from agefair_ray.modeling.training.head_adaptation import HeadParameters

_MAX_SAMPLE_SIZE = 100_000


def store_embedding_sample(context: StageContext, embeddings: EmbeddingSet) -> StageOutput:
    """Store an evenly spaced sample of at most 100,000 embeddings.

    This is a separate stage because it takes most of the correction's time, and no `fairness`
    setting affects it.

    Args:
        context: The stage context.
        embeddings: The baseline model's embeddings of `HoldoutSplit.embedded_faces`.

    Returns:
        The stage output that `fit_head_correction` reads.
    """
    label = "Embedding the holdout"
    faces = embeddings.sort_faces()
    stride = _compute_stride(faces)

    def build_output(output: StageOutput) -> None:
        dataset, start = embeddings.materialize(context), 0
        # One file per batch, so that the driver's memory does not grow with the sample.
        with translate_worker_errors(label):
            for batch in dataset.iter_batches(
                batch_size=EMBEDDING_BATCH_SIZE, batch_format="pyarrow"
            ):
                sample = get_embedding_matrix(batch)[-start % stride :: stride].copy()
                content = safetensors.numpy.save({"embeddings": sample})
                filesystem.write_bytes(output.get_path(f"{start:012}.safetensors"), content)
                start += len(batch)

    cache_inputs = [
        get_stage_settings("embedding", context.config),
        embeddings.model.content_hash,
        compute_examples_hash(faces[::stride]),
    ]
    return context.cache.run_stage("sample", label, cache_inputs, build_output)


def refit_head(context: StageContext, embeddings: EmbeddingSet, sample: StageOutput) -> StageOutput:
    """Refit the output layer on the labels of the holdout, which the network did not train on.

    Args:
        context: The stage context.
        embeddings: Identifies the network and the embedded faces.
        sample: The output of `store_embedding_sample` for `embeddings`.

    Returns:
        A stage output with the same files as `train_model`.
    """
    examples = assign_loss_weights(_select_sampled_faces(embeddings), context.config.training)
    labels = examples[["age", "weight", HELD_OUT_COLUMN]]
    job = _HeadJob(embeddings.model, sample, labels, _refit_layer)
    return _run_head_stage(context, "refit", "Refitting the last layer", job, settings={})


def fit_head_correction(
    context: StageContext,
    baseline: StageOutput,
    embeddings: EmbeddingSet,
    sample: StageOutput,
    attributes: Sequence[str],
) -> StageOutput:
    """Fit a bias-corrected output layer on the baseline model's embeddings.

    Args:
        context: The stage context.
        baseline: The model to correct. It has the backbone of `embeddings`.
        embeddings: Identifies the embedded faces.
        sample: The output of `store_embedding_sample` for `embeddings`.
        attributes: The group columns whose gaps are corrected.

    Returns:
        A stage output with the same files as `train_model`.
    """
    examples = assign_group_indices(_select_sampled_faces(embeddings), attributes)
    labels = examples[["age", "source", HELD_OUT_COLUMN, *get_group_index_columns(examples)]]
    fit_head = partial(_correct_layer, context.config.fairness, context.network_spec.readout)
    job = _HeadJob(baseline, sample, labels, fit_head)
    settings = get_stage_settings("head_correction", context.config)
    return _run_head_stage(context, "correct", "Correcting the gap", job, settings)


@dataclass(frozen=True)
class _HeadJob:
    """The inputs of a new output layer, and the function that fits it on a worker."""

    baseline: StageOutput
    sample: StageOutput
    labels: pd.DataFrame
    fit_head: Callable[[HeadParameters, Tensor, pd.DataFrame], HeadParameters]


def _run_head_stage(
    context: StageContext, kind: str, label: str, job: _HeadJob, settings: dict[str, Any]
) -> StageOutput:
    def build_output(output: StageOutput) -> None:
        context.session.start()
        # With max_calls=1 the worker exits afterwards, which frees torch and the network.
        task = ray.remote(num_cpus=1, max_calls=1)(_write_network_with_new_head)
        with translate_worker_errors(label):
            ray.get(task.remote(job, output))
        history = filesystem.read_bytes(job.baseline.get_path(HISTORY_FILE_NAME))
        filesystem.write_bytes(output.get_path(HISTORY_FILE_NAME), history)

    cache_inputs = [
        settings,
        job.baseline.content_hash,
        job.sample.content_hash,
        compute_table_hash(job.labels),
    ]
    return context.cache.run_stage(kind, label, cache_inputs, build_output)


def _select_sampled_faces(embeddings: EmbeddingSet) -> pd.DataFrame:
    faces = embeddings.sort_faces()
    return faces[:: _compute_stride(faces)]


def _compute_stride(faces: pd.DataFrame) -> int:
    return math.ceil(len(faces) / _MAX_SAMPLE_SIZE)


def _read_embedding_sample(sample: StageOutput) -> np.ndarray:
    contents = map(filesystem.read_bytes, sorted(list_data_files(sample.directory)))
    return np.concatenate([safetensors.numpy.load(content)["embeddings"] for content in contents])


def _write_network_with_new_head(job: _HeadJob, output: StageOutput) -> None:
    import torch

    from agefair_ray.modeling.inference.head_replacement import replace_head
    from agefair_ray.modeling.training.head_adaptation import HeadParameters

    torch.set_num_threads(1)
    network = SerializedNetwork.from_directory(job.baseline.directory)
    embeddings = torch.from_numpy(_read_embedding_sample(job.sample))
    baseline_head = HeadParameters.from_safetensors(network.safetensors_bytes)
    head = job.fit_head(baseline_head, embeddings, job.labels)
    replace_head(network, head.weight.numpy(), head.bias.numpy()).write_files(output.directory)


def _refit_layer(head: HeadParameters, embeddings: Tensor, labels: pd.DataFrame) -> HeadParameters:
    from agefair_ray.modeling.training.head_adaptation import refit_on_holdout

    return refit_on_holdout(head, embeddings, labels)


def _correct_layer(
    settings: FairnessSettings,
    readout: ReadoutMethod,
    head: HeadParameters,
    embeddings: Tensor,
    labels: pd.DataFrame,
) -> HeadParameters:
    from agefair_ray.modeling.training.head_correction import fit_corrected_head

    weight, bias = fit_corrected_head(head.weight, head.bias, embeddings, labels, settings, readout)
    return replace(head, weight=weight, bias=bias)

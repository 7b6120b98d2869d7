"""The workflow of one sweep trial: build a model through the shared stages, and evaluate it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import ray

from agefair_ray.config.schema import Config, FaceSettings
from agefair_ray.config.stage_graph import SOURCE_CLASSIFIER
from agefair_ray.data.augmentation.examples import DatasetSplits
from agefair_ray.data.faces.detector_backends import DetectorIdentity
from agefair_ray.data.manifest import get_labeled_columns
from agefair_ray.evaluation.rare_groups import mask_group_labels
from agefair_ray.modeling.spec import NetworkSpec
from agefair_ray.runtime.resource_plan import ResourcePlan
from agefair_ray.runtime.session import RaySession
from agefair_ray.runtime.tune import EpochMetrics
from agefair_ray.stages.calibration import calibrate_model
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.initial_weights import InitialWeights
from agefair_ray.stages.ood_fitting import fit_class_gaussians
from agefair_ray.stages.prediction import predict_split
from agefair_ray.stages.source_classification import predict_sources
from agefair_ray.stages.trained_model import TrainedModel
from agefair_ray.stages.training import History
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import STAGE_VERSIONS, StageCache, StageOutput
from agefair_ray.sweeps.result_schema import TrialMetadata
from agefair_ray.sweeps.trial_metrics import (
    TrialResult,
    compute_age_metrics,
    compute_source_classifier_metrics,
)
from agefair_ray.workflows.model_variants import build_models

_METRICS_FILE_NAME = "metrics.parquet"
_METADATA_FILE_NAME = "metadata.json"
_SETTINGS_WITHOUT_EFFECT: dict[str, Any] = {
    "data": True,
    "test_data": True,
    "out": True,
    "cache": True,
    "selection": True,
    "training": {"start_from"},
    "resources": {"cpus", "gpus", "train_workers"},
}
"""Paths, which content hashes replace, and settings that do not change a trial's result."""


@dataclass(frozen=True, kw_only=True)
class TrialData:
    """The prepared data that all trials with one data key read.

    Attributes:
        content_hash: A hash of all rows.
        splits: The splits of the training sources.
        balanced_test_index: The balanced subset of the test split. It is selected with the sweep's
            own curation settings, so that it is the same for every trial.
        external_test_sets: The examples of each of `sweep.test_sets`, by name.
        rare_groups: By attribute, the groups that are too small to compare.
        detector: The detector that aligned the training sources, if any.
        face_settings: The `faces` settings, with the margin resolved.
    """

    content_hash: str
    splits: DatasetSplits
    balanced_test_index: pd.Index
    external_test_sets: Mapping[str, pd.DataFrame]
    rare_groups: Mapping[str, list[str]]
    detector: DetectorIdentity | None
    face_settings: FaceSettings


@dataclass(frozen=True, kw_only=True)
class TrialJob:
    """The settings of one trial.

    Attributes:
        config: The trial's settings, with their preset applied.
        network_spec: The network to train.
        resource_plan: The worker pools, within the trial's allocation.
        initial_weights: The weights that training starts from.
        data_hash: The `content_hash` of the trial's `TrialData`.
        is_source_classifier: Whether the trial predicts the source dataset instead of the age.
        is_search: Whether the trial belongs to a search, which never evaluates on test data.
        should_save_model: Whether the trial's output includes a calibrated model.
        cache_directory: The stage cache that all trials share.
        checkpoint_directory: The parent of every trial's checkpoint directory.
    """

    config: Config
    network_spec: NetworkSpec
    resource_plan: ResourcePlan
    initial_weights: InitialWeights
    data_hash: str
    is_source_classifier: bool
    is_search: bool
    should_save_model: bool
    cache_directory: str
    checkpoint_directory: str

    @property
    def cache_inputs(self) -> list[Any]:
        """The inputs of the `trial` stage, which holds the trial's result."""
        weights = self.initial_weights.output
        return [
            STAGE_VERSIONS,
            self.config.model_dump(mode="json", exclude=_SETTINGS_WITHOUT_EFFECT),
            self.data_hash,
            weights.content_hash if weights else None,
            [self.is_source_classifier, self.is_search, self.should_save_model],
        ]


def run_trial(
    job: TrialJob, data_reference: ray.ObjectRef[TrialData], report: Callable[[EpochMetrics], None]
) -> dict[str, float]:
    """Run a trial, and store its result in the stage cache.

    Args:
        job: The trial's settings.
        data_reference: The trial's data, in the object store.
        report: Called with the metrics of each epoch except the last. It raises to stop the trial.

    Returns:
        The metrics of the last epoch, and the evaluation metrics under `SET/METRIC` keys.
    """
    cache, reporter = StageCache(job.cache_directory), _EpochReporter(job.config, report)
    model_name = SOURCE_CLASSIFIER if job.is_source_classifier else job.config.trained_models[-1]

    def build_output(output: StageOutput) -> None:
        data = ray.get(data_reference)
        with RaySession(job.config.resources) as session:
            context = _create_stage_context(job, session, cache)
            variants = build_models(
                context, data.splits, job.initial_weights, [model_name], reporter.record_history
            )
            model = variants.models[model_name]
            evaluate = _evaluate_classifier if job.is_source_classifier else _evaluate_age_model
            metrics, metadata = evaluate(context, model, job, data)
            if job.should_save_model:
                _save_model(context, model, job, data, output)
        metadata |= {"epochs": reporter.epochs, "stages": cache.stage_log}
        output.write_table(_METRICS_FILE_NAME, metrics)
        filesystem.write_json(output.get_path(_METADATA_FILE_NAME), metadata)

    result = read_trial_result(cache.run_stage("trial", "Trial", job.cache_inputs, build_output))
    # The first bootstrap sample is the point estimate.
    point_estimates = {
        column.replace(".", "/", 1): samples[0]
        for column, samples in result.metrics["draws"].items()
    }
    return {**result.metadata["epochs"][-1], **point_estimates}


def read_trial_result(output: StageOutput) -> TrialResult:
    """Read the result that `run_trial` stored in `output`."""
    metadata = filesystem.read_json(output.get_path(_METADATA_FILE_NAME))
    metrics = output.read_table(_METRICS_FILE_NAME).set_index("column")
    return TrialResult("finished", metadata=metadata, metrics=metrics)


class _EpochReporter:
    """Numbers epochs consecutively through both trainings of `augmented`, and reports each once."""

    def __init__(self, config: Config, report: Callable[[EpochMetrics], None]) -> None:
        self._config, self._report = config, report
        self.epochs: list[EpochMetrics] = []

    def record_history(self, model_name: str, history: History) -> None:
        epoch_count = self._config.training.epochs
        epoch_offset = epoch_count if model_name == "augmented" else 0
        is_followed_by_retraining = model_name == "curated" and "augmented" in self._config.models
        for metrics in history[len(self.epochs) - epoch_offset :]:
            self.epochs.append(metrics | {"epoch": len(self.epochs) + 1})
            # ASHA must not stop a trial after its last epoch, when only evaluation remains.
            if is_followed_by_retraining or metrics["epoch"] < epoch_count:
                self._report(self.epochs[-1])


def _create_stage_context(job: TrialJob, session: RaySession, cache: StageCache) -> StageContext:
    trial_key = filesystem.compute_settings_hash(job.cache_inputs)
    return StageContext(
        config=job.config,
        network_spec=job.network_spec,
        resource_plan=job.resource_plan,
        session=session,
        cache=cache,
        checkpoint_directory=filesystem.join_path(job.checkpoint_directory, trial_key),
    )


def _evaluate_age_model(
    context: StageContext, model: TrainedModel, job: TrialJob, data: TrialData
) -> tuple[pd.DataFrame, TrialMetadata]:
    faces_by_set = {"validation": data.splits.validation}
    if not job.is_search:
        faces_by_set |= {"test": data.splits.test, **data.external_test_sets}
    faces = pd.concat(faces_by_set.values())
    predicted_ages = predict_split(context, "Testing", faces, [model])[model.name]
    rows = mask_group_labels(faces.assign(predicted_age=predicted_ages), data.rare_groups)
    rows = rows.dropna(subset="age")
    rows_by_set = {
        set_name: rows.loc[set_faces.index.intersection(rows.index)]
        for set_name, set_faces in faces_by_set.items()
    }
    if not job.is_search:
        rows_by_set["balanced_test"] = rows.loc[data.balanced_test_index]
    pretraining_face_ids = set(job.initial_weights.training_face_ids)
    overlap_counts = {
        set_name: int(set_faces["face_id"].isin(pretraining_face_ids).sum())
        for set_name, set_faces in faces_by_set.items()
    }
    metadata = TrialMetadata(
        training_images=model.example_count, seen_in_pretraining=overlap_counts
    )
    return compute_age_metrics(rows_by_set, job.config), metadata


def _evaluate_classifier(
    context: StageContext, model: TrainedModel, job: TrialJob, data: TrialData
) -> tuple[pd.DataFrame, TrialMetadata]:
    test_faces = data.splits.test.dropna(subset="age")
    predicted_sources = predict_sources(context, data.splits, test_faces, model)
    metrics = compute_source_classifier_metrics(
        model.training_faces,
        test_faces.assign(predicted_source=predicted_sources),
        get_labeled_columns(model.training_faces, job.config.groups),
    )
    return metrics, TrialMetadata(training_images=model.example_count)


def _save_model(
    context: StageContext, model: TrainedModel, job: TrialJob, data: TrialData, output: StageOutput
) -> None:
    gaussians = fit_class_gaussians(context, model.embeddings)
    predictions = predict_split(
        context, "Calibrating", data.splits.calibration, [model], {model.name: gaussians}
    )
    saved_model = calibrate_model(
        context,
        model,
        gaussians=gaussians,
        predictions=predictions,
        splits=data.splits,
        initial_weights=job.initial_weights,
        detector=data.detector,
    )
    saved_model.write_files(output.get_path(""))

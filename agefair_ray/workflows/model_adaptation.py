"""The workflow of `agefair adapt`: refit a saved model on a new domain, in this process."""

import logging
import tempfile

import numpy as np
import pandas as pd

from agefair_ray.config.loader import serialize_config
from agefair_ray.config.schema import Config, ResourceSettings, TrainingSettings
from agefair_ray.data.adaptation_splits import assign_adaptation_splits
from agefair_ray.data.augmentation.examples import create_examples
from agefair_ray.data.manifest import format_status_counts, select_valid_rows
from agefair_ray.devices import DeviceConfig, get_cpu_count, get_gpu_count
from agefair_ray.errors import UserError
from agefair_ray.evaluation.model_selection import ModelSelection
from agefair_ray.evaluation.run_metrics import (
    ADAPTED_MODEL_NAME,
    ORIGINAL_MODEL_NAME,
    AdaptationResult,
    RunResults,
)
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.modeling.pretrained import read_backbone_metadata
from agefair_ray.modeling.training.replay import find_covered_ages
from agefair_ray.reporting.run_outputs import write_run_results
from agefair_ray.stages.adaptation import AdaptedModel, refit_model
from agefair_ray.stages.local_faces import embed_faces_locally, preprocess_faces_locally
from agefair_ray.stages.splitting import exclude_external_overlap, split_dataset
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.run_log import open_run_log
from agefair_ray.storage.stage_cache import StageCache

logger = logging.getLogger(__name__)


def adapt_model(
    config: Config,
    model: SavedModel,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    output_directory: OutputDirectory,
) -> RunMetrics:
    """Adapt a model, and write it with a report and `metrics.json`.

    Args:
        config: The job's settings, with the alignment and `ood` settings of `model`.
        model: The original model.
        manifest: The scanned input images, in which `outside` marks those of `test_data`.
        detector_weights: The face detector, or `None` if every source is aligned.
        output_directory: Where the results are written.

    Returns:
        The content of `metrics.json`.

    Raises:
        UserError: If too few faces are usable, or another job holds the output directory.
    """
    with output_directory.acquire_lease(), tempfile.TemporaryDirectory() as cache_directory:
        output_directory.write_initial_config(serialize_config(config, include_defaults=False))
        with open_run_log(output_directory.log_path):
            try:
                cache = StageCache(cache_directory)
                results = _run_stages(config, model, manifest, detector_weights, cache)
                return write_run_results(results, output_directory)
            except BaseException:
                logger.debug("The adaptation ended with an exception.", exc_info=True)
                raise


def _run_stages(
    config: Config,
    model: SavedModel,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    cache: StageCache,
) -> RunResults:
    device_config = _select_device(config.resources)
    all_rows = preprocess_faces_locally(
        manifest, config, detector_weights, device_config.thread_count, cache
    )
    manifest = all_rows[~all_rows["outside"]].drop(columns="outside")
    manifest, duplicates = split_dataset(manifest, config, cache)
    manifest = assign_adaptation_splits(manifest, model.training_face_ids)
    logger.info("Images: %s.", format_status_counts(manifest))
    external_manifest = exclude_external_overlap(all_rows, config, cache)
    _check_test_sets(external_manifest)

    examples = create_examples(pd.concat([manifest, external_manifest]))
    views, scores = embed_faces_locally(model, examples, device_config, cache)
    faces = examples[examples["split"] == "train"]
    attributes = [column for column in config.groups if faces[column].nunique() > 1]
    adapted_model = refit_model(model, examples, views, scores, attributes, config, cache)

    network = model.description.network
    backbone = TrainingSettings(backbone=network.backbone, input_size=network.input_size)
    return RunResults(
        config=config,
        manifest=manifest,
        duplicates=duplicates,
        external_manifest=external_manifest,
        curation=None,
        augmentation=None,
        corrected_attributes=attributes,
        training_image_counts={
            ORIGINAL_MODEL_NAME: len(model.training_face_ids),
            ADAPTED_MODEL_NAME: len(faces),
        },
        training_histories={ORIGINAL_MODEL_NAME: [], ADAPTED_MODEL_NAME: []},
        predictions=adapted_model.predictions,
        model_selection=_describe_selection(adapted_model, faces["age"]),
        saved_model=adapted_model.saved_model,
        backbone_license=read_backbone_metadata(backbone).licence,
        stage_log=cache.stage_log,
        adaptation=AdaptationResult(
            model.description, adapted_model.penalty, find_covered_ages(faces["age"].to_numpy())
        ),
    )


def _select_device(settings: ResourceSettings) -> DeviceConfig:
    has_gpu = settings.gpus != 0 and get_gpu_count() > 0
    if settings.gpus and not has_gpu:
        raise UserError(f"Setting resources.gpus={settings.gpus}: this machine has no usable GPU.")
    return DeviceConfig(
        "cuda" if has_gpu else "cpu", settings.precision, settings.cpus or get_cpu_count()
    )


def _check_test_sets(external_manifest: pd.DataFrame) -> None:
    for name, rows in external_manifest.groupby("source"):
        if select_valid_rows(rows).empty:
            raise UserError(f"The test set {name} has no image left: {format_status_counts(rows)}.")


def _describe_selection(adapted_model: AdaptedModel, ages: pd.Series) -> ModelSelection:
    original_mae, adapted_mae = (
        np.abs(adapted_model.predictions.loc[ages.index, model_name] - ages).mean()
        for model_name in (ORIGINAL_MODEL_NAME, ADAPTED_MODEL_NAME)
    )
    reason = (
        f"In cross-validation on {len(ages):,} images, the MAE is {original_mae:.2f} years before "
        f"adaptation and {adapted_mae:.2f} after it."
    )
    if adapted_model.penalty is None:
        reason += (
            " Refitting the last layer did not lower it beyond noise, so only the calibration and "
            "any gap correction are new."
        )
    return ModelSelection("cross_validation", ADAPTED_MODEL_NAME, reason)

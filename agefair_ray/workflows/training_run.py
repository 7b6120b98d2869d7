"""The workflow of `agefair run`: prepare the data, train and compare models, and save one."""

import logging

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.augmentation.examples import DatasetSplits, create_examples
from agefair_ray.data.manifest import get_labeled_columns, select_valid_rows
from agefair_ray.evaluation.model_selection import select_model
from agefair_ray.evaluation.run_metrics import RunResults
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.reporting.run_outputs import write_run_results
from agefair_ray.stages.calibration import calibrate_model
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.initial_weights import fetch_backbone_metadata, fetch_initial_weights
from agefair_ray.stages.ood_fitting import fit_class_gaussians
from agefair_ray.stages.prediction import predict_split
from agefair_ray.stages.training import read_history
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.workflows.data_preparation import prepare_data
from agefair_ray.workflows.model_variants import build_models, list_comparable_attributes
from agefair_ray.workflows.workspace import open_workspace

logger = logging.getLogger(__name__)


def run_training(
    config: Config,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    output_directory: OutputDirectory,
    address: str | None,
) -> RunMetrics:
    """Run every stage, and write the model, the report and `metrics.json`.

    Args:
        config: The run's settings.
        manifest: The scanned input images, in which `outside` marks those of `test_data`.
        detector_weights: The face detector, or `None` if every source is aligned.
        output_directory: Where the results are written.
        address: The address of a Ray cluster, or `None` for this machine.

    Returns:
        The content of `metrics.json`.
    """
    if not filesystem.is_directory(output_directory.cache_directory):
        from agefair_ray.modeling.pretrained import read_backbone_metadata

        read_backbone_metadata(config.training)  # an unknown backbone creates no directory
    with open_workspace(config, output_directory, manifest, address) as workspace:
        backbone = fetch_backbone_metadata(workspace.config, workspace.cache.directory)
        context = workspace.create_stage_context(backbone.build_network_spec(workspace.config))
        _log_run_plan(context)
        results = _run_stages(context, manifest, detector_weights, backbone.licence)
        workspace.session.close()  # the report needs no Ray
        return write_run_results(results, output_directory)


def _run_stages(
    context: StageContext,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    backbone_license: str,
) -> RunResults:
    config, cache = context.config, context.cache
    initial_weights = fetch_initial_weights(config, cache)

    data = prepare_data(manifest, config, detector_weights, context.session, cache)
    manifest = data.manifest
    splits = DatasetSplits.from_manifest(manifest)
    attributes = list_comparable_attributes(config, splits)
    if "fair" in config.models and not attributes:
        logger.warning(
            "No attribute has two groups in the training data, so fair is the same as all_data."
        )

    variants = build_models(context, splits, initial_weights, config.trained_models)
    models = list(variants.models.values())

    label = "Comparing on validation data"
    validation_predictions = predict_split(context, label, splits.validation, models)
    selection = select_model(
        splits.validation,
        {model.name: validation_predictions[model.name].to_numpy() for model in models},
        get_labeled_columns(select_valid_rows(manifest), config.groups),
        config.selection,
        config.evaluation.resamples,
        config.seed,
    )
    selected_model = variants.models[selection.model]

    gaussians = fit_class_gaussians(context, selected_model.embeddings)
    held_out_faces = pd.concat([splits.calibration, splits.test])
    held_out_predictions = predict_split(
        context, "Testing", held_out_faces, models, {selected_model.name: gaussians}
    )
    saved_model = calibrate_model(
        context,
        selected_model,
        gaussians=gaussians,
        predictions=held_out_predictions,
        splits=splits,
        initial_weights=initial_weights,
        detector=data.detector,
    )

    predictions = [validation_predictions, held_out_predictions.loc[splits.test.index]]
    if not data.external_manifest.empty:
        # A separate stage, so that `test_data` is in no cache key that the saved model depends on.
        label, external_faces = "Testing on external data", create_examples(data.external_manifest)
        predictions.append(
            predict_split(context, label, external_faces, models, {selected_model.name: gaussians})
        )
    return RunResults(
        config=config,
        manifest=manifest,
        duplicates=data.duplicates,
        external_manifest=data.external_manifest,
        curation=variants.curation,
        augmentation=variants.augmentation,
        corrected_attributes=attributes,
        training_image_counts={model.name: model.example_count for model in models},
        training_histories={model.name: read_history(model.output) for model in models},
        predictions=pd.concat(predictions),
        model_selection=selection,
        saved_model=saved_model,
        backbone_license=backbone_license,
        stage_log=cache.stage_log,
    )


def _log_run_plan(context: StageContext) -> None:
    hardware, settings = context.session.hardware, context.config.training
    epochs = "1 epoch" if settings.epochs == 1 else f"{settings.epochs} epochs"
    logger.info(
        f"On {hardware.cpu_count} CPUs and {hardware.gpu_count} GPUs: {settings.backbone} at "
        f"{settings.input_size} px, {epochs}."
    )

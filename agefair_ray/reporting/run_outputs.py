"""Write a run's results to its output directory."""

import logging

import pandas as pd

from agefair_ray.config.loader import serialize_config
from agefair_ray.data.augmentation.candidates import SCORE_COLUMNS
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.manifest import OPTIONAL_MANIFEST_COLUMNS, drop_empty_optional_columns
from agefair_ray.evaluation.run_metrics import RunResults, compute_run_metrics
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.reporting.run_report import (
    render_augmentation_gallery,
    render_model_card,
    render_run_report,
)
from agefair_ray.reporting.run_summary import format_run_summary
from agefair_ray.storage import filesystem
from agefair_ray.storage.manifest_columns import MANIFEST_COLUMNS
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.staged_files import replace_files
from agefair_ray.storage.tables import serialize_table

logger = logging.getLogger(__name__)


def write_run_results(results: RunResults, output_directory: OutputDirectory) -> RunMetrics:
    """Write a run's tables, pages, model and metrics, and log its summary.

    `metrics.json` is written last, so its presence marks a complete run.

    Args:
        results: The outputs of the run's stages.
        output_directory: The destination.

    Returns:
        The contents of `metrics.json`.
    """
    metrics = compute_run_metrics(results)
    run_files = {
        file_name: serialize_table(table, file_name)
        for file_name, table in _build_output_tables(results).items()
    }
    run_files["report.html"] = render_run_report(results, metrics)
    if results.adaptation:
        del run_files["recipes.parquet"]
    else:
        run_files["gallery.html"] = render_augmentation_gallery(results)
    # Most defaults are settings of training, which an adaptation does not use.
    config_yaml = serialize_config(results.config, include_defaults=not results.adaptation)
    model_files = {
        **results.saved_model.serialize_files(),
        "README.md": render_model_card(results, metrics),
    }
    # An earlier run's results stay intact until every new file has been written.
    with (
        replace_files(output_directory.location, run_files),
        replace_files(output_directory.get_path("model"), model_files),
    ):
        output_directory.prepare_result_write(config_yaml)
    filesystem.write_json(output_directory.get_path("metrics.json"), metrics)
    logger.info(format_run_summary(metrics, output_directory))
    return metrics


def _build_output_tables(results: RunResults) -> dict[str, pd.DataFrame]:
    """Return the run's tables by file name."""
    labels = _select_labels(results, results.manifest)

    manifest = labels.join(results.manifest[["split", "calibration", "face_id", "copy_set"]])
    curated_index = results.curation.selected_rows.index if results.curation else []
    manifest = manifest.assign(curated=manifest.index.isin(curated_index))

    ages_by_model = pd.DataFrame(results.ages_by_model).add_prefix("predicted_age_")
    predictions = labels.join(results.test_estimates, how="right").join(ages_by_model)
    external_labels = _select_labels(results, results.external_manifest)
    external_predictions = external_labels.join(results.external_estimates, how="right")

    candidates = results.augmentation.candidates if results.augmentation else pd.DataFrame()
    recipes = candidates.reindex(columns=["face_id", "age", *RECIPE_COLUMNS, *SCORE_COLUMNS])
    return {
        "manifest.parquet": manifest,
        "predictions.parquet": predictions,
        "external_predictions.parquet": external_predictions.join(ages_by_model),
        "recipes.parquet": recipes,
        "copies.csv": results.duplicates,
    }


def _select_labels(results: RunResults, manifest: pd.DataFrame) -> pd.DataFrame:
    label_columns = [*MANIFEST_COLUMNS, *results.config.group_columns, *OPTIONAL_MANIFEST_COLUMNS]
    return drop_empty_optional_columns(manifest[list(dict.fromkeys(label_columns))])

"""Render a run's report, model card and augmentation gallery. Only the gallery contains faces."""

import base64

import pandas as pd

from agefair_ray.data.augmentation.image_loading import IMAGE_LOADING_COLUMNS, load_faces
from agefair_ray.data.augmentation.recipes import assign_identity_recipe
from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.data.licenses import DATASET_LICENSES
from agefair_ray.evaluation.caveats import format_age_coverage
from agefair_ray.evaluation.run_metrics import AugmentationResult, RunResults
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.reporting.audit_plots import render_audit_plots
from agefair_ray.reporting.run_plots import (
    plot_age_histograms,
    plot_bar_chart,
    plot_score_histograms,
    plot_training_curves,
)
from agefair_ray.reporting.source_tables import build_source_tables
from agefair_ray.reporting.templating import render_template

_GALLERY_QUANTILE_RANGES = ((0, 0.05), (0.05, 0.25), (0.25, 0.75), (0.75, 0.95), (0.95, 1))
_GALLERY_EXAMPLES_PER_RANGE = 8
_GALLERY_IMAGE_SIZE = 112


def render_run_report(results: RunResults, metrics: RunMetrics) -> bytes:
    """Render `report.html`.

    Args:
        results: The outputs of the run's stages.
        metrics: The result of `compute_run_metrics(results)`.

    Returns:
        The page, encoded as UTF-8.
    """
    seconds_by_stage = {timing["stage"]: timing["seconds"] for timing in results.stage_log}
    augmentation = results.augmentation
    return render_template(
        "report.html",
        metrics=metrics,
        source_tables=build_source_tables(metrics),
        config=results.config,
        network=results.saved_model.description.network,
        age_range=results.saved_model.description.age_range,
        age_coverage=_format_age_coverage(results),
        corrected_attributes=results.corrected_attributes,
        audit_plots=render_audit_plots(results.test_rows, metrics["test"]),
        age_histograms=_plot_training_ages(results),
        score_plot=_plot_augmentation_scores(augmentation) if augmentation else None,
        training_plot=None
        if results.adaptation
        else plot_training_curves(results.training_histories),
        image_count_plot=plot_bar_chart(_get_image_counts_by_step(results, metrics), "Images"),
        stage_time_plot=plot_bar_chart(seconds_by_stage, "Seconds"),
    )


def render_model_card(results: RunResults, metrics: RunMetrics) -> bytes:
    """Render `model/README.md`.

    Args:
        results: The outputs of the run's stages.
        metrics: The result of `compute_run_metrics(results)`.

    Returns:
        The Markdown text, encoded as UTF-8.
    """
    training = results.config.training
    description = results.saved_model.description
    has_initial_weights = bool(training.pretrained or training.start_from)
    return render_template(
        "model_card.md",
        metrics=metrics,
        source_tables=build_source_tables(metrics),
        model=description,
        age_coverage=_format_age_coverage(results),
        terms={
            source: DATASET_LICENSES.get(source, "not known to this tool")
            for source in description.sources
        },
        weights_terms=results.backbone_license if has_initial_weights else None,
    )


def render_augmentation_gallery(results: RunResults) -> bytes:
    """Render `gallery.html`: sampled augmentations with their originals, by LLR quantile.

    Args:
        results: The outputs of the run's stages. The faces are read from their stored shards.

    Returns:
        The page, encoded as UTF-8. It has no images if the run made no augmentations.
    """
    if results.augmentation is None:
        return render_template("gallery.html", sections=[], config=results.config)
    candidates = results.augmentation.candidates
    stored_size = results.config.faces.size
    sections = []
    for lower_quantile, upper_quantile in _GALLERY_QUANTILE_RANGES:
        is_in_range = candidates["quantile"].between(
            lower_quantile, upper_quantile, inclusive="left"
        )
        example_count = min(_GALLERY_EXAMPLES_PER_RANGE, int(is_in_range.sum()))
        rows = candidates[is_in_range].sample(example_count, random_state=0)
        original_uris = _load_face_data_uris(assign_identity_recipe(rows), stored_size)
        augmented_uris = _load_face_data_uris(rows, stored_size)
        examples = zip(original_uris, augmented_uris, rows.to_dict("records"), strict=True)
        sections.append((lower_quantile, upper_quantile, list(examples)))
    return render_template("gallery.html", sections=sections, config=results.config)


def _format_age_coverage(results: RunResults) -> str | None:
    if results.adaptation is None:
        return None
    return format_age_coverage(results.adaptation.covered_ages, results.config.evaluation.legal_age)


def _get_image_counts_by_step(results: RunResults, metrics: RunMetrics) -> dict[str, int]:
    """Return the number of images that remain after each pipeline step, by display label."""
    dataset_summary = metrics["data"]
    unique_label = "Without copies or seen faces" if results.adaptation else "Without copies"
    image_counts = {
        "Listed": dataset_summary["images"],
        "With one face and an age": results.manifest["copy_set"].count(),
        unique_label: dataset_summary["statuses"]["ok"],
        "Training split": dataset_summary["splits"]["train"],
    }
    for model_name, label in (("curated", "Curated"), ("augmented", "Curated and augmented")):
        if model_name in results.training_image_counts:
            image_counts[label] = results.training_image_counts[model_name]
    return image_counts


def _plot_training_ages(results: RunResults) -> dict[str, str]:
    """Return an age histogram for each group column, or for `source` if there is none."""
    train_rows = results.get_split_rows("train")
    if results.curation:
        rows_by_title = {
            "Before curation": train_rows,
            "After curation": results.curation.selected_rows,
        }
    else:
        rows_by_title = {"Training split": train_rows}
    columns = results.groups.columns or ["source"]
    return {column: plot_age_histograms(rows_by_title, column) for column in columns}


def _plot_augmentation_scores(augmentation: AugmentationResult) -> str:
    candidates = augmentation.candidates
    scores_by_label = {
        "Curated training faces": augmentation.training_scores,
        "Candidates": candidates["llr"],
        "Selected": candidates.loc[candidates["selected"], "llr"],
    }
    return plot_score_histograms(scores_by_label)


def _load_face_data_uris(rows: pd.DataFrame, stored_size: int) -> list[str]:
    """Load each row's face, apply its recipe, and encode it as a JPEG data URI."""
    records = rows[IMAGE_LOADING_COLUMNS].to_records(index=False)
    faces = load_faces(records, stored_size, _GALLERY_IMAGE_SIZE)
    return [
        "data:image/jpeg;base64," + base64.b64encode(encode_face(face)).decode() for face in faces
    ]

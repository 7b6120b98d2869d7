"""Format the summary that a run logs when it finishes."""

from collections.abc import Iterator

import pandas as pd

from agefair_ray.evaluation.caveats import format_age_coverage, format_subject_caveat
from agefair_ray.evaluation.schema import ModelMetrics, RunMetrics
from agefair_ray.reporting.audit_text import format_age_check, format_verdict
from agefair_ray.reporting.source_tables import build_source_tables
from agefair_ray.reporting.templating import format_number, format_with_chance_level
from agefair_ray.storage.output_directory import OutputDirectory

_MAX_FINDING_COUNT = 3


def format_run_summary(metrics: RunMetrics, output_directory: OutputDirectory) -> str:
    """Format the model comparison, the caveats, the verdict, the results by source and the paths.

    Args:
        metrics: The run's `metrics.json`.
        output_directory: The directory that holds the model and the report.

    Returns:
        Text for the terminal, starting with a blank line.
    """
    audit = metrics["test"]
    selection = metrics["selection"]
    title = f"On {audit['n']:,} test images"
    if metrics["synthetic"]:
        title += ", all synthetic: this says nothing about real faces"
    model_table = pd.DataFrame(
        {model_name: _format_model_cells(model) for model_name, model in metrics["models"].items()}
    )
    lines = [
        "",
        f"{title}:",
        model_table.to_string(),
        *_iter_caveats(metrics),
        "",
        f"Saved {selection['model']}, by the rule {selection['rule']}. {selection['reason']}",
        "",
        format_verdict(audit["verdict"], _MAX_FINDING_COUNT),
        "",
        format_age_check(audit),
        "",
        *_iter_source_table_lines(metrics),
        f"Model: {output_directory.get_path('model')}",
        f"Report: {output_directory.get_path('report.html')}",
    ]
    return "\n".join(lines)


def _format_model_cells(model_metrics: ModelMetrics) -> dict[str, str]:
    cells = {
        "training images": f"{model_metrics['training_images']:,}",
        "MAE": format_number(model_metrics["test"]["mae"]),
    }
    for column, attribute_metrics in model_metrics["test"]["attributes"].items():
        cells[f"{column} fairness score (chance)"] = format_with_chance_level(
            attribute_metrics["fairness_score"],
            attribute_metrics["fairness_score_chance"],
            decimal_places=0,
        )
        cells[f"{column} gap (chance)"] = format_with_chance_level(
            attribute_metrics["gap"], attribute_metrics["gap_chance"], decimal_places=2
        )
    return cells


def _iter_source_table_lines(metrics: RunMetrics) -> Iterator[str]:
    for table in build_source_tables(metrics):
        yield from (f"{table.title}:", table.cells.to_string(), *table.notes, "")


def _iter_caveats(metrics: RunMetrics) -> Iterator[str]:
    if adaptation := metrics["adaptation"]:
        legal_age = metrics["test"]["settings"]["legal_age"]
        yield format_age_coverage(adaptation["covered_ages"], legal_age)
    for column, labels in metrics["groups_too_small_to_compare"].items():
        if labels:
            yield f"Too small to take part in these {column} metrics: {'; '.join(labels)}."
    if overlap_count := metrics["test_images_seen_in_pretraining"]:
        yield f"The model that training started from has seen {overlap_count:,} of the test images."
    if subject_caveat := format_subject_caveat(metrics["data"]):
        yield subject_caveat
    curation = metrics["curation"]
    if curation and curation["unknown_images"]:
        yield (
            f"{curation['unknown_images']:,} training images lack a group label, and were curated "
            "as one pool. Test images without one count toward the MAE, and not toward that "
            "attribute."
        )
    if band_accuracy := metrics["test"]["age_bands"]:
        yield (
            f"Of {band_accuracy['n']:,} test images with only an age band, the saved model puts "
            f"{band_accuracy['share']:.0%} in it."
        )

"""The tables of results by source, which the report, the model card and the terminal share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from agefair_ray.evaluation.formatting import format_percent
from agefair_ray.evaluation.schema import RunMetrics, SourceMetrics
from agefair_ray.reporting.templating import format_number, format_with_chance_level

_UNDEFINED_CELL = "n/a"


@dataclass(frozen=True)
class SourceTable:
    """A formatted table with a row for each metric and a column for each source.

    Attributes:
        title: The table's caption.
        cells: The text of each cell. The index holds the metrics' labels.
        notes: Sentences that qualify the table.
    """

    title: str
    cells: pd.DataFrame
    notes: list[str]


def build_source_tables(metrics: RunMetrics) -> list[SourceTable]:
    """Format `test_by_source` and `external_tests`.

    Args:
        metrics: The run's `metrics.json`.

    Returns:
        A table of the test split if it has several sources, and one of any external test sets.
    """
    tables, saved_model_name = [], metrics["selection"]["model"]
    if len(sources := metrics["test_by_source"]) > 1:
        cells = _format_cells(sources, saved_model_name)
        tables.append(SourceTable("Test split, by source", cells, list(_iter_notes(sources))))
    if test_sets := metrics["external_tests"]:
        notes = [
            f"Excluded from {name}: "
            + ", ".join(f"{count:,} {status}" for status, count in test_set["excluded"].items())
            + "."
            for name, test_set in test_sets.items()
            if test_set["excluded"]
        ]
        cells = _format_cells(test_sets, saved_model_name)
        tables.append(SourceTable("External test sets", cells, [*notes, *_iter_notes(test_sets)]))
    return tables


def _format_cells(sources: Mapping[str, SourceMetrics], saved_model_name: str) -> pd.DataFrame:
    group_columns = list(
        dict.fromkeys(column for source in sources.values() for column in source["attributes"])
    )
    cells = pd.DataFrame(
        {
            name: _format_source_cells(source, group_columns, saved_model_name)
            for name, source in sources.items()
        }
    )
    return cells[(cells != _UNDEFINED_CELL).any(axis="columns")]


def _format_source_cells(
    source: SourceMetrics, group_columns: list[str], saved_model_name: str
) -> dict[str, str]:
    models_by_label = {
        f"{name} (saved)" if name == saved_model_name else name: model
        for name, model in source["models"].items()
    }
    bands, intervals = source["age_bands"], source["intervals"]
    cells = {"Images": f"{source['n'] + (bands['n'] if bands else 0):,}"}
    for label, model in models_by_label.items():
        cells[f"MAE, {label}"] = format_number(model["mae"])
    for column in group_columns:
        for label, model in models_by_label.items():
            attribute = model["attributes"].get(column)
            cells[f"{column} gap (chance), {label}"] = (
                format_with_chance_level(attribute["gap"], attribute["gap_chance"], 2)
                if attribute and attribute["gap"] is not None
                else _UNDEFINED_CELL
            )
    minors, pass_rate = intervals["minors"], source["age_checks"]["oldest_minors_passed"]
    coverage_label = f"{intervals['nominal_coverage']:.0%} interval coverage"
    pass_label = f"Ages {pass_rate['ages']} passed as {source['settings']['challenge_age']:g}+"
    return cells | {
        "In the right age band": _format_rate(bands["share"], bands["n"])
        if bands
        else _UNDEFINED_CELL,
        coverage_label: format_percent(intervals["coverage"]),
        f"{coverage_label}, minors": _format_rate(minors["coverage"], minors["n"]),
        pass_label: _format_rate(pass_rate["share"], pass_rate["n"]),
        "Verdict": source["verdict"]["status"],
    }


def _format_rate(fraction: float | None, image_count: int) -> str:
    return f"{format_percent(fraction)} of {image_count:,}" if image_count else _UNDEFINED_CELL


def _iter_notes(sources: Mapping[str, SourceMetrics]) -> Iterator[str]:
    for name, source in sources.items():
        for column, labels in source["groups_too_small_to_compare"].items():
            if labels:
                yield f"Too small to take part in the {column} gap of {name}: {'; '.join(labels)}."
        if overlap_count := source["seen_in_training"]:
            yield (
                f"The model that training started from has seen {overlap_count:,} images of "
                f"{name}, so its results are too optimistic."
            )

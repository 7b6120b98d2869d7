"""Convert a sweep's results to data frames for CSV files, and to text for display."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from agefair_ray.reporting.templating import format_number
from agefair_ray.sweeps.aggregation import (
    VERDICT_BEYOND_NOISE,
    VERDICT_NEEDS_MORE_SEEDS,
    VERDICT_WITHIN_NOISE,
)
from agefair_ray.sweeps.columns import format_column_header
from agefair_ray.sweeps.result_schema import SweepTable, TableCell, TrialSummary

_VERDICT_SYMBOLS = {
    VERDICT_WITHIN_NOISE: "≈",
    VERDICT_BEYOND_NOISE: "†",
    VERDICT_NEEDS_MORE_SEEDS: "?",
}
_CSV_SUFFIX_BY_CELL_KEY = {
    "mean": "",
    "sd": " sd",
    "seeds": " seeds",
    "chance": " chance",
    "difference": " difference",
    "margin": " margin",
    "verdict": " verdict",
    "paper": " paper, on other data",
}
_TRIAL_CSV_KEYS = ("status", "reason", "seed", "training_images")


@dataclass(frozen=True)
class FormattedTable:
    """A result table as text, for Markdown, the HTML report and the terminal.

    Attributes:
        title: The table's title.
        label_column_count: The number of leading columns that hold axis labels.
        headers: The column headers.
        rows: The text of each cell, by row.
        notes: The explanation of the notation, followed by the table's `note`.
    """

    title: str
    label_column_count: int
    headers: list[str]
    rows: list[tuple[str, ...]]
    notes: str


def convert_table_to_dataframe(table: SweepTable) -> pd.DataFrame:
    """Flatten a result table for `tables/NAME.csv`.

    Args:
        table: One of the tables of `build_sweep_tables`.

    Returns:
        The axis labels, `status`, `on_front` in a search, and one column for each key of each
        cell. Columns without any value are dropped, except the means.
    """
    records = []
    for row in table["rows"]:
        record: dict[str, Any] = {**row["labels"], "status": row["status"]}
        if "on_front" in row:
            record["on_front"] = row["on_front"]
        for column, cell in row["cells"].items():
            for key, suffix in _CSV_SUFFIX_BY_CELL_KEY.items():
                record[column + suffix] = cell.get(key)
        records.append(record)
    frame = pd.DataFrame(records)
    return frame.loc[:, frame.notna().any() | frame.columns.isin(table["columns"])]


def convert_trials_to_dataframe(trials: Mapping[str, TrialSummary]) -> pd.DataFrame:
    """Flatten the trial summaries for `trials.csv`.

    Args:
        trials: The `trials` of a sweep's `metrics.json`.

    Returns:
        One row per trial, with its name, status, overrides and metrics.
    """
    records = [
        {
            "trial": trial_name,
            **{key: trial.get(key) for key in _TRIAL_CSV_KEYS},
            **{key: str(value) for key, value in trial["settings"].items()},
        }
        for trial_name, trial in trials.items()
    ]
    metrics = pd.DataFrame([trial["figures"] for trial in trials.values()])
    return pd.DataFrame(records).join(metrics)


def format_sweep_table(table: SweepTable, seed_count: int) -> FormattedTable:
    """Format a result table for display.

    Args:
        table: One of the tables of `build_sweep_tables`.
        seed_count: The sweep's number of seeds. A cell with fewer states its own count.

    Returns:
        The headers, the text of the cells, and the notes.
    """
    display_columns = list(_iter_display_columns(table, seed_count))
    return FormattedTable(
        title=table["title"],
        label_column_count=len(table["rows"][0]["labels"]),
        headers=[header for header, _ in display_columns],
        rows=list(zip(*(cell_texts for _, cell_texts in display_columns), strict=True)),
        notes=" ".join(_iter_notes(table, seed_count)),
    )


def _iter_display_columns(table: SweepTable, seed_count: int) -> Iterator[tuple[str, list[str]]]:
    """Yield each column's header and the text of its cells."""
    rows = table["rows"]
    for axis_name in rows[0]["labels"]:
        yield axis_name, [row["labels"][axis_name] for row in rows]
    if any(row["status"] != "finished" for row in rows):
        yield "Trials", [row["status"] for row in rows]
    if "on_front" in rows[0]:
        yield "On the front", ["yes" if row["on_front"] else "" for row in rows]

    for column in table["columns"]:
        cells = [row["cells"][column] for row in rows]
        digits = 2 if column.endswith(("mae", "gap")) else 1
        cell_texts = [_format_cell(cell, digits, seed_count) for cell in cells]
        yield format_column_header(column), cell_texts
        paper_values = [cell["paper"] for cell in cells]
        if any(value is not None for value in paper_values):
            paper_texts = ["" if value is None else format_number(value) for value in paper_values]
            yield "Paper, on other data", paper_texts


def _iter_notes(table: SweepTable, seed_count: int) -> Iterator[str]:
    """Yield a sentence for each notation that the table uses, then the table's `note`."""
    cells = [cell for row in table["rows"] for cell in row["cells"].values()]
    verdicts = {cell["verdict"] for cell in cells}
    baseline = table["baseline"]
    if seed_count > 1:
        yield f"Means ± standard deviations over {seed_count} seeds."
    else:
        yield "One seed."
    if any(len(row["trials"]) > 1 for row in table["rows"]):
        yield "Each row is a mean over several models."
    if any(cell["chance"] is not None for cell in cells):
        yield "Chance levels are in brackets."
    if VERDICT_WITHIN_NOISE in verdicts:
        yield f"≈: within noise of the row {baseline}."
    if VERDICT_BEYOND_NOISE in verdicts:
        yield f"†: differs from the row {baseline} beyond noise."
    if VERDICT_NEEDS_MORE_SEEDS in verdicts:
        yield (
            f"?: differs from the row {baseline} by more than the test set's noise, but one seed "
            "cannot show that of training."
        )
    if any(cell["paper"] is not None for cell in cells):
        yield "The paper's values were measured on other data, and cannot be compared with these."
    if table["note"]:
        yield table["note"]


def _format_cell(cell: TableCell, digits: int, seed_count: int) -> str:
    text = format_number(cell["mean"], digits)
    if cell["sd"] is not None:
        text += f" ± {format_number(cell['sd'], digits)}"
    if cell["chance"] is not None:
        text += f" ({format_number(cell['chance'], digits)})"
    if 0 < cell["seeds"] < seed_count:
        text += f", {cell['seeds']} of {seed_count} seeds"
    if cell["verdict"] is not None:
        text += f" {_VERDICT_SYMBOLS[cell['verdict']]}"
    return text

"""Write the data audit as HTML, JSON and CSV, and format it for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.manifest import (
    OPTIONAL_MANIFEST_COLUMNS,
    drop_empty_optional_columns,
    get_labeled_columns,
    select_rows_with_exact_age,
)
from agefair_ray.data.summary import flag_split_leakage, summarize_dataset
from agefair_ray.data.summary_schema import DatasetSummary
from agefair_ray.evaluation.caveats import format_subject_caveat
from agefair_ray.reporting.run_plots import plot_age_histograms
from agefair_ray.reporting.templating import render_template
from agefair_ray.storage import filesystem
from agefair_ray.storage.manifest_columns import MANIFEST_COLUMNS
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.tables import write_table

FORMAT_VERSION = 1
_MAX_DISPLAYED_CONFLICTS = 50


class DataAuditResult(DatasetSummary):
    """The contents of `data_audit.json`: the keys of `DatasetSummary`, and a version.

    Attributes:
        format_version: The version of this schema.
    """

    format_version: int


def write_data_audit(
    manifest: pd.DataFrame,
    duplicates: pd.DataFrame,
    config: Config,
    output_directory: OutputDirectory,
) -> DataAuditResult:
    """Write `data_audit.csv`, `data_audit.html` and `data_audit.json`.

    Args:
        manifest: Every listed image, with duplicates marked.
        duplicates: The rows that belong to a duplicate set, with their original labels.
        config: The settings, whose `groups` are summarized.
        output_directory: The destination.

    Returns:
        The contents of `data_audit.json`.
    """
    group_columns = get_labeled_columns(manifest, config.groups)
    result: DataAuditResult = {
        "format_version": FORMAT_VERSION,
        **summarize_dataset(manifest, duplicates, group_columns),
    }
    valid_rows = select_rows_with_exact_age(manifest)
    page = render_template(
        "data_audit.html",
        summary=result,
        group_columns=group_columns,
        subject_caveat=format_subject_caveat(result),
        age_histograms={
            column: plot_age_histograms({"Usable": valid_rows}, column)
            for column in ["source", *group_columns]
        },
        label_conflicts=_select_label_conflicts(duplicates, group_columns),
    )
    table = _build_audit_table(manifest, duplicates, group_columns)
    write_table(table, output_directory.get_path("data_audit.csv"))
    filesystem.write_bytes(output_directory.get_path("data_audit.html"), page)
    filesystem.write_json(output_directory.get_path("data_audit.json"), result)
    return result


def format_data_audit(summary: DatasetSummary) -> str:
    """Format a data audit for the terminal.

    Args:
        summary: The result of `write_data_audit` or `summarize_dataset`.

    Returns:
        Tables of image counts by age and by status, then one line per finding.
    """
    paragraphs = [
        _format_count_table("Usable images by age", summary["ages_by"]),
        _format_count_table("All images by status", summary["statuses_by"]),
        "\n".join(_iter_finding_lines(summary)),
    ]
    return "\n\n".join(paragraphs)


def _select_label_conflicts(
    duplicates: pd.DataFrame, group_columns: Sequence[str]
) -> list[list[dict[str, Any]]]:
    """Return the rows of the first `_MAX_DISPLAYED_CONFLICTS` sets whose labels disagree."""
    label_counts = duplicates.groupby("copy_set")[["age", *group_columns]].nunique()
    conflicting_set_ids = label_counts.index[label_counts.gt(1).any(axis=1)]
    rows = duplicates[duplicates["copy_set"].isin(conflicting_set_ids[:_MAX_DISPLAYED_CONFLICTS])]
    file_names = rows["path"].str.replace(".*/", "", regex=True)
    return [
        set_rows.fillna("").to_dict("records")
        for _, set_rows in rows.assign(path=file_names).groupby("copy_set")
    ]


def _build_audit_table(
    manifest: pd.DataFrame, duplicates: pd.DataFrame, group_columns: list[str]
) -> pd.DataFrame:
    columns = [*MANIFEST_COLUMNS, *group_columns, *OPTIONAL_MANIFEST_COLUMNS, "copy_set"]
    table = manifest[list(dict.fromkeys(columns))]
    table = table.assign(leaks=flag_split_leakage(manifest)["subject"])
    # Show each duplicate's original labels, instead of those that deduplication resolved.
    table.loc[duplicates.index, group_columns] = duplicates[group_columns]
    return drop_empty_optional_columns(table)


def _format_count_table(
    title: str, counts_by_column: Mapping[str, Mapping[str, Mapping[str, int]]]
) -> str:
    counts_by_row = {
        f"{column}: {label}": counts
        for column, counts_by_label in counts_by_column.items()
        for label, counts in counts_by_label.items()
    }
    return f"{title}\n{pd.DataFrame(counts_by_row).T.fillna(0).astype(int).to_string()}"


def _iter_finding_lines(summary: DatasetSummary) -> Iterator[str]:
    empty_cell_count = sum(len(ages) for ages in summary["empty_cells"].values())
    yield f"Empty cells of age and group: {empty_cell_count:,}."

    duplicates = summary["copies"]
    yield (
        f"Sets of copies: {duplicates['sets']:,}, of {duplicates['images']:,} images; "
        f"{duplicates['sets_of_identical_files']:,} sets of identical files."
    )
    conflict_counts = ", ".join(
        f"{set_count:,} on {column}"
        for column, set_count in duplicates["sets_that_disagree"].items()
    )
    yield f"Sets whose labels disagree: {conflict_counts}."

    for column, unlabeled_count in summary["unknown"].items():
        if unlabeled_count:
            yield f"No {column}: {unlabeled_count:,} usable images."
    if summary["age_band_only"]:
        yield f"Only an age band: {summary['age_band_only']:,} usable images."

    for split, leakage in (summary["published_leaks"] or {}).items():
        line = (
            f"Given split {split}: of {leakage['images']:,} images, "
            f"{leakage['with_a_copy_elsewhere']:,} have a copy in another"
        )
        if summary["subjects"]["known"]:
            leaked_count = leakage["with_a_copy_or_subject_elsewhere"]
            line += f", and {leaked_count:,} a copy or a known subject"
        yield f"{line}."
    if caveat := format_subject_caveat(summary):
        yield caveat

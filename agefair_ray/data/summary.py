"""Dataset statistics for the data audit, computed from the manifest without a model."""

from collections.abc import Sequence

import pandas as pd

from agefair_ray.data.labels.ages import floor_ages, format_decade, get_decade_indices
from agefair_ray.data.labels.groups import join_group_labels
from agefair_ray.data.manifest import select_rows_with_exact_age, select_valid_rows
from agefair_ray.data.splits import assign_split_group_ids
from agefair_ray.data.summary_schema import (
    DatasetSummary,
    DuplicateSummary,
    SplitLeakageSummary,
    SubjectSummary,
)


def summarize_dataset(
    manifest: pd.DataFrame, duplicates: pd.DataFrame, groups: Sequence[str]
) -> DatasetSummary:
    """Count a manifest's rows by status, age, group, near-duplicate cluster and subject.

    Args:
        manifest: The manifest that `mark_duplicates` returns.
        duplicates: The table of duplicates that `mark_duplicates` returns.
        groups: The names of the group columns.

    Returns:
        The JSON-serializable statistics. Counts by age include only valid rows.
    """
    valid_rows = select_valid_rows(manifest)
    exact_age_rows = select_rows_with_exact_age(manifest)
    label_columns = ["source", *groups]
    return {
        "images": len(manifest),
        "statuses": manifest["status"].value_counts().to_dict(),
        "statuses_by": {column: _count_statuses(manifest, column) for column in label_columns},
        "ages_by": {column: _count_by_decade(exact_age_rows, column) for column in label_columns},
        "unknown": {column: int(valid_rows[column].isna().sum()) for column in groups},
        "age_band_only": len(valid_rows) - len(exact_age_rows),
        "empty_cells": _find_missing_ages(exact_age_rows, groups),
        "copies": _summarize_duplicates(duplicates, groups),
        "subjects": _summarize_subjects(valid_rows),
        "published_leaks": _summarize_split_leakage(manifest),
    }


def flag_split_leakage(manifest: pd.DataFrame) -> pd.DataFrame:
    """Flag the rows whose image or subject occurs in more than one published split.

    Args:
        manifest: Rows with the columns `published_split`, `copy_set` and `subject`.

    Returns:
        Boolean columns on the index of `manifest`: `image` for leakage within a near-duplicate
        cluster, and `subject` for leakage within a split group.

    Example:
        >>> rows = {"copy_set": ["a", "b"], "subject": "ann", "published_split": ["train", "test"]}
        >>> flag_split_leakage(pd.DataFrame(rows)).to_dict("list")
        {'image': [False, False], 'subject': [True, True]}
    """
    splits = manifest["published_split"]
    keys = {"image": manifest["copy_set"], "subject": assign_split_group_ids(manifest)}
    return pd.DataFrame(
        {kind: splits.groupby(key).transform("nunique") > 1 for kind, key in keys.items()}
    )


def _count_statuses(manifest: pd.DataFrame, column: str) -> dict[str, dict[str, int]]:
    return {
        label: statuses.value_counts().to_dict()
        for label, statuses in manifest["status"].groupby(manifest[column])
    }


def _count_by_decade(rows: pd.DataFrame, column: str) -> dict[str, dict[str, int]]:
    table = pd.crosstab(rows[column], pd.Series(get_decade_indices(rows["age"]), index=rows.index))
    return dict(table.rename(columns=format_decade).to_dict("index"))


def _find_missing_ages(rows: pd.DataFrame, groups: Sequence[str]) -> dict[str, list[int]]:
    """Return, for each joint group, the ages within the range of `rows` at which it has no row."""
    if rows.empty:
        return {}
    ages = pd.Series(floor_ages(rows["age"]), index=rows.index)
    age_range = set(range(ages.min(), ages.max() + 1))
    return {
        label: sorted(age_range - set(group_ages))
        for label, group_ages in ages.groupby(join_group_labels(rows, groups))
    }


def _summarize_duplicates(duplicates: pd.DataFrame, groups: Sequence[str]) -> DuplicateSummary:
    label_counts = duplicates.groupby("copy_set")[["age", *groups]].nunique()
    return {
        "sets": len(label_counts),
        "images": len(duplicates),
        "sets_of_identical_files": int((duplicates["face_id"].value_counts() > 1).sum()),
        "sets_that_disagree": {
            column: int((label_counts[column] > 1).sum()) for column in label_counts
        },
    }


def _summarize_subjects(rows: pd.DataFrame) -> SubjectSummary:
    """Count subject IDs. Splits and leakage checks can identify a person only by that ID."""
    is_unknown = rows["subject"].isna()
    return {
        "known": rows["subject"].nunique(),
        "images_without_subject": int(is_unknown.sum()),
        "images_without_subject_by_source": rows.loc[is_unknown, "source"].value_counts().to_dict(),
        "sources_with_subjects": rows.loc[~is_unknown, "source"].nunique(),
    }


def _summarize_split_leakage(manifest: pd.DataFrame) -> dict[str, SplitLeakageSummary] | None:
    splits = manifest["published_split"]
    if splits.isna().all():
        return None
    return {
        split: {
            "images": len(flags),
            "with_a_copy_elsewhere": int(flags["image"].sum()),
            "with_a_copy_or_subject_elsewhere": int(flags["subject"].sum()),
        }
        for split, flags in flag_split_leakage(manifest).groupby(splits)
    }

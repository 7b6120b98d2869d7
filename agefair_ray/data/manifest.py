"""Construction of the manifest and queries on its rows. `manifest_schema` declares its columns."""

from collections.abc import Collection, Sequence

import pandas as pd

from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.data.labels.groups import (
    LabelVocabulary,
    map_label_synonyms,
    normalize_group_labels,
)
from agefair_ray.errors import UserError
from agefair_ray.storage.manifest_columns import MANIFEST_COLUMNS, STANDARD_GROUP_COLUMNS

STATUS_OK = "ok"
AGE_BAND_COLUMNS = ["age_band_low", "age_band_high"]
"""Inclusive bounds in integer years, for a row whose exact `age` is unknown."""
OPTIONAL_MANIFEST_COLUMNS = [*AGE_BAND_COLUMNS, "published_split"]


def make_manifest(
    rows: pd.DataFrame, source: str, groups: Sequence[str], vocabulary: LabelVocabulary
) -> pd.DataFrame:
    """Convert a reader's rows to a manifest with typed columns, normalized labels and statuses.

    Args:
        rows: A reader's output. Missing columns become null, and undeclared ones are dropped.
        source: The source name for rows that have none.
        groups: The group columns to include in addition to the standard ones.
        vocabulary: The user's label renames, by column.

    Returns:
        The manifest, with a new range index. Rows without an age in [0, 101) are excluded.

    Example:
        >>> rows = pd.DataFrame({"path": ["a.jpg", "b.jpg"], "age": [30, 130], "gender": "F"})
        >>> make_manifest(rows, "photos", [], {})[["gender", "status"]].to_numpy().tolist()
        [['female', 'ok'], ['female', 'age_out_of_range']]
    """
    group_columns = list(dict.fromkeys([*STANDARD_GROUP_COLUMNS, *groups]))
    manifest = rows.reindex(
        columns=list(dict.fromkeys([*MANIFEST_COLUMNS, *group_columns, *OPTIONAL_MANIFEST_COLUMNS]))
    )
    dtypes = dict.fromkeys(manifest, "str") | dict.fromkeys(["age", *AGE_BAND_COLUMNS], "float64")
    manifest = manifest.astype(dtypes).fillna({"source": source, "status": STATUS_OK})
    manifest = manifest.reset_index(drop=True).assign(
        subject=lambda table: table["subject"].str.normalize("NFC").str.lower()
    )
    for column in group_columns:
        manifest[column] = normalize_group_labels(column, manifest[column], vocabulary)
    splits = manifest["published_split"]
    manifest["published_split"] = map_label_synonyms("published_split", splits, vocabulary)
    min_ages = manifest["age"].fillna(manifest["age_band_low"])
    mark_excluded(manifest, min_ages.isna(), "no_age")
    mark_excluded(
        manifest, ~min_ages.between(0, AGE_CLASS_COUNT, inclusive="left"), "age_out_of_range"
    )
    return manifest


def drop_empty_optional_columns(manifest: pd.DataFrame) -> pd.DataFrame:
    """Drop `published_split` and the age band columns if no row has a value in them.

    Args:
        manifest: A manifest with every column of `OPTIONAL_MANIFEST_COLUMNS`.

    Returns:
        A new table without the empty optional columns.

    Example:
        >>> manifest = make_manifest(pd.DataFrame({"path": ["a.jpg"], "age": [30]}), "x", [], {})
        >>> list(drop_empty_optional_columns(manifest)) == MANIFEST_COLUMNS
        True
    """
    empty_columns = []
    if manifest["published_split"].isna().all():
        empty_columns.append("published_split")
    if manifest["age_band_low"].isna().all():
        empty_columns.extend(AGE_BAND_COLUMNS)
    return manifest.drop(columns=empty_columns)


def mark_excluded(manifest: pd.DataFrame, mask: pd.Series, status: str) -> None:
    """Set `status` in place on the valid rows that `mask` selects. Excluded rows are unchanged.

    Args:
        manifest: The manifest to modify.
        mask: Booleans on the index of `manifest`.
        status: The reason for exclusion, as declared in `manifest_schema`.

    Example:
        >>> manifest = pd.DataFrame({"status": ["ok", "no_age"]})
        >>> mark_excluded(manifest, pd.Series([True, True]), "missing_file")
        >>> manifest["status"].tolist()
        ['missing_file', 'no_age']
    """
    manifest.loc[mask & (manifest["status"] == STATUS_OK), "status"] = status


def select_valid_rows(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `manifest` whose status is `ok`."""
    return manifest[manifest["status"] == STATUS_OK]


def select_rows_with_exact_age(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the valid rows of `manifest`, without those that have only an age band."""
    return select_valid_rows(manifest).dropna(subset="age")


def format_status_counts(manifest: pd.DataFrame) -> str:
    """Format the row count of each status, in descending order.

    Args:
        manifest: Rows with a `status` column.

    Returns:
        A comma-separated list.

    Example:
        >>> format_status_counts(pd.DataFrame({"status": ["copy", "ok", "ok"]}))
        '2 ok, 1 copy'
    """
    counts = manifest["status"].value_counts()
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def get_labeled_columns(rows: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return the columns that have at least one non-null label.

    Args:
        rows: A table with all of `columns`.
        columns: The group columns to test.

    Returns:
        A subset of `columns`, in the same order.

    Example:
        >>> get_labeled_columns(pd.DataFrame({"a": ["x"], "b": [None]}), ["a", "b"])
        ['a']
    """
    return [column for column in columns if rows[column].notna().any()]


def check_groups_labeled(manifest: pd.DataFrame, groups: Sequence[str], location: str) -> None:
    """Check that each requested group column has at least one label.

    Args:
        manifest: The manifest of one source.
        groups: The requested group columns.
        location: The source's path or URI, for the error message.

    Raises:
        UserError: A column in `groups` is entirely null.
    """
    labeled_columns = get_labeled_columns(manifest, groups)
    if unlabeled_columns := [column for column in groups if column not in labeled_columns]:
        raise UserError(
            f"{location} has no labels in a column {' or '.join(map(repr, unlabeled_columns))}. "
            "Check --group, or name the column that holds it, as in "
            f"--column {unlabeled_columns[0]}=COLUMN."
        )


def check_group_names(groups: Sequence[str], reserved_names: Collection[str]) -> None:
    """Check that no group name collides with a column that agefair writes.

    Args:
        groups: The configured group names.
        reserved_names: Column names to reject in addition to those of a scanned manifest.

    Raises:
        UserError: A name in `groups`, other than `gender` and `ethnicity`, is reserved.

    Example:
        >>> check_group_names(["gender", "weight"], ["weight"])
        Traceback (most recent call last):
        agefair_ray.errors.UserError: A group cannot be called weight, ...
    """
    column_names = {*MANIFEST_COLUMNS, *OPTIONAL_MANIFEST_COLUMNS, *reserved_names}
    collisions = column_names.intersection(groups).difference(STANDARD_GROUP_COLUMNS)
    if collisions:
        name = min(collisions)
        raise UserError(
            f"A group cannot be called {name}, because that column name is reserved. "
            f"Call it {name}_group, and map it to your column with --column {name}_group={name}."
        )

"""Label tables in the directory of a dataset whose file names encode labels too."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.config.schema import DataSource
from agefair_ray.data.labels.column_aliases import resolve_column_aliases
from agefair_ray.data.labels.groups import normalize_group_labels
from agefair_ray.data.readers.filename_ages import drop_numeric_group_columns
from agefair_ray.data.readers.filenames import normalize_subject_ids
from agefair_ray.data.readers.source_files import FileListing, get_parent_directory
from agefair_ray.data.readers.user_table import read_user_table
from agefair_ray.errors import UserError
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS, is_manifest
from agefair_ray.storage.paths import get_filename_keys, normalize_path, resolve_relative_paths
from agefair_ray.storage.table_formats.header import ColumnRequest
from agefair_ray.storage.tables import MissingColumnError, read_raw_table, read_table

logger = logging.getLogger(__name__)

# These mark the tables that `run`, `inspect`, `augment` and `predict` write.
_OUTPUT_COLUMNS = ["copy_set", "llr"]
_LABEL_TEXT_FILE_PATTERN = r"[^/]*label[^/]*\.txt"
_SAMPLE_ROW_COUNT = 1000


def merge_sidecar_tables(
    filename_labels: pd.DataFrame, listing: FileListing, source: DataSource, groups: Sequence[str]
) -> pd.DataFrame:
    """Fill the labels that the file names lack from the label tables in the same source.

    Tables that agefair wrote, other than manifests, are skipped. So are unreadable tables and
    columns that contradict the file names, with a warning.

    Args:
        filename_labels: The rows that `FilenameFormat.parse_labels` returns.
        listing: The files of the source.
        source: The source's settings.
        groups: The group columns to read in addition to the standard ones.

    Returns:
        `filename_labels` with its nulls filled. A row that gains an age is no longer excluded.

    Raises:
        UserError: The tables have conflicting labels for one image.
    """
    columns = list(
        dict.fromkeys(["age", *STANDARD_GROUP_COLUMNS, "subject", "published_split", *groups])
    )
    tables = {}
    for file in [
        *listing.table_files,
        *(match.string for match in listing.match_non_image_files(_LABEL_TEXT_FILE_PATTERN)),
    ]:
        try:
            rows = _read_sidecar_table(file, filename_labels, source, [*groups, *_OUTPUT_COLUMNS])
        except MissingColumnError:
            logger.warning(
                "%s is not used, because it has no labels by file name or by subject.", file
            )
            continue
        except UserError as error:
            logger.warning(
                "%s is not used as a label table. If it is one, give it directly: %s", file, error
            )
            continue
        if any(column in rows and column not in groups for column in _OUTPUT_COLUMNS):
            continue
        labels = _match_labels(file, rows, filename_labels, columns)
        if not labels.empty:
            tables[file] = labels
    if not tables:
        return filename_labels
    logger.info("Labels that the file names lack are read from %s.", ", ".join(tables))
    merged = filename_labels.combine_first(_combine_tables(tables, filename_labels["path"]))
    return merged.assign(status=filename_labels["status"].mask(merged["age"].notna()))


def _read_sidecar_table(
    file: str, filename_labels: pd.DataFrame, source: DataSource, groups: Sequence[str]
) -> pd.DataFrame:
    """Read a table that is keyed by a path column of any name, or else by subject."""
    try:
        return read_user_table(file, source, groups, require_age=False)
    except MissingColumnError:
        label_aliases = resolve_column_aliases(
            ["age", *STANDARD_GROUP_COLUMNS, "published_split", *groups], {}
        )
    required_aliases = {
        "labels": [alias for aliases in label_aliases.values() for alias in aliases]
    }
    if path_column := _find_path_column(file, required_aliases, filename_labels["path"]):
        source = source.model_copy(update={"columns": {"path": path_column}})
        return read_user_table(file, source, groups, require_age=False)
    # A subject's age and split may differ between images.
    optional_aliases = resolve_column_aliases([*STANDARD_GROUP_COLUMNS, *groups], {})
    rows = read_table(file, resolve_column_aliases(["subject"], {}), optional_aliases).dropna(
        subset="subject"
    )
    images = filename_labels.reindex(columns=["path", "subject"]).astype("str").dropna()
    rows, images = (
        table.assign(subject=normalize_subject_ids(table["subject"]).astype("str").str.lstrip("0"))
        for table in (rows, images)
    )
    rows = rows.drop_duplicates().merge(images, on="subject").drop(columns="subject")
    if rows.empty:
        raise MissingColumnError(f"No subject in {file} matches a file name.")
    return rows


def _find_path_column(
    file: str, required_aliases: dict[str, list[str]], image_paths: pd.Series
) -> str | None:
    """Return the column with the most file names of `image_paths`, or None if none has any."""
    column_names = read_raw_table(ColumnRequest(file, required_aliases, {})).header.column_names
    candidates = {
        column: [column] for column in column_names if column and column_names.count(column) == 1
    }
    cells = read_table(file, required_aliases, candidates)
    keys = get_filename_keys(image_paths)
    match_counts = {}
    for column in cells.columns.intersection(list(candidates)):
        values = cells[column].iloc[:: max(1, len(cells) // _SAMPLE_ROW_COUNT)].dropna()
        paths = resolve_relative_paths(values, get_parent_directory(file))
        match_counts[column] = int(get_filename_keys(paths).isin(keys).sum())
    if not any(match_counts.values()):
        return None
    return max(match_counts, key=lambda column: match_counts[column])


def _match_labels(
    file: str, rows: pd.DataFrame, filename_labels: pd.DataFrame, columns: Sequence[str]
) -> pd.DataFrame:
    """Return the labels in `rows` that `filename_labels` lacks, on the index of the latter.

    A column that contradicts the file names may be a model's output, so none of it is used. If
    most ages contradict them, the entire table is ignored.
    """
    rows = rows.dropna(subset="path")
    indices = _find_image_indices(rows["path"], filename_labels["path"])
    if unmatched_count := int((indices < 0).sum()):
        logger.warning(f"{unmatched_count:,} of the {len(rows):,} rows in {file} match no image.")
    labels = drop_numeric_group_columns(rows, filename_labels)
    labels = labels[labels.columns.intersection(columns)].set_axis(indices)[indices >= 0]
    expected_labels = filename_labels.reindex(index=labels.index, columns=labels.columns)
    # A table may number subjects differently, and a `vocabulary` may rename a manifest's labels.
    compared_columns = [] if is_manifest(rows.columns) else labels.columns.difference(["subject"])
    for column in compared_columns:
        is_different = _compare_labels(column, labels[column], expected_labels[column])
        if not is_different.any():
            continue
        is_table_ignored = column == "age" and is_different.mean() > 0.5
        logger.warning(
            f"{file} contradicts the {column} in {is_different.sum():,} of {len(is_different):,} "
            f"file names, so {'it' if is_table_ignored else 'that column'} is not used. "
            "Give the table itself to use its labels instead of the names'."
        )
        if is_table_ignored:
            return pd.DataFrame()
        labels[column] = np.nan
    return (
        labels.where(expected_labels.isna().to_numpy()).dropna(how="all").dropna(how="all", axis=1)
    )


def _compare_labels(column: str, labels: pd.Series, expected_labels: pd.Series) -> np.ndarray:
    """Return whether the labels differ, for each row in which both are known."""
    left, right = (
        np.floor(values) if column == "age" else normalize_group_labels(column, values)
        for values in (labels.reset_index(drop=True), expected_labels.reset_index(drop=True))
    )
    return np.asarray((left != right)[left.notna() & right.notna()])


def _find_image_indices(paths: pd.Series, image_paths: pd.Series) -> np.ndarray:
    """Return each path's index in `image_paths`, or -1, by the strictest key that matches any."""
    for get_keys in (_get_path_keys, _get_suffix_keys, get_filename_keys):
        keys = get_keys(image_paths).drop_duplicates(keep=False)
        indices = get_keys(paths).map(pd.Series(keys.index, index=keys))
        if indices.notna().any():
            break
    return np.asarray(indices.fillna(-1), dtype=int)


def _get_path_keys(paths: pd.Series) -> pd.Series:
    return paths.map(normalize_path).astype("str")


def _get_suffix_keys(paths: pd.Series) -> pd.Series:
    """Return the last three components, because AFAD repeats file names across directories."""
    return _get_path_keys(paths).str.replace(r"^.*/((?:[^/]*/){2}[^/]*)$", r"\1", regex=True)


def _combine_tables(tables: dict[str, pd.DataFrame], image_paths: pd.Series) -> pd.DataFrame:
    """Return one row for each image. Rows for the same image must not contradict each other."""
    labels = pd.concat(tables.values())
    normalized_labels = labels.assign(
        **{
            column: normalize_group_labels(column, labels[column])
            for column in labels
            if column != "age"
        }
    )
    conflicts = normalized_labels.groupby(level=0).nunique().gt(1).stack()
    if conflicts.any():
        index, column = conflicts.idxmax()
        files = [file for file, table in tables.items() if column in table and index in table.index]
        raise UserError(
            f"{image_paths[index]} has several values of {column} in {', '.join(files)}. Give one "
            "table with a row for each image, or move the tables out of the directory."
        )
    return labels.groupby(level=0).first()

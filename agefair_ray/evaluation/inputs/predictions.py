"""Read an audit's input: true ages, groups, and each system's predictions."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from agefair_ray.config.schema import Config, DataSource
from agefair_ray.data.labels.column_aliases import resolve_column_aliases
from agefair_ray.data.labels.groups import check_group_count, map_label_synonyms
from agefair_ray.data.manifest import (
    check_group_names,
    check_groups_labeled,
    get_labeled_columns,
    make_manifest,
)
from agefair_ray.data.readers.user_table import parse_age_columns
from agefair_ray.data.scanning import read_source
from agefair_ray.errors import UserError
from agefair_ray.evaluation.inputs.duplicate_rows import (
    RESAMPLING_ID_COLUMN,
    compute_resampling_ids,
    find_duplicate_rows,
    list_image_id_columns,
    mask_shared_subject_ids,
    select_primary_faces,
)
from agefair_ray.evaluation.inputs.extra_columns import (
    find_standard_group_columns,
    is_candidate_group_column,
    list_unread_columns,
    select_categorical_columns,
)
from agefair_ray.evaluation.inputs.prediction_cells import (
    MAX_TRUE_AGE,
    mask_sentinels,
    parse_booleans,
    parse_predicted_ages,
)
from agefair_ray.evaluation.inputs.vendors import is_vendor_response_path, read_vendor_responses
from agefair_ray.storage import filesystem
from agefair_ray.storage.path_matching import match_prediction_paths
from agefair_ray.storage.tables import (
    TABLE_SUFFIXES,
    MissingColumnError,
    TableSource,
    get_suffix,
    get_table_name,
    normalize_column_name,
    read_table,
)

logger = logging.getLogger(__name__)

_LABEL_COLUMNS = [
    "path",
    "age",
    "age_band_low",
    "age_band_high",
    "subject",
    "published_split",
    "status",
]
_PREDICTION_COLUMNS = [
    "predicted_age",
    "predicted_low",
    "predicted_high",
    "face_index",
    "seen_in_training",
]


@dataclass(frozen=True, kw_only=True)
class AuditInput:
    """The labels and predictions that an audit evaluates.

    Attributes:
        rows: One row per face, with the manifest's columns and `RESAMPLING_ID_COLUMN`.
        predictions_by_system: Predicted ages on the index of `rows`, null where a system gave none.
        training_overlap_counts: For each system, the number of rows marked `seen_in_training`.
        group_columns: The audited columns of `rows`.
        extra_columns: Other categorical columns, on the index of `rows`. Empty if the user set
            `groups`.
    """

    rows: pd.DataFrame
    predictions_by_system: dict[str, pd.Series]
    training_overlap_counts: dict[str, int]
    group_columns: list[str]
    extra_columns: dict[str, pd.Series]


def read_audit_input(
    predictions: Any,
    manifest: filesystem.PathOrUri | pd.DataFrame | None,
    config: Config,
    *,
    column_mapping: Mapping[str, str],
    prediction_columns: Sequence[str] = (),
    split: str | None = None,
) -> AuditInput:
    """Read the labels and the predictions, and align them row by row.

    Args:
        predictions: A DataFrame, a location, a sequence of locations, or a mapping from system
            names to DataFrames or locations.
        manifest: The source of the labels. If `None`, they come from the first predictions table.
        config: Supplies `groups` and `vocabulary`.
        column_mapping: The user's column name for each canonical name.
        prediction_columns: Columns of a single table, each evaluated as a separate system.
        split: If set, only the rows with this `published_split` are audited.

    Returns:
        The deduplicated labels, with each system's predictions on the same index.

    Raises:
        UserError: A table is invalid, lacks a required column or cannot be joined to the labels,
            or no row has a true age.

    Example:
        >>> table = pd.DataFrame({"age": [20], "pred": [23], "gender": ["f"]})
        >>> config = Config(groups=["gender"])
        >>> audit_input = read_audit_input(table, None, config, column_mapping={})
        >>> audit_input.predictions_by_system["predictions"].tolist()
        [23.0]
    """
    check_group_names(config.groups, _PREDICTION_COLUMNS)
    tables_by_system = _assign_system_names(predictions)
    column_mapping = {
        normalize_column_name(canonical_name): normalize_column_name(user_name)
        for canonical_name, user_name in column_mapping.items()
    }
    column_aliases = resolve_column_aliases(
        [*_LABEL_COLUMNS, *config.groups, *_PREDICTION_COLUMNS], column_mapping
    )
    first_table = next(iter(tables_by_system.values()))
    if manifest is None and isinstance(first_table, str) and is_vendor_response_path(first_table):
        raise UserError(f"{first_table} has no true ages. Give the labels with --manifest.")
    if prediction_columns and len(tables_by_system) > 1:
        raise UserError("--predicted names columns of one table. Give one table, or leave it out.")
    if manifest is None:  # many tools name their prediction column `age`
        prediction_names = {
            *map(normalize_column_name, prediction_columns),
            column_mapping.get("predicted_age"),
        }
        column_aliases["age"] = [
            alias for alias in column_aliases["age"] if alias not in prediction_names
        ]
    unread_column_names = _list_unread_column_names(
        [first_table, manifest], column_aliases, prediction_columns
    )
    extra_column_names = []
    if "groups" not in config.model_fields_set:
        extra_column_names = list(filter(is_candidate_group_column, unread_column_names))
    column_aliases = {
        "image_id": list_image_id_columns(unread_column_names),
        **{column_name: [column_name] for column_name in extra_column_names},
        **column_aliases,
    }

    if isinstance(manifest, str | os.PathLike):
        group_columns = [*config.groups, *extra_column_names]
        labels = _read_manifest_labels(manifest, group_columns, column_aliases, column_mapping)
    else:
        label_table = first_table if manifest is None else manifest
        labels = _read_labels(label_table, column_aliases, column_mapping)
    prediction_tables = {}
    if prediction_columns:
        for column_name in prediction_columns:
            overrides = {"predicted_age": [normalize_column_name(column_name)], "predicted_low": []}
            prediction_tables[column_name] = _read_predictions(
                first_table, column_aliases | overrides
            )
    else:
        has_predictions = "predicted_age" in labels or "predicted_low" in labels
        for system_name, table in tables_by_system.items():
            if manifest is None and has_predictions and table is first_table:
                prediction_tables[system_name] = _parse_predictions(table, labels)
            else:
                prediction_tables[system_name] = _read_predictions(table, column_aliases)

    column_renames = find_standard_group_columns(labels, extra_column_names)
    labels = labels.rename(columns=column_renames)
    extra_column_names = [
        column_name for column_name in extra_column_names if column_name not in column_renames
    ]
    rows = _select_audited_rows(labels, config, split)
    first_table_systems = list(prediction_columns) or [next(iter(prediction_tables))]
    for system_name, table in prediction_tables.items():
        if manifest is not None or system_name not in first_table_systems:
            table = _join_to_labels(system_name, table, labels)
        prediction_tables[system_name] = table.reindex(rows.index)
    if manifest is not None and "seen_in_training" in labels:  # it applies to every system
        is_overlapping = parse_booleans("The labels", labels["seen_in_training"]).loc[rows.index]
        for table in prediction_tables.values():
            table["seen_in_training"] = is_overlapping | _get_training_overlap_mask(table)
    extra_columns = labels.filter([*extra_column_names, "image_id"]).reindex(rows.index)
    first_predictions = next(iter(prediction_tables.values()))
    extra_columns = extra_columns.combine_first(first_predictions.filter(extra_column_names))
    group_columns = _select_group_columns(rows, config)
    return _build_audit_input(rows, prediction_tables, extra_columns, group_columns)


def _list_unread_column_names(
    tables: Sequence[Any],
    column_aliases: Mapping[str, list[str]],
    prediction_columns: Sequence[str],
) -> list[str]:
    """List the unrequested columns of those `tables` that are DataFrames or table files."""
    column_names = []
    for table in tables:
        if isinstance(table, str | os.PathLike):
            table = filesystem.resolve_uri(table)
            if is_vendor_response_path(table) or get_suffix(table) not in TABLE_SUFFIXES:
                continue
        if table is not None:
            column_names += list_unread_columns(table, column_aliases)
    return [
        column_name
        for column_name in dict.fromkeys(column_names)
        if column_name not in map(normalize_column_name, prediction_columns)
    ]


def _build_audit_input(
    rows: pd.DataFrame,
    prediction_tables: Mapping[str, pd.DataFrame],
    extra_columns: pd.DataFrame,
    group_columns: list[str],
) -> AuditInput:
    """Deduplicate tables that have the same index. `extra_columns` may include `image_id`."""
    true_ages = rows["age"].fillna(rows["age_band_low"])
    predictions_by_system = {
        system_name: mask_sentinels(system_name, table["predicted_age"].astype(float), true_ages)
        for system_name, table in prediction_tables.items()
    }
    image_ids = extra_columns.get("image_id", rows["path"])
    rows = rows.drop(find_duplicate_rows(rows, image_ids, predictions_by_system, group_columns))
    predictions_by_system = {
        system_name: ages.loc[rows.index] for system_name, ages in predictions_by_system.items()
    }
    extra_columns = extra_columns.drop(columns="image_id", errors="ignore").loc[rows.index]
    rows = rows.assign(subject=mask_shared_subject_ids(rows, group_columns))
    resampling_ids = compute_resampling_ids(
        rows, image_ids.loc[rows.index], predictions_by_system, group_columns
    )
    return AuditInput(
        rows=rows.assign(**{RESAMPLING_ID_COLUMN: resampling_ids}),
        predictions_by_system=predictions_by_system,
        training_overlap_counts={
            system_name: int(_get_training_overlap_mask(table.loc[rows.index]).sum())
            for system_name, table in prediction_tables.items()
        },
        group_columns=group_columns,
        extra_columns=select_categorical_columns(
            extra_columns, predictions_by_system, true_ages.loc[rows.index]
        ),
    )


def _assign_system_names(predictions: Any) -> dict[str, TableSource]:
    """Return each system's table by name."""
    if isinstance(predictions, pd.DataFrame):
        return {"predictions": predictions}
    if isinstance(predictions, str | os.PathLike):
        predictions = [predictions]
    if not isinstance(predictions, Mapping):
        paths = [PurePosixPath(filesystem.resolve_uri(path)) for path in predictions]
        predictions = dict(zip(_derive_unique_names(paths), predictions, strict=True))
    if not predictions:
        raise UserError("Give at least one table of predictions.")
    return {
        system_name: table if isinstance(table, pd.DataFrame) else filesystem.resolve_uri(table)
        for system_name, table in predictions.items()
    }


def _derive_unique_names(paths: Sequence[PurePosixPath]) -> list[str]:
    """Name files by stem. On a collision, use the parent directory, and failing that a number."""
    stems = [path.stem for path in paths]
    qualified_names = [f"{path.parent.name}/{path.name}" for path in paths]
    for system_names in (stems, qualified_names):
        if len(set(system_names)) == len(paths):
            return system_names
    return [f"{number}. {stem}" for number, stem in enumerate(stems, start=1)]


def _read_manifest_labels(
    location: filesystem.PathOrUri,
    group_columns: Sequence[str],
    column_aliases: Mapping[str, list[str]],
    column_mapping: Mapping[str, str],
) -> pd.DataFrame:
    """Read the labels from a table file or a dataset directory, as `agefair scan` does."""
    label_mapping = {
        canonical_name: user_name
        for canonical_name, user_name in column_mapping.items()
        if canonical_name not in _PREDICTION_COLUMNS
    }
    source = DataSource(path=os.fspath(location), columns=label_mapping)
    (overlap_column,) = column_aliases["seen_in_training"]
    _, labels = read_source(source, [*group_columns, overlap_column])
    return labels.reset_index(drop=True).rename(columns={overlap_column: "seen_in_training"})


def _read_labels(
    table: TableSource, column_aliases: Mapping[str, list[str]], column_mapping: Mapping[str, str]
) -> pd.DataFrame:
    if not column_aliases["age"]:
        raise UserError("The true and the predicted age are the same column.")
    required_columns = {
        column_name: column_aliases[column_name]
        for column_name in ["age", *column_mapping]
        if column_name not in _PREDICTION_COLUMNS
    }
    try:
        rows = read_table(table, required_columns, column_aliases)
    except MissingColumnError as error:
        raise UserError(
            f"{error} Name it with --column, or give labels with --manifest."
        ) from error
    return parse_age_columns(get_table_name(table), select_primary_faces(table, rows))


def _read_predictions(table: TableSource, column_aliases: Mapping[str, list[str]]) -> pd.DataFrame:
    if isinstance(table, str) and is_vendor_response_path(table):
        return read_vendor_responses(table)
    prediction_aliases = column_aliases["predicted_age"] + column_aliases["predicted_low"]
    try:
        rows = select_primary_faces(
            table, read_table(table, {"predictions": prediction_aliases}, column_aliases)
        )
    except MissingColumnError as error:
        raise UserError(f"{error} Name it with --predicted.") from error
    return _parse_predictions(table, rows)


def _parse_predictions(table: TableSource, rows: pd.DataFrame) -> pd.DataFrame:
    location = get_table_name(table)
    if "seen_in_training" in rows:
        rows = rows.assign(seen_in_training=parse_booleans(location, rows["seen_in_training"]))
    return rows.assign(predicted_age=parse_predicted_ages(location, rows))


def _join_to_labels(system_name: str, table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Reorder the rows of `table` to match `labels` by path, with nulls for unmatched labels."""
    if "path" not in table or "path" not in labels:
        raise UserError(f"To be joined, both {system_name} and the labels need a path column.")
    table = table.dropna(subset="path").reset_index(drop=True)
    if "is_first_face" in table:  # a smaller face must not replace the labeled one
        table["predicted_age"] = table["predicted_age"].where(table["is_first_face"])
    match_indices = match_prediction_paths(labels["path"], table["path"], system_name)
    unmatched_count = len(table) - match_indices[match_indices >= 0].nunique()
    if unmatched_count:
        logger.warning(
            f"{unmatched_count:,} predictions of {system_name} are for images without labels."
        )
    return table.reindex(match_indices).set_axis(labels.index)


def _get_training_overlap_mask(table: pd.DataFrame) -> pd.Series:
    return table.get("seen_in_training", pd.Series(False, index=table.index)).eq(True)


def _select_audited_rows(labels: pd.DataFrame, config: Config, split: str | None) -> pd.DataFrame:
    rows = make_manifest(labels, "", config.groups, config.vocabulary).set_axis(labels.index)
    rows["age"] = rows["age"].where(rows["age"].between(0, MAX_TRUE_AGE))
    rows = rows[~rows["status"].isin(["copy", "copies_disagree"])]
    if split:
        canonical_split = map_label_synonyms("published_split", pd.Series([split]))[0]
        rows = rows[rows["published_split"] == canonical_split]
    if rows["age"].isna().all() and rows["age_band_low"].isna().all():
        raise UserError("No row has a true age" + (f" in the split {split}." if split else "."))
    return rows


def _select_group_columns(rows: pd.DataFrame, config: Config) -> list[str]:
    if "groups" in config.model_fields_set:
        check_groups_labeled(rows, config.groups, "The input")
    group_columns = get_labeled_columns(rows, config.groups)
    for column in config.groups:
        check_group_count(rows[column])
        if column not in group_columns:
            logger.warning(f"There are no labels for {column}, so it is not audited.")
    return group_columns

"""Detect the rows of an audit's table that show the same face, image or subject."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from agefair_ray.data.manifest import AGE_BAND_COLUMNS
from agefair_ray.errors import UserError
from agefair_ray.evaluation.inputs.extra_columns import is_sensitive_name
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS
from agefair_ray.storage.tables import TableSource, get_table_name, parse_numbers

logger = logging.getLogger(__name__)

RESAMPLING_ID_COLUMN = "<resampling id>"
"""Rows with one value are resampled together. No normalized column name can equal this name."""

_IMAGE_ID_NAME_REGEX = re.compile(
    r"(image|img|photo|picture|file|sample)_?(id|name|file|file_?name|path|ur[il]|key)|ur[il]"
)
_MIN_ROWS_FOR_ROW_NUMBER = 10
_MIN_IMAGES_FOR_SHARED_ID = 10
_MIN_FRACTION_FOR_SHARED_ID = 0.05
_MIN_FRACTION_FOR_DOMINANT_ID = 0.2
_MIN_DUPLICATE_PAIR_COUNT = 20
_MAX_RATIO_TO_CHANCE = 4


def list_image_id_columns(column_names: Sequence[str]) -> list[str]:
    """Select the columns that may identify an image.

    Args:
        column_names: Normalized column names.

    Returns:
        The candidates in priority order. A bare `id` is last, because it may be a row number.

    Example:
        >>> list_image_id_columns(["id", "gender", "photo_url"])
        ['photo_url', 'id']
    """
    return [
        *filter(_IMAGE_ID_NAME_REGEX.fullmatch, column_names),
        *(column_name for column_name in column_names if column_name == "id"),
    ]


def select_primary_faces(table: TableSource, rows: pd.DataFrame) -> pd.DataFrame:
    """Keep only the first face of each image, unless the faces have different true ages.

    A row without a `face_index` reports a failure for the entire image, so it takes precedence.

    Args:
        table: The source of `rows`, for error messages.
        rows: Text columns that `read_table` returned.

    Returns:
        The selected rows, with an `is_first_face` column that is false where the table lacks the
        row of the image's first face. Without `face_index` and `path` columns, `rows` unchanged.

    Raises:
        UserError: A `face_index` is not a number.

    Example:
        >>> rows = pd.DataFrame({"path": ["a.jpg", "a.jpg"], "face_index": ["1", "0"]})
        >>> select_primary_faces("a.csv", rows)["face_index"].tolist()
        ['0']
    """
    if "face_index" not in rows or "path" not in rows:
        return rows
    face_indices = parse_numbers(get_table_name(table), rows["face_index"])
    sorted_row_index = face_indices.sort_values(kind="stable", na_position="first").index
    is_duplicate = rows.loc[sorted_row_index].duplicated(rows.columns.intersection(["path", "age"]))
    first_index = 0 if (face_indices == 0).any() else 1  # tools count from 0 or from 1
    is_row_number = face_indices.is_unique and len(face_indices) >= _MIN_ROWS_FOR_ROW_NUMBER
    return rows.assign(is_first_face=~(face_indices > first_index) | is_row_number).drop(
        sorted_row_index[is_duplicate]
    )


def find_duplicate_rows(
    rows: pd.DataFrame,
    image_ids: pd.Series,
    predictions_by_system: Mapping[str, pd.Series],
    group_columns: Sequence[str],
) -> pd.Index:
    """Find the rows that repeat an earlier row's image, labels and predictions.

    Rows with the same path and different labels are different faces.

    Args:
        rows: The labels, with the manifest's columns.
        image_ids: Identifies the image of a row that has no path.
        predictions_by_system: Each system's predicted ages, on the index of `rows`.
        group_columns: The audited columns of `rows`.

    Returns:
        The index labels of the duplicates.

    Raises:
        UserError: Two rows have the same path and labels, and different predictions.
    """
    paths = rows["path"].str.replace("\\", "/").str.replace(r"(^|/)(\./|/)+", r"\1", regex=True)
    image_keys = paths.fillna(image_ids).dropna()
    image_keys = image_keys[image_keys.duplicated(keep=False)]
    face_labels = rows.loc[image_keys.index, ["age", *AGE_BAND_COLUMNS, *group_columns]].assign(
        path=image_keys
    )
    predictions = pd.DataFrame(predictions_by_system).loc[image_keys.index]
    is_duplicate = pd.concat([face_labels, predictions], axis=1, ignore_index=True).duplicated()
    conflicting_paths = rows.loc[
        face_labels.index[face_labels.duplicated() & ~is_duplicate], "path"
    ].dropna()
    if len(conflicting_paths):
        raise UserError(
            f"The path {conflicting_paths.iloc[0]} has several rows with the same labels and "
            f"different predictions ({len(conflicting_paths):,} such rows). Keep one row for each "
            "image, use paths that tell the images apart, or give each system its own column."
        )
    if is_duplicate.any():
        logger.warning(f"Ignoring {is_duplicate.sum():,} rows that repeat an earlier row's image.")
    return face_labels.index[is_duplicate]


def compute_resampling_ids(
    rows: pd.DataFrame,
    image_ids: pd.Series,
    predictions_by_system: Mapping[str, pd.Series],
    group_columns: Sequence[str],
) -> pd.Series:
    """Assign the cluster ids for the bootstrap.

    Rows without a subject or a path count as one image if they have the same labels, and either
    the same value in `image_ids` or identical predictions more often than chance explains.

    Args:
        rows: The labels, with the manifest's columns.
        image_ids: Each row's image id, or null.
        predictions_by_system: Each system's predicted ages, on the index of `rows`.
        group_columns: The audited columns of `rows`.

    Returns:
        Each row's subject, or else an id common to the rows of one image, or else null.
    """
    is_candidate = rows["subject"].isna() & rows["path"].isna()
    if not is_candidate.any():
        return rows["subject"]
    label_columns = ["age", *AGE_BAND_COLUMNS, *group_columns]
    label_ids = rows[is_candidate].groupby(label_columns, dropna=False).ngroup()
    keys = [image_ids[is_candidate]]
    for predictions in predictions_by_system.values():
        if _has_excess_duplicates(label_ids, predictions[is_candidate]):
            keys.insert(0, predictions[is_candidate])
    resampling_ids = pd.Series(index=label_ids.index, dtype="str")
    for key_index, key in enumerate(keys):
        codes = key.groupby([label_ids, key]).ngroup().dropna()
        duplicate_codes = codes[codes.duplicated(keep=False)]
        resampling_ids = resampling_ids.fillna(
            f"<image {key_index}> " + duplicate_codes.astype("str")
        )
    if resampling_ids.count():
        logger.warning(
            f"{resampling_ids.count():,} rows have the labels and the image id or exact prediction "
            f"of another row. The intervals count them as {resampling_ids.nunique():,} images."
        )
    return rows["subject"].fillna(resampling_ids)


def _has_excess_duplicates(label_ids: pd.Series, predictions: pd.Series) -> bool:
    """Return whether rows with equal labels have more equal predictions than rounding explains.

    By chance, about as many pairs of rows are equal as are one rounding step apart. Integers, and
    values that recur with other labels (a class midpoint, a fallback), are not evidence.
    """
    counts = predictions.groupby([label_ids, predictions.round(9)]).size()
    labels, values = (counts.index.get_level_values(level) for level in (0, 1))
    is_specific = ~values.duplicated(keep=False)
    if len(counts) < 2 or is_specific.mean() <= 0.5:
        return False
    row_counts = counts.to_numpy()
    equal_pair_count = (row_counts * (row_counts - 1) / 2)[is_specific & (values % 1 != 0)].sum()
    rounding_step = np.diff(np.unique(values)).min()
    is_adjacent = (np.diff(labels) == 0) & (np.diff(values) < 1.5 * rounding_step)
    adjacent_pair_count = (row_counts[1:] * row_counts[:-1])[is_adjacent].sum()
    return bool(
        equal_pair_count >= _MIN_DUPLICATE_PAIR_COUNT + _MAX_RATIO_TO_CHANCE * adjacent_pair_count
    )


def mask_shared_subject_ids(rows: pd.DataFrame, group_columns: Sequence[str]) -> pd.Series:
    """Remove the subject ids that are assigned to many different subjects.

    Such an id is a placeholder or a face's index within its image. It covers a large fraction of
    the rows, and their group labels are about as diverse as those of all rows.

    Args:
        rows: The labels, with the manifest's columns.
        group_columns: The audited columns of `rows`.

    Returns:
        The `subject` column with null for those ids, or entirely null if they cover most rows.
    """
    subjects = rows["subject"]
    image_counts = subjects.value_counts()
    min_count = max(_MIN_IMAGES_FOR_SHARED_ID, _MIN_FRACTION_FOR_SHARED_ID * len(rows))
    shared_ids = []
    for subject, image_count in image_counts[image_counts >= min_count].items():
        # An attribute that is not sensitive, such as glasses, may vary within a person.
        is_dominant = image_count > _MIN_FRACTION_FOR_DOMINANT_ID * len(rows)
        columns = [column for column in group_columns if is_dominant or is_sensitive_name(column)]
        subject_rows = rows[subjects == subject]
        if any(
            2 * _compute_gini_impurity(subject_rows[column]) > _compute_gini_impurity(rows[column])
            for column in {*columns, *STANDARD_GROUP_COLUMNS}
        ):
            shared_ids.append(subject)
    if not shared_ids:
        return subjects
    is_shared = subjects.isin(shared_ids)
    is_column_invalid = 2 * is_shared.sum() > subjects.count()
    logger.warning(
        f"Ignoring {'the subject column' if is_column_invalid else 'some subject ids'}: the id "
        f"{shared_ids[0]!r} has {image_counts[shared_ids[0]]:,} images of different groups, so it "
        "is not one person."
    )
    return subjects.mask(is_shared | is_column_invalid)


def _compute_gini_impurity(labels: pd.Series) -> float:
    """Return the probability that two randomly drawn `labels` differ."""
    fractions = labels.value_counts(normalize=True)
    return float((fractions * (1 - fractions)).sum())

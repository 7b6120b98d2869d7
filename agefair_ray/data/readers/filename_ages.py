"""Validation of a table's ages against the ages that its file names encode."""

import logging

import numpy as np
import pandas as pd

from agefair_ray.data.readers.filenames import (
    AFAD_FORMAT,
    CACD_FORMAT,
    UNAMBIGUOUS_FILENAME_FORMATS,
    FilenameFormat,
)
from agefair_ray.errors import UserError

logger = logging.getLogger(__name__)

# The widely copied CORAL lists subtract the dataset's minimum age from each age.
_CORAL_OFFSETS = {AFAD_FORMAT.name: -15, CACD_FORMAT.name: -14}
_SAMPLE_ROW_COUNT = 1000
# Relabeling never moves most ages this far, but class indices in place of years do.
_MAX_MEDIAN_DIFFERENCE_YEARS = 10
_MIN_ROWS_FOR_MEDIAN = 10
_MIN_ROWS_FOR_CORRELATION = 5
_MIN_CORRELATION = 0.8


def reconcile_with_filenames(
    file: str, rows: pd.DataFrame, *, allow_age_mismatch: bool
) -> pd.DataFrame:
    """Correct and complete a table's labels from its file names, if they have a known format.

    Ages with the CORAL offset are replaced by those in the file names. If most ages agree with
    the file names, a missing `subject` column is read from them.

    Args:
        file: The table's path or URI, for messages.
        rows: The table, with `path` and a numeric `age`, indexed by row number.
        allow_age_mismatch: Whether to accept ages that differ from those in the file names.

    Returns:
        The corrected rows, or `rows` if no correction applies.

    Raises:
        UserError: The ages differ systematically from those in the file names, and
            `allow_age_mismatch` is false.

    Example:
        >>> rows = pd.DataFrame({"path": ["/FGNET/001A02.JPG"], "age": [2.0]})
        >>> reconcile_with_filenames("t.csv", rows, allow_age_mismatch=False)["subject"].tolist()
        ['001']
    """
    sample = rows.iloc[:: max(1, len(rows) // _SAMPLE_ROW_COUNT)].dropna(subset=["path", "age"])
    filename_format = _detect_filename_format(sample["path"].tolist())
    if filename_format is None:
        return rows
    filename_ages = _parse_filenames(filename_format, sample)["age"].dropna()
    differences = np.floor(sample["age"][filename_ages.index]) - filename_ages
    offset = differences.mode().iloc[0]
    has_offset = (differences == offset).mean() > 0.5
    # Rows of a single age share an offset by chance, as in an album named `12_trip_0001.jpg`.
    is_systematic = has_offset and filename_ages[differences == offset].nunique() > 1
    is_coral_offset = offset == _CORAL_OFFSETS.get(filename_format.name)
    if is_coral_offset and (is_systematic or filename_format is AFAD_FORMAT):
        filename_labels = _parse_filenames(filename_format, rows)
        labels = drop_numeric_group_columns(rows, filename_labels).drop(columns="age")
        return labels.combine_first(filename_labels).assign(source=filename_format.name)
    if has_offset and offset == 0:
        if "subject" not in rows and filename_format.has_subjects:
            rows = rows.assign(subject=_parse_filenames(filename_format, rows)["subject"])
        return rows
    has_large_difference = differences.abs().median() > _MAX_MEDIAN_DIFFERENCE_YEARS
    is_rescaled = has_large_difference and _is_correlated(
        sample["age"][filename_ages.index], filename_ages
    )
    # Ordinary names resemble CACD's, but their numbers are unrelated to the ages.
    is_accidental_match = filename_format is CACD_FORMAT and not is_systematic and not is_rescaled
    if allow_age_mismatch or is_accidental_match:
        return rows
    is_example = (differences == offset) if is_systematic else (differences != 0)
    row_number = differences.index[is_example][0]
    offset_text = f" by {offset:+g} years" if is_systematic else ""
    description = (
        f"{file}: most ages differ from those in its {filename_format.name} file names"
        f"{offset_text} (row {row_number} has age {rows['age'][row_number]:g} for "
        f"{rows['path'][row_number]})."
    )
    is_median_reliable = len(differences) >= _MIN_ROWS_FOR_MEDIAN
    if is_systematic or is_rescaled or (has_large_difference and is_median_reliable):
        raise UserError(
            f"{description} Correct them, or confirm that they are years with --column age=age "
            "(`columns` in a config). If their column has another name, rename it to age first."
        )
    logger.warning("%s The table's ages are used.", description)
    return rows


def drop_numeric_group_columns(rows: pd.DataFrame, filename_labels: pd.DataFrame) -> pd.DataFrame:
    """Drop a numerically coded gender or ethnicity column if the file names encode it too.

    Args:
        rows: A table's labels, as strings.
        filename_labels: The labels that are parsed from the file names.

    Returns:
        `rows` without those columns.

    Example:
        >>> rows = pd.DataFrame({"age": [30], "gender": ["1"]})
        >>> list(drop_numeric_group_columns(rows, pd.DataFrame({"gender": ["female"]})))
        ['age']
    """
    numeric_columns = [
        column
        for column in ("gender", "ethnicity")
        if column in rows
        and column in filename_labels
        and rows[column].dropna().str.fullmatch(r"-?[\d.]+").all()
    ]
    return rows.drop(columns=numeric_columns)


def _detect_filename_format(paths: list[str]) -> FilenameFormat | None:
    for filename_format in (*UNAMBIGUOUS_FILENAME_FORMATS, CACD_FORMAT):
        if filename_format.matches_paths(paths):
            return filename_format
    return None


def _is_correlated(ages: pd.Series, filename_ages: pd.Series) -> bool:
    if len(ages) < _MIN_ROWS_FOR_CORRELATION or min(ages.nunique(), filename_ages.nunique()) < 2:
        return False
    return bool(ages.rank().corr(filename_ages.rank()) > _MIN_CORRELATION)


def _parse_filenames(filename_format: FilenameFormat, rows: pd.DataFrame) -> pd.DataFrame:
    return (
        filename_format.parse_labels(rows["path"].fillna("").tolist())
        .set_axis(rows.index)
        .drop(columns="path")
    )

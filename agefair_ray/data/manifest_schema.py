"""The manifest's schema: every column and row status, and the stage that adds it.

A manifest has one row per input file. The stages `scan`, `preprocess` and `split` each add
columns, and exclude rows by changing `status`; no stage removes a row. Later stages derive tables
of examples and predictions from those rows, so their column names are declared here too. Each
configured group adds one more string column.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

import pandas as pd
from pandas.api import types as pandas_types

from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS

ManifestStage = Literal["scan", "preprocess", "split"]
Stage = ManifestStage | Literal["overlap", "curate", "augment", "train", "predict"]
DtypeKind = Literal["str", "float", "int", "bool"]


class ColumnSpec(NamedTuple):
    """The declaration of one column.

    Attributes:
        name: The column name, which is also its stored name.
        dtype: The kind of dtype, of any width and nullable or not.
        stage: The stage that adds the column.
        description: The meaning of its values.
        is_optional: Whether the column may be absent after `stage`.
    """

    name: str
    dtype: DtypeKind
    stage: Stage
    description: str
    is_optional: bool = False


class StatusSpec(NamedTuple):
    """The declaration of one value of the `status` column.

    Attributes:
        name: The stored value.
        stage: The first stage that can assign it.
        description: The condition under which a row has it.
    """

    name: str
    stage: Stage
    description: str


# fmt: off
COLUMN_SPECS = (
    ColumnSpec("path",            "str",   "scan",       "Absolute path or URI of the image"),
    ColumnSpec("source",          "str",   "scan",       "Name of the dataset"),
    ColumnSpec("age",             "float", "scan",       "Exact age in years, or null"),
    ColumnSpec("gender",          "str",   "scan",       "Normalized group label, or null"),
    ColumnSpec("ethnicity",       "str",   "scan",       "Normalized group label, or null"),
    ColumnSpec("subject",         "str",   "scan",       "Lower-case ID of the person, or null"),
    ColumnSpec("status",          "str",   "scan",       "`ok`, or the reason for exclusion"),
    ColumnSpec("age_band_low",    "float", "scan",       "Minimum age", is_optional=True),
    ColumnSpec("age_band_high",   "float", "scan",       "Maximum age", is_optional=True),
    ColumnSpec("published_split", "str",   "scan",       "The source's split", is_optional=True),
    ColumnSpec("aligned",         "bool",  "scan",       "Whether face detection is skipped"),
    ColumnSpec("size",            "int",   "scan",       "File size in bytes; -1 if missing"),
    ColumnSpec("modified_ns",     "int",   "scan",       "File modification time; -1 if missing"),

    ColumnSpec("face_id",         "str",   "preprocess", "Hash of the file's content"),
    ColumnSpec("store",           "str",   "preprocess", "Face store ID; null if excluded earlier"),
    ColumnSpec("shard",           "str",   "preprocess", "Path of the shard with the aligned face"),
    ColumnSpec("offset",          "int",   "preprocess", "Byte offset of the JPEG in the shard"),
    ColumnSpec("length",          "int",   "preprocess", "Byte length of the JPEG"),

    ColumnSpec("copy_set",        "str",   "split",      "ID of the near-duplicate cluster"),
    ColumnSpec("unit",            "str",   "split",      "ID of the rows that get the same split"),
    ColumnSpec("split",           "str",   "split",      "`train`, `validation`, `test` or null"),
    ColumnSpec("calibration",     "bool",  "split",      "Whether in the calibration subset"),

    ColumnSpec("outside",         "bool",  "overlap",    "Whether from an external test set"),
    ColumnSpec("curated",         "bool",  "curate",     "Whether curation selected the row"),
    ColumnSpec("cell",            "int",   "augment",    "Index of the (age, joint group) pair"),
    ColumnSpec("cell_size",       "int",   "augment",    "Number of curated faces in `cell`"),
    ColumnSpec("llr",             "float", "augment",    "Out-of-distribution score"),
    ColumnSpec("quantile",        "float", "augment",    "Quantile of `llr` among the candidates"),
    ColumnSpec("passed",          "bool",  "augment",    "Whether `quantile` is in range"),
    ColumnSpec("selected",        "bool",  "augment",    "Whether the candidate is trained on"),
    *(ColumnSpec(name,            "float", "augment",    "Parameter") for name in RECIPE_COLUMNS),
    ColumnSpec("weight",          "float", "train",      "Loss weight of the example"),
    ColumnSpec("source_size",     "int",   "predict",    "Simulated face resolution in pixels"),
    ColumnSpec("predicted_age",   "float", "predict",    "Estimated age in years"),
    ColumnSpec("age_low",         "float", "predict",    "Lower bound of the prediction interval"),
    ColumnSpec("age_high",        "float", "predict",    "Upper bound of the prediction interval"),
)

STATUS_SPECS = (
    StatusSpec("ok",                    "scan",       "The row is valid"),
    StatusSpec("unrecognised_name",     "scan",       "The file name does not match its format"),
    StatusSpec("no_age",                "scan",       "Neither an age nor an age band"),
    StatusSpec("age_out_of_range",      "scan",       "The age is outside [0, 101)"),
    StatusSpec("missing_file",          "scan",       "The file does not exist"),
    StatusSpec("no_face",               "scan",       "No face, by IMDB-WIKI or by the detector"),
    StatusSpec("several_faces",         "scan",       "Several faces, by the same two criteria"),

    StatusSpec("unreadable_file",       "preprocess", "Reading the file raised an I/O error"),
    StatusSpec("empty_file",            "preprocess", "The file has 0 bytes"),
    StatusSpec("unreadable_image",      "preprocess", "Corrupt, truncated, or not an image"),
    StatusSpec("heic_not_supported",    "preprocess", "The image is in the HEIC format"),
    StatusSpec("too_many_pixels",       "preprocess", "The image exceeds the pixel limit"),

    StatusSpec("copy",                  "split",      "Another row represents its `copy_set`"),
    StatusSpec("copies_disagree",       "split",      "The ages in its `copy_set` differ too much"),
    StatusSpec("leaks_across_splits",   "split",      "Its `unit` is in a more held-out split too"),
    StatusSpec("age_band_outside_test", "split",      "No exact age, and not in the test split"),

    StatusSpec("seen_in_training",      "split",      "The model to adapt was trained on its unit"),
    StatusSpec("copy_in_pool",          "overlap",    "External, with a copy in a training source"),
    StatusSpec("subject_in_pool",       "overlap",    "External, with a training source's subject"),
    StatusSpec("held_out",              "augment",    "In a published validation or test split"),
)
# fmt: on

RESERVED_COLUMN_NAMES = frozenset(
    column.name for column in COLUMN_SPECS if column.name not in STANDARD_GROUP_COLUMNS
)
"""The names that a group column must not have, because a stage would overwrite it."""


def validate_manifest(
    manifest: pd.DataFrame, stage: ManifestStage, *, imported_statuses: Collection[str] = ()
) -> None:
    """Check that `manifest` conforms to the schema after `stage`. A failure is a programming error.

    A manifest that a user edited and supplies as a source may exclude rows with any status. After
    the scan, statuses are therefore checked only in the rows that were preprocessed.

    Args:
        manifest: The output of `stage`. Undeclared columns, such as custom groups, are allowed.
        stage: The last stage that was applied.
        imported_statuses: Statuses to allow in addition to the declared ones.

    Raises:
        AssertionError: A required column of `stage` or an earlier stage is missing, or a status is
            null or undeclared.
        TypeError: A column of `stage` or an earlier stage has the wrong kind of dtype.

    Example:
        >>> validate_manifest(pd.DataFrame({"path": ["a.jpg"]}), "scan")
        Traceback (most recent call last):
        AssertionError: The manifest has no column 'source' after stage 'scan'.
    """
    stages = get_args(ManifestStage)
    completed_stages = stages[: stages.index(stage) + 1]
    for column in COLUMN_SPECS:
        if column.stage in completed_stages:
            _validate_column(manifest, column, stage)

    statuses = manifest["status"]
    if stage != "scan":
        statuses = statuses[manifest["store"].notna() | statuses.isna()]
    allowed_statuses = {status.name for status in STATUS_SPECS}.union(imported_statuses)
    undeclared_statuses = [name for name in statuses.unique() if name not in allowed_statuses]
    if undeclared_statuses:
        raise AssertionError(
            f"The manifest has undeclared statuses {undeclared_statuses} after stage {stage!r}."
        )


def _validate_column(manifest: pd.DataFrame, column: ColumnSpec, stage: ManifestStage) -> None:
    if column.name not in manifest:
        if column.is_optional:
            return
        raise AssertionError(f"The manifest has no column {column.name!r} after stage {stage!r}.")
    values = manifest[column.name]
    if not _has_dtype_kind(values, column.dtype):
        raise TypeError(
            f"The manifest column {column.name!r} has dtype {values.dtype} after stage {stage!r}, "
            f"expected {column.dtype}."
        )


def _has_dtype_kind(values: pd.Series, kind: DtypeKind) -> bool:
    """Inspect only the dtype, so that the cost does not depend on the row count."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    match kind:
        case "str":
            return bool(pandas_types.is_string_dtype(dtype))
        case "float":
            return bool(pandas_types.is_float_dtype(dtype))
        case "int":
            return bool(pandas_types.is_integer_dtype(dtype))
        case "bool":
            return bool(pandas_types.is_bool_dtype(dtype))

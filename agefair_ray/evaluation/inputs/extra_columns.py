"""Find the columns that an audit was not asked to read, and that may hold demographic groups."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from agefair_ray.data.labels.groups import MAX_GROUP_COUNT, normalize_group_labels
from agefair_ray.storage import tables
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS
from agefair_ray.storage.table_formats.header import ColumnRequest

logger = logging.getLogger(__name__)

_MIN_IMAGES_PER_LABEL = 10
_MAX_NUMERIC_CODES = 20
_QUANTILE_BIN_COUNT = 5
_MAX_TIED_FRACTION = 0.2


def _compile_word_regex(*word_patterns: str) -> re.Pattern[str]:
    """Compile a regex that matches any of `word_patterns` as one word of a column name."""
    return re.compile(rf"(?:^|_)(?:{'|'.join(word_patterns)})s?\d*(?:_|$)")


_STANDARD_GROUP_REGEXES = {
    "gender": _compile_word_regex("gender[a-z]*", "sex"),
    "ethnicity": _compile_word_regex("ethn[a-z]*", "race", "racial"),
}
_SENSITIVE_REGEX = _compile_word_regex(
    "[a-z]*gender[a-z]*", "sex", "male", "female", "[a-z]*ethn[a-z]*", "race[a-z]*", "racial",
    "skin[a-z]*", "fitzpatrick", "fst", "ita", "monk", "mst", "complexion", "nationality",
    "country", "region", "origin", "ancestry", "religion", "caste", "disability",
    "demographic[a-z]*", "protected", "sensitive",
)  # fmt: skip
_MODEL_OUTPUT_REGEX = _compile_word_regex(
    "pred[a-z]*", "estimate[a-z]*", "guess", "detected", "inferred", "dominant", "conf",
    "confidence", "prob", "probability", "logit", "llr",
)  # fmt: skip
_BOX_WORDS = (
    "box",
    "bbox",
    "x",
    "y",
    "w",
    "h",
    "left",
    "top",
    "right",
    "bottom",
    "width",
    "height",
)
_BOX_REGEX = _compile_word_regex(*_BOX_WORDS)
_SCORE_REGEX = _compile_word_regex("score")
_TECHNICAL_REGEX = _compile_word_regex(
    *_BOX_WORDS, "path", "file", "filename", "url", "uri", "id", "index", "unnamed", "hash",
    "source", "dataset", "split", "fold", "status", "age", "band", "decade", "size", "px", "pixel",
    "landmark", "pose", "yaw", "pitch", "roll", "degree", "quality", "blur", "sharpness",
    "brightness", "err", "error", "residual", "diff", "delta", "mae", "bias", "correct", "outlier",
    "over", "under", "within", "overestimated", "underestimated", "training", "calibration",
    "curated", "time", "timestamp", "date", "latency", "score", "low", "high",
)  # fmt: skip
_QUALIFIER_REGEX = _compile_word_regex(
    r"\d+", "is", "in", "has", "face", "image", "img", "photo", "sample", "head", "detection",
    "name", "abs", "absolute", "signed", "mean", "min", "max", "year", "ms", "unlike", "published",
)  # fmt: skip


def is_sensitive_name(column_name: str) -> bool:
    """Return whether the normalized `column_name` denotes a protected attribute."""
    return bool(_SENSITIVE_REGEX.search(column_name))


def is_candidate_group_column(column_name: str) -> bool:
    """Decide by its name whether a column may hold groups.

    Args:
        column_name: A normalized column name.

    Returns:
        True if the name is sensitive, or is neither a model output's nor technical in every word.

    Example:
        >>> is_candidate_group_column("glasses"), is_candidate_group_column("face_width")
        (True, False)
    """
    is_technical = _TECHNICAL_REGEX.search(column_name) is not None and all(
        _TECHNICAL_REGEX.search(word) or _QUALIFIER_REGEX.search(word)
        for word in column_name.split("_")
    )
    return is_sensitive_name(column_name) or not (
        is_technical or _MODEL_OUTPUT_REGEX.search(column_name)
    )


def list_unread_columns(
    table: tables.TableSource, column_aliases: Mapping[str, Sequence[str]]
) -> list[str]:
    """List the uniquely named columns that no entry of `column_aliases` selects.

    Args:
        table: A file's location or a DataFrame.
        column_aliases: For each canonical column name, its aliases in priority order. For a file,
            it must include `path`, `age` and `predicted_age`, which locate the header.

    Returns:
        The normalized column names, in the table's order.

    Example:
        >>> list_unread_columns(pd.DataFrame(columns=["Years", "Glasses"]), {"age": ["years"]})
        ['glasses']
    """
    name_counts = Counter(_read_column_names(table, column_aliases))
    excluded_names = {"", *column_aliases}
    for aliases in column_aliases.values():
        present_aliases = [alias for alias in aliases if alias in name_counts]
        if present_aliases:
            excluded_names.add(present_aliases[0])
    return [
        column_name
        for column_name, count in name_counts.items()
        if count == 1 and column_name not in excluded_names
    ]


def find_standard_group_columns(
    labels: pd.DataFrame, extra_column_names: Sequence[str]
) -> dict[str, str]:
    """Find the columns that can replace an absent `gender` or `ethnicity` column.

    Args:
        labels: The table of labels.
        extra_column_names: The columns to consider.

    Returns:
        The standard name for each column that is the only match for an absent standard group.

    Example:
        >>> find_standard_group_columns(pd.DataFrame({"subject_sex": ["f"]}), ["subject_sex"])
        {'subject_sex': 'gender'}
    """
    column_renames = {}
    for group in STANDARD_GROUP_COLUMNS:
        matches = [
            column_name
            for column_name in labels.columns.intersection(extra_column_names)
            if _STANDARD_GROUP_REGEXES[group].search(column_name)
            and not (_MODEL_OUTPUT_REGEX.search(column_name) or _SCORE_REGEX.search(column_name))
            and labels[column_name].nunique() <= MAX_GROUP_COUNT
        ]
        if group not in labels and len(matches) == 1:
            logger.info(f"Reading {group} from the column {matches[0]}.")
            column_renames[matches[0]] = group
    return column_renames


def select_categorical_columns(
    columns: pd.DataFrame, predictions_by_system: Mapping[str, pd.Series], true_ages: pd.Series
) -> dict[str, pd.Series]:
    """Select the columns that divide the rows into a few large groups.

    A sensitive measurement, such as a continuous skin tone, is divided into quantile bins. A
    column that is derived from the predictions is excluded unless its name is sensitive.

    Args:
        columns: The candidate columns, as text.
        predictions_by_system: Each system's predicted ages, on the index of `columns`.
        true_ages: The true ages, on the same index.

    Returns:
        The normalized labels of each selected column, with null for rare labels.
    """
    labels_by_column = {}
    for column_name, values in columns.items():
        label_counts, is_sensitive = values.value_counts(), is_sensitive_name(column_name)
        if len(label_counts) > _MAX_NUMERIC_CODES:
            if values.str.match(r"-?[\d.]+$").any():
                if _is_sensitive_measurement(column_name):
                    labels_by_column[column_name] = _bin_by_quantile(values)
                continue
            if _TECHNICAL_REGEX.search(column_name) and not is_sensitive:  # such as `session_id`
                continue
        frequent_labels = label_counts.index[label_counts >= _MIN_IMAGES_PER_LABEL][
            :MAX_GROUP_COUNT
        ]
        if len(frequent_labels) < 2:
            continue
        labels = normalize_group_labels(column_name, values.where(values.isin(frequent_labels)))
        if is_sensitive or not any(
            _is_derived_from(labels, predictions, true_ages)
            for predictions in predictions_by_system.values()
        ):
            labels_by_column[column_name] = labels
    return labels_by_column


def _is_sensitive_measurement(column_name: str) -> bool:
    """Exclude a face analyzer's outputs, such as `gender_woman`, `race_score` or `region_x`."""
    excluded_regexes = [_MODEL_OUTPUT_REGEX, _BOX_REGEX, *_STANDARD_GROUP_REGEXES.values()]
    return is_sensitive_name(column_name) and not any(
        regex.search(column_name) for regex in excluded_regexes
    )


def _bin_by_quantile(values: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(values, errors="coerce").replace([np.inf, -np.inf], np.nan)
    bins = np.ceil(numbers.rank(pct=True) * _QUANTILE_BIN_COUNT)
    ranges = numbers.groupby(bins).agg(["min", "max"])
    bin_labels = {
        index: f"{min_value:g} to {max_value:g}"
        for index, min_value, max_value in ranges.itertuples()
    }
    return bins.map(bin_labels).astype("str")


def _is_derived_from(labels: pd.Series, predictions: pd.Series, true_ages: pd.Series) -> bool:
    """Return whether `labels` are ranges of the prediction or the error, overall or per true age.

    Examples are `is_adult`, the sign of the error, and whether the decade is correct.
    """
    table = pd.DataFrame(
        {
            "label": labels.astype("category").cat.codes.where(labels.notna()),
            "prediction": predictions,
            "error": predictions - true_ages,
            "age": true_ages // 1,
        }
    ).dropna()
    return any(
        _are_labels_value_ranges(
            pd.DataFrame({"stratum": strata, "value": values, "label": table["label"]})
        )
        for strata in (0, table["age"])
        for values in (table["prediction"], table["error"])
    )


def _are_labels_value_ranges(table: pd.DataFrame) -> bool:
    """Return whether, in each `stratum` of `table`, thresholds on `value` determine `label`."""
    # Rounding can put two labels at a threshold's value.
    is_tied = table.groupby(["stratum", "value"])["label"].transform("nunique") > 1
    if table.empty or is_tied.mean() > _MAX_TIED_FRACTION:
        return False
    table = table[~is_tied].sort_values(["stratum", "value"])
    by_stratum = table.groupby("stratum")
    is_boundary = by_stratum["label"].diff().abs() > 0
    boundary_counts = is_boundary.groupby(table["stratum"]).sum()
    # A label may lie on both sides of another, as an interval's complement does.
    if (boundary_counts > 2 * (by_stratum["label"].nunique() - 1)).any():
        return False
    # Any labels have few boundaries in a small stratum, so compare with a random order.
    squared_counts = (by_stratum["label"].value_counts() ** 2).groupby("stratum").sum()
    expected_boundary_count = (by_stratum.size() - squared_counts / by_stratum.size()).sum()
    # A threshold cuts one distribution, while a very large bias leaves a gap between two.
    steps = by_stratum["value"].diff()
    inner_steps = steps[~is_boundary & (steps > 0)]
    max_step = max(1, inner_steps.quantile(0.99)) if len(inner_steps) else 1
    return bool(
        2 * is_boundary.sum() <= expected_boundary_count and steps[is_boundary].median() <= max_step
    )


def _read_column_names(
    table: tables.TableSource, column_aliases: Mapping[str, Sequence[str]]
) -> list[str]:
    if isinstance(table, pd.DataFrame):
        return [tables.normalize_column_name(str(column_name)) for column_name in table.columns]
    header_aliases = [
        column_name
        for canonical_name in ("path", "age", "predicted_age")
        for column_name in column_aliases[canonical_name]
    ]
    try:
        request = ColumnRequest(table, {"any": header_aliases}, {})
        return tables.read_raw_table(request).header.column_names
    except tables.MissingColumnError:  # the reader of the labels or predictions names the column
        return []

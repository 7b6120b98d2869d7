"""Normalization of group labels."""

import functools
import unicodedata
from collections.abc import Mapping, Sequence

import pandas as pd

from agefair_ray.data.labels.spellings import find_label_corrections, remove_separators
from agefair_ray.errors import UserError

MAX_GROUP_COUNT = 50

LabelVocabulary = Mapping[str, Mapping[str, str | None]]

_CANONICAL_COLUMN_NAMES = {"sex": "gender", "race": "ethnicity"}
_SYNONYMS = {
    "gender": {"male": ["m", "man", "boy"], "female": ["f", "woman", "girl"]},
    "ethnicity": {
        "white": ["caucasian"],
        "black": ["afroamerican", "african american"],
        "hispanic": ["latino hispanic", "latino"],
        "other": ["others"],
    },
    "published_split": {
        "train": ["training"],
        "validation": ["val", "valid", "dev"],
        "test": ["testing"],
    },
}


def map_label_synonyms(
    column: str, labels: pd.Series, vocabulary: LabelVocabulary | None = None
) -> pd.Series:
    """Map each label to one canonical spelling, ignoring case, whitespace and known synonyms.

    The release records of `concepts balance` depend on these spellings, so they must not change.
    Add new ones to the `spellings` module, which only `normalize_group_labels` applies.

    Args:
        column: The column name, which selects the synonyms and the `vocabulary` entry.
        labels: The labels as written.
        vocabulary: The user's renames by column. A key matches a label as written or in its
            canonical spelling, and a value of None makes the label null.

    Returns:
        The canonical labels, on the index of `labels`.

    Example:
        >>> map_label_synonyms("gender", pd.Series(["M", "Male ", "woman"])).tolist()
        ['male', 'male', 'female']
    """
    codes, distinct_labels = pd.factorize(labels)
    synonyms_by_label = _SYNONYMS.get(_CANONICAL_COLUMN_NAMES.get(column, column), {})
    labels_by_synonym = {
        synonym: label for label, synonyms in synonyms_by_label.items() for synonym in synonyms
    }
    renames = _get_renames(column, vocabulary)

    def map_label(label: str) -> str | None:
        canonical_label = labels_by_synonym.get(label, label)
        new_label = renames.get(label, renames.get(canonical_label, canonical_label))
        return _normalize_label(new_label) if new_label else None

    mapped_labels = pd.array(
        [*(map_label(_normalize_label(label)) for label in distinct_labels), None], dtype="str"
    )
    return pd.Series(mapped_labels[codes], index=labels.index)


def normalize_group_labels(
    column: str, labels: pd.Series, vocabulary: LabelVocabulary | None = None
) -> pd.Series:
    """Apply `map_label_synonyms`, map codes for unknown to null, and unify compound labels.

    Args:
        column: The column name, which selects the synonyms and the codes for unknown.
        labels: The labels as written.
        vocabulary: The user's renames by column. An entry takes precedence, whether its key is the
            label as written or as corrected.

    Returns:
        The normalized labels, on the index of `labels`.

    Example:
        >>> normalize_group_labels("ethnicity", pd.Series(["East-Asian", "N/A"])).tolist()
        ['east asian', nan]
    """
    renames = _get_renames(column, vocabulary)
    renames_by_key = {
        remove_separators(old_label): new_label for old_label, new_label in renames.items()
    }
    distinct_labels = {_normalize_label(label) for label in labels.dropna().unique()}
    corrections = {
        label: renames.get(corrected_label, corrected_label) if corrected_label else None
        for label, corrected_label in find_label_corrections(column, distinct_labels).items()
    }
    for label in distinct_labels:
        if (key := remove_separators(label)) in renames_by_key:
            corrections[label] = renames_by_key[key]
    return map_label_synonyms(column, labels, {column: corrections | renames})


def match_group_labels(labels: pd.Series, selected_labels: Sequence[str]) -> pd.Series:
    """Test which of a manifest's labels are among those that a user selected.

    Args:
        labels: A manifest column, whose `name` selects the synonyms.
        selected_labels: The labels as the user wrote them.

    Returns:
        Booleans on the index of `labels`.

    Example:
        >>> match_group_labels(pd.Series(["female", "male"], name="gender"), ["F"]).tolist()
        [True, False]
    """
    column, user_labels = str(labels.name), pd.Series(selected_labels, dtype="str")
    # A `vocabulary` may produce a label that `normalize_group_labels` would change.
    spellings = pd.concat(
        [map_label_synonyms(column, user_labels), normalize_group_labels(column, user_labels)]
    )
    keys = set(map(remove_separators, spellings.dropna()))
    return labels.isin(
        [label for label in labels.dropna().unique() if remove_separators(label) in keys]
    )


def check_group_count(labels: pd.Series) -> None:
    """Check that a column has few enough distinct labels to be used as a group.

    Args:
        labels: A group column, whose `name` is used in the error message.

    Raises:
        UserError: There are more than `MAX_GROUP_COUNT` distinct labels.
    """
    if labels.nunique() > MAX_GROUP_COUNT:
        raise UserError(
            f"The column {labels.name} has {labels.nunique():,} different labels, and a group "
            f"column may have {MAX_GROUP_COUNT}. Merge some, or do not use it as a group."
        )


def join_group_labels(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Concatenate each row's labels into the label of its joint group.

    Args:
        rows: A table with all of `columns`.
        columns: The group columns. If empty, every row has the label `all`.

    Returns:
        The joint labels, which are null where any column is null.

    Example:
        >>> rows = pd.DataFrame({"gender": ["female", None], "ethnicity": "asian"})
        >>> join_group_labels(rows, ["gender", "ethnicity"]).tolist()
        ['female, asian', nan]
    """
    if not columns:
        return pd.Series("all", index=rows.index, dtype="str")
    return functools.reduce(lambda left, right: left + ", " + right, map(rows.get, columns))


def _get_renames(column: str, vocabulary: LabelVocabulary | None) -> dict[str, str | None]:
    """Return the `vocabulary` entry of `column`, with normalized keys."""
    renames = (vocabulary or {}).get(column, {})
    return {_normalize_label(old_label): new_label for old_label, new_label in renames.items()}


def _normalize_label(label: object) -> str:
    words = unicodedata.normalize("NFKC", str(label)).lower().replace("_", " ").split()
    return " ".join(words).rstrip(".")

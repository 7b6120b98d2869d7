"""Reading of concept lists: names only, with safety labels, or with a number per concept."""

import pandas as pd

from agefair_ray.concepts.annotation.safety import SAFE, parse_safety_labels
from agefair_ray.concepts.readers.text_lists import ColumnAliases, read_table_or_text_list
from agefair_ray.concepts.thresholds import MAX_RATING, MIN_RATING
from agefair_ray.data.labels import column_aliases
from agefair_ray.data.labels.groups import map_label_synonyms
from agefair_ray.errors import UserError
from agefair_ray.storage.tables import TableSource, deduplicate_rows, get_table_name, parse_numbers

SYNSET_ID_PATTERN = r"[nN]\d{8}"

_SEPARATOR_PATTERN = r"[\s,;|]+"
_CONCEPT_LINE_PATTERN = (
    rf"(?P<concept>{SYNSET_ID_PATTERN}|[^,;|\t]+?)"
    rf"(?:(?:(?<=\d{{8}}){_SEPARATOR_PATTERN}| *[,;|\t] *)"
    r"(?P<safety>[012]|(?i:safe|unsafe|sensitive|offensive))"
    rf"|(?<=\d{{8}}){_SEPARATOR_PATTERN}(?P<words>.+))?"
)
_UNSAFE_FLAG_ALIASES = [
    "unsafe",
    "is_unsafe",
    "offensive",
    "sensitive",
    "flag",
    "flagged",
    "reason",
]


def canonicalize_names(concepts: pd.Series, reference_names: pd.Series | None = None) -> pd.Series:
    """Give one spelling to concept names that differ only in case or separators.

    Args:
        concepts: The names, which may repeat or be null.
        reference_names: The preferred spellings, or None.

    Returns:
        `concepts`, with each name spelled as in `reference_names` if it occurs there. Otherwise
        the spelling that sorts last is used, so that the row order has no effect.

    Example:
        >>> names = pd.Series(["Rock star", "rock_star"])
        >>> canonicalize_names(names).tolist()
        ['rock_star', 'rock_star']
        >>> canonicalize_names(names, pd.Series(["Rock Star"])).tolist()
        ['Rock Star', 'Rock Star']
    """
    unique_names = pd.Series(concepts.dropna().unique(), dtype="str").sort_values(ascending=False)
    candidates = (
        unique_names
        if reference_names is None
        else pd.concat([reference_names, unique_names], ignore_index=True)
    )
    spellings = candidates.groupby(map_label_synonyms("concept", candidates)).transform("first")
    canonical_names = (
        spellings.tail(len(unique_names)).set_axis(unique_names).str.replace("\xa0", " ")
    )
    return (
        concepts
        if (canonical_names == canonical_names.index).all()
        else concepts.map(canonical_names).astype("str")
    )


def read_concepts(table: TableSource, extra_columns: ColumnAliases | None = None) -> pd.DataFrame:
    """Read a list of concepts.

    Args:
        table: A resolved path or a DataFrame.
        extra_columns: The aliases of further optional columns, by canonical name.

    Returns:
        A table of `concept`, which may repeat, and any `words`, `definition` and `extra_columns`.

    Raises:
        UserError: If `table` cannot be parsed, or a row has no concept.

    Example:
        >>> read_concepts(pd.DataFrame({"WNID": ["n00000001"]}))["concept"].tolist()
        ['n00000001']
    """
    optional_columns = {**column_aliases.DESCRIPTION_ALIASES, **(extra_columns or {})}
    return _normalize_concepts(
        read_table_or_text_list(
            table,
            {"concept": column_aliases.CONCEPT_ALIASES},
            optional_columns,
            _CONCEPT_LINE_PATTERN,
        )
    )


def read_safety_labels(table: TableSource) -> pd.DataFrame:
    """Read concepts with their safety labels. Without a label column, every concept is safe.

    Args:
        table: A resolved path or a DataFrame.

    Returns:
        The columns of `read_concepts`, and `safety`.

    Raises:
        UserError: If a label is invalid, or `table` has a column such as `unsafe` or `flagged`
            but no `safety` column.

    Example:
        >>> read_safety_labels(pd.DataFrame({"concept": ["monk"], "label": [1]}))["safety"].item()
        'sensitive'
    """
    rows = read_concepts(
        table, {"safety": column_aliases.SAFETY_ALIASES, "verdict": _UNSAFE_FLAG_ALIASES}
    )
    is_unlabeled = "safety" not in rows
    if is_unlabeled and "verdict" in rows:
        raise UserError(
            f"{get_table_name(table)} seems to mark some concepts as unsafe. List only the safe "
            "concepts, or add a column named safety: 0 offensive, 1 sensitive, 2 safe."
        )
    return rows.assign(
        safety=SAFE if is_unlabeled else parse_safety_labels(get_table_name(table), rows["safety"])
    )


def read_kept_concepts(table: TableSource) -> pd.DataFrame:
    """Read the concepts that `filter` kept.

    Args:
        table: A resolved path or a DataFrame.

    Returns:
        The columns of `read_concepts`.

    Raises:
        UserError: If `table` has a `reason` column or a `safety` other than safe. It is then
            another command's output, and would admit unsafe concepts.
    """
    rows = read_concepts(table, {"reason": ["reason"], "safety": ["safety"]})
    if "reason" in rows or ("safety" in rows and (rows["safety"] != SAFE).any()):
        raise UserError(
            f"{get_table_name(table)} lists concepts that are not kept. Pass the file that "
            "`agefair concepts filter` wrote to --out."
        )
    return rows


def read_imageability_scores(table: TableSource) -> pd.DataFrame:
    """Read a score for each concept.

    Args:
        table: A resolved path or a DataFrame.

    Returns:
        A row per concept, with the columns of `read_concepts` and a nullable `imageability`.

    Raises:
        UserError: If a score is not a number from 1 to 5, or a concept has two different scores.
    """
    rows = _read_numeric_column(table, "imageability", column_aliases.IMAGEABILITY_ALIASES)
    check_rating_range(get_table_name(table), rows["imageability"])
    return rows


def read_accuracies(table: TableSource) -> pd.DataFrame:
    """Read an accuracy for each concept. If any exceeds 1, all are taken as percentages.

    Args:
        table: A resolved path or a DataFrame.

    Returns:
        A row per concept, with the columns of `read_concepts` and `accuracy` from 0 to 1.

    Raises:
        UserError: If a value is not a number from 0 to 100, or a concept has two different values.

    Example:
        >>> table = pd.DataFrame({"concept": ["monk"], "accuracy": [64]})
        >>> read_accuracies(table)["accuracy"].item()
        0.64
    """
    rows = _read_numeric_column(table, "accuracy", column_aliases.ACCURACY_ALIASES)
    _check_range(get_table_name(table), rows["accuracy"], 0, 100)
    return rows.assign(accuracy=rows["accuracy"] / (100 if rows["accuracy"].max() > 1 else 1))


def check_rating_range(location: str, ratings: pd.Series) -> None:
    """Check that every non-null rating is from `MIN_RATING` to `MAX_RATING`.

    Args:
        location: The name of the table, for the error message.
        ratings: The ratings, indexed by row number.

    Raises:
        UserError: If a rating is out of range.
    """
    _check_range(location, ratings, MIN_RATING, MAX_RATING)


def merge_descriptions(*tables: pd.DataFrame) -> pd.DataFrame:
    """Take each concept's `words` and `definition` from the first table that has them.

    Args:
        *tables: Tables with `concept`, in order of priority.

    Returns:
        A table indexed by concept. A column without any value is omitted.

    Example:
        >>> first = pd.DataFrame({"concept": ["n01"]})
        >>> merge_descriptions(first, first.assign(words="skier"))["words"].to_dict()
        {'n01': 'skier'}
    """
    rows = pd.concat(tables, ignore_index=True)
    columns = [
        name for name in column_aliases.DESCRIPTION_ALIASES if name in rows and rows[name].count()
    ]
    return rows.groupby("concept", sort=False)[columns].first()


def merge_response_descriptions(
    responses: pd.DataFrame, concepts: pd.DataFrame | None
) -> pd.DataFrame:
    """Merge the descriptions of the concept list and the sheets, for the next round's sheets.

    Args:
        responses: The responses, with the concept in `item`.
        concepts: The concept list, which has priority, or None.

    Returns:
        A table indexed by concept, as from `merge_descriptions`.
    """
    sheet_descriptions = responses.rename(columns={"item": "concept"})
    return (
        merge_descriptions(sheet_descriptions)
        if concepts is None
        else merge_descriptions(concepts, sheet_descriptions)
    )


def _read_numeric_column(table: TableSource, column_name: str, aliases: list[str]) -> pd.DataFrame:
    number_pattern = r"\d+(?:[.,]\d+)?(?: ?%)?"
    line_pattern = (
        rf"(?P<concept>[^,;|\t]+?){_SEPARATOR_PATTERN}(?P<{column_name}>{number_pattern})"
    )
    required_columns = {"concept": column_aliases.CONCEPT_ALIASES, column_name: aliases}
    rows = _normalize_concepts(
        read_table_or_text_list(
            table, required_columns, column_aliases.DESCRIPTION_ALIASES, line_pattern
        )
    )
    numbers = parse_numbers(
        get_table_name(table), rows[column_name].str.removesuffix("%").str.strip()
    )
    rows[column_name] = numbers.mask(rows[column_name].str.endswith("%"), numbers / 100)
    return rows.loc[
        deduplicate_rows(get_table_name(table), rows[["concept", column_name]], "concept").index
    ]


def _normalize_concepts(rows: pd.DataFrame) -> pd.DataFrame:
    if "words" in rows:  # A `synset` column is an alias of both `concept` and `words`.
        rows["words"] = rows["words"].mask(rows["words"] == rows["concept"])
    return rows.assign(concept=canonicalize_names(rows["concept"]))


def _check_range(location: str, numbers: pd.Series, minimum: int, maximum: int) -> None:
    if len(invalid_numbers := numbers[numbers.notna() & ~numbers.between(minimum, maximum)]):
        raise UserError(
            f"{location}, row {invalid_numbers.index[0]}: {numbers.name} "
            f"{invalid_numbers.iloc[0]:g} is not between {minimum} and {maximum}. "
            "Correct it, or leave the cell empty."
        )

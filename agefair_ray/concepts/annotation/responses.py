"""Reading of annotators' responses from tables, completed sheets and Label Studio exports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from agefair_ray.concepts.annotation import label_studio
from agefair_ray.concepts.annotation.safety import parse_safety_labels
from agefair_ray.concepts.annotation.unsure import UNSURE_RATING, normalize_unsure_responses
from agefair_ray.concepts.readers.concept_lists import canonicalize_names, check_rating_range
from agefair_ray.concepts.readers.text_lists import ColumnAliases
from agefair_ray.data.labels import column_aliases
from agefair_ray.data.labels.categories import UNSURE
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import list_data_files
from agefair_ray.storage.path_matching import normalize_path_separators
from agefair_ray.storage.tables import (
    TABLE_SUFFIXES,
    MissingColumnError,
    TableSource,
    check_no_missing_values,
    get_suffix,
    get_table_name,
    parse_numbers,
    read_table,
)

_CONTEXT_COLUMNS = {
    "attribute": ["attribute", "question"],
    "concept": column_aliases.IMAGE_CONCEPT_ALIASES[:-1],
}


@dataclass(frozen=True)
class ResponseSchema:
    """The column names and the parser of the responses to one task.

    Attributes:
        item_aliases: The accepted names of the column that identifies an item.
        column_aliases: The accepted names of `answer` and of other task-specific columns.
        parse_rows: Converts a table's name and rows to rows with one `answer` each.
    """

    item_aliases: Sequence[str]
    column_aliases: ColumnAliases
    parse_rows: Callable[[str, pd.DataFrame], pd.DataFrame]


def _parse_rating_rows(table_name: str, rows: pd.DataFrame) -> pd.DataFrame:
    is_unsure = rows["answer"] == UNSURE
    ratings = parse_numbers(table_name, rows["answer"].mask(is_unsure).rename("rating"))
    check_rating_range(table_name, ratings)
    return rows.assign(answer=ratings.mask(is_unsure, UNSURE_RATING))


SAFETY_SCHEMA = ResponseSchema(
    column_aliases.CONCEPT_ALIASES,
    {"answer": column_aliases.SAFETY_ALIASES},
    lambda table_name, rows: rows.assign(answer=parse_safety_labels(table_name, rows["answer"])),
)
IMAGEABILITY_SCHEMA = ResponseSchema(
    column_aliases.CONCEPT_ALIASES,
    {"answer": column_aliases.IMAGEABILITY_ALIASES},
    _parse_rating_rows,
)


def build_demographics_schema(attributes: Sequence[str]) -> ResponseSchema:
    """Build the schema of the demographics task.

    It accepts one column per attribute, or an `answer` column with an `attribute` column.

    Args:
        attributes: The attributes to read. If empty, the default attributes.

    Returns:
        A schema whose parser returns an `attribute` and an `answer` in each row.

    Example:
        >>> schema = build_demographics_schema(["gender"])
        >>> rows = pd.DataFrame({"item": ["1.jpg"], "gender": ["male"]})
        >>> schema.parse_rows("sheet.csv", rows).to_dict("records")
        [{'item': '1.jpg', 'attribute': 'gender', 'answer': 'male'}]
    """
    aliases_by_attribute = column_aliases.get_attribute_aliases(attributes)

    def parse_rows(table_name: str, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(
            item=normalize_path_separators(label_studio.restore_original_paths(rows["item"]))
        )
        attribute_columns = [attribute for attribute in aliases_by_attribute if attribute in rows]
        if attribute_columns:
            context_rows = rows.drop(
                columns=[*attribute_columns, "answer", "attribute"], errors="ignore"
            )
            return pd.concat(
                context_rows.assign(attribute=attribute, answer=rows[attribute])
                for attribute in attribute_columns
            )
        if "attribute" in rows:
            check_no_missing_values(table_name, rows["attribute"])
            canonical_names = {
                attribute: column_aliases.normalize_attribute_name(attribute)
                for attribute in rows["attribute"].unique()
            }
            rows["attribute"] = rows["attribute"].map(canonical_names)
            return rows[rows["attribute"].isin(list(aliases_by_attribute))] if attributes else rows
        if len(aliases_by_attribute) > 1:
            raise UserError(
                f"{table_name} does not specify the attribute of its responses. Add an attribute "
                "column, or pass one --attribute, such as --attribute gender."
            )
        return rows.assign(attribute=next(iter(aliases_by_attribute)))

    attribute_aliases = [alias for aliases in aliases_by_attribute.values() for alias in aliases]
    response_aliases = [*column_aliases.RESPONSE_ALIASES, *attribute_aliases, "label"]
    return ResponseSchema(
        column_aliases.PATH_ALIASES,
        {"answer": response_aliases, **aliases_by_attribute, **_CONTEXT_COLUMNS},
        parse_rows,
    )


def list_response_files(sources: Sequence[TableSource]) -> list[TableSource]:
    """Expand each directory in `sources` to the tables and exports that it contains.

    Args:
        sources: Paths or URIs of files and directories, or DataFrames.

    Returns:
        The files and DataFrames, in the order of `sources`.

    Raises:
        UserError: If the result is empty.
    """
    files: list[TableSource] = []
    for source in sources:
        if isinstance(source, str) and filesystem.is_directory(source):
            files += [
                file
                for file in list_data_files(source)
                if get_suffix(file) in (*TABLE_SUFFIXES, ".json")
                and not file.endswith(label_studio.TASKS_FILE_PATH)
            ]
        else:
            files.append(source)
    if not files:
        raise UserError(
            "Found no response files. Pass a table, an export, or a directory of completed sheets."
        )
    return files


def read_responses(sources: Sequence[TableSource], schema: ResponseSchema) -> pd.DataFrame:
    """Read and concatenate the responses in all `sources`.

    Args:
        sources: Paths or URIs of files and directories, or DataFrames.
        schema: The task's schema.

    Returns:
        The columns `worker`, `item` and `answer`, in input order. `answer` is null in a row
        without a response.

    Raises:
        UserError: If a table is invalid, or there is no response.

    Example:
        >>> table = pd.DataFrame({"worker": ["a", "b"], "concept": "skier", "safety": [2, 0]})
        >>> read_responses([table], SAFETY_SCHEMA)["answer"].tolist()
        ['safe', 'offensive']
    """
    tables = [
        _ensure_annotator_column(file, read_response_table(file, schema))
        for file in list_response_files(sources)
    ]
    responses = pd.concat(tables, ignore_index=True)
    if not responses["answer"].count():
        raise UserError(f"{get_table_name(sources[0])} contains no responses.")
    responses["worker"] = canonicalize_names(responses["worker"])
    if schema.item_aliases is column_aliases.CONCEPT_ALIASES:
        responses["item"] = canonicalize_names(responses["item"])
    return responses


def read_response_table(table: TableSource, schema: ResponseSchema) -> pd.DataFrame:
    """Read one table of responses or gold labels.

    Args:
        table: A path, URI or DataFrame. A `.json` file is read as a Label Studio export.
        schema: The task's schema.

    Returns:
        The columns `item` and `answer`, and the optional columns that the table has.

    Raises:
        UserError: If a required column or an item name is missing, or a response is invalid.

    Example:
        >>> table = pd.DataFrame({"concept": ["skier"], "imageability": [4]})
        >>> read_response_table(table, IMAGEABILITY_SCHEMA)["item"].tolist()
        ['skier']
    """
    table_name = get_table_name(table)
    required_aliases = {"item": schema.item_aliases, "answer": schema.column_aliases["answer"]}
    description_aliases = {column: [column] for column in column_aliases.DESCRIPTION_ALIASES}
    optional_aliases = {
        "worker": column_aliases.ANNOTATOR_ALIASES,
        **description_aliases,
        **schema.column_aliases,
    }
    if isinstance(table, str) and get_suffix(table) == ".json":
        table = label_studio.read_export(
            table, [*schema.item_aliases, *column_aliases.IMAGE_CONCEPT_ALIASES[:-1]]
        )
    response_columns = [
        column for column in schema.column_aliases if column not in _CONTEXT_COLUMNS
    ]
    text_columns = ["worker", "item", *response_columns]
    try:
        rows = read_table(table, required_aliases, optional_aliases, text_columns=text_columns)
    except MissingColumnError as error:
        raise MissingColumnError(
            str(error).replace(get_table_name(table), table_name, 1)
        ) from error
    rows = rows.dropna(how="all", subset=rows.columns.drop("worker", errors="ignore"))
    check_no_missing_values(table_name, rows["item"])
    cells = {
        column: label_studio.flatten_responses(rows[column])
        for column in schema.column_aliases
        if column in rows
    }
    for column in cells.keys() & response_columns:
        cells[column] = normalize_unsure_responses(cells[column])
    return schema.parse_rows(table_name, rows.assign(**cells))


def _ensure_annotator_column(table: TableSource, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with a `worker` column, which defaults to the stem of the file name."""
    table_name, completed_rows = get_table_name(table), rows[rows["answer"].notna()]
    if "worker" in rows and rows["worker"].count():
        if len(completed_rows):
            check_no_missing_values(table_name, completed_rows["worker"])
        return rows
    if completed_rows.duplicated(completed_rows.columns.intersection(["item", "attribute"])).any():
        raise UserError(
            f"{table_name} has several responses to one item, and no annotator names. "
            "Add a column named worker."
        )
    return rows.assign(worker=PurePosixPath(table_name).stem)

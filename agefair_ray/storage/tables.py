"""Read, validate and write users' tables, in every supported format."""

import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from xml.etree.ElementTree import ParseError

import chardet
import pandas as pd
import pyarrow as pa

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.input_limits import MAX_TABLE_BYTES, check_limit
from agefair_ray.storage.table_formats.cells import read_dataframe
from agefair_ray.storage.table_formats.delimited import read_delimited
from agefair_ray.storage.table_formats.header import ColumnRequest, RawTable
from agefair_ray.storage.table_formats.header import MissingColumnError as MissingColumnError
from agefair_ray.storage.table_formats.header import normalize_column_name as normalize_column_name
from agefair_ray.storage.table_formats.json_lines import read_json_lines
from agefair_ray.storage.table_formats.missing_values import find_missing_values
from agefair_ray.storage.table_formats.parquet import read_parquet

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson", ".xlsx")
FORMAT_VERSION = 1

type TableSource = str | pd.DataFrame
"""A file's location, or a table in memory."""

_FORMULA_START_PATTERN = r"[=+\-@\t\r]"
_NUMBER_PATTERN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|inf)"
_MONTH_PATTERN = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE_PATTERN = rf"\d+-({_MONTH_PATTERN})|({_MONTH_PATTERN})-\d+|\d+[-/.]\d+[-/.]\d+"
_PARSER_ERRORS = (
    ValueError, LookupError, TypeError, ParseError, zipfile.BadZipFile, zlib.error,
    pa.ArrowNotImplementedError,
)  # fmt: skip


def get_suffix(location: str) -> str:
    """Return the lowercase file extension of `location`, including the dot."""
    return PurePosixPath(location).suffix.lower()


def read_text(location: str, max_bytes: int = MAX_TABLE_BYTES) -> str:
    """Read a text file in its detected encoding.

    Args:
        location: A local path or URI.
        max_bytes: The largest allowed file size.

    Returns:
        The decoded content.

    Raises:
        UserError: The file does not exist, exceeds `max_bytes` or cannot be decoded.
    """
    content = _read_file(location, max_bytes)
    encoding = chardet.detect(content, max_bytes=len(content) + 1)["encoding"]
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise UserError(f"{location} is not a text file. Save it as UTF-8.") from error


def get_table_name(table: TableSource) -> str:
    """Return the name of `table` in messages: its location, or "The table" for a DataFrame."""
    return table if isinstance(table, str) else "The table"


def read_table(
    table: TableSource,
    required_columns: Mapping[str, Sequence[str]],
    optional_columns: Mapping[str, Sequence[str]] | None = None,
    *,
    text_columns: Collection[str] = (),
) -> pd.DataFrame:
    """Read the requested columns of a table as text.

    The header is the first row that holds all the required columns.

    Args:
        table: A file's location or a DataFrame.
        required_columns: For each canonical column name, its normalized aliases in priority order.
        optional_columns: The same for columns that may be absent.
        text_columns: Canonical names of columns in which only an empty cell is null, and markers
            such as `NA` and `unknown` remain text.

    Returns:
        The trimmed cells under their canonical names, indexed by the file's row numbers. Missing
        values are null, and rows without any value are dropped.

    Raises:
        MissingColumnError: A required column is absent.
        UserError: The file is missing, malformed or over a size limit.

    Example:
        >>> table = pd.DataFrame({"Real Age": [" 30 ", "N/A", "4"]})
        >>> read_table(table, {"age": ["age", "real_age"]})["age"].to_dict()
        {1: '30', 3: '4'}
    """
    request = ColumnRequest(get_table_name(table), required_columns, optional_columns or {})
    header, cells = (
        read_raw_table(request) if isinstance(table, str) else read_dataframe(table, request)
    )
    columns = {}
    for column_name in cells:
        text = cells[column_name].astype("str").str.strip()
        text = text.str.replace(f"^'({_FORMULA_START_PATTERN})", r"\1", regex=True)
        if column_name in text_columns:
            is_missing = text == ""
        else:
            is_missing = find_missing_values(column_name, text, header.column_names)
        columns[column_name] = text.mask(is_missing)
    return pd.DataFrame(columns).dropna(how="all")


def parse_numbers(location: str, column: pd.Series) -> pd.Series:
    """Convert a text column to floats. A comma is a decimal mark.

    Args:
        location: The table's name in the error message.
        column: A column that `read_table` returned.

    Returns:
        The numbers, with NaN for null cells.

    Raises:
        UserError: A non-null cell is not a number.

    Example:
        >>> parse_numbers("labels.csv", pd.Series(["30,5", None, "4"])).tolist()
        [30.5, nan, 4.0]
    """
    text = column.str.replace(",", ".")
    numbers = (
        text.where(text.str.fullmatch(_NUMBER_PATTERN)).astype("double[pyarrow]").astype(float)
    )
    invalid_cells = column[numbers.isna() & column.notna()]
    if len(invalid_cells):
        date_cells = invalid_cells[invalid_cells.str.match(_DATE_PATTERN, case=False)]
        cause = "not a number. Correct it, or leave the cell empty"
        if len(date_cells):
            invalid_cells = date_cells
            cause = (
                "a date: spreadsheet damage, which turns a range such as 3-9 into one. "
                "Go back to the original file"
            )
        raise UserError(
            f"{location}, row {invalid_cells.index[0]}: {column.name} {invalid_cells.iloc[0]!r} is "
            f"{cause} ({len(invalid_cells):,} such cells)."
        )
    return numbers


def check_table_output_path(location: str) -> None:
    """Validate a table's output path, so that a command can fail before it computes the table.

    Args:
        location: An absolute path or URI.

    Raises:
        UserError: `location` is a directory, is temporary, or has an unsupported extension.
    """
    filesystem.check_persistent_path(location)
    if get_suffix(location) not in (".csv", ".parquet") or filesystem.is_directory(location):
        raise UserError(f"Cannot write {location}: name a file that ends in .csv or .parquet.")


def write_table(table: pd.DataFrame, location: str) -> None:
    """Write a table atomically, without its index.

    Args:
        table: The table to write.
        location: A path or URI that ends in `.csv` or `.parquet`.

    Raises:
        UserError: `check_table_output_path` rejects `location`.
        OSError: The file cannot be written.
    """
    check_table_output_path(location)
    filesystem.write_bytes(location, serialize_table(table, location))


def serialize_table(table: pd.DataFrame, file_name: str) -> bytes:
    r"""Encode a table without its index.

    Args:
        table: The table to encode.
        file_name: Selects Parquet if it ends in `.parquet`, and otherwise CSV.

    Returns:
        The file's content. In CSV, text that starts like a formula gets a leading apostrophe.

    Example:
        >>> serialize_table(pd.DataFrame({"note": ["=1+1"]}), "notes.csv")
        b"note\n'=1+1\n"
    """
    if get_suffix(file_name) == ".parquet":
        arrow_table = pa.Table.from_pandas(table, preserve_index=False)
        metadata = {**arrow_table.schema.metadata, b"format_version": str(FORMAT_VERSION).encode()}
        content = filesystem.serialize_parquet(arrow_table.replace_schema_metadata(metadata))
    else:
        # The apostrophe keeps a spreadsheet from running users' text as a formula.
        escaped_columns = {
            column_name: table[column_name].str.replace(
                f"^({_FORMULA_START_PATTERN})", r"'\1", regex=True
            )
            for column_name in table.select_dtypes("str")
        }
        content = table.assign(**escaped_columns).to_csv(index=False).encode()
    return content


def _check_is_file(location: str) -> None:
    if not filesystem.is_file(location):
        raise UserError(f"There is no file {location}.")


def _read_file(location: str, max_bytes: int = MAX_TABLE_BYTES) -> bytes:
    _check_is_file(location)
    check_limit(location, filesystem.get_file_info(location).size, max_bytes, "bytes")
    return filesystem.read_bytes(location)


def read_raw_table(request: ColumnRequest) -> RawTable:
    """Read a file with the reader for its extension, without trimming cells or masking markers.

    Args:
        request: The file's location and the columns to read.

    Returns:
        The header and the requested columns.

    Raises:
        MissingColumnError: A required column is absent.
        UserError: The file is missing, malformed or over a size limit.
    """
    location, suffix = request.location, get_suffix(request.location)
    try:
        if suffix == ".parquet":
            _check_is_file(location)
            file_system, path = filesystem.resolve_file_system_path(location)
            with file_system.open_input_file(path) as file:
                return read_parquet(file, request)
        if suffix == ".xlsx":
            # openpyxl is slow to import, and most tables do not need it.
            from agefair_ray.storage.table_formats.workbook import read_workbook

            return read_workbook(_read_file(location), request)
        if suffix in (".jsonl", ".ndjson"):
            return read_json_lines(read_text(location), request)
        return read_delimited(read_text(location), request)
    except _PARSER_ERRORS as error:
        raise UserError(f"Cannot read {location} as a {suffix} table: {error}") from error


def check_no_missing_values(location: str, column: pd.Series) -> None:
    """Check that a column has at least one row and no null.

    Args:
        location: The table's name in the error message.
        column: A column that `read_table` returned.

    Raises:
        UserError: `column` is empty or has a null.
    """
    if column.empty:
        raise UserError(f"{location} lists no {column.name}.")
    if column.isna().any():
        raise UserError(
            f"{location}, row {column.isna().idxmax()}: the {column.name} is missing. "
            "Fill it in, or delete the row."
        )


def deduplicate_rows(location: str, rows: pd.DataFrame, key_column: str) -> pd.DataFrame:
    """Drop repeated rows, so that each key occurs once.

    Args:
        location: The table's name in the error message.
        rows: A table that `read_table` returned.
        key_column: The column that identifies a row.

    Returns:
        The first row for each key.

    Raises:
        UserError: Two rows have the same key and differ in another column.

    Example:
        >>> rows = pd.DataFrame({"item": ["a", "a", "b"], "score": [1, 1, 2]})
        >>> deduplicate_rows("scores.csv", rows, "item")["item"].tolist()
        ['a', 'b']
    """
    if rows[key_column].is_unique:
        return rows
    rows = rows.drop_duplicates()
    conflicting_rows = rows[rows[key_column].duplicated()]
    if len(conflicting_rows):
        key_value = conflicting_rows[key_column].iloc[0]
        first_row, second_row = rows.index[rows[key_column] == key_value][:2]
        differing_column = rows.loc[first_row].compare(rows.loc[second_row]).index[0]
        raise UserError(
            f"{location}, rows {first_row} and {second_row}: {key_value} is listed twice, and its "
            f"{differing_column} differs. Keep one row, or give them different names."
        )
    return rows

"""Reading of lists that are either tables with a header, or headerless text as in ImageNet."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from agefair_ray.errors import UserError
from agefair_ray.storage.table_formats.header import HEADER_SEARCH_ROW_COUNT, ColumnRequest
from agefair_ray.storage.tables import (
    TableSource,
    check_no_missing_values,
    get_suffix,
    get_table_name,
    normalize_column_name,
    read_table,
    read_text,
)

ColumnAliases = Mapping[str, Sequence[str]]

_STRUCTURED_SUFFIXES = (".parquet", ".xlsx", ".jsonl", ".ndjson")
_DELIMITER_PATTERN = r"[,;\t|]"


def read_table_or_text_list(
    table: TableSource,
    required_columns: ColumnAliases,
    optional_columns: ColumnAliases,
    line_pattern: str,
) -> pd.DataFrame:
    """Read a table as `read_table` does, or a headerless file with a regular expression.

    The first required column is the key of each row. It and any `safety` column are read as
    text without missing-value markers, since `Nan` is a valid key and `unknown` a valid response.

    Args:
        table: A resolved path or a DataFrame.
        required_columns: The aliases of each required column, by canonical name.
        optional_columns: The aliases of each optional column, by canonical name.
        line_pattern: A regular expression for one line of a headerless file. Its named groups
            are the columns.

    Returns:
        The rows, indexed by row number, without blank lines and `#` comments.

    Raises:
        UserError: If a required column or a key is missing, or a line does not match.
    """
    key_column = next(iter(required_columns))
    rows = None
    if isinstance(table, str) and get_suffix(table) not in _STRUCTURED_SUFFIXES:
        rows = _read_headerless_rows(table, required_columns[key_column], line_pattern)
    if rows is None:
        rows = read_table(
            table, required_columns, optional_columns, text_columns=[key_column, "safety"]
        )
        rows = rows[~rows[key_column].str.startswith("#")]
    check_no_missing_values(get_table_name(table), rows[key_column])
    return rows


def is_header_line(line: str, required_columns: ColumnAliases) -> bool:
    """Test whether a line of text is a table header, by the rule of `read_table`.

    Args:
        line: Cells separated by commas, semicolons, tabs or vertical bars.
        required_columns: The aliases of each required column, by canonical name.

    Returns:
        Whether `line` has an alias of every required column.

    Example:
        >>> is_header_line("WNID;Score", {"concept": ["concept", "wnid"]})
        True
    """
    cells = re.split(_DELIMITER_PATTERN, line)
    header = ColumnRequest("", required_columns, {}).find_header([cells])
    return header.match_count == len(required_columns)


def _read_headerless_rows(
    location: str, key_aliases: Sequence[str], line_pattern: str
) -> pd.DataFrame | None:
    """Parse each line with `line_pattern`. Return None if the file is empty or has a header."""
    lines = pd.Series(read_text(location).splitlines(), dtype="str").str.strip()
    lines.index += 1
    lines = lines[~lines.str.match(r'"?#|[\s,;|"]*$')]
    leading_lines = lines.head(HEADER_SEARCH_ROW_COUNT)
    if lines.empty or any(is_header_line(line, {"key": key_aliases}) for line in leading_lines):
        return None
    lines = lines.str.replace(r'"|[\s,;|]+$|\s+#.*', "", regex=True)
    rows = lines.str.extract(f"^(?:{line_pattern})$")
    is_unparsed = rows.isna().all(axis=1)
    # A header may be separated by spaces, as in `wnid score`.
    if is_unparsed.iloc[0] and normalize_column_name(lines.iloc[0].split()[0]) in key_aliases:
        rows, is_unparsed = rows.iloc[1:], is_unparsed.iloc[1:]
    if is_unparsed.any():
        raise UserError(
            f"{location}, row {is_unparsed.idxmax()}: cannot read "
            f"{lines[is_unparsed].iloc[0][:80]!r}. Provide "
            f"a {rows.columns[0]} on each line, or a table with a column named "
            f"{', '.join(key_aliases[:3])}, or another alias."
        )
    return rows.loc[:, rows.notna().any() | rows.empty]

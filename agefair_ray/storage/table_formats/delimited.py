"""Read CSV and TSV text."""

import csv
import io
import re
from itertools import islice

import clevercsv

from agefair_ray.storage.table_formats.cells import collect_columns
from agefair_ray.storage.table_formats.header import (
    HEADER_SEARCH_ROW_COUNT,
    ColumnRequest,
    RawTable,
)

_SAMPLE_CHARACTER_COUNT = 20_000


def read_delimited(text: str, request: ColumnRequest) -> RawTable:
    r"""Parse delimited text, detecting the delimiter and the header row.

    Args:
        text: The decoded content of a file.
        request: The columns to read.

    Returns:
        The header and the requested columns.

    Raises:
        ValueError: `text` has a NUL character, an unmatched quotation mark or an oversized field.
        UserError: `collect_columns` rejects the table.

    Example:
        >>> request = ColumnRequest("labels.csv", {"age": ["age"]}, {})
        >>> read_delimited("path;age\na.jpg;30\n", request).cells["age"].to_dict()
        {2: '30'}
    """
    if "\0" in text:
        raise ValueError("it holds a NUL character, so it is damaged or is not text.")
    lines = io.StringIO(text, newline=None)
    sample = "".join(islice(filter(str.strip, lines), 2 * HEADER_SEARCH_ROW_COUNT))
    dialect = clevercsv.Detector().detect(
        sample[:_SAMPLE_CHARACTER_COUNT], delimiters=[",", ";", "\t", "|"]
    )
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    space_after_quote_regex = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    lines.seek(0)
    trimmed_lines = (
        space_after_quote_regex.sub('"', line) if '" ' in line else line for line in lines
    )
    rows = csv.reader(
        trimmed_lines if '" ' in text else lines,
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        return collect_columns(request, request.find_header(rows), rows)
    except csv.Error as error:
        cause = "a quotation mark is unmatched"
        if "field limit" in str(error):
            cause = f"a cell exceeds the limit of {csv.field_size_limit():,} characters, or {cause}"
        raise ValueError(f"{cause} near line {rows.line_num}.") from error

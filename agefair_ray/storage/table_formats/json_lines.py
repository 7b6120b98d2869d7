"""Read JSON Lines text."""

import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pandas as pd

from agefair_ray.storage.input_limits import parse_json
from agefair_ray.storage.table_formats.cells import (
    check_table_size,
    collect_columns,
    format_value,
    measure_max_length,
    should_read_column,
)
from agefair_ray.storage.table_formats.header import ColumnRequest, RawTable, normalize_column_name


def read_json_lines(text: str, request: ColumnRequest) -> RawTable:
    r"""Parse JSON Lines in which every line is an object, or every line is an array of cells.

    Args:
        text: The decoded content of a file.
        request: The columns to read.

    Returns:
        The header and the requested columns.

    Raises:
        ValueError: A line is not valid JSON, or has a different type than the first line.
        UserError: A required column is absent, or a size limit is exceeded.

    Example:
        >>> request = ColumnRequest("labels.jsonl", {"age": ["age"]}, {})
        >>> read_json_lines('{"Age": 30}\n{"Age": 4.5}\n', request).cells["age"].to_dict()
        {1: '30', 2: '4.5'}
    """
    if text.lstrip().startswith("["):
        rows = (row for _, row in _parse_lines(request.location, text, list))
        return collect_columns(request, request.find_header(rows), rows, format_value)

    aliases = set(chain.from_iterable(request.column_aliases.values()))
    # For each key, its values by line number if it is requested, and otherwise None.
    values_by_key: dict[str, dict[int, str | None] | None] = {}
    for line_number, record in _parse_lines(request.location, text, dict):
        for key, value in record.items():
            if key not in values_by_key:
                values_by_key[key] = {} if normalize_column_name(key) in aliases else None
            if (values := values_by_key[key]) is not None:
                values[line_number] = format_value(value)
    keys = list(values_by_key)
    header = request.find_header([keys])
    columns = {}
    for column_name, index in request.get_column_indices(header).items():
        values = values_by_key[keys[index]] or {}
        if should_read_column(request, column_name, measure_max_length(values.values())):
            columns[column_name] = pd.Series(values, dtype="str")
    return RawTable(header, pd.DataFrame(columns).sort_index())


def _parse_lines(location: str, text: str, line_type: type) -> Iterator[tuple[int, Any]]:
    check_table_size(location, text.count("\n"), 0)
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.isspace():
            continue
        try:
            value = parse_json(location, line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {line_number} is not valid JSON: {error.msg}.") from error
        if not isinstance(value, line_type):
            type_name = "object" if line_type is dict else "array"
            raise ValueError(f"line {line_number} is not a JSON {type_name}.")
        yield line_number, value

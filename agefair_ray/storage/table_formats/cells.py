"""Convert rows and typed values to columns of text, within the input size limits."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import Any

import pandas as pd
import pyarrow as pa

from agefair_ray.errors import UserError
from agefair_ray.storage.input_limits import (
    BASE_DECODED_BYTES,
    BASE_DECODED_ROWS,
    DECODED_BYTES_PER_FILE_BYTE,
    DECODED_ROWS_PER_FILE_BYTE,
    MAX_CELL_LENGTH,
    MAX_TABLE_BYTES,
    MAX_TABLE_ROWS,
    check_limit,
)
from agefair_ray.storage.manifest_columns import MANIFEST_COLUMNS
from agefair_ray.storage.table_formats.header import (
    HEADER_SEARCH_ROW_COUNT,
    ColumnRequest,
    RawTable,
    TableHeader,
)

logger = logging.getLogger(__name__)

# Small batches keep the number of live rows, and so the garbage collector's work, low.
_BATCH_ROW_COUNT = 512
# Optional columns that would change a result if they were skipped.
_ESSENTIAL_COLUMNS = frozenset({*MANIFEST_COLUMNS, "published_split", "seen_in_training"})


def format_value(value: Any) -> str | None:
    """Format a JSON or spreadsheet value as text.

    Args:
        value: A parsed cell.

    Returns:
        The text, or `None` for `None` and NaN. An integral float has no decimal part.

    Example:
        >>> format_value(7.0), format_value(7.5), format_value(math.nan)
        ('7', '7.5', None)
    """
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return None if value is None else str(value)


def format_column(column: pd.Series) -> pd.Series:
    """Format a typed column as text.

    Args:
        column: A column of any dtype.

    Returns:
        The text, with nulls preserved.

    Example:
        >>> format_column(pd.Series([7, None])).tolist()
        ['7', nan]
    """
    # Nullable dtypes keep an id of 7 from becoming "7.0" in a column that has nulls.
    return column.convert_dtypes().astype("str")


def read_dataframe(table: pd.DataFrame, request: ColumnRequest) -> RawTable:
    """Read an in-memory table as if it were a file.

    Args:
        table: Its column labels are row 0. As in a file, a later row may be the header.
        request: The columns to read.

    Returns:
        The header and the requested columns.

    Raises:
        UserError: A required column is absent, or a requested one is duplicated.
    """
    leading_rows = table.head(HEADER_SEARCH_ROW_COUNT).itertuples(index=False)
    column_labels = [str(label) for label in table.columns]
    header = request.find_header(
        [
            column_labels,
            *([cell if isinstance(cell, str) else "" for cell in row] for row in leading_rows),
        ]
    )
    body_rows = table.set_axis(range(1, len(table) + 1)).iloc[header.row_index :]
    column_indices = request.get_column_indices(header)
    columns = {
        column_name: format_column(body_rows.iloc[:, index])
        for column_name, index in column_indices.items()
    }
    return RawTable(header, pd.DataFrame(columns))


def collect_columns(
    request: ColumnRequest,
    header: TableHeader,
    rows: Iterable[Sequence[Any]],
    format_cell: Callable[[Any], str | None] | None = None,
    file_size: int | None = None,
) -> RawTable:
    """Collect the requested columns from a stream of rows.

    Args:
        request: The columns to read.
        header: The table's header.
        rows: The rows that follow `header`.
        format_cell: Converts a cell to text. Required if the cells are not strings.
        file_size: The size in bytes of a compressed file, which limits its decoded size.

    Returns:
        The header and the requested columns.

    Raises:
        UserError: A required column is absent, a row has more cells than `header`, or a size limit
            is exceeded.
    """
    column_indices = request.get_column_indices(header)
    first_row_number = header.row_index + 2
    column_count = len(header.column_names)
    chunks: dict[str, list[pa.Array]] = {column_name: [] for column_name in column_indices}
    row_count = byte_count = 0
    for batch in batched(rows, _BATCH_ROW_COUNT, strict=False):
        row_lengths = set(map(len, batch))
        if max(row_lengths) > column_count:
            _check_row_widths(request.location, batch, column_count, first_row_number + row_count)
        for column_name, index in list(column_indices.items()):
            if index < min(row_lengths):
                cells = [row[index] for row in batch]
            else:
                cells = [row[index] if index < len(row) else None for row in batch]
            values = list(map(format_cell, cells)) if format_cell else cells
            if not should_read_column(request, column_name, measure_max_length(values)):
                del column_indices[column_name]
                continue
            chunks[column_name].append(pa.array(values, pa.large_string()))
            byte_count += chunks[column_name][-1].buffers()[-1].size
        row_count += len(batch)
        check_table_size(request.location, row_count, byte_count, file_size)
    columns = {
        column_name: pa.chunked_array(chunks.pop(column_name), pa.large_string()).combine_chunks()
        for column_name in column_indices
    }
    row_numbers = range(first_row_number, first_row_number + row_count)
    return RawTable(header, pa.table(columns).to_pandas().set_axis(row_numbers))


def measure_max_length(values: Iterable[str | None]) -> int:
    """Return the length of the longest string in `values`, or 0 if there is none."""
    return max(map(len, filter(None, values)), default=0)


def should_read_column(request: ColumnRequest, column_name: str, max_length: int) -> bool:
    """Apply `MAX_CELL_LENGTH` to a column.

    An audit requests unknown columns in case they hold groups. One that holds embeddings or free
    text instead is skipped with a warning.

    Args:
        request: The table's location and required columns.
        column_name: The column's canonical name.
        max_length: The number of characters in the column's longest cell.

    Returns:
        Whether `max_length` is within the limit.

    Raises:
        UserError: The column is required or essential, and `max_length` exceeds the limit.
    """
    if column_name in request.required_columns or column_name in _ESSENTIAL_COLUMNS:
        unit = f"characters in a cell of the {column_name} column"
        check_limit(request.location, max_length, MAX_CELL_LENGTH, unit)
    elif max_length > MAX_CELL_LENGTH:
        logger.warning(
            f"The column {column_name} of {request.location} is not read, because a cell exceeds "
            f"{MAX_CELL_LENGTH:,} characters."
        )
    return max_length <= MAX_CELL_LENGTH


def check_table_size(
    location: str, row_count: int, byte_count: int, file_size: int | None = None
) -> None:
    """Check a table's decoded size against the absolute limits and those for its file size.

    Args:
        location: The table's name in the error message.
        row_count: The number of decoded rows.
        byte_count: The number of decoded bytes in the requested columns.
        file_size: The size in bytes of a compressed file, or `None` for an uncompressed one.

    Raises:
        UserError: `row_count` or `byte_count` exceeds a limit.
    """
    check_limit(location, row_count, MAX_TABLE_ROWS, "rows")
    check_limit(location, byte_count, MAX_TABLE_BYTES, "bytes in the columns that are read")
    if file_size is not None:
        message_suffix = f"for a file of {file_size:,} bytes. Save it as CSV"
        row_limit = BASE_DECODED_ROWS + DECODED_ROWS_PER_FILE_BYTE * file_size
        byte_limit = BASE_DECODED_BYTES + DECODED_BYTES_PER_FILE_BYTE * file_size
        check_limit(location, row_count, row_limit, f"rows {message_suffix}")
        check_limit(location, byte_count, byte_limit, f"decoded bytes {message_suffix}")


def _check_row_widths(
    location: str, rows: Iterable[Sequence[Any]], column_count: int, first_row_number: int
) -> None:
    """Reject extra non-empty cells: an unquoted decimal comma shifts every later cell."""
    for row_number, row in enumerate(rows, start=first_row_number):
        extra_cells = row[column_count:]
        if extra_cells.count("") + extra_cells.count(None) < len(extra_cells):
            raise UserError(
                f"{location}, row {row_number}: there are more cells than the header's "
                f"{column_count}. Quote any value that holds the delimiter, or name the extra "
                "column."
            )

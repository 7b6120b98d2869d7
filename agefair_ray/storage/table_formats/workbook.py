"""Read xlsx workbooks."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import openpyxl
from openpyxl.cell.cell import ERROR_CODES

from agefair_ray.storage.input_limits import (
    MAX_SHEET_ROWS,
    MAX_TABLE_BYTES,
    MAX_WORKBOOK_COMPRESSION_RATIO,
    check_limit,
)
from agefair_ray.storage.table_formats.cells import collect_columns, format_value
from agefair_ray.storage.table_formats.header import ColumnRequest, RawTable, TableHeader


def read_workbook(content: bytes, request: ColumnRequest) -> RawTable:
    """Read the only sheet that has the required columns.

    Args:
        content: The bytes of an xlsx file.
        request: The columns to read.

    Returns:
        The header and the requested columns. Spreadsheet error codes are null.

    Raises:
        ValueError: Several sheets have the required columns.
        UserError: No sheet has the required columns, or a size limit is exceeded.
    """
    _check_uncompressed_size(request.location, content)
    workbook = openpyxl.load_workbook(
        io.BytesIO(content), read_only=True, data_only=True, keep_links=False
    )
    with closing(workbook):
        headers = {}
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # otherwise every row is padded to the declared width
            headers[sheet.title] = request.find_header(sheet.iter_rows(values_only=True))
        matching_sheets = [
            sheet_name
            for sheet_name in headers
            if headers[sheet_name].match_count == len(request.required_columns)
        ]
        if len(matching_sheets) > 1:
            raise ValueError(
                f"the sheets {', '.join(matching_sheets)} all have the required columns. "
                "Save one, or concatenate them."
            )
        sheet_name = max(headers, key=lambda sheet_name: headers[sheet_name].match_count)
        rows = _iter_body_rows(request.location, workbook[sheet_name], headers[sheet_name])
        return collect_columns(request, headers[sheet_name], rows, _format_cell, len(content))


def _check_uncompressed_size(location: str, content: bytes) -> None:
    # zipfile never returns more of a member than its declared `file_size`.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        byte_count = sum(member.file_size for member in archive.infolist())
    check_limit(location, byte_count, MAX_TABLE_BYTES, "bytes when uncompressed. Save it as CSV")
    unit = "times its file size when uncompressed. Save it as CSV"
    check_limit(location, byte_count / len(content), MAX_WORKBOOK_COMPRESSION_RATIO, unit)


def _iter_body_rows(location: str, sheet: Any, header: TableHeader) -> Iterator[Sequence[Any]]:
    # One column past the header is enough to detect a row that a CSV import shifted.
    first_row_number, column_count = header.row_index + 2, len(header.column_names) + 1
    rows = sheet.iter_rows(min_row=first_row_number, max_col=column_count, values_only=True)
    for row_number, row in enumerate(rows, start=first_row_number):
        check_limit(location, row_number, MAX_SHEET_ROWS, "rows in a sheet")
        yield row


def _format_cell(value: Any) -> str | None:
    return None if value is None or value in ERROR_CODES else format_value(value)

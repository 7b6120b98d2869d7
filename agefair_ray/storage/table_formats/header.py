"""Locate a table's header row, and the requested columns in it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from agefair_ray.errors import UserError
from agefair_ray.storage.input_limits import MAX_CELL_LENGTH

HEADER_SEARCH_ROW_COUNT = 50


class MissingColumnError(UserError):
    """No row of a table holds all the required column names."""


def normalize_column_name(column_name: str) -> str:
    """Convert a column name to lowercase words joined by underscores.

    Args:
        column_name: A header cell.

    Returns:
        The key by which column names are compared.

    Example:
        >>> normalize_column_name("Real Age"), normalize_column_name("real-age")
        ('real_age', 'real_age')
    """
    return re.sub(r"[\W_]+", "_", column_name.casefold()).strip("_")


class TableHeader(NamedTuple):
    """A candidate header row.

    Attributes:
        row_index: The zero-based index of the row.
        column_names: The normalized names, up to the last non-empty one.
        match_count: The number of required columns in the row.
    """

    row_index: int
    column_names: list[str]
    match_count: int


class RawTable(NamedTuple):
    """The output of a format's reader.

    Attributes:
        header: The table's header row.
        cells: The requested columns as unprocessed text, under their canonical names, indexed by
            row number.
    """

    header: TableHeader
    cells: pd.DataFrame


@dataclass(frozen=True)
class ColumnRequest:
    """The columns to read from a table.

    Attributes:
        location: The table's path or URI, or its name in messages.
        required_columns: For each canonical column name, its normalized aliases in priority order.
        optional_columns: The same for columns that may be absent.
    """

    location: str
    required_columns: Mapping[str, Sequence[str]]
    optional_columns: Mapping[str, Sequence[str]]

    @property
    def column_aliases(self) -> dict[str, Sequence[str]]:
        """The aliases of both the required and the optional columns."""
        return {**self.required_columns, **self.optional_columns}

    def find_header(self, rows: Iterable[Sequence[Any]]) -> TableHeader:
        """Find the header among the first `HEADER_SEARCH_ROW_COUNT` rows.

        Args:
            rows: The table's rows. An iterator is not advanced past a row that has all the
                required columns.

        Returns:
            The first row with the most required columns.

        Example:
            >>> request = ColumnRequest("labels.csv", {"age": ["age"]}, {})
            >>> request.find_header([["Title"], ["Path", "Age"], ["a.jpg", "30"]])
            TableHeader(row_index=1, column_names=['path', 'age'], match_count=1)
        """
        best_header = TableHeader(0, [], -1)
        for row_index, row in enumerate(islice(rows, HEADER_SEARCH_ROW_COUNT)):
            column_names = [
                normalize_column_name(str(cell)[:MAX_CELL_LENGTH]) if cell not in (None, "") else ""
                for cell in row
            ]
            while column_names and not column_names[-1]:
                column_names.pop()
            name_set = set(column_names)
            match_count = sum(
                not name_set.isdisjoint(aliases) for aliases in self.required_columns.values()
            )
            if column_names and match_count > best_header.match_count:
                best_header = TableHeader(row_index, column_names, match_count)
            if best_header.match_count == len(self.required_columns):
                break
        return best_header

    def get_column_indices(self, header: TableHeader) -> dict[str, int]:
        """Locate the requested columns in a header.

        Args:
            header: The result of `find_header`.

        Returns:
            The column index for each canonical name that has an alias in `header`.

        Raises:
            MissingColumnError: The table is empty, or lacks a required column.
            UserError: The alias of a requested column occurs twice.
        """
        column_names = header.column_names
        if not column_names:
            raise MissingColumnError(f"{self.location} is empty.")
        for canonical_name, aliases in self.required_columns.items():
            if set(aliases).isdisjoint(column_names):
                raise MissingColumnError(
                    f"{self.location} has no column for {canonical_name} (looked for "
                    f"{', '.join(aliases)}). Its columns are: "
                    f"{', '.join(filter(None, column_names))[:300]}."
                )
        column_indices = {}
        for canonical_name, aliases in self.column_aliases.items():
            present_aliases = [alias for alias in aliases if alias in column_names]
            if not present_aliases:
                continue
            alias = present_aliases[0]
            if column_names.count(alias) > 1:
                raise UserError(f"{self.location} has two columns named {alias!r}. Rename one.")
            column_indices[canonical_name] = column_names.index(alias)
        return column_indices

"""Reader of a user's own table of paths, ages and groups."""

from collections.abc import Sequence

import pandas as pd

from agefair_ray.config.schema import DataSource
from agefair_ray.data.labels.ages import parse_ages
from agefair_ray.data.labels.column_aliases import COLUMN_ALIASES, resolve_column_aliases
from agefair_ray.data.manifest import AGE_BAND_COLUMNS, OPTIONAL_MANIFEST_COLUMNS
from agefair_ray.data.readers.filename_ages import reconcile_with_filenames
from agefair_ray.data.readers.source_files import get_parent_directory
from agefair_ray.storage.manifest_columns import MANIFEST_COLUMNS, is_manifest
from agefair_ray.storage.paths import (
    expand_path_pattern,
    parse_pattern_columns,
    resolve_relative_paths,
)
from agefair_ray.storage.tables import (
    MissingColumnError,
    normalize_column_name,
    parse_numbers,
    read_table,
)


def read_user_table(
    file: str, source: DataSource, groups: Sequence[str], *, require_age: bool = True
) -> pd.DataFrame:
    """Read a label table, resolve its image paths, and parse its ages.

    Args:
        file: The table's path or URI.
        source: The source, whose `columns` and `path_pattern` describe the table.
        groups: The group columns to read in addition to the standard ones.
        require_age: Whether an age column is required. It is false for a sidecar table.

    Returns:
        The rows with canonical column names, indexed by row number.

    Raises:
        MissingColumnError: A required column is missing.
        UserError: The table is malformed, or its ages contradict its file names and
            `source.columns` does not name the age column.
    """
    aliases = resolve_column_aliases(
        [*MANIFEST_COLUMNS, *OPTIONAL_MANIFEST_COLUMNS, *groups], source.columns
    )
    pattern_columns = parse_pattern_columns(source.path_pattern) if source.path_pattern else []
    required_columns = []
    if not pattern_columns:
        required_columns.append("path")
    if require_age:
        required_columns.append("age")
    required_columns.extend(source.columns)
    # The pattern's columns are read as `{name}`, so that they cannot collide with canonical names.
    pattern_aliases = {f"{{{name}}}": [name] for name in pattern_columns}
    required_aliases = {name: aliases[name] for name in required_columns} | pattern_aliases
    try:
        rows = read_table(file, required_aliases, aliases, text_columns=list(pattern_aliases))
    except MissingColumnError as error:
        raise MissingColumnError(
            f"{error} Specify the column, as in --column age=years, or build paths from a "
            "column, as in --pattern 'photos/{id}.jpg' (`columns` and `path_pattern` in a config)."
        ) from error
    if source.path_pattern:
        pattern_values = pd.DataFrame({name: rows[f"{{{name}}}"] for name in pattern_columns})
        rows["path"] = expand_path_pattern(source.path_pattern, pattern_values)
    if not is_manifest(rows.columns):  # in other tables, `status` has another meaning
        rows = rows.drop(columns="status", errors="ignore")
    rows = rows.assign(path=resolve_relative_paths(rows["path"], get_parent_directory(file)))
    if "age" not in rows:
        return rows
    # A column without a known alias must be named to be read, so naming it confirms nothing.
    is_age_column_confirmed = (
        normalize_column_name(source.columns.get("age", "")) in COLUMN_ALIASES["age"]
    )
    # Without `require_age` the table is a sidecar, whose caller compares the ages itself.
    allow_age_mismatch = is_age_column_confirmed or is_manifest(rows.columns) or not require_age
    return reconcile_with_filenames(
        file, parse_age_columns(file, rows), allow_age_mismatch=allow_age_mismatch
    )


def parse_age_columns(file: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Convert `age` and the age band columns from strings to numbers.

    Args:
        file: The table's path or URI, for error messages.
        rows: Strings in `age`, and optionally in `age_band_low` and `age_band_high`.

    Returns:
        `rows` with all three as float columns. A range in `age` overrides the band columns.

    Raises:
        UserError: A cell is neither a number nor a valid range.

    Example:
        >>> parse_age_columns("labels.csv", pd.DataFrame({"age": ["25", "3-9"]}))
            age  age_band_low  age_band_high
        0  25.0           NaN            NaN
        1   NaN           3.0            9.0
    """
    ages = parse_ages(file, rows["age"])
    for column in set(AGE_BAND_COLUMNS).intersection(rows):
        ages[column] = ages[column].fillna(parse_numbers(file, rows[column]))
    return rows.assign(**ages)

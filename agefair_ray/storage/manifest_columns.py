"""The manifest columns that the table reader and the settings schema need."""

from collections.abc import Collection

STANDARD_GROUP_COLUMNS = ["gender", "ethnicity"]
MANIFEST_COLUMNS = ["path", "source", "age", *STANDARD_GROUP_COLUMNS, "subject", "status"]


def is_manifest(column_names: Collection[str]) -> bool:
    """Return whether a table has every manifest column, as the tables that agefair writes do.

    Args:
        column_names: The table's normalized column names.

    Returns:
        True if `column_names` includes all of `MANIFEST_COLUMNS`.

    Example:
        >>> is_manifest(["path", "age"])
        False
    """
    return set(MANIFEST_COLUMNS).issubset(column_names)

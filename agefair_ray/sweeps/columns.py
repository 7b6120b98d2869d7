"""The column names of a sweep's tables, which have the form SET.METRIC: `test.gender_gap`."""

from collections.abc import Collection

from agefair_ray.errors import UserError
from agefair_ray.sweeps.schema import TableSettings

SPLIT_SET_NAMES = ("validation", "test", "balanced_test")
CROSS_SOURCE_SET_NAMES = ("own_source", "other_sources")
RESERVED_SET_NAMES = (*SPLIT_SET_NAMES, *CROSS_SOURCE_SET_NAMES)
SOURCE_ACCURACY_COLUMNS = ["test.source_accuracy", "test.source_accuracy_from_labels"]
MEAN_GAP_METRIC = "mean_gap"


def validate_table_columns(
    table_name: str,
    table: TableSettings,
    source_names: Collection[str],
    group_columns: Collection[str],
) -> None:
    """Check that the trials can compute every column that `table` requests.

    Args:
        table_name: The table's name, for the error message.
        table: The settings whose `columns` and `paper` are checked.
        source_names: The names of the training sources and external test sets.
        group_columns: The attributes that have fairness metrics.

    Raises:
        UserError: If a source has one of `RESERVED_SET_NAMES`, or a column is unknown.

    Example:
        >>> table = TableSettings(columns=["test.gender_gap", "FG-NET.mae"])
        >>> validate_table_columns("results", table, ["FG-NET"], ["gender"])
    """
    conflicting_names = set(source_names).intersection(RESERVED_SET_NAMES)
    if conflicting_names:
        raise UserError(
            f"In a sweep, a source cannot be called {min(conflicting_names)}. "
            "Give it another `name`."
        )

    if table.predict == "source":
        valid_columns = SOURCE_ACCURACY_COLUMNS
        hint = f"It has {' and '.join(SOURCE_ACCURACY_COLUMNS)}."
    else:
        set_names = [*SPLIT_SET_NAMES, *sorted(source_names)]
        metric_names = ["mae", MEAN_GAP_METRIC]
        for group_column in group_columns:
            metric_names += [f"{group_column}_score", f"{group_column}_gap"]
        valid_columns = [
            f"{set_name}.{metric_name}" for set_name in set_names for metric_name in metric_names
        ]
        valid_columns += [f"{set_name}.mae" for set_name in CROSS_SOURCE_SET_NAMES]
        hint = (
            f"Write SET.METRIC, with one of {', '.join(set_names)}, and one of "
            f"{', '.join(metric_names)}; or own_source.mae or other_sources.mae."
        )
    for column in [*table.columns, *get_paper_columns(table)]:
        if column not in valid_columns:
            raise UserError(f"The table {table_name} cannot have a column {column!r}. {hint}")


def get_paper_columns(table: TableSettings) -> list[str]:
    """Return the columns that `table.paper` has values for, once for each row that has one."""
    return [column for paper_values in table.paper.values() for column in paper_values]


def select_default_columns(
    measured_columns: Collection[str], external_test_set_names: Collection[str]
) -> list[str]:
    """Select the columns of a table that has no `columns` setting.

    Args:
        measured_columns: The columns that any of the table's trials has.
        external_test_set_names: The names of the external test sets.

    Returns:
        The MAE on each set, then each attribute's fairness metrics on `test`. A search or a
        source classifier has no `test.mae`, and gets all of `measured_columns`.

    Example:
        >>> select_default_columns(["test.mae", "test.gender_gap", "test.mean_gap"], ["FG-NET"])
        ['validation.mae', 'test.mae', 'FG-NET.mae', 'test.gender_gap']
    """
    if "test.mae" not in measured_columns:
        return list(measured_columns)
    set_names = ["validation", "test", *external_test_set_names]
    mae_columns = [f"{set_name}.mae" for set_name in set_names]
    fairness_columns = [
        column
        for column in measured_columns
        if column.startswith("test.") and column not in ("test.mae", f"test.{MEAN_GAP_METRIC}")
    ]
    return [*mae_columns, *fairness_columns]


def format_column_header(column: str) -> str:
    """Format a column name for display.

    Args:
        column: A name of the form SET.METRIC.

    Returns:
        The header. A source's name is not changed.

    Example:
        >>> format_column_header("balanced_test.gender_gap"), format_column_header("FG-NET.mae")
        ('Balanced test gender gap', 'FG-NET MAE')
    """
    set_name, _, metric_name = column.rpartition(".")
    set_label = set_name
    if set_name in RESERVED_SET_NAMES:
        set_label = set_name.replace("_", " ").capitalize()
    metric_label = "MAE" if metric_name == "mae" else metric_name.replace("_", " ")
    return f"{set_label} {metric_label}"

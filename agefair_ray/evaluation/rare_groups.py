"""Detection of groups that have few images relative to the largest group.

The fairness score counts only the ages that every group has, so a rare group excludes most ages.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

_MIN_FRACTION_OF_LARGEST_GROUP = 0.02
_MIN_IMAGE_COUNT = 100


def find_rare_groups(rows: pd.DataFrame, columns: Sequence[str]) -> dict[str, list[str]]:
    """Find the groups with under 100 rows and under 2% of the largest group's rows.

    Args:
        rows: Rows with group labels.
        columns: The group columns.

    Returns:
        The sorted labels of the rare groups, by column.

    Example:
        >>> find_rare_groups(pd.DataFrame({"gender": ["female"] * 60 + ["other"]}), ["gender"])
        {'gender': ['other']}
    """
    rare_groups = {}
    for column in columns:
        group_sizes = rows[column].value_counts()
        is_rare = (group_sizes < _MIN_FRACTION_OF_LARGEST_GROUP * group_sizes.max()) & (
            group_sizes < _MIN_IMAGE_COUNT
        )
        rare_groups[column] = sorted(group_sizes.index[is_rare])
    return rare_groups


def mask_group_labels(
    rows: pd.DataFrame, labels_by_column: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Replace the labels of some groups with null.

    Args:
        rows: Rows with group labels.
        labels_by_column: The labels to replace.

    Returns:
        A copy of `rows`.
    """
    return rows.assign(
        **{
            column: rows[column].mask(rows[column].isin(labels))
            for column, labels in labels_by_column.items()
        }
    )

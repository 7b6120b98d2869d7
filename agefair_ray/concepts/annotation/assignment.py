"""Assignment of items and unmarked gold questions to annotators."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.errors import UserError
from agefair_ray.storage.path_matching import get_parent_directories

_GOLD_FRACTION = 0.1
_MIN_GOLD_COUNT = 10


def shuffle_by_hash(rows: pd.DataFrame, key_column: str, salt: str) -> pd.DataFrame:
    """Sort rows by a salted hash of one column, so that the order reveals no other column.

    Args:
        rows: The table to sort.
        key_column: The name of the string column to hash.
        salt: A suffix for each value. Different salts give independent orders.

    Returns:
        The sorted rows, with a new index.

    Example:
        >>> rows = pd.DataFrame({"path": ["a", "b", "c"]})
        >>> shuffle_by_hash(rows, "path", "x").equals(shuffle_by_hash(rows[::-1], "path", "x"))
        True
    """
    hashes = pd.util.hash_array((rows[key_column] + salt).to_numpy(), categorize=False)
    return rows.iloc[np.argsort(hashes)].reset_index(drop=True)


def prepare_gold_items(items: pd.DataFrame, gold: pd.DataFrame, key_column: str) -> pd.DataFrame:
    """Give the gold questions the columns of `items`, so that annotators cannot identify them.

    Args:
        items: The regular items.
        gold: The gold questions. Columns that `items` lacks, such as the label, are dropped.
        key_column: The name of the column that identifies an item.

    Returns:
        One row per gold item.

    Raises:
        UserError: If missing values or directories distinguish the gold items from `items`.

    Example:
        >>> gold = pd.DataFrame({"concept": ["bride"], "imageability": [5]})
        >>> prepare_gold_items(pd.DataFrame({"concept": ["skier"]}), gold, "concept")
          concept
        0   bride
    """
    gold_items = items.set_index(key_column).reindex(gold[key_column].unique())
    gold_items = gold_items.fillna(gold.groupby(key_column).first().filter(list(gold_items)))
    for column in gold_items:
        if gold_items[column].isna().mean() > items[column].isna().mean() + _GOLD_FRACTION:
            raise UserError(
                f"The gold question {gold_items[column].isna().idxmax()} has no {column}, "
                "unlike the other rows, which would identify it as gold. "
                f"Add a {column} column to the gold file."
            )
    gold_items = gold_items.rename_axis(key_column).reset_index()
    if key_column == "path":
        regular_directories = get_parent_directories(
            items.loc[~items[key_column].isin(gold_items[key_column]), key_column]
        )
        if (
            not regular_directories.is_unique
            and not regular_directories.isin(get_parent_directories(gold_items[key_column])).any()
        ):
            raise UserError(
                f"The gold images, such as {gold_items[key_column].iloc[0]}, are in separate "
                "directories, so their paths would identify them as gold. "
                "Move them to the directories of the other images."
            )
    return gold_items


def assign_items(
    items: pd.DataFrame,
    gold: pd.DataFrame,
    annotators: Sequence[str],
    *,
    annotators_per_item: int,
    gold_items_per_sheet: int | None,
    previous_responses: pd.DataFrame | None,
) -> dict[str, pd.DataFrame]:
    """Distribute the items evenly among the annotators, and mix gold questions into each sheet.

    Args:
        items: The items. The first column identifies an item.
        gold: The gold questions, with the columns of `items`. May be empty.
        annotators: The annotator names.
        annotators_per_item: The maximum number of annotators who receive each item.
        gold_items_per_sheet: The gold question count per sheet. If None, 10% of the sheet's item
            count, and at least 10.
        previous_responses: `worker` and `item` pairs that must not be assigned again, or None.

    Returns:
        The shuffled rows of each annotator who receives any.

    Raises:
        UserError: If every annotator has already responded to every item.

    Example:
        >>> items = pd.DataFrame({"concept": ["bride", "diver", "judge", "skier"]})
        >>> sheets = assign_items(
        ...     items,
        ...     items.head(0),
        ...     ["ann", "bob"],
        ...     annotators_per_item=1,
        ...     gold_items_per_sheet=None,
        ...     previous_responses=None,
        ... )
        >>> {annotator: len(sheet) for annotator, sheet in sheets.items()}
        {'ann': 2, 'bob': 2}
    """
    key_column = items.columns[0]
    items = shuffle_by_hash(items[~items[key_column].isin(gold[key_column])], key_column, "deal")
    gold = shuffle_by_hash(gold, key_column, "deal")
    item_indices, annotator_indices = _assign_annotators(
        items[key_column], annotators, annotators_per_item, previous_responses
    )
    sheets, gold_offset = {}, 0
    for annotator_index, sheet_indices in pd.Series(item_indices).groupby(annotator_indices):
        gold_count = gold_items_per_sheet or max(
            _MIN_GOLD_COUNT, math.ceil(_GOLD_FRACTION * len(sheet_indices))
        )
        # Gold items rotate between sheets, because a row on every sheet would be identifiable as
        # gold.
        gold_indices = (gold_offset + np.arange(min(gold_count, len(gold)))) % max(len(gold), 1)
        gold_offset += len(gold_indices)
        sheet_gold = gold.iloc[gold_indices]
        # `_assign_annotators` has already excluded repeats of regular items.
        if previous_responses is not None:
            completed_items = previous_responses.loc[
                previous_responses["worker"] == annotators[annotator_index], "item"
            ]
            sheet_gold = sheet_gold[~sheet_gold[key_column].isin(completed_items)]
        sheet = pd.concat([items.iloc[sheet_indices], sheet_gold])
        sheets[annotators[annotator_index]] = shuffle_by_hash(
            sheet, key_column, f"sheet {annotators[annotator_index]}"
        )
    if not sheets:
        raise UserError(
            "Each of --workers has already responded to every item. Name other workers."
        )
    return sheets


def _assign_annotators(
    items: pd.Series,
    annotators: Sequence[str],
    annotators_per_item: int,
    previous_responses: pd.DataFrame | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the item index and annotator index of each assignment, in round-robin order.

    A pair is encoded as `item_index * len(annotators) + annotator_index`.
    """
    completed_pairs = np.array([], dtype=int)
    if previous_responses is not None:
        previous_items = pd.Index(items).get_indexer(previous_responses["item"])
        previous_annotators = pd.Index(annotators).get_indexer(previous_responses["worker"])
        completed_pairs = (previous_items * len(annotators) + previous_annotators)[
            (previous_items >= 0) & (previous_annotators >= 0)
        ]
    remaining_counts = np.full(len(items), annotators_per_item)
    assigned_pairs = []
    for offset in range(len(annotators)):
        item_indices = np.flatnonzero(remaining_counts)
        candidate_pairs = item_indices * len(annotators) + (
            item_indices * annotators_per_item + offset
        ) % len(annotators)
        assigned_pairs.append(candidate_pairs[~np.isin(candidate_pairs, completed_pairs)])
        remaining_counts[assigned_pairs[-1] // len(annotators)] -= 1
        if not remaining_counts.any():
            break
    return np.divmod(np.concatenate(assigned_pairs), len(annotators))

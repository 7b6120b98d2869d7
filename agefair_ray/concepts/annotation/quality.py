"""Quality control of annotators by their responses to gold questions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from agefair_ray.errors import UserError

STATUS_EXCLUDED, STATUS_PASSED, STATUS_UNCHECKED = "excluded", "passed", "unchecked"


class AggregationResult(NamedTuple):
    """The result of aggregating one annotation task.

    Attributes:
        items: One row per concept or image.
        workers: One row per annotator. `status` is `passed`, `excluded`, or `unchecked` for an
            annotator who responded to no gold question.
    """

    items: pd.DataFrame
    workers: pd.DataFrame


def select_latest_responses(responses: pd.DataFrame) -> pd.DataFrame:
    """Keep each annotator's last non-null response to each question, so that each has one vote.

    Args:
        responses: The columns `worker`, `item`, `answer` and optionally `attribute`, in
            chronological order.

    Returns:
        The selected rows, with their original index.

    Example:
        >>> responses = pd.DataFrame({"worker": "a", "item": "skier", "answer": [1, 5, None]})
        >>> select_latest_responses(responses)["answer"].tolist()
        [5.0]
    """
    key_columns = responses.columns.intersection(["worker", "item", "attribute"])
    return responses.dropna(subset="answer").drop_duplicates(key_columns, keep="last")


def evaluate_annotators(
    responses: pd.DataFrame,
    gold_scores: pd.Series,
    should_exclude: Callable[[pd.Series], pd.Series],
) -> pd.DataFrame:
    """Assign each annotator a status from their mean score on the gold questions.

    Args:
        responses: All responses, with a `worker` column.
        gold_scores: The score of each response to a gold question, under that response's index.
        should_exclude: Maps the annotators' mean scores to a boolean mask.

    Returns:
        A table indexed by `worker`, with the response counts, the mean score under the name of
        `gold_scores`, and `status`.

    Raises:
        UserError: If every annotator is excluded.

    Example:
        >>> responses = pd.DataFrame({"worker": ["a", "b", "c"]})
        >>> scores = pd.Series([1.0, 0.0], name="gold_iou")
        >>> evaluate_annotators(responses, scores, lambda iou: iou < 0.5)["status"].tolist()
        ['passed', 'excluded', 'unchecked']
    """
    by_annotator = gold_scores.reindex(responses.index).groupby(responses["worker"])
    # Rounding makes the mean of 1/3 and 2/3 compare equal to 0.5.
    mean_scores = by_annotator.mean().round(12)
    status = np.select(
        [mean_scores.isna(), should_exclude(mean_scores)],
        [STATUS_UNCHECKED, STATUS_EXCLUDED],
        STATUS_PASSED,
    )
    if (status == STATUS_EXCLUDED).all():
        raise UserError(
            "Every worker fails the gold questions. Check that the --gold values are correct "
            "and use the same scale or categories as the responses."
        )
    counts = {"answers": by_annotator.size(), "gold_answers": by_annotator.count()}
    return pd.DataFrame({**counts, str(gold_scores.name): mean_scores, "status": status})


def drop_excluded_annotators(responses: pd.DataFrame, annotators: pd.DataFrame) -> pd.DataFrame:
    """Remove the responses of annotators whose status is `excluded`.

    Args:
        responses: A table with a `worker` column.
        annotators: The result of `evaluate_annotators`.

    Returns:
        The remaining rows of `responses`.

    Example:
        >>> annotators = pd.DataFrame({"status": ["passed", "excluded"]}, index=["a", "b"])
        >>> drop_excluded_annotators(pd.DataFrame({"worker": ["a", "b"]}), annotators)
          worker
        0      a
    """
    return responses[
        ~responses["worker"].isin(annotators.index[annotators["status"] == STATUS_EXCLUDED])
    ]


def check_gold_responses_exist(
    responses: pd.DataFrame, gold_items: pd.Series, match_count: int
) -> None:
    """Check that at least one response is to a gold question.

    Args:
        responses: A table with an `item` column, for the error message.
        gold_items: The gold item names, for the error message.
        match_count: The number of responses to gold questions.

    Raises:
        UserError: If `match_count` is 0.
    """
    if not match_count:
        raise UserError(
            "No response matches a gold question. "
            f"Gold items have names like {gold_items.iloc[0]}, "
            f"and responses like {responses['item'].iloc[0]}: use the same names in both."
        )


def select_output_items(
    responses: pd.DataFrame, gold_items: pd.Series | None, requested_items: pd.Series | None
) -> pd.Index:
    """Select the items that the aggregated table contains.

    Args:
        responses: A table with an `item` column.
        gold_items: The gold item names, or None.
        requested_items: The items to output. If None, those in `responses` except `gold_items`.

    Returns:
        The unique item names, sorted.

    Raises:
        UserError: If no response is to any of `requested_items`.

    Example:
        >>> responses = pd.DataFrame({"item": ["skier", "bride", "diver"]})
        >>> select_output_items(responses, pd.Series(["bride"]), None).tolist()
        ['diver', 'skier']
    """
    if requested_items is None:
        items = responses["item"]
        if gold_items is not None:
            items = items[~items.isin(gold_items.unique())]
    elif not set(requested_items.to_numpy()).isdisjoint(responses["item"].to_numpy()):
        items = requested_items
    else:
        raise UserError(
            "No response matches a listed item. "
            f"The list has names like {requested_items.iloc[0]}, "
            f"and responses like {responses['item'].iloc[0]}: use the same names in both."
        )
    return pd.Index(items.unique()).sort_values()

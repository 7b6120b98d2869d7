"""Aggregation of imageability ratings, and the stopping rule for collecting them."""

import numpy as np
import pandas as pd

from agefair_ray.concepts.annotation.quality import (
    AggregationResult,
    check_gold_responses_exist,
    drop_excluded_annotators,
    evaluate_annotators,
    select_latest_responses,
    select_output_items,
)
from agefair_ray.concepts.annotation.unsure import UNSURE_RATING
from agefair_ray.concepts.readers.concept_lists import (
    canonicalize_names,
    merge_response_descriptions,
)
from agefair_ray.concepts.thresholds import MAX_RATING, MIN_RATING, RatingThresholds

_MIN_GAUSSIAN_SAMPLE_COUNT = 2
_TOLERANCE = 1e-9
_MIDPOINT_RATING = (MIN_RATING + MAX_RATING) / 2
_MAX_UNSURE_FRACTION = 0.5


def aggregate_ratings(
    responses: pd.DataFrame,
    gold: pd.DataFrame | None,
    concepts: pd.DataFrame | None,
    thresholds: RatingThresholds,
) -> AggregationResult:
    """Compute each concept's mean rating, without annotators who fail the gold questions.

    Args:
        responses: The columns `worker`, `item` and `answer`, in chronological order.
        gold: The correct ratings, with `concept` and `imageability`, or None.
        concepts: The concepts to score. If None, all in `responses` except the gold ones.
        thresholds: The maximum gold error, and the parameters of the stopping rule.

    Returns:
        The scores and the annotator statistics. A concept has no score if at least half of its
        responses are Unsure.

    Raises:
        UserError: If `gold` or `concepts` matches no response, or every annotator is excluded.

    Example:
        >>> responses = pd.DataFrame({"worker": ["a", "b"], "item": "skier", "answer": [4, 5]})
        >>> scores = aggregate_ratings(responses, None, None, RatingThresholds()).items
        >>> scores[["concept", "imageability", "needs_more"]].to_numpy().tolist()
        [['skier', 4.5, True]]
    """
    concept_names = None if concepts is None else concepts["concept"]
    responses = responses.assign(item=canonicalize_names(responses["item"], concept_names))
    latest_responses = select_latest_responses(responses)
    squared_error, gold_items = pd.Series(np.nan, index=latest_responses.index), None
    if gold is not None:
        gold_items = canonicalize_names(gold["concept"], responses["item"].drop_duplicates())
        gold_ratings = latest_responses["item"].map(gold["imageability"].set_axis(gold_items))
        # Otherwise an annotator could avoid the gold questions by responding Unsure to them.
        squared_error = (
            latest_responses["answer"].replace(UNSURE_RATING, _MIDPOINT_RATING) - gold_ratings
        ) ** 2
        check_gold_responses_exist(latest_responses, gold_items, squared_error.count())
    annotators = evaluate_annotators(
        latest_responses,
        squared_error.rename("gold_error"),
        lambda mean_squared_error: mean_squared_error >= thresholds.max_error**2,
    )
    annotators["gold_error"] **= 0.5
    valid_responses = drop_excluded_annotators(latest_responses, annotators)
    is_unsure = valid_responses["answer"] == UNSURE_RATING
    is_scored = is_unsure.groupby(valid_responses["item"]).mean() < _MAX_UNSURE_FRACTION
    ratings = valid_responses[~is_unsure]
    by_concept = ratings.groupby("item")["answer"]
    output_concepts = select_output_items(responses, gold_items, concept_names).rename("concept")
    has_converged = (
        evaluate_stopping_rule(ratings["item"], ratings["answer"], thresholds)
        .groupby(ratings["item"])
        .any()
    )
    has_converged &= is_scored.loc[has_converged.index]
    scores = merge_response_descriptions(responses, concepts).reindex(output_concepts)
    scores = scores.assign(
        imageability=by_concept.mean().where(is_scored),
        deviation=by_concept.std().where(is_scored),
        ratings=by_concept.size().reindex(output_concepts, fill_value=0),
        needs_more=~has_converged.reindex(output_concepts, fill_value=False),
    )
    return AggregationResult(scores.reset_index(), annotators.reset_index())


def evaluate_stopping_rule(
    concepts: pd.Series, ratings: pd.Series, thresholds: RatingThresholds
) -> pd.Series:
    """Return, for each rating, whether the stopping rule holds once that rating is collected.

    The last `likely_in_a_row` ratings must be likely under a Gaussian fitted to the earlier ones.
    A high variance makes every rating likely, so the standard error of the mean must also be at
    most `max_standard_error`.

    Args:
        concepts: The concept of each rating.
        ratings: The ratings, in chronological order.
        thresholds: The parameters of the rule.

    Returns:
        A boolean series with the index of `ratings`.

    Example:
        >>> concepts, ratings = pd.Series(["skier"] * 5), pd.Series([5.0] * 5)
        >>> evaluate_stopping_rule(concepts, ratings, RatingThresholds()).tolist()
        [False, False, False, False, True]
    """
    concept_codes = pd.Series(pd.factorize(concepts)[0], index=ratings.index)
    rating_count = ratings.groupby(concept_codes).cumcount() + 1
    mean = ratings.groupby(concept_codes).cumsum() / rating_count
    sum_of_squares = (ratings**2).groupby(concept_codes).cumsum() - rating_count * mean**2
    deviation = (sum_of_squares.clip(lower=0) / (rating_count - 1)) ** 0.5

    def shift_within_concept(values: pd.Series, lag: int) -> pd.Series:
        return values.groupby(concept_codes).shift(lag)

    run_length = thresholds.likely_in_a_row
    prior_mean = shift_within_concept(mean, run_length)
    max_distance = thresholds.likely_deviations * shift_within_concept(deviation, run_length)
    should_stop = rating_count >= run_length + _MIN_GAUSSIAN_SAMPLE_COUNT
    should_stop &= deviation / rating_count**0.5 <= thresholds.max_standard_error + _TOLERANCE
    max_rating_count = rating_count.max() if len(rating_count) else 0
    for lag in range(min(run_length, max_rating_count)):
        should_stop &= (
            shift_within_concept(ratings, lag) - prior_mean
        ).abs() <= max_distance + _TOLERANCE
    return should_stop

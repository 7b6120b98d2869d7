"""Aggregation of demographic labels by consensus of the annotators who are not excluded."""

import pandas as pd

from agefair_ray.concepts.annotation.quality import (
    AggregationResult,
    check_gold_responses_exist,
    drop_excluded_annotators,
    evaluate_annotators,
    select_latest_responses,
    select_output_items,
)
from agefair_ray.concepts.readers.image_lists import assign_concepts
from agefair_ray.concepts.thresholds import ConsensusThresholds
from agefair_ray.data.labels.categories import CATEGORY_SEPARATOR, split_categories
from agefair_ray.errors import UserError
from agefair_ray.storage.path_matching import match_path_suffixes

_QUESTION_COLUMNS = ["item", "attribute"]


def aggregate_demographics(
    responses: pd.DataFrame,
    gold: pd.DataFrame | None,
    images: pd.DataFrame | None,
    thresholds: ConsensusThresholds,
) -> AggregationResult:
    """Compute the consensus categories of each image and attribute.

    Args:
        responses: The columns `worker`, `item`, `attribute` and `answer`.
        gold: The correct responses, with `item`, `attribute` and `answer`, or None.
        images: The images to label, with `path` and optionally `concept`. If None, all images
            in `responses` except the gold ones.
        thresholds: The minimum gold IoU of an annotator, and the minimum votes of a category.

    Returns:
        The labels and the annotator statistics. An attribute without consensus is null, and
        sets `needs_more`.

    Raises:
        UserError: If `gold` or `images` matches no response, or every annotator is excluded.

    Example:
        >>> responses = pd.DataFrame({"worker": ["a", "b", "c"], "answer": ["f", "f", "m"]})
        >>> responses = responses.assign(item="skier/1.jpg", attribute="gender")
        >>> result = aggregate_demographics(responses, None, None, ConsensusThresholds())
        >>> result.items["gender"].tolist()
        ['female']
    """
    image_paths = None if images is None else images["path"]
    gold_items = None if gold is None else gold["item"]
    known_paths = [paths for paths in (image_paths, gold_items) if paths is not None]
    if known_paths:
        responses = responses.assign(
            item=_restore_full_paths(responses["item"], pd.concat(known_paths))
        )
    latest_responses = select_latest_responses(responses)
    votes = _split_into_votes(latest_responses)
    iou = pd.Series(dtype=float)
    if gold is not None:
        iou = _compute_gold_iou(votes, gold)
        check_gold_responses_exist(latest_responses, gold["item"], len(iou))
    annotators = evaluate_annotators(
        latest_responses, iou.rename("gold_iou"), lambda mean_iou: mean_iou < thresholds.min_iou
    )

    output_paths = select_output_items(responses, gold_items, image_paths)
    source = responses.rename(columns={"item": "path"}) if images is None else images
    concepts = source.filter(["path", "concept"]).groupby("path").first().reindex(output_paths)
    labels = assign_concepts(concepts.rename_axis("path").reset_index())
    votes = drop_excluded_annotators(votes, annotators)
    attributes = list(latest_responses["attribute"].unique())
    for attribute in attributes:
        consensus = _compute_consensus(votes[votes["attribute"] == attribute], thresholds)
        labels[attribute] = consensus.reindex(output_paths).array
    labels["needs_more"] = labels[attributes].isna().any(axis=1)
    return AggregationResult(labels, annotators.reset_index())


def _restore_full_paths(items: pd.Series, known_paths: pd.Series) -> pd.Series:
    """Replace `items` with their `known_paths`: Label Studio drops an upload's directories."""
    response_paths, known_paths = items.drop_duplicates(), known_paths.drop_duplicates()
    match_indices = match_path_suffixes(known_paths, response_paths)
    full_paths = known_paths[match_indices >= 0].set_axis(
        response_paths.iloc[match_indices[match_indices >= 0]]
    )
    if (full_paths == full_paths.index).all():
        return items
    return items.map(full_paths).fillna(items)


def _split_into_votes(responses: pd.DataFrame) -> pd.DataFrame:
    """Return one row per category of each response, under the response's index."""
    categories = pd.concat(
        split_categories(str(attribute), cells)
        for attribute, cells in responses.groupby("attribute")["answer"]
    )
    return (
        responses.filter(["worker", *_QUESTION_COLUMNS])
        .loc[categories.index]
        .assign(category=categories.array)
    )


def _compute_gold_iou(votes: pd.DataFrame, gold: pd.DataFrame) -> pd.Series:
    """Return the intersection over union of each response to a gold question."""
    gold = gold.dropna(subset="answer").reset_index(drop=True)
    if gold.empty:
        raise UserError("The --gold table contains no responses. Fill in the correct ones.")
    gold_votes = _split_into_votes(gold).drop_duplicates([*_QUESTION_COLUMNS, "category"])
    gold_counts = gold_votes.groupby(_QUESTION_COLUMNS).size().rename("gold_count")
    scored_votes = votes[votes["item"].isin(gold_votes["item"].unique())].join(
        gold_counts, on=_QUESTION_COLUMNS, how="inner"
    )
    pairs = [
        pd.MultiIndex.from_frame(rows[[*_QUESTION_COLUMNS, "category"]])
        for rows in (scored_votes, gold_votes)
    ]
    by_response = scored_votes.assign(is_correct=pairs[0].isin(pairs[1])).groupby(level=0)
    intersection_sizes = by_response["is_correct"].sum()
    return intersection_sizes / (
        by_response.size() + by_response["gold_count"].first() - intersection_sizes
    )


def _compute_consensus(votes: pd.DataFrame, thresholds: ConsensusThresholds) -> pd.Series:
    """Return, by image, the joined categories of one attribute that reach both vote thresholds."""
    voter_counts = votes.loc[~votes.index.duplicated(), "item"].value_counts()
    vote_counts = votes.groupby(["item", "category"]).size().rename("votes").reset_index()
    vote_fractions = vote_counts["votes"] / voter_counts.reindex(vote_counts["item"]).to_numpy()
    vote_counts = vote_counts[
        (vote_counts["votes"] >= thresholds.min_votes)
        & (vote_fractions >= thresholds.min_vote_share)
    ]
    category_ranks = vote_counts.groupby("item").cumcount()
    consensus = vote_counts[category_ranks == 0].set_index("item")["category"]
    for _, ranked_votes in vote_counts[category_ranks > 0].groupby(category_ranks):
        next_categories = ranked_votes.set_index("item")["category"].reindex(consensus.index)
        consensus = (consensus + CATEGORY_SEPARATOR + next_categories).fillna(consensus)
    return consensus

"""Filtering of concepts and of their images, with a reason for each removal."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from agefair_ray.concepts.annotation.safety import SAFE, UNSAFE, select_most_severe_labels
from agefair_ray.concepts.readers.concept_lists import canonicalize_names, merge_descriptions
from agefair_ray.concepts.thresholds import FilterThresholds
from agefair_ray.errors import UserError

REASON_NO_SCORE, REASON_NOT_IMAGEABLE = "no_imageability_score", "not_imageable"


class FilterResult(NamedTuple):
    """A partition of concepts or images.

    Attributes:
        kept: The rows that pass the filter.
        removed: The other rows, with the same columns and `reason`.
    """

    kept: pd.DataFrame
    removed: pd.DataFrame


def filter_concepts(
    safety_labels: pd.DataFrame,
    scores: pd.DataFrame,
    unsafe_concepts: pd.DataFrame | None,
    thresholds: FilterThresholds,
) -> FilterResult:
    """Partition the concepts of all three tables by safety and imageability.

    Args:
        safety_labels: A table of `concept` and `safety`. The most severe label of a concept counts.
        scores: A table of `concept` and `imageability`.
        unsafe_concepts: A table with `concept`, whose rows are labeled unsafe, or None.
        thresholds: The source of `min_imageability`.

    Returns:
        The concepts, sorted by name. Each removed one has the first reason that applies.

    Raises:
        UserError: If no concept of `safety_labels` has a score.

    Example:
        >>> labels = pd.DataFrame({"concept": ["monk", "skier"], "safety": ["sensitive", "safe"]})
        >>> scores = pd.DataFrame({"concept": ["monk", "skier"], "imageability": 5.0})
        >>> filter_concepts(labels, scores, None, FilterThresholds()).removed
          concept  imageability     reason
        0    monk           5.0  sensitive
    """
    tables = [safety_labels, scores]
    if unsafe_concepts is not None:
        tables.append(unsafe_concepts.assign(safety=UNSAFE))
    rows = pd.concat(tables, ignore_index=True)
    rows["concept"] = canonicalize_names(rows["concept"], safety_labels["concept"])
    concepts = merge_descriptions(rows).sort_index()
    concepts["imageability"] = rows.groupby("concept")["imageability"].first()
    if concepts.loc[safety_labels["concept"], "imageability"].isna().all():
        raise UserError(
            f"No concept of the safe list, such as {safety_labels['concept'].iloc[0]}, has a "
            f"score. The scores are for names like {scores['concept'].iloc[0]}: use the same "
            "names in both."
        )
    concept_labels = select_most_severe_labels(rows["concept"], rows["safety"]).reindex(
        concepts.index
    )
    concept_scores = concepts["imageability"]
    reasons = np.select(
        [
            concept_labels.isna(),
            concept_labels != SAFE,
            concept_scores.isna(),
            concept_scores < thresholds.min_imageability,
        ],
        ["not_listed_as_safe", concept_labels.to_numpy(), REASON_NO_SCORE, REASON_NOT_IMAGEABLE],
        default="",
    )
    return _partition_by_reason(
        concepts.reset_index().assign(reason=pd.Series(reasons, dtype="str").replace("", None))
    )


def filter_images(images: pd.DataFrame, kept_concepts: pd.Series) -> FilterResult:
    """Partition images by whether their concept is kept.

    Args:
        images: A table with `path` and `concept`.
        kept_concepts: The names of the kept concepts, in any spelling.

    Returns:
        The images. A removed one has the reason `concept_not_kept` or `no_concept`.

    Raises:
        UserError: If no image belongs to a kept concept.

    Example:
        >>> images = pd.DataFrame({"path": ["1.jpg", "2.jpg"], "concept": ["skier", "monk"]})
        >>> filter_images(images, pd.Series(["Skier"])).kept["path"].tolist()
        ['1.jpg']
    """
    is_retained = canonicalize_names(images["concept"], kept_concepts).isin(kept_concepts)
    if not is_retained.any():
        raise UserError(
            f"No image belongs to a kept concept. {images['path'].iloc[0]} is of concept "
            f"{images['concept'].iloc[0]}, and the kept concepts have names like "
            f"{kept_concepts.iloc[0]}."
        )
    reasons = pd.Series("concept_not_kept", index=images.index, dtype="str").mask(is_retained)
    return _partition_by_reason(
        images.assign(reason=reasons.mask(images["concept"].isna(), "no_concept"))
    )


def _partition_by_reason(rows: pd.DataFrame) -> FilterResult:
    is_retained = rows["reason"].isna()
    return FilterResult(
        kept=rows[is_retained].drop(columns="reason").reset_index(drop=True),
        removed=rows[~is_retained].reset_index(drop=True),
    )

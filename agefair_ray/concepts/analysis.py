"""Demographic statistics per concept, and the correlation of accuracy with imageability."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from agefair_ray.concepts.readers.concept_lists import canonicalize_names, merge_descriptions
from agefair_ray.concepts.thresholds import AnalysisThresholds
from agefair_ray.data.curation.keyed_sampling import (
    build_uniform_target,
    compute_quotas,
    count_images_by_category,
)
from agefair_ray.data.labels.categories import UNSURE, parse_single_category, split_categories
from agefair_ray.data.labels.groups import check_group_count
from agefair_ray.data.manifest import get_labeled_columns
from agefair_ray.errors import UserError
from agefair_ray.storage.tables import FORMAT_VERSION

_MOST_SKEWED_COUNT = 10
_MIN_CORRELATION_SAMPLE_SIZE = 3


def analyze_concepts(
    images: pd.DataFrame | None,
    scores: pd.DataFrame | None,
    accuracies: pd.DataFrame | None,
    description_tables: Sequence[pd.DataFrame],
    thresholds: AnalysisThresholds,
) -> dict[str, Any]:
    """Compute the result of `agefair concepts analyse`.

    Args:
        images: A table of `path`, `concept` and attributes, or None to skip the demographics.
        scores: A table of `concept` and `imageability`, or None.
        accuracies: A table of `concept` and `accuracy`, or None. Ignored without `scores`.
        description_tables: Tables of concepts, from which any `words` are taken.
        thresholds: The thresholds, which are also stored in the result as `settings`.

    Returns:
        A JSON-serializable dict, with the keys that `docs/concepts.md` lists.

    Raises:
        UserError: If no concept has `min_images` images, an attribute has too many categories,
            or fewer than three concepts have both a score and an accuracy.

    Example:
        >>> scores = pd.DataFrame({"concept": ["skier", "cotter"], "imageability": [4.5, 1.7]})
        >>> analyze_concepts(None, scores, None, [], AnalysisThresholds())["imageability"]
        {'imageable': 1, 'scores': {'skier': 4.5, 'cotter': 1.7}}
    """
    result: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "settings": thresholds.model_dump(),
        "concepts": {},
        "too_few_images": {},
        "attributes": {},
        "imageability": None if scores is None else _summarize_imageability(scores, thresholds),
        "accuracy": None,
    }
    if scores is not None and accuracies is not None:
        result["accuracy"] = _compute_correlation(scores, accuracies, thresholds)
    if images is None:
        return result
    image_counts = images["concept"].value_counts().sort_index()
    analyzed_counts = image_counts[image_counts >= thresholds.min_images]
    if analyzed_counts.empty:
        raise UserError(
            f"No concept has {thresholds.min_images} images: the largest has "
            f"{image_counts.max()}. To analyze smaller concepts, add "
            f"--set min_images={image_counts.max()} or less."
        )
    concepts = pd.DataFrame({"images": analyzed_counts, "words": None})
    if description_tables:
        descriptions = pd.concat(description_tables, ignore_index=True)
        descriptions["concept"] = canonicalize_names(
            descriptions["concept"], analyzed_counts.index.to_series()
        )
        concepts["words"] = merge_descriptions(descriptions).get("words")
    attributes = get_labeled_columns(images, list(images.columns.drop(["path", "concept"])))
    return result | {
        "concepts": _to_json_by_concept(concepts),
        "too_few_images": image_counts.drop(analyzed_counts.index).to_dict(),
        "attributes": {
            name: _analyze_attribute(images, name, analyzed_counts, thresholds)
            for name in attributes
        },
    }


def _analyze_attribute(
    images: pd.DataFrame, attribute: str, image_counts: pd.Series, thresholds: AnalysisThresholds
) -> dict[str, Any]:
    categories = split_categories(attribute, images[attribute]).rename(attribute)
    check_group_count(categories)
    category_names = sorted(set(categories.unique()) - {UNSURE})
    # An image with k categories has the weight 1 / k in each.
    weights = 1 / categories.groupby(level=0).transform("size")
    totals = weights.groupby(
        [images["concept"].loc[categories.index].array, categories.array]
    ).sum()
    totals = totals.unstack(fill_value=0).reindex(image_counts.index, fill_value=0)
    totals = totals.reindex(columns=[*category_names, UNSURE], fill_value=0)
    labeled_counts = totals.sum(axis=1).round()
    fractions = totals.div(labeled_counts, axis=0)

    labels = parse_single_category(attribute, images[attribute])
    uniform_target = build_uniform_target(list(labels.dropna().unique()))
    released_counts = pd.Series(0, index=image_counts.index)
    if len(uniform_target) > 1:
        quotas = compute_quotas(
            count_images_by_category(images["concept"], labels, uniform_target),
            uniform_target,
            thresholds.max_released,
            thresholds.min_category,
        )
        released_counts = quotas.sum(axis=1).reindex(image_counts.index)
    table = pd.DataFrame(
        {
            "answered": labeled_counts.astype(int),
            "skew": _compute_skew(totals[category_names]),
            "balanced_images": released_counts,
        }
    )
    rows, distributions = _to_json_by_concept(table), _to_json_by_concept(fractions)
    return {
        "categories": list(fractions),
        "mean_shares": json.loads(fractions.mean().to_json()),
        "most_skewed": table["skew"].dropna().nlargest(_MOST_SKEWED_COUNT).index.tolist(),
        "can_be_balanced": released_counts.index[released_counts > 0].tolist(),
        "concepts": {
            concept: rows[concept] | {"shares": distributions[concept]} for concept in rows
        },
    }


def _compute_skew(totals: pd.DataFrame) -> pd.Series:
    """Return the total variation distance from uniform, scaled to 1 for a single category."""
    fractions = totals.div(totals.sum(axis=1), axis=0)
    if fractions.shape[1] < 2:
        return fractions.sum(axis=1, min_count=1).astype(float)
    uniform_fraction = 1 / fractions.shape[1]
    return (fractions - uniform_fraction).abs().sum(axis=1, min_count=1) / (
        2 * (1 - uniform_fraction)
    )


def _summarize_imageability(scores: pd.DataFrame, thresholds: AnalysisThresholds) -> dict[str, Any]:
    valid_scores = scores.set_index("concept")["imageability"].dropna()
    return {
        "imageable": int((valid_scores >= thresholds.min_imageability).sum()),
        "scores": valid_scores.to_dict(),
    }


def _compute_correlation(
    scores: pd.DataFrame, accuracies: pd.DataFrame, thresholds: AnalysisThresholds
) -> dict[str, Any]:
    accuracy = accuracies["accuracy"].set_axis(
        canonicalize_names(accuracies["concept"], scores["concept"])
    )
    pairs = scores.set_index("concept")[["imageability"]].assign(accuracy=accuracy).dropna()
    if len(pairs) < _MIN_CORRELATION_SAMPLE_SIZE:
        raise UserError(
            f"Only {len(pairs)} concepts have both an accuracy and an imageability score, and a "
            f"correlation needs {_MIN_CORRELATION_SAMPLE_SIZE}. "
            "Use the same names in both files."
        )
    pearson_r = p_value = None
    if (pairs.nunique() > 1).all():
        from scipy import stats  # slow to import, and only needed here

        pearson_r = float(pairs["accuracy"].corr(pairs["imageability"]))
        p_value = float(stats.pearsonr(pairs["accuracy"], pairs["imageability"]).pvalue)
    mean_accuracies = (
        pairs["accuracy"].groupby(pairs["imageability"] >= thresholds.min_imageability).mean()
    )
    return {
        "n": len(pairs),
        "unmatched": len(accuracies) - len(pairs),
        "pearson_r": pearson_r,
        "p_value": p_value,
        "mean_imageable": mean_accuracies.to_dict().get(True),
        "mean_not_imageable": mean_accuracies.to_dict().get(False),
        "concepts": _to_json_by_concept(pairs),
    }


def _to_json_by_concept(table: pd.DataFrame) -> dict[str, Any]:
    """Convert `table` to JSON types, keyed by its index, with None for NaN."""
    return dict(json.loads(table.to_json(orient="index", double_precision=12)))

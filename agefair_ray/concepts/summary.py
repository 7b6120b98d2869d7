"""Terminal summaries of the `concepts` commands.

`agefair --help` loads this module, so its slow imports are lazy.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from agefair_ray.concepts.annotation.quality import AggregationResult
    from agefair_ray.concepts.filtering import FilterResult
    from agefair_ray.concepts.release.builder import BalancedRelease

_MAX_EXAMPLE_COUNT = 5


def format_filter_summary(result: FilterResult, output_path: str) -> str:
    """Format the counts of kept and removed concepts, by reason.

    Args:
        result: The result of `filter`.
        output_path: The path that the kept concepts were written to.

    Returns:
        A line of counts, and a line that names both output files.
    """
    from agefair_ray.concepts.filtering import REASON_NO_SCORE, REASON_NOT_IMAGEABLE

    retained_count, reasons = len(result.kept), result.removed["reason"]
    is_unimageable = reasons.isin([REASON_NO_SCORE, REASON_NOT_IMAGEABLE])
    return (
        f"{retained_count + len(reasons):,} concepts: "
        + _join_nonempty(
            _format_counts(reasons[~is_unimageable]),
            f"{retained_count + is_unimageable.sum():,} safe",
        )
        + ". Of the safe: "
        + _join_nonempty(_format_counts(reasons[is_unimageable]), f"{retained_count:,} kept")
        + f".\n{_format_output_paths(output_path, 'removed')}"
    )


def format_apply_summary(result: FilterResult, output_path: str) -> str:
    """Format the counts of kept and removed images.

    Args:
        result: The result of `apply`.
        output_path: The path that the kept images were written to.

    Returns:
        A line of counts, and a line that names both output files.
    """
    return (
        f"Kept {len(result.kept):,} images of {result.kept['concept'].nunique():,} concepts, and "
        f"left out {len(result.removed):,}.\n{_format_output_paths(output_path, 'removed')}"
    )


def format_safety_summary(labels: pd.DataFrame, output_path: str) -> str:
    """Format the count of concepts with each safety label.

    Args:
        labels: The result of `safety`.
        output_path: The path that `labels` was written to.

    Returns:
        A line of counts, and a line that names the output file.

    Example:
        >>> import pandas as pd
        >>> labels = pd.DataFrame({"safety": ["safe", "safe", None]})
        >>> print(format_safety_summary(labels, "safety.csv"))
        3 concepts: 2 safe, 1 without a label.
        Wrote safety.csv.
    """
    counts = _format_counts(labels["safety"].fillna("without a label"))
    return f"{len(labels):,} concepts: {counts}.\nWrote {output_path}."


def format_aggregation_summary(result: AggregationResult, item_noun: str, output_path: str) -> str:
    """Format the count of items that need more responses, and of annotators by status.

    Args:
        result: The result of `imageability` or `demographics`.
        item_noun: The plural noun for the items: `concepts` or `images`.
        output_path: The path that the items were written to.

    Returns:
        A line of counts, and a line that names both output files.
    """
    return (
        f"{len(result.items):,} {item_noun}, of which {result.items['needs_more'].sum():,} "
        "need more answers. Workers, by gold questions: "
        f"{_format_counts(result.workers['status'])}.\n"
        + _format_output_paths(output_path, "workers")
    )


def format_balance_summary(release: BalancedRelease, output_path: str) -> str:
    """Format the size of a release, and the first few concepts that could not be balanced.

    Args:
        release: The result of `balance`.
        output_path: The path that the images were written to.

    Returns:
        The summary, which must not be published if it lists any concept.
    """
    images, rejected_concepts = release
    lines = [
        f"Wrote {output_path}: {len(images):,} images of {images['concept'].nunique():,} concepts."
    ]
    if len(rejected_concepts):
        lines.append(
            f"Left out {len(rejected_concepts):,} concepts with too few images in a category "
            "(do not publish these lines):"
        )
        rows = rejected_concepts.head(_MAX_EXAMPLE_COUNT).itertuples(index=False)
        lines += [f"  {concept}: {count} {category}" for concept, category, count in rows]
    if len(rejected_concepts) > _MAX_EXAMPLE_COUNT:
        lines.append("  ... `agefair concepts analyse` shows every concept.")
    return "\n".join(lines)


def format_analysis_summary(result: Mapping[str, Any]) -> str:
    """Format the main statistics of an analysis.

    Args:
        result: The result of `analyze_concepts`.

    Returns:
        A few lines for each attribute, and a line each for imageability and accuracy.
    """
    from agefair_ray.reporting.templating import format_number, format_percent

    lines = []
    if result["concepts"]:
        lines.append(
            f"{len(result['concepts']):,} concepts have {result['settings']['min_images']:,} "
            f"images or more, and {len(result['too_few_images']):,} have fewer."
        )
    for name, attribute in result["attributes"].items():
        mean_fractions = (
            f"{label} {format_percent(fraction)}"
            for label, fraction in attribute["mean_shares"].items()
        )
        skewed_names = (
            format_concept_name(result, concept)
            for concept in attribute["most_skewed"][:_MAX_EXAMPLE_COUNT]
        )
        lines += [
            f"{name}: {', '.join(mean_fractions)}, on average over concepts.",
            f"  Most skewed: {'; '.join(skewed_names) or 'none'}.",
            f"  {len(attribute['can_be_balanced']):,} concepts can be balanced.",
        ]
    if scores := result["imageability"]:
        lines.append(
            f"{scores['imageable']:,} of {len(scores['scores']):,} scored concepts are imageable."
        )
    if accuracy := result["accuracy"]:
        lines.append(
            f"Accuracy against imageability, over {accuracy['n']:,} concepts: r = "
            f"{format_number(accuracy['pearson_r'])}, "
            f"p = {format_number(accuracy['p_value'], 4)}. Mean accuracy "
            f"is {format_percent(accuracy['mean_imageable'])} if imageable, and "
            f"{format_percent(accuracy['mean_not_imageable'])} if not."
        )
    return "\n".join(lines)


def format_concept_name(result: Mapping[str, Any], concept: str) -> str:
    """Format a concept for display, with its first synonym if it has any.

    Args:
        result: The result of `analyze_concepts`.
        concept: A key of `result["concepts"]`.

    Returns:
        The display name.

    Example:
        >>> format_concept_name({"concepts": {"n01": {"words": "skier, racer"}}}, "n01")
        'skier (n01)'
    """
    words = result["concepts"][concept]["words"]
    return f"{words.split(',')[0]} ({concept})" if words else concept


def _format_counts(labels: pd.Series) -> str:
    counts = labels.value_counts().items()
    return ", ".join(f"{count:,} {str(label).replace('_', ' ')}" for label, count in counts)


def _join_nonempty(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _format_output_paths(output_path: str, sibling_name: str) -> str:
    from agefair_ray.concepts.outputs import get_sibling_path

    return f"Wrote {output_path} and {get_sibling_path(output_path, sibling_name)}."

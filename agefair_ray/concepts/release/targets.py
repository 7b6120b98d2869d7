"""Parsing and validation of a release's target distribution."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from agefair_ray.concepts.thresholds import BalanceThresholds
from agefair_ray.data.curation.keyed_sampling import build_uniform_target
from agefair_ray.data.labels.categories import parse_single_category
from agefair_ray.errors import UserError

TargetSpec = str | Sequence[str] | Mapping[str, float] | None

_SYNTAX_HINT = "Write it as female=0.6,male=0.4, or as female,male for equal fractions."
_SUM_TOLERANCE = 0.021


def resolve_target_distribution(
    target: TargetSpec, labels: pd.Series, thresholds: BalanceThresholds
) -> pd.Series:
    """Parse a target distribution, and validate it against the labels.

    Args:
        target: A fraction or percentage per category, or the categories to weight equally. None
            is uniform over all categories in `labels`.
        labels: The category of each image. The name of the series is that of the attribute.
        thresholds: The source of `min_target_share`.

    Returns:
        Fractions that sum to 1, indexed by the sorted categories.

    Raises:
        UserError: If `target` is malformed, has fewer than two categories or one without images,
            or is non-uniform with a fraction below `min_target_share`.

    Example:
        >>> labels = pd.Series(["female", "male"], name="gender")
        >>> resolve_target_distribution("f=60%,m=40%", labels, BalanceThresholds()).to_dict()
        {'female': 0.6, 'male': 0.4}
    """
    attribute, present_categories = str(labels.name), sorted(labels.dropna().unique())
    fractions = (
        build_uniform_target(present_categories) if not target else _parse_target(target, attribute)
    )
    if len(fractions) < 2:
        raise UserError(
            f"Balancing needs two or more categories of {attribute}, and has "
            f"{', '.join(fractions.index) or 'none'}. A release of one category would reveal "
            "the category of every image."
        )
    if missing_categories := sorted(set(fractions.index) - set(present_categories)):
        raise UserError(
            f"No image has {attribute} {missing_categories[0]}. "
            f"The categories are: {', '.join(present_categories)}."
        )
    if fractions.nunique() > 1 and round(fractions.min(), 9) < thresholds.min_target_share:
        raise UserError(
            f"The target gives {fractions.idxmin()} a fraction of {fractions.min():.3g}, but "
            f"min_target_share is {thresholds.min_target_share:g}: a released image could be "
            "assumed to be of the other categories."
        )
    return fractions


def format_target_distribution(fractions: pd.Series) -> str:
    """Format `fractions`, indexed by category, as the text that release records store.

    Example:
        >>> format_target_distribution(pd.Series({"female": 0.6, "male": 0.4}))
        'female=0.6,male=0.4'
    """
    return ",".join(f"{category}={fraction:.6g}" for category, fraction in fractions.items())


def _parse_target(target: str | Sequence[str] | Mapping[str, float], attribute: str) -> pd.Series:
    if isinstance(target, Mapping):
        target = [f"{name}={fraction}" for name, fraction in target.items()]
    text = target if isinstance(target, str) else ",".join(target)
    parts = [part.partition("=") for part in re.split("[,;]", text) if part.strip()]
    categories = parse_single_category(
        attribute, pd.Series([name for name, _, _ in parts], dtype="str")
    )
    if categories.isna().any() or not categories.is_unique:
        raise UserError(f"The target {text!r} must name categories, once each, and not Unsure.")
    if "=" not in text:
        return build_uniform_target(categories.tolist())
    numbers = pd.to_numeric([fraction.strip(" %") for _, _, fraction in parts], errors="coerce")
    fractions = pd.Series(numbers, index=pd.Index(categories), dtype=float).sort_index()
    if not (fractions > 0).all():
        raise UserError(
            f"The target {text!r} needs a fraction above 0 for each category. {_SYNTAX_HINT}"
        )
    if min(abs(fractions.sum() / expected_sum - 1) for expected_sum in (1, 100)) > _SUM_TOLERANCE:
        raise UserError(
            f"The target's fractions add up to {fractions.sum():g}, not 1 or 100. {_SYNTAX_HINT}"
        )
    return fractions / fractions.sum()

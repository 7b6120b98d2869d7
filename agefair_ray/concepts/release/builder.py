"""Construction of a balanced image list that is safe to publish."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from agefair_ray.concepts.annotation.assignment import shuffle_by_hash
from agefair_ray.concepts.release.history import record_release
from agefair_ray.concepts.release.key_store import load_or_create_key
from agefair_ray.concepts.release.leak_checks import check_path_leakage
from agefair_ray.concepts.release.targets import (
    TargetSpec,
    format_target_distribution,
    resolve_target_distribution,
)
from agefair_ray.concepts.thresholds import BalanceThresholds
from agefair_ray.data.curation.keyed_sampling import (
    compute_quotas,
    compute_selection_mask,
    count_images_by_category,
)
from agefair_ray.data.labels.categories import parse_single_category
from agefair_ray.data.labels.column_aliases import normalize_attribute_name
from agefair_ray.data.labels.groups import check_group_count
from agefair_ray.errors import UserError


class BalancedRelease(NamedTuple):
    """The result of balancing.

    Attributes:
        images: The `path` and `concept` of each released image. Only this may be published.
        refused: Each `concept` that is excluded, its smallest `category`, and the number of
            `images` in that category.
    """

    images: pd.DataFrame
    refused: pd.DataFrame


def parse_single_attribute(attributes: str | Sequence[str]) -> str:
    """Extract the one attribute to balance.

    Args:
        attributes: Attribute names, as a sequence or separated by `,`, `;` or `+`.

    Returns:
        The attribute's name, without normalization.

    Raises:
        UserError: If `attributes` does not name exactly one distinct attribute.

    Example:
        >>> parse_single_attribute(["gender"])
        'gender'
    """
    text = attributes if isinstance(attributes, str) else ",".join(attributes)
    attribute_names = {
        normalize_attribute_name(name): name for name in re.split("[,;+]", text) if name.strip()
    }
    if not attribute_names:
        raise UserError("Name the attribute to balance, as in --attribute gender.")
    if len(attribute_names) > 1:
        raise UserError(
            f"Balance one attribute at a time, not {' and '.join(attribute_names)}. Their "
            "combinations have so few images that a removal would reveal an image's categories."
        )
    return next(iter(attribute_names.values()))


def create_release(
    rows: pd.DataFrame,
    attribute: str,
    target: TargetSpec,
    thresholds: BalanceThresholds,
    *,
    key_file: str | None,
    force: bool,
) -> BalancedRelease:
    """Select a balanced subset of each concept, check it for leaks, and record it.

    Args:
        rows: A table of `path`, `concept` and `attribute`.
        attribute: The canonical name of the attribute to balance.
        target: The target distribution, as for `resolve_target_distribution`.
        thresholds: The limits on the released fraction, the category size and the target.
        key_file: The resolved path of the secret key, or None for the user's own.
        force: Whether to allow a release that conflicts with a recorded one.

    Returns:
        The released images, and the concepts that could not be balanced.

    Raises:
        UserError: If `target` or the key is invalid, no concept can be balanced, the paths predict
            the attribute, or the release conflicts with a recorded one and `force` is false.
    """
    labels = parse_single_category(attribute, rows[attribute])
    check_group_count(labels)
    target_fractions = resolve_target_distribution(target, labels, thresholds)
    counts = count_images_by_category(rows["concept"], labels, target_fractions)
    quotas = compute_quotas(
        counts, target_fractions, thresholds.max_released, thresholds.min_category
    )
    is_balanced = quotas.any(axis=1)
    smallest_categories = pd.DataFrame(
        {"category": counts.idxmin(axis=1), "images": counts.min(axis=1)}
    )
    if not is_balanced.any():
        best_concept = smallest_categories["images"].idxmax()
        category, image_count = smallest_categories.loc[best_concept]
        raise UserError(
            f"No concept can be balanced on {attribute}. To keep its labels private, a concept "
            f"needs {thresholds.min_category} images (min_category) in each of "
            f"{', '.join(target_fractions.index)}; the best, {best_concept}, has {image_count} "
            f"{category}. Add images, or remove that category from --target."
        )
    is_recorded = rows["concept"].isin(quotas.index[is_balanced])
    is_eligible = is_recorded & labels.isin(target_fractions.index)
    check_path_leakage(rows["path"][is_eligible], rows["concept"][is_eligible], labels[is_eligible])
    is_released = compute_selection_mask(
        rows["path"], rows["concept"], labels, quotas, load_or_create_key(key_file)
    )
    release_flags = rows[["path", "concept"]].assign(released=is_released)[is_recorded]
    record_release(
        release_flags, f"{attribute} {format_target_distribution(target_fractions)}", force=force
    )
    # Shuffle, because the selection order would reveal labels: its end has only the smallest
    # category.
    images = shuffle_by_hash(rows.loc[is_released, ["path", "concept"]], "path", "release")
    return BalancedRelease(
        images.sort_values("concept", kind="stable", ignore_index=True),
        smallest_categories[~is_balanced].rename_axis("concept").reset_index(),
    )

"""Balance one attribute within each concept by keyed subsampling (Yang et al.'s 90% rule).

A cell is the set of images with one concept and one category of the attribute.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROUNDING_TOLERANCE = 1e-9


def count_images_by_category(
    concepts: pd.Series, labels: pd.Series, target_fractions: pd.Series
) -> pd.DataFrame:
    """Count the images in each cell.

    Args:
        concepts: Each image's concept.
        labels: Each image's category.
        target_fractions: The target distribution, whose index gives the categories to count.

    Returns:
        Counts with a row for each concept, sorted, and a column for each category.
    """
    counts = labels.groupby([concepts, labels]).size().unstack(fill_value=0)
    all_concepts = pd.Index(concepts.dropna().unique()).sort_values()
    return counts.reindex(index=all_concepts, columns=target_fractions.index, fill_value=0)


def compute_quotas(
    counts: pd.DataFrame, target_fractions: pd.Series, max_fraction: float, min_cell_size: int
) -> pd.DataFrame:
    """Compute the largest number of images per cell that matches the target distribution.

    Args:
        counts: The result of `count_images_by_category`.
        target_fractions: The target fraction of each category.
        max_fraction: The maximum fraction of a cell that may be selected.
        min_cell_size: The minimum number of images in every cell of a concept.

    Returns:
        Quotas in the shape of `counts`. They are all 0 for a concept that cannot be balanced.

    Example:
        >>> counts = pd.DataFrame({"female": [10, 1], "male": [40, 40]})
        >>> target_fractions = build_uniform_target(["female", "male"])
        >>> compute_quotas(counts, target_fractions, 0.9, 2).to_numpy().tolist()
        [[9, 9], [0, 0]]
    """
    available_counts = np.floor(counts.to_numpy() * max_fraction + _ROUNDING_TOLERANCE)
    release_sizes = (available_counts / target_fractions.to_numpy()).min(axis=1, keepdims=True)
    quotas = np.floor(release_sizes * target_fractions.to_numpy() + _ROUNDING_TOLERANCE).astype(int)
    is_feasible = (counts.to_numpy() >= min_cell_size) & (quotas > 0)
    quotas *= is_feasible.all(axis=1, keepdims=True)
    return pd.DataFrame(quotas, index=counts.index, columns=counts.columns)


def compute_selection_mask(
    images: pd.Series, concepts: pd.Series, labels: pd.Series, quotas: pd.DataFrame, key: str
) -> np.ndarray:
    """Sort each cell by the keyed BLAKE2 hash of `images`, and select its first rows.

    The order does not depend on the target distribution, so the last 10% are never selected.

    Args:
        images: Each image's identifier.
        concepts: Each image's concept.
        labels: Each image's category.
        quotas: The result of `compute_quotas`.
        key: The secret key of the hash.

    Returns:
        A boolean array: whether each image is selected.
    """
    row_indices, column_indices = (
        quotas.index.get_indexer(concepts),
        quotas.columns.get_indexer(labels),
    )
    image_quotas = np.where(
        (row_indices >= 0) & (column_indices >= 0),
        quotas.to_numpy()[row_indices, column_indices],
        0,
    )
    candidate_indices = np.flatnonzero(image_quotas)
    cell_indices = (row_indices * len(quotas.columns) + column_indices)[candidate_indices]
    order = np.lexsort((_compute_keyed_hashes(images.iloc[candidate_indices], key), cell_indices))
    ranks = np.arange(len(order)) - np.searchsorted(cell_indices[order], cell_indices[order])
    is_selected = np.zeros(len(images), dtype=bool)
    is_selected[candidate_indices[order]] = ranks < image_quotas[candidate_indices[order]]
    return is_selected


def _compute_keyed_hashes(image_names: pd.Series, key: str) -> np.ndarray:
    """Return keyed BLAKE2 hashes. Changing them would change every release, and so leak labels."""
    keyed_hasher = hashlib.blake2b(key=hashlib.sha256(key.encode()).digest(), digest_size=8)
    digests = bytearray()
    for image_name in image_names.to_numpy():
        hasher = keyed_hasher.copy()
        hasher.update(image_name.encode())
        digests += hasher.digest()
    return np.frombuffer(digests, dtype="<u8")


def build_uniform_target(categories: Sequence[str]) -> pd.Series:
    """Build the uniform target distribution.

    Args:
        categories: The attribute's categories.

    Returns:
        Equal fractions, indexed by the sorted categories.

    Example:
        >>> build_uniform_target(["male", "female"]).to_dict()
        {'female': 0.5, 'male': 0.5}
    """
    return pd.Series(1.0, index=pd.Index(sorted(categories), dtype="str")) / len(categories)

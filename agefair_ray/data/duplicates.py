"""Detection of exact, re-encoded and mirrored duplicates, and resolution of their labels."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from agefair_ray.config.schema import SplitSettings
from agefair_ray.data.faces.perceptual_hash import DCT_FREQUENCY_COUNT, FINGERPRINT_BYTES
from agefair_ray.data.faces.store import read_fingerprints
from agefair_ray.data.manifest import mark_excluded, select_valid_rows

_HASH_ROUND_COUNT = 40
_BUCKET_ROW_COUNT = 512
_HASH_BIT_COUNT = 24
_CHUNK_ROW_COUNT = 8192
# Mirroring a face negates the coefficients of odd horizontal frequency, and no others.
_IS_MIRROR_INVARIANT = np.arange(FINGERPRINT_BYTES) % DCT_FREQUENCY_COUNT % 2 == 0


def label_connected_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Label the connected components of an undirected graph.

    Args:
        node_count: The number of nodes.
        edges: Node indices of shape (2, edge count).

    Returns:
        The component index of each node.

    Example:
        >>> label_connected_components(4, np.array([[0], [2]])).tolist()
        [0, 1, 0, 2]
    """
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1])


def cluster_near_duplicates(fingerprints: np.ndarray, min_similarity: float) -> np.ndarray:
    """Cluster perceptual fingerprints by locality-sensitive hashing, in near-linear time.

    Each round sorts the rows by a random-hyperplane hash and compares only the rows within a
    bucket of that order. Clusters are the connected components of the similar pairs.

    Args:
        fingerprints: An int8 array of shape (row count, `FINGERPRINT_BYTES`).
        min_similarity: The cosine similarity, with or without mirroring, from which two rows are
            near-duplicates. At 1 or more, every row is its own cluster.

    Returns:
        The cluster index of each row.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> fingerprints = rng.integers(-127, 128, (2, FINGERPRINT_BYTES), np.int8)
        >>> cluster_near_duplicates(fingerprints[[0, 1, 0]], 0.9).tolist()
        [0, 1, 0]
    """
    cluster_ids = np.arange(len(fingerprints))
    if min_similarity >= 1 or not len(fingerprints):
        return cluster_ids
    for order in _iter_hash_orders(fingerprints):
        buckets = np.split(order, range(_BUCKET_ROW_COUNT, len(order), _BUCKET_ROW_COUNT))
        edges = [
            bucket[_find_similar_pairs(fingerprints[bucket], min_similarity)] for bucket in buckets
        ]
        cluster_edges = cluster_ids[np.concatenate(edges, axis=1)]
        merged_ids = label_connected_components(len(cluster_ids), cluster_edges)
        cluster_ids = merged_ids[cluster_ids]
    return cluster_ids


def mark_duplicates(
    manifest: pd.DataFrame, groups: Sequence[str], settings: SplitSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Assign near-duplicate clusters, and exclude all but one representative row of each.

    The representative is the row with the lower median age. It gets the cluster's most frequent
    label in each group column, or null in a tie. If a cluster's ages differ by more than
    `settings.max_copy_age_spread_years`, all of its rows are excluded.

    Args:
        manifest: A preprocessed manifest, which is not modified.
        groups: The group columns to resolve by majority.
        settings: The similarity threshold and the maximum age spread.

    Returns:
        The manifest with a `copy_set` column and the statuses `copy` and `copies_disagree`, and a
        table of the rows of every cluster of two or more, with their original labels.
    """
    rows = select_valid_rows(manifest[["face_id", "shard", "status"]])
    faces = rows.drop_duplicates("face_id").sort_values("face_id")
    cluster_indices = cluster_near_duplicates(read_fingerprints(faces), settings.copy_similarity)
    cluster_ids = (
        faces["face_id"].groupby(cluster_indices).transform("first").set_axis(faces["face_id"])
    )
    manifest = manifest.assign(copy_set=rows["face_id"].map(cluster_ids).astype("str"))

    is_duplicate = manifest["copy_set"].notna() & manifest["copy_set"].duplicated(keep=False)
    duplicates = manifest[is_duplicate].sort_values(["copy_set", "age", "face_id", "path"])
    ages = duplicates.groupby("copy_set")["age"]
    age_spread = ages.transform("max") - ages.transform("min")
    median_rank = (ages.transform("count") - 1).clip(lower=0) // 2
    representative_index = duplicates.index[ages.cumcount() == median_rank]
    redundant_index = duplicates.index.difference(representative_index)
    row_index = manifest.index.to_series()
    conflicting_index = duplicates.index[age_spread > settings.max_copy_age_spread_years]
    mark_excluded(manifest, row_index.isin(conflicting_index), "copies_disagree")
    mark_excluded(manifest, row_index.isin(redundant_index), "copy")
    for column in groups:
        majority_labels = _compute_majority_labels(duplicates, column)
        manifest.loc[representative_index, column] = (
            duplicates.loc[representative_index, "copy_set"].map(majority_labels).astype("str")
        )
    duplicate_table = duplicates[["copy_set", "path", "face_id", "age", *groups, "published_split"]]
    return manifest, duplicate_table.assign(status=manifest["status"].loc[duplicate_table.index])


def _iter_hash_orders(fingerprints: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each round, the row indices sorted by a mirror-invariant hash."""
    if len(fingerprints) <= _BUCKET_ROW_COUNT:
        yield np.arange(len(fingerprints))
        return
    chunks = np.split(fingerprints, range(_CHUNK_ROW_COUNT, len(fingerprints), _CHUNK_ROW_COUNT))
    total = sum(_l2_normalize(chunk)[:, _IS_MIRROR_INVARIANT].sum(axis=0) for chunk in chunks)
    mean = total / len(fingerprints)
    shape = (_HASH_ROUND_COUNT, _IS_MIRROR_INVARIANT.sum(), _HASH_BIT_COUNT)
    hyperplanes = np.hstack(list(np.random.default_rng(0).standard_normal(shape, dtype=np.float32)))
    hash_bits = (
        (_l2_normalize(chunk)[:, _IS_MIRROR_INVARIANT] - mean) @ hyperplanes > 0 for chunk in chunks
    )
    hashes = np.concatenate([np.packbits(chunk_bits, axis=1) for chunk_bits in hash_bits])
    for round_hashes in np.split(hashes, _HASH_ROUND_COUNT, axis=1):
        yield np.lexsort(round_hashes.T[::-1])


def _find_similar_pairs(fingerprints: np.ndarray, min_similarity: float) -> np.ndarray:
    """Return the index pairs, of shape (2, pair count), that reach `min_similarity`."""
    unit_vectors = _l2_normalize(fingerprints)
    even, odd = unit_vectors[:, _IS_MIRROR_INVARIANT], unit_vectors[:, ~_IS_MIRROR_INVARIANT]
    is_similar = even @ even.T + np.abs(odd @ odd.T) >= min_similarity
    np.fill_diagonal(is_similar, False)
    matched_rows = np.flatnonzero(is_similar.any(axis=1))
    left_indices, right_indices = np.nonzero(is_similar[matched_rows])
    return np.stack([matched_rows[left_indices], right_indices])


def _l2_normalize(fingerprints: np.ndarray) -> np.ndarray:
    rows = fingerprints.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def _compute_majority_labels(duplicates: pd.DataFrame, column: str) -> pd.Series:
    """Return the most frequent label in `column` by `copy_set`, omitting clusters with a tie."""
    votes = duplicates.groupby(["copy_set", column]).size().rename("_votes").reset_index()
    top_votes = votes[votes["_votes"] == votes.groupby("copy_set")["_votes"].transform("max")]
    return top_votes.drop_duplicates("copy_set", keep=False).set_index("copy_set")[column]

"""Algorithm 1: plan augmentation candidates, and select among them by their OOD scores.

A cell is the set of faces with one age and one group.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.config.schema import AugmentationPolicyName, AugmentationSettings
from agefair_ray.data.augmentation.policies import assign_sampled_recipes
from agefair_ray.data.labels.ages import floor_ages, get_decade_indices
from agefair_ray.data.labels.groups import join_group_labels

SCORE_COLUMNS = ["llr", "quantile", "passed", "selected"]


def compute_cell_indices(faces: pd.DataFrame, groups: Sequence[str]) -> np.ndarray:
    """Assign each face to a cell. The unlabeled faces of each age form one cell.

    Args:
        faces: Rows with `age` and the group columns.
        groups: The group columns.

    Returns:
        Each row's cell index, counted from 0.
    """
    keys = [floor_ages(faces["age"]), join_group_labels(faces, groups)]
    return np.asarray(faces.groupby(keys, dropna=False).ngroup())


def compute_augmentation_ratios(cell_sizes: np.ndarray) -> np.ndarray:
    """Compute the relative number of augmentations per face, which is larger in small cells.

    Args:
        cell_sizes: The number of faces in each non-empty cell.

    Returns:
        For each cell, `ceil(median / size)`, limited to `ceil(maximum / mean)`.

    Example:
        >>> compute_augmentation_ratios(np.array([1, 4, 10, 10, 35])).tolist()
        [3.0, 3.0, 1.0, 1.0, 1.0]
    """
    max_ratio = np.ceil(cell_sizes.max() / cell_sizes.mean())
    return np.asarray(np.minimum(np.ceil(np.median(cell_sizes) / cell_sizes), max_ratio))


def plan_candidates(
    curated_faces: pd.DataFrame,
    groups: Sequence[str],
    count: int,
    seed: int,
    policy: AugmentationPolicyName = "fine_grained",
) -> pd.DataFrame:
    """Sample recipes, and allocate them to faces in proportion to their augmentation ratios.

    Args:
        curated_faces: Rows with `face_id`, `age` and the group columns, in any order.
        groups: The group columns.
        count: The number of candidates.
        seed: Random seed of the allocation and the recipes.
        policy: The distribution of the recipes.

    Returns:
        For each candidate, a copy of its face's row with `cell`, `cell_size` and the recipe.
    """
    rng = np.random.default_rng([seed, 1])
    faces = curated_faces.sort_values("face_id", ignore_index=True)
    cell_indices = compute_cell_indices(faces, groups)
    cell_sizes = np.bincount(cell_indices)
    faces = faces.assign(cell=cell_indices, cell_size=cell_sizes[cell_indices])
    # Systematic sampling gives each cell and each face its expected count, to within 1.
    order = np.lexsort([rng.random(len(faces)), cell_indices])
    cumulative_ratios = np.cumsum(compute_augmentation_ratios(cell_sizes)[cell_indices[order]])
    sampled_indices = np.searchsorted(
        cumulative_ratios, (np.arange(count) + rng.random()) * cumulative_ratios[-1] / count
    )
    return assign_sampled_recipes(
        faces.iloc[order[sampled_indices]].reset_index(drop=True), policy, rng
    )


def select_candidates(
    candidates: pd.DataFrame, count: int, settings: AugmentationSettings, seed: int
) -> pd.DataFrame:
    """Filter candidates by LLR quantile, and select among them for the smallest cells first.

    Args:
        candidates: The result of `plan_candidates`, with an `llr` column.
        count: The maximum number of candidates to select.
        settings: The quantile ranges and the limit per face.
        seed: Random seed that breaks ties.

    Returns:
        `candidates` with the columns `quantile`, `passed` and `selected`.
    """
    if settings.within_age_bands:
        band_indices = get_decade_indices(candidates["age"])
    else:
        band_indices = np.zeros(len(candidates), int)
    scores = candidates["llr"].groupby(band_indices)
    quantile = (scores.rank(method="first") - 0.5) / scores.transform("size")
    has_passed = np.any([quantile.between(low, high) for low, high in settings.quantiles], axis=0)

    eligible_rows = candidates[has_passed].sample(
        frac=1, random_state=np.random.default_rng([seed, 2])
    )
    eligible_rows = eligible_rows.assign(earlier_copies=eligible_rows.groupby("face_id").cumcount())
    eligible_rows = eligible_rows[eligible_rows["earlier_copies"] < settings.max_copies_of_face]
    eligible_rows = eligible_rows.sort_values("earlier_copies", kind="stable")
    # The size of each candidate's cell when it is added. Sorting by it fills the smallest cells
    # first.
    filled_cell_sizes = eligible_rows["cell_size"] + eligible_rows.groupby("cell").cumcount()
    selected_index = filled_cell_sizes.sort_values(kind="stable").index[:count]
    return candidates.assign(
        quantile=quantile, passed=has_passed, selected=candidates.index.isin(selected_index)
    )


def count_candidates(candidates: pd.DataFrame) -> dict[str, int]:
    """Count the candidates at each step of the selection.

    Args:
        candidates: The result of `select_candidates`.

    Returns:
        The counts `candidates`, `passed` and `selected`.
    """
    counts = {column: int(candidates[column].sum()) for column in ("passed", "selected")}
    return {"candidates": len(candidates), **counts}

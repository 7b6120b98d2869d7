"""Training, validation and test splits that never divide a subject or a near-duplicate cluster."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from agefair_ray.config.schema import SplitSettings
from agefair_ray.data.duplicates import label_connected_components
from agefair_ray.data.manifest import (
    format_status_counts,
    mark_excluded,
    select_rows_with_exact_age,
    select_valid_rows,
)
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

SPLIT_NAMES = ("train", "validation", "test")
MIN_DATASET_IMAGE_COUNT = 50
MIN_DATASET_SUBJECT_COUNT = 5
_TRAIN, _VALIDATION, _TEST = range(3)


def hash_to_unit_interval(keys: Iterable[str], seed: int | str) -> np.ndarray:
    """Map each key to a deterministic number in [0, 1) that does not depend on the other keys.

    Args:
        keys: The strings to hash.
        seed: The salt of the hash.

    Returns:
        One float for each key.

    Example:
        >>> bool(hash_to_unit_interval(["a", "b"], 0)[1] == hash_to_unit_interval(["b"], 0)[0])
        True
    """
    digests = (filesystem.compute_content_hash(f"{seed}:{key}".encode()) for key in keys)
    return np.fromiter((int(digest[:12], 16) / 16**12 for digest in digests), float)


def check_min_dataset_size(manifest: pd.DataFrame) -> None:
    """Check that the valid rows with an exact age are enough to train and evaluate a model.

    Args:
        manifest: A manifest after any stage. A row without a subject counts as its own subject.

    Raises:
        UserError: There are fewer than `MIN_DATASET_IMAGE_COUNT` such rows, or fewer than
            `MIN_DATASET_SUBJECT_COUNT` subjects.
    """
    rows = select_rows_with_exact_age(manifest)
    if len(rows) < MIN_DATASET_IMAGE_COUNT:
        missing_paths = manifest.loc[manifest["status"] == "missing_file", "path"].dropna()
        details = f" One missing file is {missing_paths.iloc[0]}." if len(missing_paths) else ""
        if age_band_row_count := len(select_valid_rows(manifest)) - len(rows):
            details += (
                f" {age_band_row_count:,} have only an age band, which is used only for testing."
            )
        raise UserError(
            f"Too little data: {len(rows)} usable images, and a run needs at least "
            f"{MIN_DATASET_IMAGE_COUNT}. The rows are: {format_status_counts(manifest)}.{details}"
        )
    _check_min_subject_count(rows["subject"].nunique() + int(rows["subject"].isna().sum()))


def assign_splits(manifest: pd.DataFrame, settings: SplitSettings, seed: int) -> pd.DataFrame:
    """Assign each split group to a split by the hash of its ID.

    Calibration rows belong to the validation split, but are not used to select a checkpoint or a
    model. A row with only an age band is valid only in the test split.

    Args:
        manifest: A manifest with a `copy_set` column, which is not modified.
        settings: The split fractions, the fold, and whether to keep published splits.
        seed: The salt of the hash.

    Returns:
        The manifest with the columns `unit` (the split group ID), `split` and `calibration`.

    Raises:
        UserError: There are too few subjects in total, or in a published split.

    Example:
        >>> rows = {"copy_set": list("abcdef"), "subject": list("123455"), "age": 30}
        >>> result = assign_splits(pd.DataFrame(rows).assign(status="ok"), SplitSettings(), seed=0)
        >>> result["split"].nunique(), result["split"][4] == result["split"][5]
        (3, True)
    """
    manifest = manifest.assign(unit=assign_split_group_ids(manifest))
    split_group_ids = select_rows_with_exact_age(manifest)["unit"].unique()
    _check_min_subject_count(len(split_group_ids))
    positions = pd.Series(hash_to_unit_interval(split_group_ids, seed), index=split_group_ids)
    positions = ((positions - settings.fold * settings.test) % 1).sort_values()
    split_indices = _assign_splits_by_position(positions, settings)
    if settings.keep_published:
        split_indices = _apply_published_splits(manifest, split_indices)
    validation_positions = positions[split_indices == _VALIDATION]
    calibration_hashes = pd.Series(
        hash_to_unit_interval(validation_positions.index, f"calibration {seed}"),
        validation_positions.index,
    )
    calibration_count = np.clip(
        (calibration_hashes < settings.calibration).sum(), 1, len(calibration_hashes) - 1
    )
    calibration_ids = calibration_hashes.nsmallest(calibration_count).index

    row_split_indices = manifest["unit"].map(split_indices)
    # A split group in which no row has an exact age can be used only for testing.
    is_test_only = row_split_indices.isna() & manifest["unit"].notna() & manifest["age"].isna()
    row_split_indices = row_split_indices.mask(is_test_only, _TEST)
    mark_excluded(
        manifest, manifest["age"].isna() & (row_split_indices != _TEST), "age_band_outside_test"
    )
    return manifest.assign(
        split=row_split_indices.map(dict(enumerate(SPLIT_NAMES))).astype("str"),
        calibration=manifest["unit"].isin(calibration_ids),
    )


def _assign_splits_by_position(positions: pd.Series, settings: SplitSettings) -> pd.Series:
    """Return the split index of each group, given its sorted hash `positions` in [0, 1)."""
    # Clipping matters only for very few subjects, where the hash could leave a split empty.
    group_count = len(positions)
    test_end = np.clip(positions.searchsorted(settings.test), 1, group_count - 3)
    held_out_fraction = settings.test + settings.validation
    held_out_end = np.clip(positions.searchsorted(held_out_fraction), test_end + 2, group_count - 1)
    split_sizes = [test_end, held_out_end - test_end, group_count - held_out_end]
    return pd.Series(np.repeat([_TEST, _VALIDATION, _TRAIN], split_sizes), index=positions.index)


def _apply_published_splits(manifest: pd.DataFrame, hashed_indices: pd.Series) -> pd.Series:
    """Assign each split group to its most held-out published split, and exclude its other images.

    A group without a published split keeps its entry in `hashed_indices`.
    """
    published_indices = manifest["published_split"].map(
        {name: split_index for split_index, name in enumerate(SPLIT_NAMES)}
    )
    published_indices = published_indices.astype(float).where(manifest["age"].notna())
    cluster_splits = published_indices.groupby(manifest["copy_set"]).transform("max")
    group_splits = published_indices.groupby(manifest["unit"]).max().reindex(hashed_indices.index)
    mark_excluded(
        manifest, cluster_splits < manifest["unit"].map(group_splits), "leaks_across_splits"
    )
    split_indices = group_splits.fillna(hashed_indices)
    # If no validation or test split is published, take it from the published training split.
    for split_index in (_VALIDATION, _TEST):
        if not (group_splits == split_index).any():
            split_indices[(group_splits == _TRAIN) & (hashed_indices == split_index)] = split_index
    for split_index, name in enumerate(SPLIT_NAMES):
        if (split_indices == split_index).sum() < 2:
            raise UserError(
                f"The published splits leave too few {name} subjects. Add some, or set "
                "split.keep_published=false."
            )
    return split_indices


def _check_min_subject_count(subject_count: int) -> None:
    if subject_count < MIN_DATASET_SUBJECT_COUNT:
        raise UserError(
            f"Too little data: the images show {subject_count} different subjects, and a run "
            f"needs at least {MIN_DATASET_SUBJECT_COUNT}, since each stays within one split."
        )


def assign_split_group_ids(manifest: pd.DataFrame) -> pd.Series:
    """Group the rows that are connected by a subject or a near-duplicate cluster.

    Equal subject IDs in two sources count as one subject.

    Args:
        manifest: Rows with the columns `copy_set` and `subject`.

    Returns:
        The split group ID of each row, which is null where `copy_set` is null.

    Example:
        >>> rows = pd.DataFrame({"copy_set": ["a", "a", "b"], "subject": ["ann", None, None]})
        >>> assign_split_group_ids(rows).tolist()
        ['subject ann', 'subject ann', 'b']
    """
    rows = manifest[manifest["copy_set"].notna()]
    cluster_codes, cluster_ids = pd.factorize(rows["copy_set"])
    subject_codes, subjects = pd.factorize(rows["subject"])
    edges = np.stack([cluster_codes, len(cluster_ids) + subject_codes])[:, subject_codes >= 0]
    node_count = len(cluster_ids) + len(subjects)
    component_indices = label_connected_components(node_count, edges)[cluster_codes]
    # Prefer a subject as the ID, so that adding an image does not change that subject's split.
    candidate_ids = pd.DataFrame(
        {"subject": "subject " + rows["subject"], "copy": rows["copy_set"]}
    )
    order = candidate_ids.reset_index(drop=True).sort_values(["subject", "copy"]).index
    sorted_ids = candidate_ids["subject"].fillna(candidate_ids["copy"]).iloc[order]
    return sorted_ids.groupby(component_indices[order]).transform("first").reindex(manifest.index)

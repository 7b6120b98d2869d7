"""Exclusion of the rows of external test sets that overlap the training sources."""

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.duplicates import mark_duplicates
from agefair_ray.data.manifest import mark_excluded
from agefair_ray.data.splits import assign_split_group_ids


def mark_external_overlap(manifest: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Exclude external rows that overlap the training sources, and deduplicate each test set.

    A near-duplicate of a training source's image gets the status `copy_in_pool`, and an image of
    a subject that a training source names gets `subject_in_pool`.

    Args:
        manifest: A preprocessed manifest whose `outside` column is true for external rows.
        config: The configuration, of which only `split` is used.

    Returns:
        The `status` and `unit` columns of the external rows.
    """
    is_external = manifest["outside"]
    external_rows = manifest[is_external].copy()

    cluster_ids = mark_duplicates(manifest, [], config.split)[0]["copy_set"]
    has_training_duplicate = cluster_ids[is_external].isin(cluster_ids[~is_external].dropna())
    mark_excluded(external_rows, has_training_duplicate, "copy_in_pool")

    # Numeric subject IDs are local to a dataset: subject 1 of two datasets is not one person.
    subject_names = manifest["subject"].where(~manifest["subject"].str.fullmatch(r"\d+"))
    has_training_subject = subject_names[is_external].isin(subject_names[~is_external].dropna())
    mark_excluded(external_rows, has_training_subject, "subject_in_pool")

    test_sets = []
    for _, source_rows in external_rows.groupby("source"):
        test_set, _ = mark_duplicates(source_rows, [], config.split)
        test_sets.append(test_set.assign(unit=assign_split_group_ids(test_set)))
    return pd.concat(test_sets).loc[external_rows.index, ["status", "unit"]]

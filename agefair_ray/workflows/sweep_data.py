"""Preprocess and split a sweep's data, once for all trials that share it."""

import pandas as pd

from agefair_ray.data.augmentation.examples import DatasetSplits, create_examples
from agefair_ray.data.curation.strategies import select_balanced_test_subset
from agefair_ray.data.manifest import (
    get_labeled_columns,
    select_rows_with_exact_age,
)
from agefair_ray.evaluation.rare_groups import find_rare_groups
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import compute_table_hash
from agefair_ray.sweeps.result_schema import SweepDataSummary
from agefair_ray.workflows.data_preparation import prepare_data
from agefair_ray.workflows.sweep_inputs import SweepInputs, check_exact_ages
from agefair_ray.workflows.sweep_trial import TrialData
from agefair_ray.workflows.workspace import Workspace

_HASHED_COLUMNS = ("store", "face_id", "age", "subject", "source", "status")


def prepare_trial_data(inputs: SweepInputs, workspace: Workspace) -> TrialData:
    """Preprocess all sources, split the training sources, and clean the external test sets.

    Args:
        inputs: The scanned data of one data key.
        workspace: The sweep's workspace.

    Returns:
        The data that every trial with that key reads.

    Raises:
        UserError: If an external test set has no valid image with an exact age left.
    """
    config, session, cache = inputs.config, workspace.session, workspace.cache
    data = prepare_data(inputs.manifest, config, inputs.detector_weights, session, cache)
    training_rows, external_rows = data.manifest, data.external_manifest
    check_exact_ages(external_rows)
    external_test_sets = {
        str(source_name): create_examples(select_rows_with_exact_age(rows))
        for source_name, rows in external_rows.groupby("source", sort=False)
    }

    splits = DatasetSplits.from_manifest(training_rows)
    test_faces = splits.test.dropna(subset="age")
    absent_columns = dict.fromkeys(set(workspace.config.group_columns) - set(test_faces), pd.NA)
    balanced_test = select_balanced_test_subset(
        test_faces.assign(**absent_columns), workspace.config
    )

    columns = [*_HASHED_COLUMNS, *config.label_columns]
    hashed_tables = [
        training_rows[[*columns, "split", "calibration"]],
        external_rows[columns],
        balanced_test[["face_id"]],
    ]
    attributes = get_labeled_columns(training_rows, config.groups)
    return TrialData(
        content_hash=filesystem.compute_settings_hash(*map(compute_table_hash, hashed_tables)),
        splits=splits,
        balanced_test_index=balanced_test.index,
        external_test_sets=external_test_sets,
        rare_groups=find_rare_groups(select_rows_with_exact_age(training_rows), attributes),
        detector=data.detector,
        face_settings=config.faces,
    )


def summarize_trial_data(data: TrialData) -> SweepDataSummary:
    """Return the source names and image counts of `data`, for a sweep's `metrics.json`."""
    splits = data.splits
    return SweepDataSummary(
        sources=sorted(splits.train["source"].unique()),
        images={
            "train": len(splits.train),
            "validation": len(splits.validation),
            "test": len(splits.test),
        },
        test_sets={set_name: len(faces) for set_name, faces in data.external_test_sets.items()},
        groups_too_small_to_compare=dict(data.rare_groups),
    )

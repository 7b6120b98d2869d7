"""Paired comparison of systems, which use the same rows and the same bootstrap samples."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from agefair_ray.config.schema import EvaluationSettings
from agefair_ray.evaluation.age_group_table import (
    AgeGroupTable,
    compute_fairness_score,
    compute_gap,
)
from agefair_ray.evaluation.bootstrap import (
    ClusterBootstrap,
    compute_bootstrap_interval,
    to_json_float,
)
from agefair_ray.evaluation.schema import FairnessComparison, PairedDifference, SystemComparison


def resample_age_group_tables(
    bootstrap: ClusterBootstrap, column: str, predictions: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the arguments of `compute_gap` for each bootstrap sample and system.

    Args:
        bootstrap: The rows with an exact age.
        column: The group column.
        predictions: Each system's predicted ages.

    Returns:
        The table's ages, the counts with shape (samples, 1, ages, groups), and the sums with shape
        (samples, systems, ages, groups). Sample 0 is the observed data.
    """
    table = AgeGroupTable.from_labels(bootstrap.ages, bootstrap.rows[column])
    counts, *sums = (
        bootstrap.resample_sums(table.cell_indices, table.cell_count, values).reshape(
            len(bootstrap.cluster_weights), *table.shape
        )
        for values in (None, *predictions)
    )
    return table.ages, counts[:, None], np.stack(sums, axis=1)


def bootstrap_paired_fairness_metrics(
    bootstrap: ClusterBootstrap,
    column: str,
    predictions: Sequence[np.ndarray],
    threshold_years: float,
) -> dict[str, np.ndarray]:
    """Compute each system's gap and fairness score on the same bootstrap samples.

    Args:
        bootstrap: The rows with an exact age.
        column: The group column.
        predictions: Each system's predicted ages.
        threshold_years: The threshold of the fairness score.

    Returns:
        `gap` and `fairness_score`, each of shape (samples, systems). Sample 0 is the observed data.
    """
    ages, counts, sums = resample_age_group_tables(bootstrap, column, predictions)
    scores = [
        compute_fairness_score(sample_counts, sample_sums, threshold_years)
        for sample_counts, sample_sums in zip(counts[:, 0], sums, strict=True)
    ]
    return {"gap": compute_gap(ages, counts, sums), "fairness_score": np.array(scores)}


def compare_systems(
    rows: pd.DataFrame,
    predictions_by_system: Mapping[str, pd.Series],
    group_columns: Sequence[str],
    settings: EvaluationSettings,
) -> list[SystemComparison]:
    """Compute the differences in MAE, gap and fairness score between each pair of systems.

    Args:
        rows: Rows with `age`, a resampling ID and the `group_columns`.
        predictions_by_system: Predicted ages on the index of `rows`, which may be null.
        group_columns: The attributes to compare.
        settings: The bootstrap sample count and the threshold of the fairness score.

    Returns:
        For each pair, the first system's metrics minus the second's, on the rows that have an exact
        age and both predictions.
    """
    return [
        _compare_pair(rows, predictions_by_system, system_names, group_columns, settings)
        for system_names in combinations(predictions_by_system, 2)
    ]


def _compare_pair(
    rows: pd.DataFrame,
    predictions_by_system: Mapping[str, pd.Series],
    system_names: tuple[str, str],
    group_columns: Sequence[str],
    settings: EvaluationSettings,
) -> SystemComparison:
    first_ages, second_ages = (predictions_by_system[system_name] for system_name in system_names)
    is_comparable = rows["age"].notna() & first_ages.notna() & second_ages.notna()
    predictions = [ages[is_comparable].to_numpy(float) for ages in (first_ages, second_ages)]
    bootstrap = ClusterBootstrap(
        rows[is_comparable].assign(predicted_age=predictions[0]), settings.resamples
    )
    single_group_indices = np.zeros(is_comparable.sum(), int)
    image_counts = bootstrap.resample_sums(single_group_indices, 1)
    error_sums = [
        bootstrap.resample_sums(single_group_indices, 1, np.abs(ages - bootstrap.ages))
        for ages in predictions
    ]
    maes = np.hstack(error_sums) / np.maximum(image_counts, 1)
    attributes: dict[str, FairnessComparison] = {}
    for column in group_columns:
        metrics = bootstrap_paired_fairness_metrics(
            bootstrap, column, predictions, settings.threshold_years
        )
        attributes[column] = {
            "gap": _summarize_difference(metrics["gap"], bootstrap),
            "fairness_score": _summarize_difference(metrics["fairness_score"], bootstrap),
        }
    return {
        "first": system_names[0],
        "second": system_names[1],
        "n": len(single_group_indices),
        "mae": _summarize_difference(maes, bootstrap),
        "attributes": attributes,
    }


def _summarize_difference(estimates: np.ndarray, bootstrap: ClusterBootstrap) -> PairedDifference:
    differences = estimates[:, 0] - estimates[:, 1]
    return {
        "difference": to_json_float(differences[0]) if bootstrap.subject_count else None,
        "interval": compute_bootstrap_interval(differences, bootstrap.subject_count),
    }

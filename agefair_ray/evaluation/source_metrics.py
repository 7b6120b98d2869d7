"""A run's metrics on one source: its part of the test split, or an external test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from agefair_ray.config.schema import EvaluationSettings
from agefair_ray.data.manifest import (
    get_labeled_columns,
    select_rows_with_exact_age,
    select_valid_rows,
)
from agefair_ray.evaluation.audit import audit_system
from agefair_ray.evaluation.bootstrap import ClusterBootstrap
from agefair_ray.evaluation.fairness import compute_metrics
from agefair_ray.evaluation.interval_coverage import compute_interval_coverage, summarize_coverage
from agefair_ray.evaluation.model_comparison import compare_systems
from agefair_ray.evaluation.rare_groups import find_rare_groups, mask_group_labels
from agefair_ray.evaluation.schema import SourceIntervals, SourceMetrics, SplitMetrics
from agefair_ray.modeling.inference.calibration import DEFAULT_COVERAGE


@dataclass(frozen=True)
class GroupSelection:
    """The groups on which a dataset is measured.

    Attributes:
        columns: The group columns in which a valid row has a label.
        rare_groups: By column, the labels that are too rare for model comparisons.
    """

    columns: list[str]
    rare_groups: dict[str, list[str]]

    @classmethod
    def from_manifest(cls, manifest: pd.DataFrame, groups: Sequence[str]) -> GroupSelection:
        """Select among the columns `groups`, from the rows of all splits in `manifest`."""
        columns = get_labeled_columns(select_valid_rows(manifest), groups)
        return cls(columns, find_rare_groups(select_rows_with_exact_age(manifest), columns))


def compute_source_metrics(
    rows: pd.DataFrame,
    ages_by_model: Mapping[str, pd.Series],
    groups: GroupSelection,
    settings: EvaluationSettings,
    training_overlap_count: int = 0,
) -> SourceMetrics:
    """Audit the saved model on `rows`, and measure every trained model on the same rows.

    Args:
        rows: Valid rows with resampling IDs, and the saved model's estimates and intervals.
        ages_by_model: Each model's predicted ages, for at least the index of `rows`.
        groups: The groups to measure.
        settings: The `evaluation` settings.
        training_overlap_count: The number of `rows` that the saved model was trained on.

    Returns:
        The keys of an audit, with the interval coverage and the comparison of the models.
    """
    ages_by_model = {name: ages.loc[rows.index] for name, ages in ages_by_model.items()}
    masked_rows = mask_group_labels(rows, groups.rare_groups)
    return {
        **audit_system(rows, groups.columns, settings, training_overlap_count),
        "intervals": _compute_intervals(rows, groups.columns, settings.legal_age),
        "models": {
            name: compute_split_metrics(rows, ages, groups, settings)
            for name, ages in ages_by_model.items()
        },
        "groups_too_small_to_compare": groups.rare_groups,
        "comparisons": compare_systems(masked_rows, ages_by_model, groups.columns, settings),
    }


def compute_split_metrics(
    rows: pd.DataFrame,
    predicted_ages: pd.Series,
    groups: GroupSelection,
    settings: EvaluationSettings,
) -> SplitMetrics:
    """Compute one model's accuracy and fairness metrics on the `rows` that have an exact age.

    Args:
        rows: Manifest rows with resampling IDs.
        predicted_ages: The model's ages, for at least the index of `rows`.
        groups: The groups to measure. Rare groups count as unlabeled.
        settings: The `evaluation` settings.
    """
    rows = mask_group_labels(select_rows_with_exact_age(rows), groups.rare_groups)
    predicted_rows = rows.assign(predicted_age=predicted_ages.loc[rows.index])
    bootstrap = ClusterBootstrap(predicted_rows, settings.resamples)
    return compute_metrics(bootstrap, groups.columns, settings.threshold_years)


def _compute_intervals(
    rows: pd.DataFrame, group_columns: Sequence[str], legal_age: int
) -> SourceIntervals:
    rows = select_rows_with_exact_age(rows)
    return {
        "nominal_coverage": DEFAULT_COVERAGE,
        **compute_interval_coverage(rows, group_columns),
        "minors": summarize_coverage(rows[rows["age"] < legal_age]),
    }

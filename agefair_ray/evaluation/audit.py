"""Assembly of an audit: the metrics, the verdict and the gate result of each system."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd

from agefair_ray.config.schema import EvaluationSettings
from agefair_ray.data.labels.groups import MAX_GROUP_COUNT, join_group_labels
from agefair_ray.data.manifest import AGE_BAND_COLUMNS
from agefair_ray.evaluation.accuracy import compute_group_accuracy, compute_overall_accuracy
from agefair_ray.evaluation.age_band_accuracy import summarize_band_accuracy
from agefair_ray.evaluation.age_verification import compute_age_verification_rates
from agefair_ray.evaluation.age_windows import find_largest_window_bias
from agefair_ray.evaluation.bootstrap import CONFIDENCE_LEVEL, ClusterBootstrap
from agefair_ray.evaluation.fairness import compute_attribute_metrics
from agefair_ray.evaluation.gate import GateLimits, evaluate_gate
from agefair_ray.evaluation.group_differences import estimate_group_differences
from agefair_ray.evaluation.inputs.duplicate_rows import RESAMPLING_ID_COLUMN
from agefair_ray.evaluation.inputs.predictions import AuditInput
from agefair_ray.evaluation.missing_predictions import (
    count_missing_predictions,
    find_peak_missing_prediction_range,
)
from agefair_ray.evaluation.model_comparison import compare_systems
from agefair_ray.evaluation.schema import (
    AttributeAudit,
    AuditMetrics,
    AuditResult,
    AuditSettings,
    GatedSystemAudit,
    GroupAudit,
    GroupingAudit,
    SystemAudit,
)
from agefair_ray.evaluation.strata import build_strata
from agefair_ray.evaluation.unaudited_bias import list_unaudited_risks
from agefair_ray.evaluation.verdict import (
    AttributeVerdict,
    compute_attribute_verdict,
    compute_overall_verdict,
)

AUDIT_FORMAT_VERSION = 1

_AUDITED_COLUMNS = ("age", *AGE_BAND_COLUMNS, "predicted_age", "subject", RESAMPLING_ID_COLUMN)


def audit_systems(
    audit_input: AuditInput, settings: EvaluationSettings, limits: GateLimits
) -> AuditResult:
    """Audit each system, apply the gate, and compare the systems pairwise.

    Args:
        audit_input: The labeled rows and each system's predictions.
        settings: The tolerance, the bootstrap sample count and the age verification thresholds.
        limits: The gate's limits, which apply to every system.

    Returns:
        The first system's audit, with the other audits under `other_systems`.
    """
    rows, group_columns = audit_input.rows, audit_input.group_columns
    predictions_by_system = audit_input.predictions_by_system
    audits: dict[str, GatedSystemAudit] = {}
    for system_name, predicted_ages in predictions_by_system.items():
        audit = audit_system(
            rows.assign(predicted_age=predicted_ages),
            group_columns,
            settings,
            audit_input.training_overlap_counts[system_name],
            audit_input.extra_columns,
        )
        audits[system_name] = {**audit, "gate": evaluate_gate(audit, limits)}
    first_system, *other_systems = audits
    gate_results = [audit["gate"] for audit in audits.values() if audit["gate"]]
    return {
        "format_version": AUDIT_FORMAT_VERSION,
        "passed": all(gate["passed"] for gate in gate_results) if gate_results else None,
        "system": first_system,
        **audits[first_system],
        "other_systems": {system_name: audits[system_name] for system_name in other_systems},
        "comparisons": compare_systems(rows, predictions_by_system, group_columns, settings),
    }


def audit_system(
    rows: pd.DataFrame,
    group_columns: Sequence[str],
    settings: EvaluationSettings,
    training_overlap_count: int = 0,
    extra_columns: Mapping[str, pd.Series] | None = None,
) -> SystemAudit:
    """Compute the metrics and the verdict of one system on one test set.

    Args:
        rows: Manifest rows with a `predicted_age`, which is null where the system gave none.
        group_columns: The attributes to audit, both separately and as an intersection.
        settings: The tolerance, the bootstrap sample count and the age verification thresholds.
        training_overlap_count: The number of `rows` that the system was trained on.
        extra_columns: Categorical columns on the index of `rows`, which are screened for bias.

    Returns:
        The verdict and the metrics.
    """
    tolerance_years = settings.threshold_years / 2
    labeled_rows = rows.filter([*_AUDITED_COLUMNS, *group_columns]).dropna(
        subset=["age", "age_band_low"], how="all"
    )
    predicted_rows = labeled_rows.dropna(subset="predicted_age")
    bootstrap = ClusterBootstrap(predicted_rows.dropna(subset="age"), settings.resamples)
    labels_by_grouping = _get_labels_by_grouping(labeled_rows, group_columns)
    error_rate = (1 - CONFIDENCE_LEVEL) / max(len(labels_by_grouping), 1)

    attributes: dict[str, AttributeAudit] = {}
    intersections: dict[str, GroupingAudit] = {}
    attribute_verdicts, intersection_verdict = {}, None
    for grouping_name, labels in labels_by_grouping.items():
        audit, verdict = _audit_grouping(
            grouping_name, labeled_rows, labels, bootstrap, settings, error_rate
        )
        if grouping_name in group_columns:
            bias = find_largest_window_bias(bootstrap, labels.loc[bootstrap.rows.index], error_rate)
            attributes[grouping_name] = {**audit, "largest_window_bias": bias}
            attribute_verdicts[grouping_name] = verdict
        else:
            intersections[grouping_name] = audit
            intersection_verdict = verdict

    metrics: AuditMetrics = {
        **compute_overall_accuracy(bootstrap),
        "known_subjects": predicted_rows["subject"].nunique(),
        "images_without_subject": int(predicted_rows["subject"].isna().sum()),
        **count_missing_predictions(labeled_rows),
        "most_unanswered_ages": find_peak_missing_prediction_range(
            labeled_rows, labels_by_grouping
        ),
        "seen_in_training": training_overlap_count,
        "unlabelled": len(rows) - len(labeled_rows),
        "attributes": attributes,
        "intersections": intersections,
        "unaudited_risks": list_unaudited_risks(
            rows, predicted_rows, group_columns, extra_columns or {}, tolerance_years
        ),
        "age_checks": compute_age_verification_rates(labeled_rows, settings),
        "age_bands": summarize_band_accuracy(labeled_rows, group_columns, settings.resamples),
        "settings": cast(AuditSettings, settings.model_dump()),
    }
    overall_verdict = compute_overall_verdict(
        attribute_verdicts, intersection_verdict, metrics, tolerance_years
    )
    return {"verdict": overall_verdict, **metrics}


def _get_labels_by_grouping(
    rows: pd.DataFrame, group_columns: Sequence[str]
) -> dict[str, pd.Series]:
    """Return the labels of each column, and of their intersection unless it has too many groups."""
    labels_by_grouping = {column: rows[column] for column in group_columns}
    joint_labels = join_group_labels(rows, group_columns)
    if len(group_columns) > 1 and joint_labels.nunique() <= MAX_GROUP_COUNT:
        labels_by_grouping[" and ".join(group_columns)] = joint_labels
    return labels_by_grouping


def _audit_grouping(
    grouping_name: str,
    rows: pd.DataFrame,
    labels: pd.Series,
    bootstrap: ClusterBootstrap,
    settings: EvaluationSettings,
    error_rate: float,
) -> tuple[GroupingAudit, AttributeVerdict]:
    """Audit the groups in `labels`. `bootstrap` holds the `rows` with an age and a prediction."""
    tolerance_years = settings.threshold_years / 2
    predicted_rows = rows.dropna(subset="predicted_age")
    stratifications = build_strata(predicted_rows, labels.loc[predicted_rows.index])
    differences = estimate_group_differences(stratifications, tolerance_years, error_rate)
    verdict = compute_attribute_verdict(
        grouping_name, stratifications, differences, tolerance_years
    )
    metrics = compute_attribute_metrics(
        bootstrap, labels.loc[bootstrap.rows.index], settings.threshold_years
    )
    groups: dict[str, GroupAudit] = {}
    for label, group_rows in rows.groupby(labels):
        accuracy = metrics["groups"].get(label)
        if accuracy is None:  # The group has no row with both an exact age and a prediction.
            (accuracy,) = compute_group_accuracy(bootstrap, np.full(len(bootstrap.ages), -1), 1)
        groups[label] = {
            **accuracy,
            **count_missing_predictions(group_rows),
            "age_checks": compute_age_verification_rates(group_rows, settings),
        }
    audit: GroupingAudit = {
        **metrics,
        "groups": groups,
        "verdict": verdict.status,
        "differences": [difference.to_json() for difference in differences],
    }
    return audit, verdict

"""Bias that the audited groups cannot show: in unlabeled images, or along other columns."""

from collections.abc import Mapping, Sequence

import pandas as pd

from agefair_ray.evaluation.age_group_table import MIN_IMAGES_IN_BAND
from agefair_ray.evaluation.findings import format_finding, group_differences
from agefair_ray.evaluation.group_differences import GroupDifference, estimate_group_differences
from agefair_ray.evaluation.inputs.extra_columns import is_sensitive_name
from agefair_ray.evaluation.schema import RiskKind, UnauditedRisk
from agefair_ray.evaluation.strata import build_strata

MAX_UNLABELED_FRACTION = 0.2
_ERROR_RATE = 0.01
"""The probability that each of the two statistical screens flags a fair system."""


def list_unaudited_risks(
    rows: pd.DataFrame,
    predicted_rows: pd.DataFrame,
    group_columns: Sequence[str],
    extra_columns: Mapping[str, pd.Series],
    tolerance_years: float,
) -> list[UnauditedRisk]:
    """Screen for missing group labels, groups without ages, and bias along other columns.

    Args:
        rows: All rows of the test set.
        predicted_rows: The `rows` that have an age label and a prediction.
        group_columns: The audited attributes.
        extra_columns: Categorical columns on the index of `rows` that are not audited.
        tolerance_years: The largest acceptable difference between groups.

    Returns:
        The detected risks.
    """
    risks: list[tuple[RiskKind, str, str | None]] = []
    for column in group_columns:
        message = _check_missing_labels(predicted_rows, column, len(group_columns), tolerance_years)
        risks.append(("missing_labels", column, message))
        risks.append(("missing_ages", column, _check_missing_ages(rows, column)))
    for column, labels in extra_columns.items():
        stratifications = build_strata(predicted_rows, labels.loc[predicted_rows.index])
        differences = estimate_group_differences(
            stratifications, tolerance_years, _ERROR_RATE / len(extra_columns)
        )
        risks.append(("unaudited_column", column, _check_extra_column(column, differences)))
    return [
        {"kind": kind, "column": column, "message": message}
        for kind, column, message in risks
        if message
    ]


def _check_missing_labels(
    rows: pd.DataFrame, column: str, attribute_count: int, tolerance_years: float
) -> str | None:
    is_missing = rows[column].isna()
    if not is_missing.any():
        return None
    labels = is_missing.map({True: "the unlabeled part", False: "the labeled part"})
    differences = estimate_group_differences(
        build_strata(rows, labels), tolerance_years, _ERROR_RATE / attribute_count
    )
    findings = [difference for difference in differences if difference.is_finding]
    if not findings and is_missing.mean() <= MAX_UNLABELED_FRACTION:
        return None
    message = f"{is_missing.mean():.1%} of the images have no label, and are in no comparison."
    prefix = _format_strongest_finding(column, findings) if findings else f"{column}:"
    return f"{prefix} {message}"


def _check_missing_ages(rows: pd.DataFrame, column: str) -> str | None:
    has_age = rows["age"].notna() | rows["age_band_low"].notna()
    counts = has_age.groupby(rows[column]).agg(["sum", "size"])
    omitted_labels = counts.index[(counts["sum"] == 0) & (counts["size"] >= MIN_IMAGES_IN_BAND)]
    if omitted_labels.empty:
        return None
    label_list = " or ".join(omitted_labels)
    return f"{column}: no image of {label_list} has a true age, so none is compared."


def _check_extra_column(column: str, differences: Sequence[GroupDifference]) -> str | None:
    """Return a message if `differences` indicate bias along `column`, or else None.

    A column without a sensitive name may describe the photo, which legitimately affects accuracy,
    so only a signed error beyond the tolerance counts.
    """
    if is_sensitive_name(column):
        findings = [difference for difference in differences if difference.is_finding]
    else:
        findings = [
            difference
            for difference in differences
            if (difference.measure, difference.status) == ("signed_error", "beyond")
        ]
    if not findings:
        return None
    finding = _format_strongest_finding(column, findings)
    return (
        f"{finding} This column is not audited: add it with --group, "
        "or list only the other groups with --group to ignore it."
    )


def _format_strongest_finding(column: str, findings: Sequence[GroupDifference]) -> str:
    return format_finding(column, group_differences(findings)[0][:1])

"""The verdict of an audit: its status, findings, caveats and assumptions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from agefair_ray.evaluation.findings import format_finding, format_findings, group_differences
from agefair_ray.evaluation.group_differences import GroupDifference
from agefair_ray.evaluation.missing_predictions import (
    MAX_MISSING_PREDICTION_FRACTION,
    format_missing_prediction_scope,
)
from agefair_ray.evaluation.schema import AuditMetrics, Verdict, VerdictStatus
from agefair_ray.evaluation.strata import ALL_AGES, ALL_BANDS, Strata

_MIN_FRACTION_WITHIN_TOLERANCE = 0.9
_MAX_BAND_WIDTH_YEARS = 20
_MAX_FINDING_COUNT = 6
_MAX_EXTRA_INTERSECTION_FINDING_COUNT = 2
_HEADLINES: dict[VerdictStatus, str] = {
    "unfair": "Unfair: at equal age, groups differ by more than the tolerance of {:g} years.",
    "differs": "Groups differ at equal age, by more than noise. The test set is too small to tell "
    "whether by more than the tolerance of {:g} years.",
    "inconclusive": "Cannot tell: this test neither shows nor rules out that groups differ by more "
    "than {:g} years at equal age. That is not evidence of fairness.",
    "fair": "Fair on this test set: at equal age, groups are shown to be within {:g} years of each "
    "other, in both bias and accuracy.",
}


@dataclass(frozen=True)
class AttributeVerdict:
    """The verdict for one attribute or intersection.

    Attributes:
        status: The conclusion.
        findings: Pairs of whether a finding is beyond the tolerance, and its sentence.
        caveats: The reasons for an `inconclusive` status.
    """

    status: VerdictStatus
    findings: list[tuple[bool, str]]
    caveats: list[str]


def compute_attribute_verdict(
    attribute_name: str,
    stratifications: Sequence[Strata],
    differences: Sequence[GroupDifference],
    tolerance_years: float,
) -> AttributeVerdict:
    """Derive one attribute's verdict from its group differences.

    Args:
        attribute_name: The prefix of each sentence.
        stratifications: The strata from which `differences` were estimated.
        differences: The result of `estimate_group_differences`.
        tolerance_years: The largest acceptable difference between groups.

    Returns:
        The verdict: `unfair` or `differs` with findings, `inconclusive` with caveats, or `fair`.
    """
    findings = format_findings(attribute_name, stratifications, differences, _MAX_FINDING_COUNT)
    if findings:
        is_unfair = any(difference.status == "beyond" for difference in differences)
        return AttributeVerdict("unfair" if is_unfair else "differs", findings, [])
    caveats = _list_attribute_caveats(attribute_name, stratifications, differences, tolerance_years)
    return AttributeVerdict("inconclusive" if caveats else "fair", [], caveats)


def compute_overall_verdict(
    attributes: Mapping[str, AttributeVerdict],
    intersection: AttributeVerdict | None,
    metrics: AuditMetrics,
    tolerance_years: float,
) -> Verdict:
    """Combine the attributes' verdicts with the caveats about the system and the test set.

    Args:
        attributes: The verdict of each group column.
        intersection: The verdict of their intersection, if audited. Its findings count, but it
            need not be `fair`.
        metrics: The audit's metrics.
        tolerance_years: The largest acceptable difference between groups.

    Returns:
        The verdict with the most severe status.
    """
    verdicts = list(attributes.values())
    if intersection:
        verdicts.append(intersection)
    caveats = [caveat for verdict in attributes.values() for caveat in verdict.caveats]
    caveats += _list_window_caveats(metrics, tolerance_years)
    caveats += _list_system_caveats(metrics)
    caveats += [risk["message"] for risk in metrics["unaudited_risks"]]
    if not attributes:
        caveats.append("There are no group labels.")
    status: VerdictStatus = "inconclusive" if caveats else "fair"
    for severe_status in ("differs", "unfair"):
        if any(verdict.status == severe_status for verdict in verdicts):
            status = severe_status
    findings = [finding for verdict in attributes.values() for finding in verdict.findings]
    if intersection and findings:
        findings += intersection.findings[:_MAX_EXTRA_INTERSECTION_FINDING_COUNT]
    elif intersection:
        findings += intersection.findings
    return {
        "status": status,
        "headline": _HEADLINES[status].format(tolerance_years),
        "findings": [text for _, text in sorted(findings, key=lambda finding: not finding[0])],
        "doubts": caveats,
        "assumptions": _list_assumptions(metrics, status),
    }


def get_mae_and_baseline(metrics: AuditMetrics) -> tuple[float | None, float | None]:
    """Return the system's MAE and that of the best constant prediction.

    Args:
        metrics: The audit's metrics.

    Returns:
        Both MAEs. They include any band-labeled images, measured from their bands' centers.
    """
    if band_accuracy := metrics["age_bands"]:
        return band_accuracy["center_mae"], band_accuracy["constant_guess_center_mae"]
    return metrics["mae"], metrics["constant_guess_mae"]


def _list_assumptions(metrics: AuditMetrics, status: VerdictStatus) -> list[str]:
    """List the premises that the data cannot confirm. They do not affect `status`."""
    assumptions = []
    if image_count := metrics["images_without_subject"]:
        if metrics["known_subjects"]:
            cause, scope = "", f" for the {image_count:,} images without a subject"
        else:
            cause, scope = "No subjects are known. ", ""
        assumptions.append(
            f"{cause}The verdict assumes one image per person{scope}. If people repeat, the "
            "intervals are too narrow."
        )
    if metrics["age_bands"] and status == "fair":
        assumptions.append(
            "For images with only an age band, the verdict assumes that the groups have the same "
            "ages within each band, and measures errors from the band's center."
        )
    return assumptions


def _list_window_caveats(metrics: AuditMetrics, tolerance_years: float) -> list[str]:
    caveats = []
    for column, attribute in metrics["attributes"].items():
        bias = attribute["largest_window_bias"]
        if attribute["verdict"] == "unfair" or not bias:
            continue
        low, high = bias["magnitude_interval"]
        if low > tolerance_years:
            caveats.append(
                f"{column}: {bias['group']} is {'over' if bias['years'] > 0 else 'under'}-aged "
                f"against the other groups of the same age, by {abs(bias['years']):.1f} years "
                f"({low:.1f} to {high:.1f}) at ages {bias['ages']}, beyond the tolerance."
            )
    return caveats


def _list_system_caveats(metrics: AuditMetrics) -> list[str]:
    caveats = []
    mae, baseline_mae = get_mae_and_baseline(metrics)
    if mae is not None and baseline_mae is not None and mae >= baseline_mae:
        caveats.append(
            f"The MAE of {mae:.1f} is no better than guessing one age for everyone, "
            "which would treat all groups alike and be of no use."
        )
    if training_overlap_count := metrics["seen_in_training"]:
        caveats.append(
            f"The system was trained on {training_overlap_count:,} of these images, "
            "which flatters it."
        )
    return caveats + _list_missing_prediction_caveats(metrics)


def _list_missing_prediction_caveats(metrics: AuditMetrics) -> list[str]:
    caveats = [
        f"{column}: the system gave no answer for {group['unanswered_share']:.0%} of {label}."
        for column, attribute in metrics["attributes"].items()
        for label, group in attribute["groups"].items()
        if group["unanswered_share"] > MAX_MISSING_PREDICTION_FRACTION
    ]
    if not caveats and metrics["unanswered_share"] > MAX_MISSING_PREDICTION_FRACTION:
        caveats.append(
            f"The system gave no answer for {metrics['unanswered_share']:.0%} of images."
        )
    peak_range = metrics["most_unanswered_ages"]
    if peak_range and peak_range["lower_bound"] > MAX_MISSING_PREDICTION_FRACTION:
        caveats.append(
            f"The system gave no answer for {peak_range['share']:.0%} "
            f"of {peak_range['n']:,} images ({format_missing_prediction_scope(peak_range)})."
        )
    return caveats


def _list_attribute_caveats(
    attribute_name: str,
    stratifications: Sequence[Strata],
    differences: Sequence[GroupDifference],
    tolerance_years: float,
) -> list[str]:
    """List the reasons why an attribute without findings does not have the status `fair`."""
    group_labels = sorted(
        {group for strata in stratifications for group in strata.age_group_table.group_labels}
    )
    if len(group_labels) < 2:
        return [f"{attribute_name}: there are fewer than two groups to compare."]
    overall_differences = [
        difference for difference in differences if difference.ages in (ALL_AGES, ALL_BANDS)
    ]
    compared_pairs = {(difference.group, difference.other) for difference in overall_differences}
    missing_pairs = [pair for pair in combinations(group_labels, 2) if pair not in compared_pairs]
    if missing_pairs:
        count_suffix = f" ({len(missing_pairs)} such pairs)" if len(missing_pairs) > 1 else ""
        pair_text = " and ".join(missing_pairs[0]) + count_suffix
        return [f"{attribute_name}: too few people of the same ages to compare {pair_text}."]
    confounded_differences = [
        difference for difference in differences if difference.min_magnitude > tolerance_years
    ]
    if confounded_differences:
        finding = format_finding(attribute_name, group_differences(confounded_differences)[0][:1])
        return [f"{finding} Exact ages are needed to tell bias from age mix."]
    inconclusive_scopes = _find_inconclusive_scopes(group_labels, stratifications, differences)
    if not inconclusive_scopes:
        return []
    margin = max(difference.high - difference.low for difference in overall_differences) / 2
    return [
        f"{attribute_name}: not shown to be within {tolerance_years:g} years "
        f"at ages {', '.join(inconclusive_scopes)}. "
        f"Over all ages together, this test set measures differences to within {margin:.1f} years."
    ]


def _find_inconclusive_scopes(
    group_labels: Sequence[str],
    stratifications: Sequence[Strata],
    differences: Sequence[GroupDifference],
) -> list[str]:
    """Return the scopes that are not shown to be within the tolerance.

    A pair's scopes count only if they hold over 10% of the images of either of its groups.
    """
    within_counts = Counter(
        (difference.group, difference.other, difference.ages)
        for difference in differences
        if difference.status == "within"
    )
    image_counts: dict[str, Counter[tuple[str, str, bool]]] = {
        group: Counter() for group in group_labels
    }
    for strata in stratifications:
        # In a wide band, a bias at some ages is diluted or canceled by the other ages.
        is_narrow = np.ptp(strata.unbiased_error_bounds, axis=1) < _MAX_BAND_WIDTH_YEARS
        for stratum_index, group_index in np.argwhere(strata.image_counts):
            key = (
                strata.overall_scope,
                str(strata.stratum_scopes[stratum_index]),
                bool(is_narrow[stratum_index]),
            )
            count = int(strata.image_counts[stratum_index, group_index])
            image_counts[strata.age_group_table.group_labels[group_index]][key] += count

    inconclusive_scopes: set[str] = set()
    for pair in combinations(group_labels, 2):
        inconclusive_scope_by_key = {}
        for key in image_counts[pair[0]].keys() | image_counts[pair[1]].keys():
            overall_scope, scope, is_narrow_scope = key
            # Both measures, the signed and the absolute error, must be within the tolerance.
            if not is_narrow_scope or within_counts[*pair, scope] < 2:
                inconclusive_scope_by_key[key] = scope
            elif within_counts[*pair, overall_scope] < 2:
                inconclusive_scope_by_key[key] = overall_scope
        for counts in (image_counts[group] for group in pair):
            inconclusive_count = sum(counts[key] for key in inconclusive_scope_by_key)
            if 1 - inconclusive_count / counts.total() < _MIN_FRACTION_WITHIN_TOLERANCE:
                inconclusive_scopes.update(inconclusive_scope_by_key.values())
    return sorted(inconclusive_scopes)

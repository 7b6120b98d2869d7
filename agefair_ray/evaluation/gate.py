"""The gate: limits on an audit, each of which passes only if its confidence interval does."""

from collections.abc import Iterator

from pydantic import Field

from agefair_ray.config.schema import Settings
from agefair_ray.evaluation.missing_predictions import (
    MAX_MISSING_PREDICTION_FRACTION,
    format_missing_prediction_scope,
)
from agefair_ray.evaluation.schema import (
    AttributeAudit,
    CheckStatus,
    GateCheck,
    GateResult,
    GroupAudit,
    Interval,
    SystemAudit,
    VerdictStatus,
)
from agefair_ray.evaluation.strata import ALL_AGES, ALL_BANDS, BAND_PREFIX
from agefair_ray.evaluation.verdict import get_mae_and_baseline

_DEFAULT_MAX_MAE_TO_BASELINE_RATIO = 0.75
_CHECK_STATUS_BY_VERDICT: dict[VerdictStatus, CheckStatus] = {
    "unfair": "broken",
    "differs": "cannot_tell",
    "inconclusive": "cannot_tell",
    "fair": "passed",
}


class GateLimits(Settings):
    """The limits of a gate. Setting any of them enables the gate, and with it the defaults.

    Attributes:
        max_mae: The limit on the overall MAE. Defaults to 75% of a constant prediction's MAE.
        max_group_mae: The limit on each group's MAE.
        max_gap: The limit on each attribute's gap, and on the bias in any age range.
        max_unanswered: The limit on the fraction of missing predictions in any group or age
            range. Defaults to 0.05.
        require_fair: Whether the verdict must be `fair`. An `unfair` verdict always fails.
    """

    max_mae: float | None = Field(default=None, gt=0)
    max_group_mae: float | None = Field(default=None, gt=0)
    max_gap: float | None = Field(default=None, gt=0)
    max_unanswered: float | None = Field(default=None, ge=0, le=1)
    require_fair: bool = False


def evaluate_gate(audit: SystemAudit, limits: GateLimits) -> GateResult | None:
    """Check one system's audit against the limits.

    Args:
        audit: The result of `audit_system`.
        limits: The limits to check.

    Returns:
        The checks and whether all of them passed, or None if no limit is set.
    """
    if limits == GateLimits():
        return None
    checks = [
        *_check_maes(audit, limits),
        *_check_missing_predictions(audit, limits),
        *_check_group_coverage(audit, limits),
        *_check_gaps(audit, limits),
        *_check_training_overlap(audit),
        *_check_verdict(audit, limits),
    ]
    return {"passed": all(check["status"] == "passed" for check in checks), "checks": checks}


def _check_maes(audit: SystemAudit, limits: GateLimits) -> Iterator[GateCheck]:
    """Check the MAEs. The overall MAE always has a limit, since a constant has no gap."""
    band_accuracy = audit["age_bands"]
    _, baseline_mae = get_mae_and_baseline(audit)
    default_limit = _DEFAULT_MAX_MAE_TO_BASELINE_RATIO * (baseline_mae or 0)
    interval = band_accuracy["mae_bounds"] if band_accuracy else audit["mae_interval"]
    yield _check_interval("MAE", interval, limits.max_mae or default_limit)
    if not limits.max_group_mae:
        return
    for column, label, group in _iter_groups(audit):
        if band_accuracy:
            interval = band_accuracy["group_mae_bounds"][column].get(label)
        else:
            interval = group["mae_interval"]
        yield _check_interval(f"MAE ({column}: {label})", interval, limits.max_group_mae)


def _check_missing_predictions(audit: SystemAudit, limits: GateLimits) -> Iterator[GateCheck]:
    """Check the fraction of missing predictions. It always has a limit, since no MAE counts it."""
    limit = limits.max_unanswered
    if limit is None:
        limit = MAX_MISSING_PREDICTION_FRACTION
    fractions = {"all": audit["unanswered_share"]} | {
        f"{column}: {label}": group["unanswered_share"]
        for column, label, group in _iter_groups(audit)
    }
    scope = max(fractions, key=fractions.__getitem__)
    max_fraction = fractions[scope]
    yield _check_interval(f"unanswered share ({scope})", [max_fraction, max_fraction], limit)
    peak_range = audit["most_unanswered_ages"]
    if peak_range and peak_range["lower_bound"] > limit:
        check_name = f"unanswered share ({format_missing_prediction_scope(peak_range)})"
        yield _check_interval(check_name, [peak_range["lower_bound"], peak_range["share"]], limit)


def _check_group_coverage(audit: SystemAudit, limits: GateLimits) -> Iterator[GateCheck]:
    if not (limits.max_gap or limits.max_group_mae):
        return
    if not any(_iter_groups(audit)):
        yield _create_check("groups (there are no labels)", "cannot_tell")
    for risk in audit["unaudited_risks"]:
        risk_description = risk["kind"].replace("_", " ")
        yield _create_check(f"groups ({risk['column']}: {risk_description})", "cannot_tell")


def _check_gaps(audit: SystemAudit, limits: GateLimits) -> Iterator[GateCheck]:
    limit = limits.max_gap
    if not limit:
        return
    tolerance_years = audit["settings"]["threshold_years"] / 2
    for column, attribute in audit["attributes"].items():
        check = _check_interval(f"gap ({column})", attribute["gap_interval"], limit)
        if check["status"] == "passed" and not _is_every_group_compared(attribute):
            check = _check_interval(f"gap ({column}: a group has too few exact ages)", None, limit)
        yield check
        # The gap averages over decades and omits band labels, so it can hide one large bias.
        if biases := _list_biases_over_limit(attribute, limit, tolerance_years):
            interval, age_range = max(biases)
            yield _check_interval(f"largest bias ({column}, ages: {age_range})", interval, limit)


def _list_biases_over_limit(
    attribute: AttributeAudit, limit: float, tolerance_years: float
) -> list[tuple[Interval, str]]:
    """Return the magnitude interval and the age range of each significant bias above `limit`."""
    biases = [
        (sorted([abs(difference["low"]), abs(difference["high"])]), difference["ages"])
        for difference in attribute["differences"]
        if difference["measure"] == "signed_error"
        and difference["low"] * difference["high"] > 0
        and abs(difference["years"]) > limit
    ]
    window = attribute["largest_window_bias"]
    if window and not biases:
        # The window is the maximum of many estimates, so significance alone is not sufficient.
        min_lower_bound = min(limit, tolerance_years)
        if abs(window["years"]) > limit and window["magnitude_interval"][0] > min_lower_bound:
            biases.append((window["magnitude_interval"], window["ages"]))
    return biases


def _check_training_overlap(audit: SystemAudit) -> Iterator[GateCheck]:
    if image_count := audit["seen_in_training"]:
        yield _create_check(f"no image seen in training ({image_count:,} were)", "broken")


def _check_verdict(audit: SystemAudit, limits: GateLimits) -> Iterator[GateCheck]:
    verdict_status = audit["verdict"]["status"]
    if limits.require_fair:
        yield _create_check("a fair verdict", _CHECK_STATUS_BY_VERDICT[verdict_status])
    elif verdict_status == "unfair":
        yield _create_check("a verdict other than unfair", "broken")


def _iter_groups(audit: SystemAudit) -> Iterator[tuple[str, str, GroupAudit]]:
    for column, attribute in audit["attributes"].items():
        for label, group in attribute["groups"].items():
            yield column, label, group


def _is_every_group_compared(attribute: AttributeAudit) -> bool:
    """Return whether each group is compared with another in at least one decade of exact ages."""
    compared_labels: set[str] = set()
    for difference in attribute["differences"]:
        if not difference["ages"].startswith((ALL_AGES, ALL_BANDS, BAND_PREFIX)):
            compared_labels.update((difference["group"], difference["other"]))
    return compared_labels == set(attribute["groups"])


def _check_interval(check_name: str, interval: Interval | None, limit: float) -> GateCheck:
    status: CheckStatus = "cannot_tell"
    if interval is not None and interval[1] <= limit:
        status = "passed"
    elif interval is not None and interval[0] > limit:
        status = "broken"
    return {"name": check_name, "limit": limit, "interval": interval, "status": status}


def _create_check(check_name: str, status: CheckStatus) -> GateCheck:
    """Create a check that has no numeric limit."""
    return {"name": check_name, "limit": None, "interval": None, "status": status}

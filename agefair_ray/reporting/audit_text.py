"""Format an audit as text for the terminal."""

from collections.abc import Iterator

import pandas as pd

from agefair_ray.evaluation.caveats import format_oldest_minor_pass_rates
from agefair_ray.evaluation.schema import (
    AttributeAudit,
    AuditResult,
    BandAccuracy,
    GatedSystemAudit,
    GateResult,
    SystemAudit,
    SystemComparison,
    Verdict,
)
from agefair_ray.reporting.templating import format_interval, format_number, format_percent


def format_audit_summary(audit: AuditResult) -> str:
    """Format each system's verdict, metrics and gate, then the comparisons between systems.

    Args:
        audit: The result of `agefair_ray.audit`.

    Returns:
        Paragraphs separated by blank lines.
    """
    paragraphs = []
    for system_name, system in get_system_audits(audit).items():
        if audit["other_systems"]:
            paragraphs.append(f"== {system_name} ==")
        paragraphs.extend(_iter_system_paragraphs(system))
    paragraphs.extend(_format_comparison(comparison) for comparison in audit["comparisons"])
    return "\n\n".join(paragraphs)


def format_verdict(verdict: Verdict, max_finding_count: int | None = None) -> str:
    """Format a verdict as its headline and a bulleted list.

    Args:
        verdict: The `verdict` of a system's audit.
        max_finding_count: The maximum number of `findings` and `doubts` together, or None for
            all. `assumptions` are always listed.

    Returns:
        The headline, then one line per item.

    Example:
        >>> verdict = {"headline": "Unfair.", "findings": ["A", "B"], "doubts": ["C"]}
        >>> print(format_verdict(verdict | {"assumptions": ["D"]}, max_finding_count=1))
        Unfair.
        - A
        - D
    """
    findings = [*verdict["findings"], *verdict["doubts"]][:max_finding_count]
    bullets = [f"- {item}" for item in [*findings, *verdict["assumptions"]]]
    return "\n".join([verdict["headline"], *bullets])


def format_age_check(system: SystemAudit) -> str:
    """Format the pass rate of the oldest minors, with one indented line per group."""
    return "\n  ".join(format_oldest_minor_pass_rates(system))


def get_system_audits(audit: AuditResult) -> dict[str, GatedSystemAudit]:
    """Return every system's audit by system name, starting with the primary system."""
    return {audit["system"]: audit, **audit["other_systems"]}


def _iter_system_paragraphs(system: GatedSystemAudit) -> Iterator[str]:
    yield format_verdict(system["verdict"])
    yield _format_accuracy(system)
    has_only_age_bands = bool(system["age_bands"]) and system["n"] == 0
    for column, attribute in system["attributes"].items():
        if attribute["groups"] and not has_only_age_bands:
            yield _format_attribute(column, attribute)
    yield format_age_check(system)
    if system["age_bands"]:
        yield _format_band_accuracy(system["age_bands"])
    if system["gate"]:
        yield _format_gate(system["gate"])


def _format_accuracy(system: SystemAudit) -> str:
    qualifier = " with an exact age" if system["age_bands"] else ""
    return (
        f"MAE {format_number(system['mae'])} years ({format_interval(system['mae_interval'])}) "
        f"on {system['n']:,} images{qualifier}; {system['unanswered']:,} more have no prediction, "
        f"and {system['unlabelled']:,} have no true age."
    )


def _format_attribute(column: str, attribute: AttributeAudit) -> str:
    cells_by_group = {
        label: {
            "images": f"{group['n']:,}",
            "unanswered": f"{group['unanswered']:,}",
            "MAE": format_number(group["mae"]),
            "95% interval": format_interval(group["mae_interval"]),
            "signed error": format_number(group["signed_error"]),
        }
        for label, group in attribute["groups"].items()
    }
    return (
        f"{column}: gap {format_number(attribute['gap'])} years "
        f"(chance {format_number(attribute['gap_chance'])}, "
        f"p {format_number(attribute['gap_p_value'], 3)}); "
        f"fairness score {format_number(attribute['fairness_score'], 0)} "
        f"(chance {format_number(attribute['fairness_score_chance'], 0)}, "
        f"{attribute['ages_counted']} ages)\n"
        f"{pd.DataFrame(cells_by_group).T.to_string()}"
    )


def _format_band_accuracy(accuracy: BandAccuracy) -> str:
    hit_rate = format_percent(accuracy["share"])
    lines = [f"In the right age band: {hit_rate} of {accuracy['n']:,} images"]
    for column, groups in accuracy["groups"].items():
        for label, group in groups.items():
            interval = format_interval(group["interval"], digits=0, scale=100)
            lines.append(f"  {column}: {label}: {format_percent(group['share'])} ({interval})")
    return "\n".join(lines)


def _format_gate(gate: GateResult) -> str:
    lines = ["Gate: passed" if gate["passed"] else "Gate: FAILED"]
    for check in gate["checks"]:
        line = f"  {check['status'].replace('_', ' '):<12}{check['name']}"
        if check["limit"]:
            line += f": {format_interval(check['interval'])}, limit {check['limit']:.3g}"
        lines.append(line)
    return "\n".join(lines)


def _format_comparison(comparison: SystemComparison) -> str:
    differences = {"MAE": comparison["mae"]}
    for column, attribute in comparison["attributes"].items():
        differences[f"{column} gap"] = attribute["gap"]
    lines = [
        f"{comparison['first']} minus {comparison['second']}, "
        f"on {comparison['n']:,} images that both answered:"
    ]
    for metric_name, difference in differences.items():
        interval = format_interval(difference["interval"])
        lines.append(f"  {metric_name}: {format_number(difference['difference'])} ({interval})")
    return "\n".join(lines)

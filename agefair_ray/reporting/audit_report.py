"""Render an audit as one self-contained HTML page."""

from agefair_ray.evaluation.caveats import format_oldest_minor_pass_rates
from agefair_ray.evaluation.inputs.predictions import AuditInput
from agefair_ray.evaluation.schema import AuditResult
from agefair_ray.reporting.audit_plots import render_audit_plots
from agefair_ray.reporting.audit_text import get_system_audits
from agefair_ray.reporting.templating import render_template


def render_audit_report(audit_input: AuditInput, audit: AuditResult) -> bytes:
    """Render each system's verdict, metrics and plots, and the comparisons between systems.

    Args:
        audit_input: The audited rows, and each system's predictions.
        audit: The audit of `audit_input`.

    Returns:
        The page, encoded as UTF-8.
    """
    systems = get_system_audits(audit)
    plots_by_system = {}
    oldest_minor_lines_by_system = {}
    for system_name, system in systems.items():
        rows = audit_input.rows.assign(predicted_age=audit_input.predictions_by_system[system_name])
        plots_by_system[system_name] = render_audit_plots(rows, system)
        oldest_minor_lines_by_system[system_name] = format_oldest_minor_pass_rates(system)
    return render_template(
        "audit.html",
        systems=systems,
        plots_by_system=plots_by_system,
        oldest_minor_lines_by_system=oldest_minor_lines_by_system,
        comparisons=audit["comparisons"],
    )

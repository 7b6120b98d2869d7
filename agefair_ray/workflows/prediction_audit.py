"""The workflow of `agefair audit`: evaluate the predictions of any age model."""

from collections.abc import Mapping, Sequence, ValuesView
from typing import Any

import pandas as pd

from agefair_ray.config.loader import parse_settings
from agefair_ray.config.schema import Config
from agefair_ray.config.validation import check_settings_used_by_command
from agefair_ray.evaluation.audit import audit_systems
from agefair_ray.evaluation.gate import GateLimits
from agefair_ray.evaluation.inputs.predictions import read_audit_input
from agefair_ray.evaluation.schema import AuditResult
from agefair_ray.storage import filesystem
from agefair_ray.storage.filesystem import PathOrUri
from agefair_ray.storage.output_checks import check_output_outside_inputs


def audit_predictions(
    config: Config,
    predictions: PathOrUri | pd.DataFrame | Sequence[PathOrUri] | Mapping[str, Any],
    report_path: PathOrUri | None,
    *,
    manifest: PathOrUri | pd.DataFrame | None,
    column_mapping: Mapping[str, str],
    prediction_columns: Sequence[str],
    split: str | None,
    limits: Mapping[str, Any],
) -> AuditResult:
    """Audit `predictions`, and write a report. `agefair_ray.audit` describes the arguments."""
    gate_limits = parse_settings(GateLimits, dict(limits))
    check_settings_used_by_command("audit", config)
    if report_path is not None:
        _check_report_path(report_path, predictions, manifest)
    audit_input = read_audit_input(
        predictions,
        manifest,
        config,
        column_mapping=column_mapping,
        prediction_columns=prediction_columns,
        split=split,
    )
    result = audit_systems(audit_input, config.evaluation, gate_limits)
    if report_path is not None:
        from agefair_ray.reporting.audit_report import render_audit_report

        report = render_audit_report(audit_input, result)
        filesystem.write_bytes(filesystem.resolve_uri(report_path), report)
    return result


def _check_report_path(report_path: PathOrUri, predictions: object, manifest: object) -> None:
    filesystem.check_html_suffix(report_path)
    systems = predictions.values() if isinstance(predictions, Mapping) else predictions
    inputs = systems if isinstance(systems, ValuesView | list | tuple) else [systems]
    # HTML is never read as input, so an earlier report inside a dataset may be replaced.
    resolved_path = filesystem.resolve_symlinks(filesystem.resolve_uri(report_path))
    is_report = filesystem.has_html_suffix(resolved_path)
    check_output_outside_inputs(report_path, [*inputs, manifest], is_own_output=is_report)

"""Helpers that run and validate audits."""

from pydantic import TypeAdapter

import agefair_ray
from agefair_ray.evaluation.schema import AuditResult

GROUP_LIMITS = {"max_mae": 5, "max_group_mae": 6, "max_gap": 2}


def run_audit(rows, *arguments, bootstrap_sample_count=100, **options):
    """Call `agefair_ray.audit`, by default with the minimum number of bootstrap samples."""
    overrides = [f"evaluation.resamples={bootstrap_sample_count}"]
    return agefair_ray.audit(rows, *arguments, overrides=overrides, **options)


def validate_audit_result(result):
    """Raise `ValidationError` unless `result` has exactly the keys and types of `AuditResult`."""
    TypeAdapter(AuditResult).validate_python(result, strict=True, extra="forbid")

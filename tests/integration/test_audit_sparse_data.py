"""Audits of degenerate test sets, from the input table to the HTML report."""

import json

import numpy as np
import pytest

from agefair_ray.reporting.audit_text import format_audit_summary
from benchmarks.simulators.predictions import simulate_fair_predictions
from tests.helpers.audits import run_audit, validate_audit_result

SPARSE_DATA_TRANSFORMS = {
    "one row": lambda rows: rows[:1],
    "a group of one": lambda rows: rows.assign(gender=["x"] + ["m"] * (len(rows) - 1)),
    "a single group": lambda rows: rows.assign(gender="m", ethnicity="white"),
    "no groups": lambda rows: rows[["age", "predicted_age"]],
    "no age in common": lambda rows: rows.assign(gender=np.where(rows["age"] < 30, "f", "m")),
    "no predictions": lambda rows: rows.assign(predicted_age=np.nan),
    "no predictions for a group": lambda rows: rows.assign(
        predicted_age=rows["predicted_age"].where(rows["gender"] == "male")
    ),
    "one subject": lambda rows: rows.assign(subject="a"),
    "never both labels": lambda rows: rows.assign(
        gender=rows["gender"][:200], ethnicity=rows["ethnicity"][200:]
    ),
    "only bands": lambda rows: rows.assign(age="20-29"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case_name", SPARSE_DATA_TRANSFORMS)
def test_audit_returns_inconclusive_for_sparse_data(case_name, tmp_path):
    rows = SPARSE_DATA_TRANSFORMS[case_name](simulate_fair_predictions(400))
    result = run_audit(
        rows.assign(second_system=rows["predicted_age"]),
        predicted=["predicted_age", "second_system"],
        limits={"max_gap": 0.5},
        out=tmp_path / "audit.html",
    )
    assert (result["verdict"]["status"], result["passed"]) == ("inconclusive", False)
    assert "NaN" not in json.dumps(result)
    assert "Cannot tell" in format_audit_summary(result)
    validate_audit_result(result)

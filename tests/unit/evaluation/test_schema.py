"""Audit results conform to their declared schema."""

import pytest
from pydantic import ValidationError

from benchmarks.simulators.predictions import add_bias, convert_to_bands, make_fair_rows
from tests.helpers.audits import GROUP_LIMITS, run_audit, validate_audit_result

ROWS = make_fair_rows(400)


def test_single_system_result_matches_schema():
    rows = add_bias(ROWS, ROWS["gender"] == "female", 5).assign(
        ethnicity=(ROWS.index % 2).map({0: "asian", 1: "black"}), skin_tone=ROWS["gender"]
    )
    rows.loc[:20, "predicted_age"] = None
    result = run_audit(rows)
    validate_audit_result(result)
    # The optional parts must be present, or their schemas are not checked.
    assert result["attributes"]["gender"]["largest_window_bias"]
    assert result["intersections"]
    assert result["most_unanswered_ages"]
    assert result["unaudited_risks"]


def test_gated_multi_system_result_matches_schema():
    rows = ROWS.assign(second_system=ROWS["predicted_age"] + 1)
    result = run_audit(rows, predicted=["predicted_age", "second_system"], limits=GROUP_LIMITS)
    validate_audit_result(result)
    assert result["other_systems"]["second_system"]["gate"]["checks"]
    assert result["comparisons"]


def test_age_band_result_matches_schema():
    result = run_audit(convert_to_bands(ROWS, ROWS.index % 2 == 0), limits=GROUP_LIMITS)
    validate_audit_result(result)
    assert result["age_bands"]


def test_schema_rejects_undeclared_nested_key():
    result = run_audit(ROWS[:10])
    result["verdict"]["undeclared"] = 1
    with pytest.raises(ValidationError, match="undeclared"):
        validate_audit_result(result)

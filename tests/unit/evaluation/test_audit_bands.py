"""Verdicts from age-band labels."""

import pytest

from agefair_ray.reporting.audit_text import format_audit_summary
from benchmarks.simulators.predictions import (
    add_bias,
    convert_to_bands,
    make_fair_rows,
    shift_age_distribution,
)
from tests.helpers.audits import run_audit

ROWS = make_fair_rows(4000)
IS_FEMALE = ROWS["gender"] == "female"


def test_bias_with_band_labels_is_unfair():
    verdict = run_audit(convert_to_bands(add_bias(ROWS, IS_FEMALE, -8)))["verdict"]
    assert verdict["status"] == "unfair"
    assert "female is under-aged against male of the same age band" in verdict["findings"][0]


def test_fair_verdict_with_band_labels_reports_age_mix_assumption():
    result = run_audit(convert_to_bands(ROWS), limits={"max_group_mae": 4, "require_fair": True})
    assert result["passed"]
    assert "the same ages within each band" in format_audit_summary(result)


@pytest.mark.parametrize(("mix_years", "common_bias_years"), [(9, 0), (4, 6)])
def test_age_mix_within_bands_is_not_reported_as_bias(mix_years, common_bias_years):
    rows = add_bias(shift_age_distribution(ROWS, mix_years), True, common_bias_years)
    verdict = run_audit(convert_to_bands(rows))["verdict"]
    assert (verdict["status"], verdict["findings"]) == ("inconclusive", [])
    assert "Exact ages are needed" in verdict["doubts"][0]


def test_group_with_only_bands_is_compared_with_exact_ages():
    is_banded = IS_FEMALE & (ROWS["age"] < 20) & (ROWS.index % 2 == 0)
    rows = add_bias(ROWS, is_banded, 15).assign(gender=ROWS["gender"].mask(is_banded, "other"))
    verdict = run_audit(convert_to_bands(rows, is_banded))["verdict"]
    assert verdict["status"] == "unfair"
    assert verdict["findings"][0].startswith("gender: other ")


def test_wide_bands_prevent_fair_verdict():
    rows = ROWS.assign(age=(ROWS["age"] < 18).map({True: "0-17", False: "18-49"}))
    assert "at ages band 18-49" in run_audit(rows)["verdict"]["doubts"][0]

"""Error rates, coverage and power of the audit in simulation. The benchmarks run more trials."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulators.predictions import NOISE_STD_YEARS, add_bias, simulate_fair_predictions
from tests.helpers.audits import run_audit

TRIAL_COUNT = 40
FAIRNESS_LIMITS = {"max_gap": 1.5, "max_group_mae": 4.5, "require_fair": True}


@pytest.fixture(
    scope="module", params=[(1500, 1), (4000, 40)], ids=["independent rows", "clustered rows"]
)
def fair_system_audits(request):
    row_count, images_per_subject = request.param
    return [
        run_audit(simulate_fair_predictions(row_count, seed, images_per_subject))
        for seed in range(TRIAL_COUNT)
    ]


def list_attributes(audits):
    return [attribute for audit in audits for attribute in audit["attributes"].values()]


def compute_null_gap(rows):
    return run_audit(rows, bootstrap_sample_count=200)["attributes"]["ethnicity"]["gap_chance"]


def test_audit_false_positive_rate(fair_system_audits):
    statuses = [audit["verdict"]["status"] for audit in fair_system_audits]
    assert np.isin(statuses, ["unfair", "differs"]).mean() <= 0.075


def test_gap_p_value_false_positive_rate(fair_system_audits):
    attributes = list_attributes(fair_system_audits)
    assert np.mean([attribute["gap_p_value"] < 0.05 for attribute in attributes]) <= 0.1


def test_audit_interval_coverage(fair_system_audits):
    true_values = {"mae_interval": NOISE_STD_YEARS * (2 / np.pi) ** 0.5, "signed_error_interval": 0}
    is_covered = [
        group[key][0] <= true_value <= group[key][1]
        for attribute in list_attributes(fair_system_audits)
        for group in attribute["groups"].values()
        for key, true_value in true_values.items()
    ]
    assert 0.92 < np.mean(is_covered) < 0.98


def test_audit_returns_fair_for_large_unbiased_test_set():
    result = run_audit(simulate_fair_predictions(60_000), limits=FAIRNESS_LIMITS)
    assert (result["verdict"]["status"], result["passed"]) == ("fair", True)


def test_audit_returns_inconclusive_for_small_unbiased_test_set():
    result = run_audit(simulate_fair_predictions(300), limits=FAIRNESS_LIMITS)
    assert (result["verdict"]["status"], result["passed"]) == ("inconclusive", False)
    assert "cannot_tell" in {check["status"] for check in result["gate"]["checks"]}


def test_audit_detects_injected_bias_only_in_affected_decades():
    rows = simulate_fair_predictions(5000)
    is_biased = (rows["gender"] == "female") & rows["age"].between(40, 59)
    result = run_audit(add_bias(rows, is_biased, -2))
    differences = result["attributes"]["gender"]["differences"]
    detected_scopes = {difference["ages"] for difference in differences if difference["detected"]}
    detected_decades = detected_scopes - {"all"}
    assert detected_decades
    assert detected_decades <= {"40-49", "50-59"}
    assert result["verdict"]["status"] in ("differs", "unfair")
    assert any(
        "gender: female is under-aged against male" in finding
        for finding in result["verdict"]["findings"]
    )
    assert result["attributes"]["gender"]["gap_p_value"] < 0.05
    assert result["attributes"]["ethnicity"]["verdict"] == "inconclusive"


def test_doubled_absolute_error_without_bias_is_unfair():
    rows = simulate_fair_predictions(3000)
    errors = rows["predicted_age"] - rows["age"]
    result = run_audit(add_bias(rows, rows["ethnicity"] == "black", errors))
    assert result["verdict"]["status"] == "unfair"
    assert result["verdict"]["findings"][0].startswith("ethnicity: black has larger errors")


def test_paired_comparison_distinguishes_biased_from_equivalent_system():
    rows = simulate_fair_predictions(4000)
    rows["biased"] = rows["predicted_age"] + 3 * (rows["gender"] == "male")
    rows["equivalent"] = rows["predicted_age"] + np.random.default_rng(1).normal(0, 0.01, len(rows))
    result = run_audit(rows, predicted=["predicted_age", "biased", "equivalent"])
    biased_comparison, equivalent_comparison, _ = result["comparisons"]
    assert biased_comparison["mae"]["interval"][1] < 0
    assert biased_comparison["attributes"]["gender"]["gap"]["interval"][1] < -2
    low, high = equivalent_comparison["mae"]["interval"]
    assert -0.001 < low < 0 < high < 0.001


def test_constant_predictor_fails_gate():
    rows = simulate_fair_predictions(20_000).assign(predicted_age=35)
    result = run_audit(rows, limits={"max_gap": 1})
    assert result["attributes"]["gender"]["fairness_score"] == 100
    assert (result["passed"], result["verdict"]["status"]) == (False, "inconclusive")
    assert result["gate"]["checks"][0]["status"] == "broken"


def test_missing_predictions_are_counted_and_prevent_fair_verdict():
    rows = simulate_fair_predictions(60_000)
    is_missing = (rows["ethnicity"] == "black") & (rows.index % 5 == 0)
    rows["predicted_age"] = rows["predicted_age"].mask(is_missing)
    result = run_audit(rows, limits={"max_mae": 9})
    assert result["attributes"]["ethnicity"]["groups"]["black"]["unanswered"] == is_missing.sum()
    assert (result["verdict"]["status"], result["passed"]) == ("inconclusive", False)


def test_sign_flip_null_matches_permutation_null():
    rows = simulate_fair_predictions(8000)
    expected = compute_null_gap(rows)
    assert compute_null_gap(pd.concat([rows] * 3)) == pytest.approx(expected, rel=0.08)


def test_approximate_null_matches_permutation_null(monkeypatch):
    rows = simulate_fair_predictions(8000)
    expected = compute_null_gap(rows)
    monkeypatch.setattr("agefair_ray.evaluation.null_distribution._MAX_PERMUTATION_ROW_COUNT", 20)
    assert compute_null_gap(rows) == pytest.approx(expected, rel=0.08)

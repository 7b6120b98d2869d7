"""Faults that must fail the gate, each injected into data that otherwise passes it."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError
from benchmarks.simulators.predictions import add_bias, convert_to_bands, make_fair_rows
from tests.helpers.audits import GROUP_LIMITS, run_audit

ROWS = make_fair_rows()
IS_FEMALE = ROWS["gender"] == "female"


def get_failed_checks(result):
    return [check["name"] for check in result["gate"]["checks"] if check["status"] != "passed"]


def drop_predictions(rows, is_missing):
    return rows.assign(predicted_age=rows["predicted_age"].mask(is_missing))


def test_fair_data_passes_with_benign_extra_columns_and_random_missing_values(tmp_path):
    rng, errors = np.random.default_rng(1), ROWS["predicted_age"] - ROWS["age"]
    rows = ROWS.assign(
        image_id=ROWS.index,
        box_left=rng.integers(5, size=len(ROWS)),
        confidence=(errors > 0).astype(int),
        source=np.where(errors > 0, "first", "second"),
        camera=rng.choice(["front", "rear"], len(ROWS)),
        exposure=errors.round(1),
        admitted=ROWS["predicted_age"] >= 25,
        direction=np.where(errors > 0, "older", "younger"),
        match=ROWS["predicted_age"] // 10 == ROWS["age"] // 10,
        outcome=2 * (ROWS["age"] >= 18) + (ROWS["predicted_age"] >= 18),
        gender_confidence=rng.random(len(ROWS)) - errors.abs(),
        seen_in_training="no",
        gender=ROWS["gender"].mask(rng.random(len(ROWS)) < 0.05),
    )
    drop_predictions(rows, rng.random(len(ROWS)) < 0.02).to_csv(tmp_path / "rows.csv")
    result = run_audit(tmp_path / "rows.csv", limits=GROUP_LIMITS | {"require_fair": True})
    assert (result["verdict"]["doubts"], result["passed"]) == ([], True)


def test_unfair_verdict_fails_any_gate():
    rows = add_bias(ROWS, IS_FEMALE & (ROWS["age"] >= 40), -4)
    result = run_audit(rows, limits={"max_mae": 5})
    assert get_failed_checks(result) == ["a verdict other than unfair"]


def test_max_gap_applies_to_each_decade():
    rows = add_bias(ROWS, IS_FEMALE & (ROWS["age"] >= 40), 1.6)
    result = run_audit(rows, limits={"max_gap": 1.2})
    assert get_failed_checks(result) == ["largest bias (gender, ages: 40-49)"]


def test_biases_that_cancel_within_a_decade_fail_the_gate():
    rows = add_bias(ROWS, IS_FEMALE & (ROWS["age"] < 20), np.where(ROWS["age"] < 15, -3, 3))
    result = run_audit(rows, limits=GROUP_LIMITS)
    assert [check_name[:12] for check_name in get_failed_checks(result)] == ["largest bias"]
    assert any("against the other groups" in caveat for caveat in result["verdict"]["doubts"])


@pytest.mark.parametrize("flag", [True, "Yes", 1.0])
def test_images_seen_in_training_fail_the_gate(flag):
    rows = ROWS[:200].assign(seen_in_training=[flag] * 3 + [None] * 197)
    result = run_audit(rows, limits={"max_mae": 5})
    assert (result["seen_in_training"], result["passed"]) == (3, False)


@pytest.mark.parametrize("is_file", [False, True])
def test_seen_in_training_is_read_from_the_labels(is_file, tmp_path):
    labels = ROWS[:50].drop(columns="predicted_age").assign(seen_in_training=ROWS["age"][:50] > 0)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    manifest = tmp_path / "labels.csv" if is_file else labels
    result = run_audit(ROWS[:50][["path", "predicted_age"]], manifest=manifest)
    assert result["seen_in_training"] == 50


def test_invalid_seen_in_training_flag_raises_user_error():
    with pytest.raises(UserError, match="seen_in_training must be true or false, got 'maybe'"):
        run_audit(ROWS[:5].assign(seen_in_training="maybe"))


@pytest.mark.parametrize("column", ["path", "image_id"])
def test_repeated_rows_do_not_narrow_intervals(column):
    rows = ROWS[:20].rename(columns={"path": column})
    limits = {"max_mae": 1.1 * (rows["predicted_age"] - rows["age"]).abs().mean()}
    actual = run_audit(pd.concat([rows] * 40), limits=limits)
    assert actual == run_audit(rows, limits=limits)
    assert actual["passed"] is False


def test_limits_apply_to_band_labels():
    is_banded = ROWS.index % 2 == 0
    result = run_audit(
        convert_to_bands(add_bias(ROWS, is_banded, 20), is_banded), limits=GROUP_LIMITS
    )
    assert "MAE" in get_failed_checks(result)


def test_missing_predictions_for_band_labels_are_counted():
    is_banded = ROWS.index % 4 == 0
    rows = convert_to_bands(drop_predictions(ROWS, is_banded), is_banded)
    result = run_audit(rows, limits=GROUP_LIMITS)
    assert (result["unanswered"], result["passed"]) == (500, False)


def test_missing_predictions_at_one_age_of_one_group_fail_the_gate():
    rows = drop_predictions(ROWS, IS_FEMALE & (ROWS["age"] == 17))
    result = run_audit(rows, limits=GROUP_LIMITS)
    assert get_failed_checks(result) == ["unanswered share (ages 17, gender: female)"]
    assert result["verdict"]["status"] == "inconclusive"


@pytest.mark.parametrize(("fraction", "bias_years"), [(0.4, 0), (0.05, 5)])
def test_many_or_biased_unlabeled_images_fail_the_gate(fraction, bias_years):
    is_unlabeled = ROWS.index < fraction * len(ROWS)
    rows = add_bias(ROWS, is_unlabeled, bias_years).assign(gender=ROWS["gender"].mask(is_unlabeled))
    result = run_audit(rows, limits=GROUP_LIMITS)
    assert get_failed_checks(result) == ["groups (gender: missing labels)"]
    assert result["verdict"]["status"] == "inconclusive"


def test_group_without_true_ages_fails_the_gate():
    rows = pd.concat([ROWS, ROWS[:50].assign(gender="other", age=None, path=None)])
    result = run_audit(rows, limits=GROUP_LIMITS)
    assert get_failed_checks(result) == ["groups (gender: missing ages)"]


def test_variant_of_a_standard_column_name_is_audited():
    rows = add_bias(ROWS, ROWS.index % 2, 4).assign(**{"Ethnic origin": ROWS.index % 2})
    result = run_audit(rows)
    assert result["attributes"]["ethnicity"]["verdict"] == "unfair"
    assert result["unaudited_risks"] == []


@pytest.mark.parametrize(
    ("column", "values", "bias_years"),
    [
        ("income_band", ROWS.index % 2, 4),
        ("cohort", ROWS.index % 2, 30),  # The groups' predictions do not overlap at any age.
        ("skin_tone", ROWS.index / len(ROWS), 4),
    ],
)
def test_biased_column_is_not_exempt_from_screening(column, values, bias_years):
    result = run_audit(add_bias(ROWS, values > 0.5, bias_years).assign(**{column: values}))
    assert [risk["column"] for risk in result["unaudited_risks"]] == [column]


@pytest.mark.parametrize(("column", "is_in_manifest"), [("cohort", False), ("skin_score", True)])
def test_bias_along_an_unaudited_column_fails_the_gate(column, is_in_manifest, tmp_path):
    rows = add_bias(ROWS, ROWS.index % 2, 4).assign(**{column: ROWS.index % 2})
    options = {"limits": GROUP_LIMITS}
    if is_in_manifest:
        options["manifest"] = tmp_path / "labels.csv"
        rows.drop(columns="predicted_age").to_csv(options["manifest"], index=False)
        rows = rows[["path", "predicted_age"]]
    assert get_failed_checks(run_audit(rows, **options)) == [f"groups ({column}: unaudited column)"]
    assert run_audit(rows, groups=["gender"], **options)["passed"]

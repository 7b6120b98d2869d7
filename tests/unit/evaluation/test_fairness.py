"""The fairness score, the gap and their null means, and the model selection rules."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray.config.schema import SelectionSettings
from agefair_ray.evaluation.bootstrap import ClusterBootstrap
from agefair_ray.evaluation.fairness import compute_metrics
from agefair_ray.evaluation.model_selection import select_model


def compute_group_fairness(rows):
    table = pd.DataFrame(rows, columns=["age", "group", "predicted_age"]).assign(subject=None)
    bootstrap = ClusterBootstrap(table, bootstrap_sample_count=200)
    return compute_metrics(bootstrap, ["group"], 3)["attributes"]["group"]


def simulate_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    ages = rng.integers(0, 80, row_count).astype(float)
    rows = pd.DataFrame({"age": ages, "group": rng.choice(["a", "b"], row_count)})
    return rows.assign(
        predicted_age=ages + rng.normal(0, 4, row_count),
        subject=range(row_count),
        unit=range(row_count),
    )


def test_fairness_score_matches_hand_computed_value():
    actual = compute_group_fairness(
        [
            *[(20, "a", 19), (20.9, "a", 23), (20, "b", 22), (20, "c", 21.5)],  # 21, 22, 21.5: fair
            *[(30, "a", 30), (30, "b", 31), (30, "c", 31.5)],  # exactly t/2 apart: not fair
            *[(40, "a", 40), (40, "b", 41), (40, "c", 39)],  # b and c are 2 apart: not fair
            *[(50, "a", 50), (50, "b", 50), (50, "c", 50), (50, None, 90)],  # fair
            *[(60, "a", 60), (60, "b", 99)],  # no c: not counted
        ]
    )
    assert (actual["fairness_score"], actual["ages_counted"], actual["unknown"]) == (50, 4, 1)


def test_null_fairness_score_matches_hand_computed_value():
    # Of the 6 assignments of two predictions to group a, 4 give equal group means.
    actual = compute_group_fairness([(20, "a", 10), (20, "a", 10), (20, "b", 30), (20, "b", 30)])
    assert actual["fairness_score"] == 0
    assert actual["fairness_score_chance"] == pytest.approx(100 * 4 / 6, abs=10)


@pytest.mark.parametrize(
    "rows",
    [[(20, "a", 20)] * 30, [(20, "a", 20)] * 30 + [(21, "b", 30)] * 30, [(20, None, 20)] * 30],
    ids=["one group", "no age in common", "no labels"],
)
def test_fairness_metrics_are_none_without_comparable_groups(rows):
    actual = compute_group_fairness(rows)
    assert actual["fairness_score"] is actual["gap"] is actual["gap_chance"] is None


def test_gap_matches_direct_least_squares_fit():
    rows = simulate_rows(1500).assign(group=np.random.default_rng(1).choice(list("abc"), 1500))
    # Group c has too few images at ages 40-49 to be compared in that decade.
    rows = rows[(rows["group"] != "c") | (rows["age"] < 41)]
    ranges = []
    for _, decade_rows in rows.groupby(rows["age"] // 10):
        decade_rows = decade_rows.groupby("group").filter(lambda group_rows: len(group_rows) >= 10)
        group_indicators = pd.get_dummies(decade_rows["group"])
        design = np.hstack([group_indicators, pd.get_dummies(decade_rows["age"])]).astype(float)
        effects = np.linalg.lstsq(design, decade_rows["predicted_age"])[0]
        ranges.append(np.ptp(effects[: group_indicators.shape[1]]))
    assert compute_group_fairness(rows)["gap"] == pytest.approx(np.mean(ranges), abs=1e-5)


def test_gap_exceeds_null_mean_only_with_injected_bias():
    rows = simulate_rows(8000)
    fair_metrics = compute_group_fairness(rows)
    biased_metrics = compute_group_fairness(
        rows.assign(predicted_age=rows["predicted_age"] + 2 * (rows["group"] == "a"))
    )
    assert fair_metrics["gap"] == pytest.approx(fair_metrics["gap_chance"], abs=0.15)
    assert biased_metrics["gap"] == pytest.approx(2, abs=0.25)
    assert biased_metrics["fairness_score"] < biased_metrics["fairness_score_chance"] - 40


def run_model_selection(rows, predictions, **settings):
    arrays = {model_name: np.asarray(values) for model_name, values in predictions.items()}
    return select_model(rows, arrays, ["group"], SelectionSettings(**settings), 200, seed=0)


@pytest.fixture
def candidate_predictions():
    rows = simulate_rows(3000)
    errors = rows["predicted_age"] - rows["age"]
    biased_predictions = rows["predicted_age"] + np.where(rows["group"] == "a", 0.8, -0.8)
    return rows, biased_predictions, lambda error_scale: rows["age"] + error_scale * errors


def test_selection_prefers_significantly_smaller_gap_within_mae_budget(candidate_predictions):
    rows, biased_predictions, make_fair_predictions = candidate_predictions
    predictions = {"all_data": biased_predictions, "curated": make_fair_predictions(1.06)}
    assert run_model_selection(rows, predictions).model == "curated"
    assert run_model_selection(rows, predictions, rule="lowest_mae").model == "all_data"


def test_selection_rejects_models_over_mae_budget(candidate_predictions):
    rows, biased_predictions, make_fair_predictions = candidate_predictions
    constant_predictions = np.full(len(rows), 40.0)
    selection = run_model_selection(
        rows,
        {
            "all_data": biased_predictions,
            "curated": make_fair_predictions(1.3),
            "augmented": constant_predictions,
        },
    )
    assert selection.model == "all_data"
    assert "more than the 0.5 allowed" in selection.reason


def test_selection_ignores_insignificant_gap_reduction():
    for seed in range(5):
        rows = simulate_rows(1500, seed)
        noisy_predictions = rows["predicted_age"] + np.random.default_rng(99).normal(
            0, 1, len(rows)
        )
        selection = run_model_selection(
            rows, {"all_data": rows["predicted_age"], "curated": noisy_predictions}
        )
        assert selection.model == "all_data"
        assert "no gain beyond noise" in selection.reason


def test_prefer_fair_rule_accepts_insignificant_gap_reduction():
    rows = simulate_rows(1500)
    group_signs = np.where(rows["group"] == "a", 1, -1)
    biased_predictions = rows["predicted_age"] + group_signs
    noisy_predictions = biased_predictions + np.random.default_rng(1).normal(0, 2, len(rows))
    smaller_gap_predictions, larger_gap_predictions = (
        {
            "all_data": biased_predictions,
            "fair": noisy_predictions + group_signs * bias_change_years,
        }
        for bias_change_years in (-0.06, 0.2)
    )
    assert run_model_selection(rows, smaller_gap_predictions).model == "fair"
    assert (
        run_model_selection(rows, smaller_gap_predictions, rule="fairer_beyond_noise").model
        == "all_data"
    )
    assert run_model_selection(rows, larger_gap_predictions).model == "all_data"


def test_selection_ignores_gap_reduction_with_too_few_subjects(candidate_predictions):
    rows, biased_predictions, make_fair_predictions = candidate_predictions
    selection = run_model_selection(
        rows.assign(unit=rows["unit"] % 6),
        {"all_data": biased_predictions, "curated": make_fair_predictions(1.06)},
    )
    assert selection.model == "all_data"

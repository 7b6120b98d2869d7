"""The audit's statistics, checked against Fairlearn and hand-computed values."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy import stats
from sklearn.metrics import mean_absolute_error

from benchmarks.simulators.predictions import simulate_fair_predictions
from tests.helpers.audits import run_audit


def test_group_and_intersection_metrics_match_fairlearn():
    rows = simulate_fair_predictions(2000)
    result = run_audit(rows)
    metric_functions = {
        "mae": mean_absolute_error,
        "signed_error": lambda ages, predictions: np.mean(predictions - ages),
        "within_5_years": lambda ages, predictions: np.mean(abs(predictions - ages) <= 5),
    }
    for grouping_name, grouping in (result["attributes"] | result["intersections"]).items():
        labels = rows[grouping_name.split(" and ")].agg(", ".join, axis=1)
        expected = MetricFrame(
            metrics=metric_functions,
            y_true=rows["age"],
            y_pred=rows["predicted_age"],
            sensitive_features=labels,
        ).by_group
        actual = pd.DataFrame(grouping["groups"]).T.loc[expected.index, list(metric_functions)]
        np.testing.assert_allclose(actual.astype(float), expected, atol=1e-7)


def test_same_age_mix_mae_removes_effect_of_age_distribution():
    ages = np.repeat([10, 60, 10, 60], [90, 10, 10, 90])
    rows = pd.DataFrame(
        {"age": ages, "predicted_age": 1.1 * ages, "gender": ["f"] * 100 + ["m"] * 100}
    )
    groups = run_audit(rows)["attributes"]["gender"]["groups"].values()
    assert [group["mae"] for group in groups] == pytest.approx([1.5, 5.5])
    assert [group["same_age_mix_mae"] for group in groups] == pytest.approx([3.5, 3.5])


def test_age_verification_rates_match_hand_computed_values():
    rows = pd.DataFrame(
        {"age": [17] * 20 + [18] * 4, "predicted_age": [25] * 3 + [24.9] * 18 + [30] * 3}
    )
    rates = run_audit(rows)["age_checks"]
    assert (rates["minors_passed"]["share"], rates["adults_challenged"]["share"]) == (0.15, 0.25)
    expected_bound = stats.binomtest(3, 20, alternative="less").proportion_ci().high
    assert rates["minors_passed_by_age"]["17"]["upper_bound"] == pytest.approx(expected_bound)

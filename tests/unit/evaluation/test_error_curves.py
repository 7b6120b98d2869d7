import numpy as np
import pandas as pd
import pytest
from scipy import stats

from agefair_ray.evaluation.error_curves import compute_error_curves


def test_error_curves_match_t_intervals_and_omit_small_bins():
    errors = np.random.default_rng(0).normal(2, 3, 62)
    ages = np.array([31.0] * 60 + [70.0] * 2)
    rows = pd.DataFrame({"age": ages, "predicted_age": ages + errors, "gender": "female"})
    curve = compute_error_curves(rows.assign(subject=pd.NA), "gender")["female"]["signed"]
    low, high = stats.ttest_1samp(errors[:60], 0).confidence_interval()
    assert curve.loc[32].tolist() == pytest.approx([(low + high) / 2, (high - low) / 2])
    assert curve.loc[72].isna().all()

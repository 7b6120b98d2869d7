"""The quantile functions equal those of `scipy.stats`."""

import pytest
from scipy import stats

from agefair_ray.evaluation.quantiles import (
    compute_beta_quantile,
    compute_normal_quantile,
    compute_t_quantile,
)


@pytest.mark.parametrize("probability", [0.001, 0.975])
def test_quantiles_match_scipy_stats(probability):
    assert compute_normal_quantile(probability) == pytest.approx(stats.norm.ppf(probability))
    assert compute_t_quantile(probability, 7.5) == pytest.approx(stats.t.ppf(probability, 7.5))
    expected = stats.beta.ppf(probability, 3, 18)
    assert compute_beta_quantile(probability, 3, 18) == pytest.approx(expected)

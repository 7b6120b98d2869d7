"""Bootstrap clusters of rows that have neither a path nor a subject."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulators.predictions import add_bias, make_fair_rows
from tests.helpers.audits import run_audit

FAIR_ROWS = make_fair_rows(200)


@pytest.mark.parametrize(("column", "jitter"), [("image_file", 0), ("image_id", 0.01), (None, 0)])
def test_repeated_rows_without_a_path_are_resampled_together(column, jitter):
    rows = pd.concat([FAIR_ROWS[:30].round(1)] * 10, ignore_index=True)
    rows = rows.rename(columns={"path": column}) if column else rows.drop(columns="path")
    rows = add_bias(rows, np.random.default_rng(0).normal(size=len(rows)), jitter)
    assert run_audit(rows)["subjects"] == 30


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_rows_that_are_identical_by_chance_are_independent(decimals):
    rows = make_fair_rows().drop(columns="path").round(decimals)
    assert run_audit(rows)["subjects"] == len(rows)

"""Correction of a head that uses gender to predict age, evaluated on held-out faces."""

import numpy as np
import pytest
import torch

from agefair_ray.config.schema import FairnessSettings
from agefair_ray.data.augmentation.examples import assign_group_indices
from agefair_ray.data.holdout import HELD_OUT_COLUMN
from agefair_ray.evaluation.age_group_table import AgeGroupTable, compute_gap
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.training.head_adaptation import HeadParameters, refit_on_holdout
from agefair_ray.modeling.training.head_correction import fit_corrected_head
from tests.helpers.builders import make_confounded_dataset

ROWS = make_confounded_dataset(8000).assign(source="simulated", **{HELD_OUT_COLUMN: True})
NOISE = np.random.default_rng(1).normal(size=(len(ROWS), 30))
EMBEDDINGS = torch.tensor(
    np.column_stack([ROWS["look"], ROWS["gender"] == "male", NOISE, np.zeros(len(ROWS))])
).float()
HELD_OUT = np.s_[4000:]


def make_baseline_head():
    """Return a head whose output is a Gaussian of 6 years around the least-squares age."""
    slopes = np.linalg.lstsq(np.c_[EMBEDDINGS[:, :2], np.ones(len(ROWS))], ROWS["age"])[0]
    ages, weight = torch.arange(101.0), torch.zeros(101, EMBEDDINGS.shape[1])
    weight[:, :2] = ages[:, None] * torch.tensor(slopes[:2]) / 36
    return weight, (ages * slopes[2] - ages**2 / 2) / 36


def fit_head(rows=ROWS[:4000], readout="median", **settings):
    examples = assign_group_indices(rows, ["gender"])
    fairness = FairnessSettings(**settings)
    return fit_corrected_head(
        *make_baseline_head(), EMBEDDINGS[rows.index], examples, fairness, readout
    )


def predict_held_out_ages(weight, bias):
    return decode_age((EMBEDDINGS[HELD_OUT] @ weight.T + bias).softmax(1), "median").numpy()


def compute_gap_and_mae(head):
    ages, rows = predict_held_out_ages(*head), ROWS[HELD_OUT]
    age_group_table = AgeGroupTable.from_labels(rows["age"].to_numpy(), rows["gender"])
    gap = compute_gap(
        age_group_table.ages, age_group_table.sum_by_cell(), age_group_table.sum_by_cell(ages)
    )
    return gap, np.abs(ages - rows["age"]).mean()


@pytest.mark.parametrize("readout", ["median", "expected", "likeliest"])
def test_correction_reduces_held_out_gap_with_small_mae_increase(readout):
    baseline_gap, baseline_mae = compute_gap_and_mae(make_baseline_head())
    corrected_gap, corrected_mae = compute_gap_and_mae(fit_head(readout=readout))
    assert baseline_gap > 2.5
    assert corrected_gap < baseline_gap / 3
    assert corrected_mae < baseline_mae + 0.3


def compute_signed_gap(head):
    """Return the men's mean prediction minus the women's, averaged over the true ages."""
    rows = ROWS[HELD_OUT].assign(predicted_age=predict_held_out_ages(*head))
    mean_predictions = rows.pivot_table("predicted_age", index="age", columns="gender")
    return (mean_predictions["male"] - mean_predictions["female"]).mean()


def test_zero_gap_weight_preserves_predictions():
    np.testing.assert_allclose(
        predict_held_out_ages(*fit_head(gap_weight=0)),
        predict_held_out_ages(*make_baseline_head()),
        atol=0.01,
    )


def test_overshoot_reverses_the_sign_of_the_gap():
    baseline_gap = compute_signed_gap(make_baseline_head())
    assert baseline_gap > 2.5
    assert abs(compute_signed_gap(fit_head(overshoot=0))) < baseline_gap / 3
    assert compute_signed_gap(fit_head(overshoot=1)) < -baseline_gap / 2


def test_correction_reduces_gap_with_missing_group_labels():
    rows = ROWS[:4000].assign(gender=ROWS["gender"][:4000].where(np.arange(4000) % 2 == 0))
    assert compute_gap_and_mae(fit_head(rows))[0] < compute_gap_and_mae(make_baseline_head())[0] / 2


@pytest.mark.parametrize("face_count", [2, 30])
def test_small_training_set_limits_the_correction(face_count):
    assert (
        np.abs(
            predict_held_out_ages(*fit_head(ROWS[:face_count]))
            - predict_held_out_ages(*make_baseline_head())
        ).max()
        < 1
    )


def test_constant_embeddings_leave_the_head_unchanged():
    examples, head = assign_group_indices(ROWS, ["gender"]), make_baseline_head()
    actual = fit_corrected_head(*head, 0 * EMBEDDINGS, examples, FairnessSettings(), "median")
    assert all(map(torch.equal, actual, head, strict=True))


def test_bias_is_measured_only_on_held_out_faces():
    weight, bias = make_baseline_head()
    predicted_ages = decode_age((EMBEDDINGS[:4000] @ weight.T + bias).softmax(1), "median").numpy()
    is_memorized = np.arange(4000) >= 1000
    rows = ROWS[:4000].assign(age=ROWS["age"][:4000].mask(is_memorized, predicted_ages.round()))
    gap_with_holdout = compute_signed_gap(fit_head(rows.assign(**{HELD_OUT_COLUMN: ~is_memorized})))
    assert abs(gap_with_holdout) < compute_signed_gap(make_baseline_head()) / 2
    assert compute_signed_gap(fit_head(rows)) > 1.5 * abs(gap_with_holdout)


def test_label_bias_of_a_source_is_not_attributed_to_its_groups():
    # The second source is mostly male, and its labels are 6 years too high.
    rows = ROWS[:4000]
    rng = np.random.default_rng(2)
    is_second_source = rng.random(4000) < np.where(rows["gender"] == "male", 0.8, 0.2)
    rows = rows.assign(age=rows["age"] + 6 * is_second_source)
    assert abs(compute_signed_gap(fit_head(rows.assign(source=is_second_source)))) < 0.8
    assert compute_signed_gap(fit_head(rows)) > 1.5


def test_refit_learns_only_from_held_out_labels():
    is_held_out = np.arange(4000) < 2000
    rows = ROWS[:4000].assign(weight=1.0, **{HELD_OUT_COLUMN: is_held_out})
    rows["age"] += np.where(is_held_out, 5, -10)
    head = refit_on_holdout(HeadParameters(*make_baseline_head()), EMBEDDINGS[:4000], rows)
    errors = predict_held_out_ages(head.weight, head.bias) - ROWS["age"][HELD_OUT]
    assert errors.mean() == pytest.approx(5, abs=0.7)

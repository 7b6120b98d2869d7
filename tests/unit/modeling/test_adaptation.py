"""Adaptation of the output layer, on synthetic embeddings whose first dimension encodes age."""

import numpy as np
import pandas as pd
import pytest
import torch

from agefair_ray.config.schema import FairnessSettings, OodSettings
from agefair_ray.data.augmentation.examples import assign_group_indices
from agefair_ray.modeling.ood.gaussians import fit_gaussians
from agefair_ray.modeling.ood.statistics import SufficientStatistics
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.training import domain_adaptation
from agefair_ray.modeling.training.domain_adaptation import adapt_head
from agefair_ray.modeling.training.head_adaptation import (
    HeadParameters,
    ReplaySet,
    fit_adapted_head,
)
from agefair_ray.modeling.training.replay import find_covered_ages, sample_replay_set

DIMENSION_COUNT = 6
EMPTY_REPLAY = ReplaySet(torch.zeros(0, DIMENSION_COUNT), 0)
YEARS_PER_UNIT = 10


@pytest.fixture(autouse=True)
def use_one_penalty(monkeypatch):
    monkeypatch.setattr(domain_adaptation, "RIDGE_PENALTIES", (0.3,))
    monkeypatch.setattr(domain_adaptation, "FOLD_COUNT", 3)


def make_head():
    """Return a head that predicts a Gaussian around the first dimension, with a std of 4 years."""
    classes, weight = torch.arange(101.0), torch.zeros(101, DIMENSION_COUNT)
    weight[:, 0] = YEARS_PER_UNIT * classes / 16
    return HeadParameters(weight, -(classes**2) / 32)


def make_views(apparent_ages, seed=0):
    views = np.random.default_rng(seed).normal(size=(1, len(apparent_ages), DIMENSION_COUNT))
    views[0, :, 0] = 0.3 * views[0, :, 0] + np.asarray(apparent_ages) / YEARS_PER_UNIT
    return torch.tensor(views, dtype=torch.float32)


def make_examples(row_count=150):
    ages = np.random.default_rng(1).integers(20, 60, row_count).astype(float)
    return pd.DataFrame({"age": ages, "source": "kiosk", "unit": np.arange(row_count).astype(str)})


def run_adaptation(views, examples):
    settings = FairnessSettings()
    return adapt_head(
        make_head(), views, examples, EMPTY_REPLAY, settings=settings, readout="median", seed=0
    )


def predict_ages(head, views):
    return decode_age(head.predict_probabilities(views), "median")


def test_adaptation_removes_a_domain_shift_on_new_faces():
    examples = make_examples()
    result = run_adaptation(make_views(examples["age"] + 8), examples)
    new_views = make_views(examples["age"] + 8, seed=2)
    assert (predict_ages(make_head(), new_views) - examples["age"]).abs().mean() > 7
    assert (predict_ages(result.head, new_views) - examples["age"]).abs().mean() < 3.2


def test_head_is_unchanged_if_refitting_does_not_lower_the_error():
    examples = make_examples()
    views = make_views(examples["age"])
    views[0, :, 0] = torch.tensor(examples["age"].to_numpy() / YEARS_PER_UNIT)
    result = run_adaptation(views, examples)
    assert result.penalty is None
    assert torch.equal(result.head.weight, make_head().weight)


def test_out_of_fold_predictions_do_not_depend_on_the_labels_of_their_subject():
    examples = make_examples(60).assign(unit=[str(index // 4) for index in range(60)])
    views, is_subject = make_views(examples["age"] + 8), examples["unit"] == "0"
    relabeled_examples = examples.assign(age=examples["age"] - 10 * is_subject)
    expected, actual = (
        run_adaptation(views, rows).out_of_fold_probabilities
        for rows in (examples, relabeled_examples)
    )
    np.testing.assert_array_equal(actual[is_subject], expected[is_subject])
    assert not np.allclose(actual, expected)


def test_group_labels_enable_the_gap_correction(monkeypatch):
    monkeypatch.setattr(domain_adaptation, "RIDGE_PENALTIES", ())
    examples, is_male = make_examples(300), np.arange(300) % 2 == 0
    views = make_views(examples["age"] + 4 * is_male)
    views[0, :, 1] = torch.from_numpy(4.0 * is_male)
    labeled_examples = assign_group_indices(examples.assign(gender=is_male), ["gender"])

    def measure_gap(rows):
        errors = predict_ages(run_adaptation(views, rows).head, views) - examples["age"]
        return abs(errors[is_male].mean() - errors[~is_male].mean())

    assert measure_gap(labeled_examples) < 0.7 * measure_gap(examples)


def test_replay_limits_the_shift_of_ages_that_the_domain_lacks():
    adult_ages, child_views = make_examples()["age"], make_views([10] * 200, seed=3)
    views, ages = make_views(adult_ages - 8), torch.tensor(adult_ages.to_numpy(np.float32))
    replay = ReplaySet(make_views(np.repeat(np.arange(18), 8), seed=4)[0], 18)
    unprotected_age, protected_age = (
        predict_ages(fit_adapted_head(make_head(), views, ages, samples, 0.3), child_views).mean()
        for samples in (EMPTY_REPLAY, replay)
    )
    assert protected_age < unprotected_age - 1


@pytest.mark.parametrize("covariance", ["shared", "diagonal", "full"])
def test_replay_samples_follow_the_gaussians_of_uncovered_ages(covariance):
    ages = np.repeat(np.arange(40), 20)
    embeddings = make_views(ages)[0].numpy()
    statistics = SufficientStatistics.from_embeddings(
        embeddings, ages, include_class_outer_products=True
    )
    gaussians, settings = fit_gaussians(statistics, covariance), OodSettings(unit_length=False)
    replay = sample_replay_set(gaussians, settings, embeddings[ages >= 20], ages[ages >= 20], 0)
    assert replay.age_count == 20
    np.testing.assert_allclose(replay.embeddings.mean(0), embeddings[ages < 20].mean(0), atol=0.3)
    np.testing.assert_allclose(replay.embeddings.std(0), embeddings[ages < 20].std(0), rtol=0.25)


def test_a_few_outliers_do_not_cover_their_age():
    ages = np.concatenate([np.repeat(np.arange(20, 40), 50), [5] * 6])
    assert 5 not in find_covered_ages(ages)
    assert {20, 39} <= set(find_covered_ages(ages))

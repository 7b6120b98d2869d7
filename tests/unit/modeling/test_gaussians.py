"""Fitting, merging and scoring of the class Gaussians."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.covariance import oas

from agefair_ray.config.schema import OodSettings
from agefair_ray.modeling.ood.gaussians import ClassGaussians, fit_gaussians
from agefair_ray.modeling.ood.likelihoods import LogLikelihoodEvaluator
from agefair_ray.modeling.ood.statistics import SufficientStatistics

COVARIANCES = ["shared", "diagonal", "full"]
DIMENSIONS = 12


@pytest.fixture(scope="module")
def labeled_embeddings():
    """Classes with more images than dimensions, with fewer, and with one. Dimension 0 is zero."""
    rng = np.random.default_rng(0)
    ages = np.repeat([3, 20, 41, 100], [60, 40, 5, 1])
    embeddings = rng.normal(size=(len(ages), DIMENSIONS)) @ rng.normal(size=(DIMENSIONS,) * 2)
    embeddings += ages[:, None] / 10
    embeddings[:, 0] = 0
    return embeddings.astype(np.float32), ages


def fit_class_gaussians(labeled_embeddings, covariance):
    return fit_gaussians(
        SufficientStatistics.from_embeddings(
            *labeled_embeddings, include_class_outer_products=True
        ),
        covariance,
    )


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_log_likelihoods_agree_with_scipy(labeled_embeddings, covariance):
    embeddings, ages = labeled_embeddings[0].astype(float), labeled_embeddings[1]
    embeddings_by_class = [embeddings[ages == age] for age in np.unique(ages)]
    residuals = [
        class_embeddings - class_embeddings.mean(0) for class_embeddings in embeddings_by_class
    ]
    shared_covariance = oas(np.concatenate(residuals), assume_centered=True)[0]
    expected = []
    for class_embeddings, residual in zip(embeddings_by_class, residuals, strict=True):
        scatter = residual.T @ residual
        matrix = {
            "shared": shared_covariance,
            "diagonal": np.diag(np.diag(scatter + 10 * shared_covariance))
            / (len(class_embeddings) + 10),
            "full": (scatter + DIMENSIONS * shared_covariance)
            / (len(class_embeddings) + DIMENSIONS),
        }[covariance]
        expected.append(multivariate_normal(class_embeddings.mean(0), matrix).logpdf(embeddings))
    actual = LogLikelihoodEvaluator(fit_class_gaussians(labeled_embeddings, covariance))(
        labeled_embeddings[0]
    )
    torch_result = LogLikelihoodEvaluator(
        fit_class_gaussians(labeled_embeddings, covariance), torch.tensor
    )(torch.tensor(labeled_embeddings[0]))
    np.testing.assert_allclose(torch_result, actual, rtol=1e-4)
    np.testing.assert_allclose(actual, np.stack(expected, 1), rtol=1e-4)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_merged_and_serialized_statistics_match_a_single_fit(labeled_embeddings, covariance):
    embeddings, ages = labeled_embeddings
    first_shard, second_shard = (
        SufficientStatistics.from_embeddings(
            embeddings[row_slice], ages[row_slice], include_class_outer_products=True
        )
        for row_slice in np.s_[:70, 70:]
    )
    merged = ClassGaussians.from_bytes(
        fit_gaussians(first_shard + second_shard, covariance).to_bytes()
    )
    unsharded = fit_class_gaussians(labeled_embeddings, covariance)
    np.testing.assert_allclose(
        LogLikelihoodEvaluator(merged)(embeddings),
        LogLikelihoodEvaluator(unsharded)(embeddings),
        1e-5,
    )


def test_llr_and_equation_5_scores_match_their_definitions(labeled_embeddings):
    gaussians = replace(fit_class_gaussians(labeled_embeddings, "shared"), offset=np.array(-30.0))
    inlier_likelihoods, outlier_likelihoods = (
        LogLikelihoodEvaluator(gaussians)(labeled_embeddings[0] + shift) for shift in (0, 50)
    )
    sorted_likelihoods = -np.sort(-inlier_likelihoods.astype(float))
    llr = gaussians.compute_ood_scores(inlier_likelihoods, OodSettings(top_classes=3))
    equation_5_scores = gaussians.compute_ood_scores(
        inlier_likelihoods, OodSettings(top_classes=3, score="equation_5")
    )
    np.testing.assert_allclose(llr, sorted_likelihoods[:, 0] + 30)
    np.testing.assert_allclose(
        equation_5_scores, sorted_likelihoods[:, 0] - sorted_likelihoods[:, 1:3].mean(1)
    )
    assert gaussians.compute_ood_scores(outlier_likelihoods, OodSettings()).max() < llr.min()


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_single_image_gives_finite_scores(labeled_embeddings, covariance):
    gaussians = fit_class_gaussians(
        (labeled_embeddings[0][:1], labeled_embeddings[1][:1]), covariance
    )
    assert np.isfinite(
        gaussians.compute_ood_scores(
            LogLikelihoodEvaluator(gaussians)(labeled_embeddings[0]), OodSettings()
        )
    ).all()

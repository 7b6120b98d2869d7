"""Rules that select one of the trained models by their validation metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from agefair_ray.config.schema import MODELS_BY_SECTION, SelectionSettings
from agefair_ray.evaluation.age_group_table import compute_gap
from agefair_ray.evaluation.bootstrap import ClusterBootstrap, assign_run_resampling_ids
from agefair_ray.evaluation.model_comparison import resample_age_group_tables

_ERROR_RATE = 0.05
_MIN_SUBJECT_COUNT = 20


@dataclass(frozen=True)
class ModelSelection:
    """The result of `select_model`. The field names are keys of `metrics.json`.

    Attributes:
        rule: The `selection.rule` that was applied.
        model: The name of the selected model.
        reason: Sentences that explain the selection.
    """

    rule: str
    model: str
    reason: str


def select_model(
    rows: pd.DataFrame,
    predictions: Mapping[str, np.ndarray],
    group_columns: Sequence[str],
    settings: SelectionSettings,
    bootstrap_sample_count: int,
    seed: int,
) -> ModelSelection:
    """Select a model by `settings.rule`.

    `fairer_beyond_noise` selects the model with the lowest MAE, unless another is within
    `settings.max_mae_cost_years` of it and has a significantly smaller gap in a paired bootstrap
    over subjects. `prefer_fair` also accepts the model `fair` if its observed gap is smaller,
    since few validation splits are large enough for significance.

    Args:
        rows: Validation rows with `age`, `unit` and the `group_columns`.
        predictions: Each model's predicted ages for `rows`, in training order.
        group_columns: The attributes over which the gap is averaged.
        settings: The rule and the permitted increase in MAE.
        bootstrap_sample_count: The number of bootstrap samples.
        seed: The seed of the bootstrap.

    Returns:
        The selected model's name and the reason.

    Example:
        >>> rows = pd.DataFrame({"age": [20, 30], "unit": [0, 1]})
        >>> predictions = {"all_data": np.array([22, 33]), "fair": np.array([21, 30])}
        >>> select_model(rows, predictions, [], SelectionSettings(rule="lowest_mae"), 100, 0).reason
        'fair has the lowest validation MAE, 0.50 years.'
    """
    paper_models = [
        model_name for model_name in predictions if model_name in MODELS_BY_SECTION["curation"]
    ]
    if settings.rule == "augmented" and paper_models:
        return ModelSelection(
            settings.rule, paper_models[-1], "The rule always takes the paper's final model."
        )
    ages = rows["age"].to_numpy()
    maes = {
        model_name: float(np.abs(values - ages).mean())
        for model_name, values in predictions.items()
    }
    best_model = min(maes, key=maes.__getitem__)
    reasons = [f"{best_model} has the lowest validation MAE, {maes[best_model]:.2f} years."]
    if settings.rule in ("lowest_mae", "augmented") or len(maes) == 1:
        return ModelSelection(settings.rule, best_model, reasons[0])

    candidate_models = [model_name for model_name in predictions if model_name != best_model]
    bootstrap = ClusterBootstrap(
        assign_run_resampling_ids(rows).assign(predicted_age=np.nan), bootstrap_sample_count, seed
    )
    gaps = _bootstrap_gaps(bootstrap, predictions, group_columns)
    gap_reductions: dict[str, float] = {}
    for model_name in candidate_models:
        mae_increase = maes[model_name] - maes[best_model]
        gap_reduction = gaps[best_model] - gaps[model_name]
        if mae_increase > settings.max_mae_cost_years:
            conclusion = f"more than the {settings.max_mae_cost_years:g} allowed"
        elif np.isnan(gap_reduction).any() or bootstrap.subject_count < _MIN_SUBJECT_COUNT:
            conclusion = "and there is too little labelled validation data to compare gaps"
        elif np.quantile(gap_reduction[1:], _ERROR_RATE / len(candidate_models)) > 0:
            conclusion = f"and narrows the gap by {gap_reduction[0]:.2f}, which is beyond noise"
            gap_reductions[model_name] = gap_reduction[0]
        elif model_name == "fair" and settings.rule == "prefer_fair" and gap_reduction[0] > 0:
            conclusion = (
                f"and narrows the gap by {gap_reduction[0]:.2f}, "
                "which this split alone cannot prove"
            )
            gap_reductions[model_name] = gap_reduction[0]
        else:
            conclusion = (
                f"and changes the gap by {-gap_reduction[0]:+.2f}, which is no gain beyond noise"
            )
        reasons.append(f"{model_name} adds {mae_increase:.2f} years of error, {conclusion}.")
    selected_model = best_model
    if gap_reductions:
        selected_model = max(gap_reductions, key=gap_reductions.__getitem__)
    return ModelSelection(settings.rule, selected_model, " ".join(reasons))


def _bootstrap_gaps(
    bootstrap: ClusterBootstrap, predictions: Mapping[str, np.ndarray], group_columns: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return each model's gap, averaged over attributes: observed, then per bootstrap sample."""
    model_predictions = list(predictions.values())
    attribute_gaps = [
        compute_gap(*resample_age_group_tables(bootstrap, column, model_predictions))
        for column in group_columns
    ]
    defined_gaps = [gaps for gaps in attribute_gaps if not np.isnan(gaps).any()]
    gaps = (
        np.mean(defined_gaps, axis=0)
        if defined_gaps
        else np.full((1, len(model_predictions)), np.nan)
    )
    return dict(zip(predictions, gaps.T, strict=True))

"""Select an adapted output layer by cross-validation, and predict each face out of fold."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from agefair_ray.config.schema import FairnessSettings, ReadoutMethod
from agefair_ray.data.augmentation.examples import get_group_index_columns
from agefair_ray.data.holdout import HELD_OUT_COLUMN
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.data.splits import hash_to_unit_interval
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.training.head_adaptation import (
    HeadParameters,
    ReplaySet,
    fit_adapted_head,
)
from agefair_ray.modeling.training.head_correction import fit_corrected_head

FOLD_COUNT = 5
RIDGE_PENALTIES = (1.0, 0.2, 0.05, 0.015, 0.004)


@dataclass(frozen=True, kw_only=True)
class AdaptedHead:
    """The result of `adapt_head`.

    Attributes:
        head: The output layer, fitted on all faces.
        penalty: The selected ridge penalty. None if only the gap correction was applied.
        out_of_fold_probabilities: Each face's age distribution, from a layer that was fitted
            without its split group.
    """

    head: HeadParameters
    penalty: float | None
    out_of_fold_probabilities: np.ndarray


def assign_folds(split_group_ids: pd.Series, seed: int) -> np.ndarray:
    """Assign each split group to one of `FOLD_COUNT` folds, or to its own if there are fewer.

    Args:
        split_group_ids: The `unit` column.
        seed: The salt of the hash that orders the split groups.

    Returns:
        The fold index of each row.

    Example:
        >>> folds = assign_folds(pd.Series(list("abca")), seed=0)
        >>> len(set(folds)), bool(folds[0] == folds[3])
        (3, True)
    """
    hashes = hash_to_unit_interval(split_group_ids, f"folds {seed}")
    return np.unique(hashes, return_inverse=True)[1] % FOLD_COUNT


def adapt_head(
    head: HeadParameters,
    views: torch.Tensor,
    examples: pd.DataFrame,
    replay: ReplaySet,
    *,
    settings: FairnessSettings,
    readout: ReadoutMethod,
    seed: int,
) -> AdaptedHead:
    """Refit an output layer if that lowers the cross-validated MAE, then correct its gap.

    Args:
        head: The original output layer.
        views: Embeddings of shape (views, faces, dimensions), of faces that `head` has not seen.
        examples: The `age`, `source`, `unit` and any group index columns of each face. There must
            be two split groups or more. Without group index columns, no gap is corrected.
        replay: The result of `sample_replay_set`.
        settings: The settings of the gap correction.
        readout: The model's readout.
        seed: The seed of the folds.

    Returns:
        The adapted layer and its out-of-fold predictions.
    """
    examples = examples.assign(**{HELD_OUT_COLUMN: True})
    ages, folds = examples["age"].to_numpy(np.float32), assign_folds(examples["unit"], seed)

    @functools.cache
    def refit_head(penalty: float | None, held_out_fold: int | None) -> HeadParameters:
        if penalty is None:
            return head
        is_used = folds != held_out_fold
        return fit_adapted_head(
            head, views[:, is_used], torch.from_numpy(ages[is_used]), replay, penalty
        )

    def refit_and_correct_head(penalty: float | None, held_out_fold: int | None) -> HeadParameters:
        refitted_head, is_used = refit_head(penalty, held_out_fold), folds != held_out_fold
        if not get_group_index_columns(examples):
            return refitted_head
        weight, bias = refitted_head.weight, refitted_head.bias
        return HeadParameters(
            *fit_corrected_head(
                weight, bias, views[0, is_used], examples[is_used], settings, readout
            )
        )

    def predict_out_of_fold(
        fit_head: Callable[[float | None, int], HeadParameters], penalty: float | None
    ) -> np.ndarray:
        probabilities = np.empty((len(ages), AGE_CLASS_COUNT), np.float32)
        for fold in np.unique(folds):
            fold_head = fit_head(penalty, fold)
            probabilities[folds == fold] = fold_head.predict_probabilities(views[:, folds == fold])
        return probabilities

    errors_by_penalty = {
        penalty: np.abs(decode_age(predict_out_of_fold(refit_head, penalty), readout) - ages)
        for penalty in (None, *RIDGE_PENALTIES)
    }
    penalty = _select_penalty(errors_by_penalty, examples["unit"])
    return AdaptedHead(
        head=refit_and_correct_head(penalty, None),
        penalty=penalty,
        out_of_fold_probabilities=predict_out_of_fold(refit_and_correct_head, penalty),
    )


def _select_penalty(
    errors_by_penalty: dict[float | None, np.ndarray], split_group_ids: pd.Series
) -> float | None:
    """Return the penalty of lowest MAE, or None unless it gains one clustered standard error."""
    penalty = min(errors_by_penalty, key=lambda key: errors_by_penalty[key].mean())
    gains = errors_by_penalty[None] - errors_by_penalty[penalty]
    group_deviations = np.bincount(pd.factorize(split_group_ids)[0], gains - gains.mean())
    return penalty if gains.sum() > np.linalg.norm(group_deviations) else None

"""The results of a training run, and the computation of its `metrics.json`."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.augmentation.candidates import count_candidates
from agefair_ray.data.curation.balanced import CurationResult
from agefair_ray.data.curation.strategies import select_balanced_test_subset
from agefair_ray.data.manifest import (
    STATUS_OK,
    select_rows_with_exact_age,
    select_valid_rows,
)
from agefair_ray.data.summary import summarize_dataset
from agefair_ray.evaluation.bootstrap import assign_run_resampling_ids
from agefair_ray.evaluation.caveats import format_oldest_minor_pass_rates, format_split_isolation
from agefair_ray.evaluation.interval_coverage import (
    compute_interval_coverage,
    compute_probability_reliability,
)
from agefair_ray.evaluation.model_selection import ModelSelection
from agefair_ray.evaluation.schema import (
    AdaptationSummary,
    AugmentationCounts,
    CurationSummary,
    ExternalTestMetrics,
    ModelMetrics,
    RunMetrics,
    SelectionRecord,
    SourceMetrics,
    SplitMetrics,
    SystemAudit,
    UncertaintyMetrics,
)
from agefair_ray.evaluation.source_metrics import (
    GroupSelection,
    compute_source_metrics,
    compute_split_metrics,
)
from agefair_ray.modeling.inference.calibration import DEFAULT_COVERAGE, format_probability_column
from agefair_ray.modeling.inference.saved_model import ModelDescription, SavedModel
from agefair_ray.storage.stage_timing import StageTiming

FORMAT_VERSION = 1
ORIGINAL_MODEL_NAME = "original"
ADAPTED_MODEL_NAME = "adapted"


@dataclass(frozen=True)
class AdaptationResult:
    """The outputs that only `agefair adapt` has.

    Attributes:
        original_description: The `model.json` of the model that was adapted.
        ridge_penalty: None if the output layer was not refitted.
        covered_ages: The result of `find_covered_ages` for the training split.
    """

    original_description: ModelDescription
    ridge_penalty: float | None
    covered_ages: list[int]


@dataclass(frozen=True)
class AugmentationResult:
    """The outputs of the augmentation stage.

    Attributes:
        candidates: One row per augmented image, with the flags `passed` and `selected`.
        training_scores: The `llr` of the curated faces, under the model that scored `candidates`.
    """

    candidates: pd.DataFrame
    training_scores: pd.Series


@dataclass(frozen=True, kw_only=True)
class RunResults:
    """The stage outputs from which a run's metrics and reports are computed.

    Attributes:
        config: The resolved settings.
        manifest: All rows, with their status and split.
        duplicates: The result of near-duplicate detection.
        external_manifest: All rows of `test_data`, with their status, on a disjoint index.
        curation: None if no trained model uses curation.
        augmentation: None if no trained model uses augmentation.
        corrected_attributes: The group columns with two or more groups in the training split.
        training_image_counts: The size of the training set, by model name.
        training_histories: The metrics of each epoch, by model name.
        predictions: On the index of both manifests, each model's ages for the validation, test and
            external rows. The last two also have the saved model's `probabilities` and `llr`.
        model_selection: The selected model and the reason for selecting it.
        saved_model: The selected model, after calibration.
        backbone_license: The license of the pretrained weights.
        stage_log: The duration of each stage.
        adaptation: None for a training run. An adaptation has no validation split: its
            `predictions` cover the training split out of fold, and add `original_probabilities`.
    """

    config: Config
    manifest: pd.DataFrame
    duplicates: pd.DataFrame
    external_manifest: pd.DataFrame
    curation: CurationResult | None
    augmentation: AugmentationResult | None
    corrected_attributes: list[str]
    training_image_counts: dict[str, int]
    training_histories: dict[str, list[dict[str, float]]]
    predictions: pd.DataFrame
    model_selection: ModelSelection
    saved_model: SavedModel
    backbone_license: str
    stage_log: list[StageTiming]
    adaptation: AdaptationResult | None = None

    @cached_property
    def groups(self) -> GroupSelection:
        """The groups of the training sources."""
        return GroupSelection.from_manifest(self.manifest, self.config.groups)

    @property
    def ages_by_model(self) -> dict[str, pd.Series]:
        """Each trained model's column of `predictions`."""
        return {model_name: self.predictions[model_name] for model_name in self.training_histories}

    def get_split_rows(self, split: str) -> pd.DataFrame:
        """Return the valid rows of a split, without the calibration rows.

        Args:
            split: `train`, `validation` or `test`.

        Returns:
            The rows with resampling IDs, sorted by `face_id` so that paths do not affect the order.
        """
        rows = select_valid_rows(self.manifest).sort_values("face_id")
        return assign_run_resampling_ids(rows[(rows["split"] == split) & ~rows["calibration"]])

    def build_estimates(self, index: pd.Index) -> pd.DataFrame:
        """Return the output columns of `predict` for the test or external rows in `index`."""
        predictions = self.predictions.loc[index]
        return self.saved_model.description.build_estimates(
            predictions[self.model_selection.model].to_numpy(),
            np.stack(predictions["probabilities"]),
            predictions["llr"].to_numpy(),
            over=[self.config.evaluation.legal_age],
        ).set_axis(predictions.index)

    @cached_property
    def test_estimates(self) -> pd.DataFrame:
        """The result of `build_estimates` for the test split."""
        return self.build_estimates(self.get_split_rows("test").index)

    @cached_property
    def test_rows(self) -> pd.DataFrame:
        """The test split, joined with `test_estimates`."""
        return self.get_split_rows("test").join(self.test_estimates)

    @cached_property
    def external_estimates(self) -> pd.DataFrame:
        """The result of `build_estimates` for the valid external rows, sorted by `face_id`."""
        index = select_valid_rows(self.external_manifest).sort_values("face_id").index
        return self.test_estimates[:0] if index.empty else self.build_estimates(index)

    def count_training_faces(self, rows: pd.DataFrame) -> int:
        """Return how many of `rows` the saved model was trained or pretrained on."""
        return int(rows["face_id"].isin(self.saved_model.training_face_ids).sum())


def compute_run_metrics(results: RunResults) -> RunMetrics:
    """Compute the content of a run's `metrics.json`.

    Args:
        results: The outputs of the run's stages.

    Returns:
        The saved model's audit, each trained model's metrics, and summaries of the data.
    """
    config, test_rows, group_columns = results.config, results.test_rows, results.groups.columns
    test_metrics = compute_source_metrics(
        test_rows, results.ages_by_model, results.groups, config.evaluation
    )
    audit_keys = SystemAudit.__required_keys__
    audit = cast(
        SystemAudit, {key: test_metrics.get(key) for key in test_metrics if key in audit_keys}
    )
    dataset_summary = summarize_dataset(results.manifest, results.duplicates, group_columns)
    split_sizes = select_valid_rows(results.manifest)["split"].value_counts().to_dict()
    return {
        "format_version": FORMAT_VERSION,
        "synthetic": config.synthetic,
        "selection": cast(SelectionRecord, asdict(results.model_selection)),
        "test": audit,
        "test_by_source": _compute_metrics_by_source(results, test_metrics),
        "external_tests": _compute_external_metrics(results),
        "caveats": {
            "oldest_minors": format_oldest_minor_pass_rates(audit),
            "split_isolation": format_split_isolation(dataset_summary),
        },
        "test_images_seen_in_pretraining": results.count_training_faces(test_rows),
        "intervals": _compute_uncertainty_metrics(
            results, results.test_estimates, results.saved_model.description
        ),
        "models": _compute_model_metrics(results, test_metrics["models"]),
        "groups_too_small_to_compare": results.groups.rare_groups,
        "comparisons": test_metrics["comparisons"],
        "data": {**dataset_summary, "splits": split_sizes},
        "curation": _summarize_curation(results),
        "augmentation": _summarize_augmentation(results),
        "adaptation": _summarize_adaptation(results),
        "stages": results.stage_log,
    }


def _compute_metrics_by_source(
    results: RunResults, test_metrics: SourceMetrics
) -> dict[str, SourceMetrics]:
    """Measure each source's test rows. `test_metrics` are those of the whole test split."""
    config, test_rows, valid_rows = (
        results.config,
        results.test_rows,
        select_valid_rows(results.manifest),
    )
    source_names = valid_rows["source"].unique()
    if len(source_names) == 1:
        return {source_names[0]: test_metrics}
    return {
        source_name: compute_source_metrics(
            test_rows[test_rows["source"] == source_name],
            results.ages_by_model,
            GroupSelection.from_manifest(
                valid_rows[valid_rows["source"] == source_name], config.groups
            ),
            config.evaluation,
        )
        for source_name in source_names
        if (test_rows["source"] == source_name).any()
    }


def _compute_external_metrics(results: RunResults) -> dict[str, ExternalTestMetrics]:
    metrics_by_source: dict[str, ExternalTestMetrics] = {}
    for source_name, rows in results.external_manifest.groupby("source", sort=False):
        test_rows = results.external_estimates.join(assign_run_resampling_ids(rows), how="inner")
        metrics = compute_source_metrics(
            test_rows,
            results.ages_by_model,
            GroupSelection.from_manifest(rows, results.config.groups),
            results.config.evaluation,
            results.count_training_faces(test_rows),
        )
        excluded_counts = rows.loc[rows["status"] != STATUS_OK, "status"].value_counts().to_dict()
        metrics_by_source[str(source_name)] = {**metrics, "excluded": excluded_counts}
    return metrics_by_source


def _compute_uncertainty_metrics(
    results: RunResults, estimates: pd.DataFrame, description: ModelDescription
) -> UncertaintyMetrics:
    """Measure the `estimates` of the test split that the model of `description` made."""
    rows = select_rows_with_exact_age(results.get_split_rows("test")).join(estimates)
    legal_age = results.config.evaluation.legal_age
    return {
        "nominal_coverage": DEFAULT_COVERAGE,
        "calibration_images": description.calibration.images,
        **compute_interval_coverage(rows, results.groups.columns),
        "over_legal_age": compute_probability_reliability(
            rows[format_probability_column(legal_age)], rows["age"] >= legal_age
        ),
        "unlike_training": float(rows["unlike_training"].mean()),
    }


def _compute_model_metrics(
    results: RunResults, test_metrics_by_model: dict[str, SplitMetrics]
) -> dict[str, ModelMetrics]:
    groups, settings = results.groups, results.config.evaluation
    validation_rows = results.get_split_rows("train" if results.adaptation else "validation")
    test_rows = select_rows_with_exact_age(results.get_split_rows("test"))
    balanced_test_rows = select_balanced_test_subset(test_rows, results.config)
    return {
        model_name: {
            "training_images": results.training_image_counts[model_name],
            "validation": compute_split_metrics(validation_rows, ages, groups, settings),
            "test": test_metrics_by_model[model_name],
            "balanced_test": compute_split_metrics(balanced_test_rows, ages, groups, settings),
            "history": results.training_histories[model_name],
        }
        for model_name, ages in results.ages_by_model.items()
    }


def _summarize_curation(results: RunResults) -> CurationSummary | None:
    curation = results.curation
    if curation is None:
        return None
    return {
        "strategy": results.config.curation.strategy,
        "images": int((select_valid_rows(results.manifest)["split"] == "train").sum()),
        "kept": len(curation.selected_rows),
        "columns": curation.group_columns,
        "floor": curation.floor,
        "cap": curation.cap,
        "small_groups": curation.small_groups,
        "unknown_images": curation.unlabeled_image_count,
    }


def _summarize_augmentation(results: RunResults) -> AugmentationCounts | None:
    if results.augmentation is None:
        return None
    return cast(AugmentationCounts, count_candidates(results.augmentation.candidates))


def _summarize_adaptation(results: RunResults) -> AdaptationSummary | None:
    if results.adaptation is None:
        return None
    description = results.adaptation.original_description
    predictions = results.predictions.loc[results.test_rows.index]
    estimates = description.build_estimates(
        predictions[ORIGINAL_MODEL_NAME].to_numpy(),
        np.stack(predictions["original_probabilities"]),
        predictions["llr"].to_numpy(),
        over=[results.config.evaluation.legal_age],
    ).set_axis(predictions.index)
    return {
        "ridge_penalty": results.adaptation.ridge_penalty,
        "covered_ages": results.adaptation.covered_ages,
        "original_intervals": _compute_uncertainty_metrics(results, estimates, description),
    }

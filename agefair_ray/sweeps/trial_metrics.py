"""Compute one trial's metrics, each with its chance level and its bootstrap samples.

Trials with the same test set use the same bootstrap resamples, so their samples are paired and
can be subtracted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.labels.ages import get_decade_indices
from agefair_ray.data.manifest import get_labeled_columns
from agefair_ray.evaluation.bootstrap import ClusterBootstrap
from agefair_ray.evaluation.fairness import compute_attribute_metrics
from agefair_ray.evaluation.model_comparison import bootstrap_paired_fairness_metrics
from agefair_ray.sweeps.columns import MEAN_GAP_METRIC, SOURCE_ACCURACY_COLUMNS
from agefair_ray.sweeps.result_schema import TrialMetadata, TrialStatus

_BOOTSTRAP_SAMPLE_COUNT = 200


class _MetricSamples(TypedDict):
    """One metric. The keys are column names of a trial's stored metric table.

    Attributes:
        draws: The observed value, followed by the bootstrap samples.
        chance: The chance level, or NaN if the metric has none.
    """

    draws: np.ndarray
    chance: float


@dataclass(frozen=True)
class TrialResult:
    """The result of one trial.

    Attributes:
        status: How the trial ended.
        reason: Why it stopped or failed. Empty for a finished trial.
        metadata: Its epochs, image counts and stage log.
        metrics: The `draws` and `chance` columns of `compute_age_metrics` or
            `compute_source_classifier_metrics`, indexed by `column`. Empty unless it finished.
    """

    status: TrialStatus
    reason: str = ""
    metadata: TrialMetadata = field(default_factory=lambda: TrialMetadata())
    metrics: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["draws", "chance"]))


def compute_age_metrics(rows_by_set: Mapping[str, pd.DataFrame], config: Config) -> pd.DataFrame:
    """Compute the MAE and the fairness metrics of each set, and of each source in `test`.

    Args:
        rows_by_set: The evaluation sets by name. Each has the columns `age`, `predicted_age`,
            `unit` and `source`, and the group columns.
        config: The trial's settings.

    Returns:
        One row per metric, with its SET.METRIC name in `column`, the observed value followed by
        the bootstrap samples in `draws`, and the chance level in `chance`.

    Example:
        >>> rows = pd.DataFrame({"age": [20, 30], "predicted_age": [21, 33], "unit": ["a", "b"]})
        >>> metrics = compute_age_metrics({"validation": rows}, Config(groups=[]))
        >>> metrics.at[0, "column"], float(metrics.at[0, "draws"][0])
        ('validation.mae', 2.0)
    """
    rows_by_source = {}
    if "test" in rows_by_set:
        rows_by_source = {
            str(source): rows for source, rows in rows_by_set["test"].groupby("source")
        }

    metrics_by_set: dict[str, dict[str, _MetricSamples]] = {}
    for set_name, rows in {**rows_by_set, **rows_by_source}.items():
        if set_name in rows_by_source and len(rows_by_source) == 1:
            # The only source has the same rows as `test`.
            metrics_by_set[set_name] = metrics_by_set["test"]
        elif len(rows):
            metrics_by_set[set_name] = _compute_set_metrics(rows, config)

    # As in the paper's Table 1, sources are weighted equally, regardless of their sizes.
    training_sources = set(config.curation.sources or rows_by_source)
    held_out_sources = set(rows_by_source) - training_sources
    sources_by_set = {"own_source": training_sources, "other_sources": held_out_sources}
    for set_name, sources in sources_by_set.items():
        maes = [metrics_by_set[source]["mae"] for source in rows_by_source if source in sources]
        if maes:
            metrics_by_set[set_name] = {"mae": _average_metrics(maes)}

    return _build_metric_table(
        {
            f"{set_name}.{metric_name}": metric
            for set_name, metrics in metrics_by_set.items()
            for metric_name, metric in metrics.items()
        }
    )


def compute_source_classifier_metrics(
    train_rows: pd.DataFrame, test_rows: pd.DataFrame, group_columns: Sequence[str]
) -> pd.DataFrame:
    """Compute the balanced accuracy of a source classifier, and of a label-only baseline.

    The baseline predicts the source from the age decade and the groups. Sources differ in their
    demographics, so only the network's gain over the baseline is due to image appearance.

    Args:
        train_rows: The training examples, with `source`, `age` and `group_columns`.
        test_rows: The test rows, which also have `predicted_source` and `unit`.
        group_columns: The attributes that the baseline uses.

    Returns:
        One row for each of `SOURCE_ACCURACY_COLUMNS`, in percent, in the format of
        `compute_age_metrics`.
    """

    def hash_labels(rows: pd.DataFrame) -> pd.Series:
        labels = rows[list(group_columns)].fillna("").assign(age=get_decade_indices(rows["age"]))
        return pd.util.hash_pandas_object(labels, index=False)

    likelihoods = pd.crosstab(hash_labels(train_rows), train_rows["source"], normalize="columns")
    baseline_predictions = hash_labels(test_rows).map(likelihoods.idxmax(axis=1))
    bootstrap = _create_bootstrap(test_rows.assign(predicted_age=np.nan), _BOOTSTRAP_SAMPLE_COUNT)
    source_indices, source_names = pd.factorize(test_rows["source"])
    image_counts = bootstrap.resample_sums(source_indices, len(source_names))

    def compute_balanced_accuracy(predictions: pd.Series) -> _MetricSamples:
        is_correct = (predictions == test_rows["source"]).to_numpy(float)
        correct_counts = bootstrap.resample_sums(source_indices, len(source_names), is_correct)
        recalls = correct_counts / np.maximum(image_counts, 1)
        accuracies = recalls.sum(axis=1) / (image_counts > 0).sum(axis=1)
        return {"draws": 100 * accuracies, "chance": 100 / train_rows["source"].nunique()}

    network_column, baseline_column = SOURCE_ACCURACY_COLUMNS
    return _build_metric_table(
        {
            network_column: compute_balanced_accuracy(test_rows["predicted_source"]),
            baseline_column: compute_balanced_accuracy(baseline_predictions),
        }
    )


def _compute_set_metrics(rows: pd.DataFrame, config: Config) -> dict[str, _MetricSamples]:
    """Compute the MAE, each attribute's score and gap, and the mean gap, by metric name."""
    threshold_years = config.evaluation.threshold_years
    bootstrap = _create_bootstrap(rows, _BOOTSTRAP_SAMPLE_COUNT)
    # Chance levels use as many resamples as a run does.
    chance_bootstrap = _create_bootstrap(rows, config.evaluation.resamples)

    single_group_index = np.zeros(len(rows), int)
    error_sums = bootstrap.resample_sums(single_group_index, 1, np.abs(bootstrap.signed_errors))
    maes = error_sums / bootstrap.resample_sums(single_group_index, 1)
    metrics: dict[str, _MetricSamples] = {"mae": {"draws": maes[:, 0], "chance": np.nan}}

    gaps = []
    for group_column in get_labeled_columns(rows, config.groups):
        if rows[group_column].nunique() < 2:
            continue
        samples = bootstrap_paired_fairness_metrics(
            bootstrap, group_column, [bootstrap.predicted_ages], threshold_years
        )
        attribute = compute_attribute_metrics(chance_bootstrap, rows[group_column], threshold_years)
        metrics[f"{group_column}_score"] = {
            "draws": samples["fairness_score"][:, 0],
            "chance": _get_chance_level(attribute, "fairness_score"),
        }
        metrics[f"{group_column}_gap"] = {
            "draws": samples["gap"][:, 0],
            "chance": _get_chance_level(attribute, "gap"),
        }
        if attribute["gap"] is not None:
            gaps.append(metrics[f"{group_column}_gap"])
    if gaps:
        metrics[MEAN_GAP_METRIC] = _average_metrics(gaps)
    return metrics


def _get_chance_level(attribute: Mapping[str, Any], metric_name: str) -> float:
    """Return the chance level of `metric_name`, or NaN if the metric is undefined."""
    return np.nan if attribute[metric_name] is None else attribute[f"{metric_name}_chance"]


def _create_bootstrap(rows: pd.DataFrame, sample_count: int) -> ClusterBootstrap:
    """Resample by `unit`, which links the images of one subject and their duplicates."""
    return ClusterBootstrap(rows.assign(subject=rows["unit"]), sample_count)


def _average_metrics(metrics: Sequence[_MetricSamples]) -> _MetricSamples:
    return {
        "draws": np.mean([metric["draws"] for metric in metrics], axis=0),
        "chance": np.mean([metric["chance"] for metric in metrics], axis=0),
    }


def _build_metric_table(metrics_by_column: Mapping[str, _MetricSamples]) -> pd.DataFrame:
    return pd.DataFrame(
        [{"column": column, **metric} for column, metric in metrics_by_column.items()]
    )

"""Aggregate trial results into tables: means over seeds, significance and the Pareto front."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import special

from agefair_ray.evaluation.bootstrap import CONFIDENCE_LEVEL, to_json_float
from agefair_ray.sweeps.columns import (
    MEAN_GAP_METRIC,
    get_paper_columns,
    select_default_columns,
)
from agefair_ray.sweeps.plan import SweepPlan, TableRow
from agefair_ray.sweeps.result_schema import (
    BaselineComparison,
    SweepTable,
    TableCell,
    TableRowResult,
)
from agefair_ray.sweeps.schema import TableSettings
from agefair_ray.sweeps.trial_metrics import TrialResult

VERDICT_WITHIN_NOISE = "within noise"
VERDICT_BEYOND_NOISE = "beyond noise"
VERDICT_NEEDS_MORE_SEEDS = "needs more seeds"
VALIDATION_MAE_COLUMN = "validation.mae"
VALIDATION_GAP_COLUMN = f"validation.{MEAN_GAP_METRIC}"

SamplesBySeed = dict[int, np.ndarray]
"""For each seed, a metric's observed value followed by its bootstrap samples."""


def build_sweep_tables(
    plan: SweepPlan,
    trial_results: Mapping[str, TrialResult],
    external_test_set_names: Collection[str],
) -> dict[str, SweepTable]:
    """Aggregate the trials' metrics into each table of `plan`.

    Args:
        plan: The sweep's trials and table rows.
        trial_results: The result of every trial in `plan`, by trial name.
        external_test_set_names: The sources whose MAE is among the default columns.

    Returns:
        The tables by name. In a search, the baseline is the finished row with the lowest
        validation MAE, and each row has `on_front`.
    """
    return {
        table_name: _build_table(plan, table_name, trial_results, external_test_set_names)
        for table_name in plan.tables
    }


def compare_seed_means(
    samples: SamplesBySeed, baseline_samples: SamplesBySeed, comparison_count: int
) -> BaselineComparison:
    """Test whether a metric's mean over seeds differs from the baseline's.

    The variance is that of training, estimated across seeds, plus that of the test set,
    estimated from the bootstrap samples. The degrees of freedom are Welch-Satterthwaite's.

    Args:
        samples: The row's metric.
        baseline_samples: The baseline's metric, on the same bootstrap resamples. Only seeds
            that both arguments have are used.
        comparison_count: The number of comparisons for the Bonferroni correction.

    Returns:
        The mean difference, the half-width of its confidence interval, and the verdict.

    Example:
        >>> baseline = {0: np.array([4.0, 3.9, 4.1])}
        >>> comparison = compare_seed_means({0: np.array([6.0, 6.0, 6.0])}, baseline, 1)
        >>> comparison["difference"], comparison["verdict"]
        (2.0, 'needs more seeds')
    """
    differences = np.array(
        [samples[seed] - baseline_samples[seed] for seed in samples if seed in baseline_samples]
    )
    seed_count = len(differences)
    if seed_count == 0:
        return {"difference": None, "margin": None, "verdict": None}

    mean_differences = differences.mean(axis=0)
    observed_difference = mean_differences[0]
    bootstrap_samples = mean_differences[1:][np.isfinite(mean_differences[1:])]
    training_variance = differences[:, 0].var(ddof=1) / seed_count if seed_count > 1 else 0
    test_set_variance = bootstrap_samples.var() if len(bootstrap_samples) else np.inf
    total_variance = training_variance + test_set_variance
    degrees_of_freedom = np.inf
    if training_variance:
        degrees_of_freedom = (seed_count - 1) * (total_variance / training_variance) ** 2
    quantile_level = 1 - (1 - CONFIDENCE_LEVEL) / 2 / comparison_count
    # The quantile function of Student's t, without the import time of `scipy.stats`.
    margin = special.stdtrit(degrees_of_freedom, quantile_level) * np.sqrt(total_variance)

    if abs(observed_difference) <= margin:
        verdict = VERDICT_WITHIN_NOISE
    elif seed_count > 1:
        verdict = VERDICT_BEYOND_NOISE
    else:
        verdict = VERDICT_NEEDS_MORE_SEEDS
    return {
        "difference": to_json_float(observed_difference),
        "margin": to_json_float(margin),
        "verdict": verdict,
    }


def compute_pareto_front_mask(
    maes: Sequence[float | None], gaps: Sequence[float | None], max_mae_cost_years: float
) -> np.ndarray:
    """Find the rows that no other row dominates in both MAE and gap.

    Args:
        maes: Each row's MAE in years. None excludes the row from the front.
        gaps: Each row's gap in years. None counts as infinite.
        max_mae_cost_years: The largest allowed excess over the lowest MAE. A constant predictor
            has no gap, so without this limit it would be on the front.

    Returns:
        A boolean array that is True for the rows on the Pareto front.

    Example:
        >>> compute_pareto_front_mask([4.0, 4.5, 4.6], [2.0, 1.0, 1.5], 1.0).tolist()
        [True, True, False]
    """
    mae = np.nan_to_num(np.array(maes, float), nan=np.inf)
    gap = np.nan_to_num(np.array(gaps, float), nan=np.inf)
    # Element [i, j] compares row j with row i.
    is_no_worse = (mae <= mae[:, None]) & (gap <= gap[:, None])
    is_better = (mae < mae[:, None]) | (gap < gap[:, None])
    is_dominated = (is_no_worse & is_better).any(axis=1)
    is_accurate = np.isfinite(mae) & (mae <= mae.min() + max_mae_cost_years)
    return np.asarray(~is_dominated & is_accurate)


def _build_table(
    plan: SweepPlan,
    table_name: str,
    trial_results: Mapping[str, TrialResult],
    external_test_set_names: Collection[str],
) -> SweepTable:
    settings = plan.tables[table_name]
    rows = plan.rows_by_table[table_name]
    search = plan.config.sweep.search

    columns = _select_columns(settings, rows, trial_results, external_test_set_names)
    if search:
        columns = [VALIDATION_MAE_COLUMN, VALIDATION_GAP_COLUMN, *columns]
    columns = list(dict.fromkeys(columns))
    samples_by_row = [
        {column: _collect_samples(row, column, trial_results) for column in columns} for row in rows
    ]
    row_results = [
        _summarize_row(row, samples_by_column, settings, trial_results)
        for row, samples_by_column in zip(rows, samples_by_row, strict=True)
    ]

    if search:
        maes = _get_finished_means(row_results, VALIDATION_MAE_COLUMN)
        gaps = _get_finished_means(row_results, VALIDATION_GAP_COLUMN)
        baseline_index = int(np.argmin([np.inf if mae is None else mae for mae in maes]))
        front_mask = compute_pareto_front_mask(maes, gaps, search.max_mae_cost_years)
        for row_result, is_on_front in zip(row_results, front_mask, strict=True):
            row_result["on_front"] = bool(is_on_front)
    elif settings.baseline:
        baseline_index = [row.name for row in rows].index(settings.baseline)
    else:
        baseline_index = 0
    _compare_with_baseline(row_results, samples_by_row, baseline_index)

    return {
        "title": settings.title or table_name,
        "note": settings.note,
        "columns": columns,
        "baseline": rows[baseline_index].name,
        "rows": row_results,
    }


def _select_columns(
    settings: TableSettings,
    rows: Sequence[TableRow],
    trial_results: Mapping[str, TrialResult],
    external_test_set_names: Collection[str],
) -> list[str]:
    """Return the configured or default columns, then those that have a published value."""
    measured_columns = dict.fromkeys(
        column
        for row in rows
        for trial_name in row.trial_names
        for column in trial_results[trial_name].metrics.index
    )
    columns = settings.columns or select_default_columns(measured_columns, external_test_set_names)
    return [*columns, *get_paper_columns(settings)]


def _collect_samples(
    row: TableRow, column: str, trial_results: Mapping[str, TrialResult]
) -> SamplesBySeed:
    """Average the metric `column` over each seed's trials.

    A seed is skipped unless all of its trials have the metric, because a mean over a subset
    would estimate a different quantity.
    """
    samples_by_seed = {}
    for seed, trial_names in row.trial_names_by_seed.items():
        metric_tables = [trial_results[trial_name].metrics for trial_name in trial_names]
        if all(column in metrics.index for metrics in metric_tables):
            samples = np.mean([metrics.at[column, "draws"] for metrics in metric_tables], axis=0)
            if np.isfinite(samples[0]):
                samples_by_seed[seed] = samples
    return samples_by_seed


def _summarize_row(
    row: TableRow,
    samples_by_column: Mapping[str, SamplesBySeed],
    settings: TableSettings,
    trial_results: Mapping[str, TrialResult],
) -> TableRowResult:
    paper_values = settings.paper.get(row.name, {})
    statuses = {trial_results[trial_name].status for trial_name in row.trial_names}
    return {
        "name": row.name,
        "labels": row.axis_labels,
        "trials": next(iter(row.trial_names_by_seed.values())),
        "status": " and ".join(sorted(statuses)),
        "cells": {
            column: _summarize_cell(row, column, samples, paper_values.get(column), trial_results)
            for column, samples in samples_by_column.items()
        },
    }


def _summarize_cell(
    row: TableRow,
    column: str,
    samples_by_seed: SamplesBySeed,
    paper_value: float | None,
    trial_results: Mapping[str, TrialResult],
) -> TableCell:
    """Aggregate one metric over seeds. `_compare_with_baseline` fills in the comparison keys."""
    seed_count = len(samples_by_seed)
    observed_values = np.array([samples[0] for samples in samples_by_seed.values()])
    chance_levels = [
        trial_results[trial_name].metrics.at[column, "chance"]
        for seed in samples_by_seed
        for trial_name in row.trial_names_by_seed[seed]
    ]
    return {
        "mean": to_json_float(observed_values.mean()) if seed_count else None,
        "sd": to_json_float(observed_values.std(ddof=1)) if seed_count > 1 else None,
        "seeds": seed_count,
        "chance": to_json_float(np.mean(chance_levels)) if seed_count else None,
        "paper": paper_value,
        "difference": None,
        "margin": None,
        "verdict": None,
    }


def _get_finished_means(row_results: Sequence[TableRowResult], column: str) -> list[float | None]:
    """Return each row's mean of `column`, or None unless all of the row's trials finished.

    If ASHA stopped some seeds of a row, the mean of the others has survivorship bias.
    """
    return [
        row_result["cells"][column]["mean"] if row_result["status"] == "finished" else None
        for row_result in row_results
    ]


def _compare_with_baseline(
    row_results: Sequence[TableRowResult],
    samples_by_row: Sequence[Mapping[str, SamplesBySeed]],
    baseline_index: int,
) -> None:
    """Set `difference`, `margin` and `verdict` in the cells of every row but the baseline."""
    comparison_count = len(row_results) - 1
    for row_index, row_result in enumerate(row_results):
        if row_index == baseline_index:
            continue
        for column, cell in row_result["cells"].items():
            comparison = compare_seed_means(
                samples_by_row[row_index][column],
                samples_by_row[baseline_index][column],
                comparison_count,
            )
            cell["difference"] = comparison["difference"]
            cell["margin"] = comparison["margin"]
            cell["verdict"] = comparison["verdict"]

"""Assemble a sweep's `metrics.json` from its trial results."""

from collections.abc import Mapping, Sequence
from typing import cast

from agefair_ray.evaluation.bootstrap import to_json_float
from agefair_ray.storage.stage_timing import StageTiming
from agefair_ray.sweeps.aggregation import build_sweep_tables
from agefair_ray.sweeps.plan import SweepPlan, Trial
from agefair_ray.sweeps.result_schema import (
    StageCounts,
    SweepDataSummary,
    SweepMetrics,
    TrialSummary,
)
from agefair_ray.sweeps.trial_metrics import TrialResult

FORMAT_VERSION = 1


def compute_sweep_metrics(
    plan: SweepPlan,
    trial_results: Mapping[str, TrialResult],
    data_summary: SweepDataSummary,
    stage_log: Sequence[StageTiming],
) -> SweepMetrics:
    """Aggregate the trial results of a sweep.

    Args:
        plan: The sweep's trials and table rows.
        trial_results: The result of every trial in `plan`, by trial name.
        data_summary: The sources and image counts.
        stage_log: Every stage that this invocation requested.

    Returns:
        The contents of `metrics.json`.
    """
    return {
        "format_version": FORMAT_VERSION,
        "synthetic": plan.config.synthetic,
        "seeds": plan.seeds,
        "data": data_summary,
        "tables": build_sweep_tables(plan, trial_results, data_summary["test_sets"]),
        "trials": {
            trial_name: _summarize_trial(plan.trials[trial_name], result)
            for trial_name, result in trial_results.items()
        },
        "failed": [
            trial_name for trial_name, result in trial_results.items() if result.status == "failed"
        ],
        "stages": _count_stages(stage_log),
    }


def _summarize_trial(trial: Trial, result: TrialResult) -> TrialSummary:
    metadata = {key: value for key, value in result.metadata.items() if key != "stages"}
    observed_metrics = {
        column: to_json_float(samples[0]) for column, samples in result.metrics["draws"].items()
    }
    summary = {
        "status": result.status,
        "reason": result.reason,
        "seed": trial.config.seed,
        "settings": trial.overrides,
        **metadata,
        "figures": observed_metrics,
    }
    return cast(TrialSummary, summary)


def _count_stages(stage_log: Sequence[StageTiming]) -> dict[str, StageCounts]:
    counts_by_kind: dict[str, StageCounts] = {}
    for timing in stage_log:
        counts = counts_by_kind.setdefault(timing["kind"], {"executed": 0, "reused": 0})
        if timing["reused"]:
            counts["reused"] += 1
        else:
            counts["executed"] += 1
    return counts_by_kind

"""Test a sweep's plan, validation and aggregation, without running any trial."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError, sweep
from agefair_ray.config.loader import serialize_config
from agefair_ray.config.presets import resolve_for_all_devices
from agefair_ray.config.schema import Config
from agefair_ray.data.curation.strategies import apply_curation_strategy
from agefair_ray.data.external_test_sets import mark_external_overlap
from agefair_ray.reporting.sweep_report import write_sweep_results
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.sweeps.aggregation import (
    VALIDATION_GAP_COLUMN,
    VALIDATION_MAE_COLUMN,
    VERDICT_BEYOND_NOISE,
    VERDICT_NEEDS_MORE_SEEDS,
    VERDICT_WITHIN_NOISE,
    build_sweep_tables,
    compare_seed_means,
    compute_pareto_front_mask,
)
from agefair_ray.sweeps.scheduling import compute_data_key, find_shared_stages
from agefair_ray.sweeps.trial_metrics import TrialResult, compute_age_metrics
from agefair_ray.workflows.sweep_inputs import load_sweep_plan
from benchmarks.simulators.datasets import write_synthetic_datasets
from tests.helpers.builders import make_random_fingerprints

SWEEP_CONFIG_DIRECTORY = Path(__file__).parents[3] / "configs" / "sweeps"


def load_plan_from_yaml(directory, yaml_text, *overrides):
    config_path = directory / "sweep.yaml"
    config_path.write_text(f"data: [faces]\n{yaml_text}")
    return load_sweep_plan(config_path, overrides, {})


def get_search_trials(trial_count):
    """Return the dry run's trials for `search.yaml`."""
    overrides = [f"sweep.search.trials={trial_count}"]
    config_path = SWEEP_CONFIG_DIRECTORY / "search.yaml"
    return sweep(config_path, data="faces", overrides=overrides, dry_run=True)["trials"]


def simulate_samples(rng, true_mean, seed_count=3):
    """Return a metric with training noise per seed, and test set noise that the seeds share."""
    test_set_noise = rng.normal(0, 0.05) + np.append(0, rng.normal(0, 0.05, 200))
    return {seed: true_mean + rng.normal(0, 0.1) + test_set_noise for seed in range(seed_count)}


def make_finished_result(values_by_column, chance_levels=np.nan):
    """Return a result whose bootstrap samples all equal the observed values."""
    samples = [np.full(9, value) for value in values_by_column.values()]
    metrics = pd.DataFrame({"draws": samples, "chance": chance_levels}, list(values_by_column))
    return TrialResult("finished", metrics=metrics)


@pytest.mark.parametrize(
    ("config_name", "expected_trial_count"),
    [
        ("pretrain_imdb_wiki", 4),
        ("models_24", 24),
        ("filters", 20),
        ("policies", 16),
        ("source_check", 2),
        ("utkface", 8),
        ("true_ages", 10),
    ],
)
def test_dry_run_lists_trials_and_missing_inputs_without_writing(
    config_name, expected_trial_count, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config_path = SWEEP_CONFIG_DIRECTORY / f"{config_name}.yaml"
    summary = sweep(config_path, overrides=["sweep.seeds=[0]"], dry_run=True)
    assert len(summary["trials"]) == expected_trial_count
    assert summary["missing"][0].startswith(f"{tmp_path}/data/")
    assert not list(tmp_path.iterdir())


def test_true_ages_sweep_trains_on_a_source_without_ethnicity_labels():
    ethnicities = pd.Series(["white", "black", "asian", None] * 5, dtype="str")
    sources = ["UTKFace", "APPA-REAL", "UTKFace", "All-Age-Faces"] * 5
    rows = pd.DataFrame({"ethnicity": ethnicities, "source": sources, "age": 30.0})
    rows["face_id"] = rows.index.astype("str")
    plan = load_sweep_plan(SWEEP_CONFIG_DIRECTORY / "true_ages.yaml", [], {})
    for trial in plan.trials.values():
        selected_rows = apply_curation_strategy(rows, trial.config).selected_rows
        assert set(selected_rows["source"]) == set(trial.config.curation.sources or sources)


def test_head_corrections_with_one_holdout_share_their_training(tmp_path):
    axis = """{Baseline: {models: all_data}, Default: {}, Strong: {fairness.gap_weight: 1},
               Retrained: {fairness.correction: training}, Larger: {fairness.holdout: 0.3}}"""
    plan = load_plan_from_yaml(tmp_path, f"sweep: {{grid: {{Model: {axis}}}}}")
    model_stages = [
        stage
        for stage in find_shared_stages(list(plan.trials.values()))
        if stage["stage"] not in ("preprocessing", "splitting")
    ]
    assert model_stages == [
        {"stage": "training", "trials": ["Default", "Strong"]},
        {"stage": "embedding", "trials": ["Default", "Strong"]},
        {"stage": "refit", "trials": ["Default", "Strong"]},
    ]


def test_unset_margin_and_zero_margin_are_separate_trials(tmp_path):
    axis = "{Automatic: {}, Tight: {faces.margin: 0}}"
    plan = load_plan_from_yaml(tmp_path, f"sweep: {{grid: {{Margin: {axis}}}}}")
    assert len({compute_data_key(trial.config) for trial in plan.trials.values()}) == 2


def test_filter_settings_share_training_and_scoring():
    config_path = SWEEP_CONFIG_DIRECTORY / "filters.yaml"
    summary = sweep(config_path, overrides=["sweep.seeds=0"], dry_run=True)
    stage_counts = Counter(
        (stage["stage"], len(stage["trials"])) for stage in summary["shared_stages"]
    )
    assert stage_counts["training", 5] == 4
    assert stage_counts["scoring", 4] == 4
    assert stage_counts["preprocessing", 20] == 1


def test_saved_config_reproduces_trials(tmp_path):
    plan = load_plan_from_yaml(
        tmp_path, "sweep: {grid: {training.backbone: [resnet18, vit_tiny_patch16_224]}}"
    )
    output_directory = OutputDirectory(str(tmp_path / "out"), "sweep")
    output_directory.write_initial_config(serialize_config(plan.config, include_defaults=False))
    reloaded_plan = load_sweep_plan(tmp_path / "out" / "config.yaml", [], {})
    for trial_name, trial in plan.trials.items():
        actual = resolve_for_all_devices(reloaded_plan.trials[trial_name].config)
        assert actual == resolve_for_all_devices(trial.config)


def test_all_seeds_use_same_split_seed():
    plan = load_sweep_plan(SWEEP_CONFIG_DIRECTORY / "utkface.yaml", [], {})
    seeds = {(trial.config.seed, trial.config.split_seed) for trial in plan.trials.values()}
    assert seeds == {(0, 0), (1, 0), (2, 0)}


def test_increasing_search_trial_count_preserves_earlier_trials():
    assert get_search_trials(5) == get_search_trials(40)[:5]


def test_search_samples_span_parameter_range():
    trials = get_search_trials(40)
    learning_rates = [trial["settings"]["training.learning_rate"] for trial in trials]
    assert 2e-4 <= min(learning_rates) < 5e-4
    assert 2e-3 < max(learning_rates) <= 5e-3


@pytest.mark.parametrize(
    ("yaml_text", "expected_message"),
    [
        ("seed: 1", "no `sweep` section"),
        ("sweep: {seeds: [1]}", "exactly one of"),
        ("sweep: {grid: {training.epoch: [1]}}", "Did you mean training.epochs"),
        ("sweep: {grid: {seed: [1, 2]}}", "Use sweep.seeds"),
        ("sweep: {gird: {seed: [1]}}", "Did you mean sweep.grid"),
        ("sweep: {grid: {training.epochs: []}}", "sweep.grid"),
        ("sweep: {tables: {../up: {}}}", "sweep.tables"),
        ("sweep: {tables: {t: {baseline: Other}}}", "no row 'Other'"),
        ("sweep: {search: {space: {training.learning_rate: {low: 2, high: 1}}}}", "below high"),
        (f"sweep: {{grid: {{a: {[*range(50)]}, b: {[*range(50)]}}}}}", "2,000 trials"),
        ("extends: sweep.yaml", "extends itself"),
    ],
)
def test_invalid_sweep_config_raises_user_error(tmp_path, yaml_text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        load_plan_from_yaml(tmp_path, yaml_text)


def test_trials_equal_only_on_cpu_are_not_merged(tmp_path):
    plan = load_plan_from_yaml(
        tmp_path, "sweep: {grid: {Size: {Preset: {}, Small: {training.input_size: 128}}}}"
    )
    assert list(plan.trials) == ["Preset", "Small"]


def test_overriding_grid_axis_raises_user_error(tmp_path):
    yaml_text = "sweep: {grid: {training.epochs: [1, 2]}}"
    with pytest.raises(UserError, match="cannot be overridden"):
        load_plan_from_yaml(tmp_path, yaml_text, "training.epochs=3")


@pytest.mark.parametrize(
    ("table_yaml", "expected_message"),
    [
        ("{columns: [test.age_gap]}", "cannot have a column 'test.age_gap'"),
        ("{grid: {curation.sources: [b], models: curated}}", "no source 'b'"),
        ("{grid: {curation.strategy: [random]}}", "Add models=curated"),
        ("{grid: {fairness.prior_weight: [0, 1], models: curated}}", "Add models=fair"),
        ("{predict: source}", "two sources"),
    ],
)
def test_invalid_table_is_rejected_before_output_is_written(tmp_path, table_yaml, expected_message):
    config_path = tmp_path / "sweep.yaml"
    config_path.write_text(f"aligned: true\nsweep: {{tables: {{t: {table_yaml}}}}}")
    sources = write_synthetic_datasets(tmp_path, {"a": 50})
    with pytest.raises(UserError, match=expected_message):
        sweep(config_path, data=sources, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_seed_comparison_false_positive_rate():
    rng = np.random.default_rng(0)
    repetition_count = 1000
    verdict_counts = Counter(
        compare_seed_means(simulate_samples(rng, 0), simulate_samples(rng, 0), 1)["verdict"]
        for _ in range(repetition_count)
    )
    assert 0.01 < verdict_counts[VERDICT_BEYOND_NOISE] / repetition_count < 0.07


@pytest.mark.parametrize(
    ("seed_count", "expected_verdict"), [(3, VERDICT_BEYOND_NOISE), (1, VERDICT_NEEDS_MORE_SEEDS)]
)
def test_large_difference_is_significant_only_with_multiple_seeds(seed_count, expected_verdict):
    rng = np.random.default_rng(0)
    samples = simulate_samples(rng, true_mean=2, seed_count=seed_count)
    baseline_samples = simulate_samples(rng, true_mean=0)
    assert compare_seed_means(samples, baseline_samples, 1)["verdict"] == expected_verdict


def test_row_averages_models_then_seeds_and_skips_seed_with_failed_trial(tmp_path):
    table_yaml = "{grid: {training.epochs: [1, 2]}, mean_over: {training.batch_size: [8, 16]}}"
    plan = load_plan_from_yaml(
        tmp_path, f"sweep: {{seeds: [0, 1, 2], tables: {{t: {table_yaml}}}}}"
    )
    trial_results = {
        trial_name: make_finished_result(
            {VALIDATION_MAE_COLUMN: trial.config.training.batch_size + trial.config.seed}
        )
        for trial_name, trial in plan.trials.items()
    }
    trial_results["2-8-seed2"] = TrialResult("failed")

    rows = build_sweep_tables(plan, trial_results, [])["t"]["rows"]

    complete_cell, partial_cell = (row["cells"][VALIDATION_MAE_COLUMN] for row in rows)
    assert (complete_cell["mean"], complete_cell["sd"], complete_cell["seeds"]) == (13, 1, 3)
    assert (partial_cell["mean"], partial_cell["seeds"]) == (12.5, 2)
    assert partial_cell["verdict"] == VERDICT_WITHIN_NOISE


def test_pareto_front_excludes_dominated_and_high_mae_trials():
    maes = [4.0, 4.5, 4.6, 15.0, None]
    gaps = [2.0, 1.0, 1.5, 0.0, None]
    front_mask = compute_pareto_front_mask(maes, gaps, max_mae_cost_years=1)
    assert front_mask.tolist() == [True, True, False, False, False]


def test_search_pareto_front_excludes_rows_with_stopped_seeds(tmp_path):
    space = "{training.learning_rate: {low: 0.001, high: 0.01}}"
    plan = load_plan_from_yaml(
        tmp_path, f"sweep: {{seeds: [0, 1], search: {{trials: 4, space: {space}}}}}"
    )
    maes_and_gaps = [(5.0, 2.0), (5.4, 1.0), (5.5, 1.5), (4.0, 0.5)]
    trial_results = {
        trial_name: make_finished_result(
            {VALIDATION_MAE_COLUMN: mae, VALIDATION_GAP_COLUMN: gap}, chance_levels=[np.nan, 0.6]
        )
        for row, (mae, gap) in zip(plan.rows_by_table["search"], maes_and_gaps, strict=True)
        for trial_name in row.trial_names
    }
    trial_results["4-seed1"] = TrialResult("stopped")
    data_summary = {
        "sources": [],
        "images": {"train": 0, "validation": 0, "test": 0},
        "test_sets": {},
        "groups_too_small_to_compare": {},
    }
    output_directory = OutputDirectory(str(tmp_path / "out"), "sweep")

    write_sweep_results(plan, trial_results, data_summary, [], {}, output_directory)

    table = pd.read_csv(tmp_path / "out/tables/search.csv")
    assert table["on_front"].tolist() == [True, True, False, False]
    assert "data:image/svg" in (tmp_path / "out/report.html").read_text()


def test_other_sources_mae_weights_sources_equally():
    rows = pd.DataFrame({"source": ["a"] * 10 + ["b"] * 30 + ["c"] * 10, "age": 30.0})
    rows["predicted_age"] = 30 + rows["source"].map({"a": 1, "b": 2, "c": -6})
    rows["unit"] = rows["face_id"] = rows.index.astype(str)
    config = Config(groups=[], curation={"sources": "a"})
    metrics = compute_age_metrics({"test": rows}, config).set_index("column")
    observed_values = metrics["draws"].str[0]
    assert observed_values["test.mae"] == 2.6
    assert observed_values["own_source.mae"] == 1
    assert observed_values["other_sources.mae"] == 4


def test_external_overlap_matches_subject_names_but_not_numeric_ids(monkeypatch):
    monkeypatch.setattr("agefair_ray.data.duplicates.read_fingerprints", make_random_fingerprints)
    rows = pd.DataFrame(
        {
            "subject": ["ada", "001", "ada", "001"],
            "outside": [False, False, True, True],
            "source": ["a", "a", "b", "b"],
            "face_id": ["w", "x", "y", "z"],
            "shard": "unused",
            "path": "",
            "age": 30.0,
            "status": "ok",
            "published_split": None,
        }
    )
    assert mark_external_overlap(rows, Config())["status"].tolist() == ["subject_in_pool", "ok"]

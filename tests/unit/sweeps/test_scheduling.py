from pathlib import Path

import pytest

from agefair_ray.config.presets import apply_preset
from agefair_ray.config.schema import Config
from agefair_ray.sweeps.plan import Trial
from agefair_ray.sweeps.scheduling import TrialQueue, compute_stage_keys
from agefair_ray.workflows.sweep_inputs import load_sweep_plan

SWEEP_DIRECTORY = Path(__file__).parents[3] / "configs" / "sweeps"


def get_stage_keys(config, *, has_comparable_groups=True):
    trial = Trial("trial", config, {}, False)
    resolved_configs = [apply_preset(config, on_gpu=False)]
    return compute_stage_keys(trial, resolved_configs, has_comparable_groups=has_comparable_groups)


def test_queue_defers_trials_whose_stages_are_being_computed():
    plan = load_sweep_plan(SWEEP_DIRECTORY / "filters.yaml", ["training.backbone=resnet18"], {})
    stage_keys = {name: set(get_stage_keys(trial.config)) for name, trial in plan.trials.items()}
    queue = TrialQueue(stage_keys, max_concurrency=16)
    first_trials = list(iter(queue.start_next_trial, None))
    assert first_trials == [f"0.00-1.00-seed{seed}" for seed in range(3)]
    queue.complete_trial(first_trials[0], is_finished=False)
    assert list(iter(queue.start_next_trial, None)) == ["0.05-1.00-seed0"]
    queue.complete_trial(first_trials[1], is_finished=True)
    assert len(list(iter(queue.start_next_trial, None))) == 4


@pytest.mark.parametrize("correction", ["head", "training"])
def test_fair_without_comparable_groups_is_the_baseline_training(correction):
    config = Config(models="fair", fairness={"correction": correction})
    expected = get_stage_keys(Config(models="all_data"))
    assert get_stage_keys(config, has_comparable_groups=False) == expected
    assert get_stage_keys(config) != expected


def test_worker_count_does_not_change_stage_keys():
    assert get_stage_keys(Config(resources={"train_workers": 2})) == get_stage_keys(Config())


@pytest.mark.parametrize(
    ("overrides", "expected_labels"),
    [
        ({"augmentation": {"kept_per_face": 0.5}}, ["training", "Gaussians", "scoring"]),
        ({"augmentation": {"policy": "simclr"}}, ["training", "Gaussians"]),
        ({"ood": {"top_classes": 5}}, ["training"]),
        ({"curation": {"strategy": "random"}}, []),
        ({"training": {"start_from": "model"}}, []),
        ({"seed": 1}, []),
    ],
)
def test_a_setting_invalidates_only_its_stage_and_later_ones(overrides, expected_labels):
    default_keys = get_stage_keys(Config(models="augmented"))
    keys = get_stage_keys(Config(models="augmented", **overrides))
    assert [label for key, label in keys.items() if key in default_keys] == expected_labels

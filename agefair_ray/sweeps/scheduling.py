"""Find the stages that trials share, and order trials so that each stage is computed once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any

from agefair_ray.config.presets import get_margin_origin, resolve_for_all_devices
from agefair_ray.config.schema import Config
from agefair_ray.config.stage_graph import (
    SOURCE_CLASSIFIER,
    ModelStage,
    StageKind,
    build_stage_graph,
    get_stage_settings,
    sort_stages,
)
from agefair_ray.storage import filesystem
from agefair_ray.sweeps.plan import Trial
from agefair_ray.sweeps.result_schema import SharedStage

_IMAGE_SECTIONS = {"data", "aligned", "faces"}
_LABEL_SECTIONS = {"split", "groups", "vocabulary"}
_EXPENSIVE_STAGE_LABELS: dict[StageKind, str] = {
    "training": "training",
    "holdout_training": "training",
    "constrained_training": "training",
    "source_classification": "training",
    "retraining": "retraining",
    "embedding": "embedding",
    "head_refit": "refit",
    "head_correction": "correction",
    "ood_fitting": "Gaussians",
    "scoring": "scoring",
}


def compute_data_key(config: Config) -> str:
    """Return a hash that is equal for configs with the same faces, labels and splits.

    Example:
        >>> compute_data_key(Config()) == compute_data_key(Config(training={"epochs": 7}))
        True
    """
    sections = _IMAGE_SECTIONS | _LABEL_SECTIONS
    return _hash_sections(config, sections, config.label_columns, get_margin_origin(config))


def compute_stage_keys(
    trial: Trial, resolved_configs: Sequence[Config], *, has_comparable_groups: bool
) -> dict[str, str]:
    """Identify the expensive stages of a trial, without running any.

    Args:
        trial: The trial.
        resolved_configs: The trial's settings with the preset of each device that it may run on.
        has_comparable_groups: Whether some attribute has two groups in the training data.

    Returns:
        A label for each stage, under a key that is equal for trials that share the stage.
    """
    config = resolved_configs[0]
    graph = build_stage_graph(config, has_comparable_groups=has_comparable_groups)
    model_name = SOURCE_CLASSIFIER if trial.is_source_classifier else config.trained_models[-1]
    data_key = compute_data_key(trial.config)
    keys: dict[ModelStage, str] = {}
    for stage in sort_stages([graph[model_name]]):
        settings = [get_stage_settings(stage.kind, resolved) for resolved in resolved_configs]
        dependency_keys = [keys[dependency] for dependency in stage.dependencies]
        keys[stage] = filesystem.compute_settings_hash(
            stage.kind, settings, dependency_keys, data_key
        )
    return {
        key: _EXPENSIVE_STAGE_LABELS[stage.kind]
        for stage, key in keys.items()
        if stage.kind in _EXPENSIVE_STAGE_LABELS
    }


def find_shared_stages(trials: Sequence[Trial]) -> list[SharedStage]:
    """Return each stage that more than one of `trials` needs, with those trials' names.

    It reads no data, so it assumes that each attribute in `groups` has two groups or more.
    """
    trial_names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for trial in trials:
        config = trial.config
        labels_by_key = {
            _hash_sections(config, _IMAGE_SECTIONS): "preprocessing",
            compute_data_key(config): "splitting",
            **compute_stage_keys(
                trial, resolve_for_all_devices(config), has_comparable_groups=bool(config.groups)
            ),
        }
        for key, label in labels_by_key.items():
            trial_names[key, label].append(trial.name)
    return [
        {"stage": label, "trials": names}
        for (_, label), names in trial_names.items()
        if len(names) > 1
    ]


class TrialQueue:
    """Starts a trial only when no running trial is computing one of its stages.

    Args:
        stage_keys: The keys of each trial's stages, by trial name.
        max_concurrency: The most trials that run at the same time.

    Example:
        >>> queue = TrialQueue({"a": {"train"}, "b": {"train", "correct"}}, max_concurrency=2)
        >>> queue.start_next_trial(), queue.start_next_trial()
        ('b', None)
        >>> queue.complete_trial("b", is_finished=True)
        >>> queue.start_next_trial()
        'a'
    """

    def __init__(self, stage_keys: Mapping[str, Set[str]], max_concurrency: int) -> None:
        # Trials with the most stages start first, since they compute what the others wait for.
        self._pending_trials = dict(sorted(stage_keys.items(), key=lambda item: -len(item[1])))
        self._running_trials: dict[str, Set[str]] = {}
        self._completed_stages: set[str] = set()
        self._max_concurrency = max_concurrency

    def start_next_trial(self) -> str | None:
        """Mark a trial as running and return its name, or return `None` if none can start."""
        if len(self._running_trials) >= self._max_concurrency:
            return None
        running_stages = set().union(*self._running_trials.values()) - self._completed_stages
        for trial_name, stage_keys in self._pending_trials.items():
            if stage_keys.isdisjoint(running_stages):
                self._running_trials[trial_name] = self._pending_trials.pop(trial_name)
                return trial_name
        return None

    def complete_trial(self, trial_name: str, *, is_finished: bool) -> None:
        """Mark a trial as ended. Its stages count as cached only if `is_finished`."""
        stage_keys = self._running_trials.pop(trial_name)
        if is_finished:
            self._completed_stages |= stage_keys


def _hash_sections(config: Config, sections: set[str], *other_values: Any) -> str:
    settings = config.model_dump(mode="json", include=sections)
    return filesystem.compute_settings_hash(settings, *other_values)

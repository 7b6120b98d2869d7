"""Load a sweep's plan, and validate its data before Ray or torch is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

from agefair_ray.config.loader import parse_settings, read_settings
from agefair_ray.config.presets import apply_preset
from agefair_ray.config.schema import Config, DataSource
from agefair_ray.config.validation import resolve_config_paths, resolve_source_paths
from agefair_ray.data.manifest import format_status_counts, select_rows_with_exact_age
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.sweeps.columns import validate_table_columns
from agefair_ray.sweeps.plan import SweepPlan
from agefair_ray.sweeps.result_schema import SweepPlanSummary
from agefair_ray.sweeps.scheduling import compute_data_key, find_shared_stages
from agefair_ray.sweeps.schema import SweepConfig
from agefair_ray.workflows.alignment_defaults import resolve_margin
from agefair_ray.workflows.preflight import (
    append_test_sets,
    check_configured_labels,
    load_detector_weights,
    load_manifest,
)


@dataclass(frozen=True)
class SweepInputs:
    """The scanned data of all trials with one data key.

    Attributes:
        config: The settings of the first such trial, with its margin resolved.
        manifest: The training sources and the external test sets, which `outside` marks.
        detector_weights: The face detector, or `None` if every source is aligned.
    """

    config: Config
    manifest: pd.DataFrame
    detector_weights: bytes | None


def load_sweep_plan(
    config_path: filesystem.PathOrUri,
    overrides: Sequence[str],
    explicit_settings: Mapping[str, Any],
) -> SweepPlan:
    """Read a sweep's config, and expand it into trials.

    The sources of `test_data` are moved to `sweep.test_sets`.

    Args:
        config_path: A YAML file with a `sweep` section.
        overrides: `KEY=VALUE` strings.
        explicit_settings: Top-level settings that replace the file's, such as `data` and `out`.

    Raises:
        UserError: If the config has no `sweep` section or an invalid setting.
    """
    settings = read_settings(config_path, overrides, explicit_settings)
    if "sweep" not in settings:
        raise UserError(f"{config_path} has no `sweep` section. See docs/sweeps.md.")
    settings["out"] = settings.get("out") or f"runs/{PurePath(config_path).stem}"
    config = resolve_config_paths(parse_settings(SweepConfig, settings))
    test_sets = [resolve_source_paths(source, config) for source in config.sweep.test_sets]
    test_sets += [source for source in config.test_data if source not in test_sets]
    sweep_settings = config.sweep.model_copy(update={"test_sets": test_sets})
    overridden_keys = [override.partition("=")[0].strip() for override in overrides]
    return SweepPlan(
        config.model_copy(update={"sweep": sweep_settings, "test_data": []}),
        [*explicit_settings, *overridden_keys],
    )


def describe_sweep_plan(plan: SweepPlan) -> SweepPlanSummary:
    """Return what `--dry-run` lists: the trials, their shared stages and the missing inputs."""
    trials = list(plan.trials.values())
    return {
        "trials": [{"name": trial.name, "settings": trial.overrides} for trial in trials],
        "shared_stages": find_shared_stages(trials),
        "missing": find_missing_inputs(plan),
    }


def find_missing_inputs(plan: SweepPlan) -> list[str]:
    """Return the datasets, annotations and initial models of `plan` that do not exist."""
    configs = [trial.config for trial in plan.trials.values()]
    sources = [source for config in configs for source in config.data]
    sources += plan.config.sweep.test_sets
    paths = [path for source in sources for path in (source.path, source.annotations)]
    paths += [apply_preset(config, on_gpu=False).initial_model_path for config in configs]
    return [
        path
        for path in dict.fromkeys(paths)
        if path and not (filesystem.is_file(path) or filesystem.is_directory(path))
    ]


def load_sweep_inputs(plan: SweepPlan) -> dict[str, SweepInputs]:
    """Scan and validate the data of every trial.

    Returns:
        The inputs, by `compute_data_key`.

    Raises:
        UserError: If an input is missing, or a trial or table names a label that the data lacks.
    """
    if missing_paths := find_missing_inputs(plan):
        raise UserError(
            f"There is no {', '.join(missing_paths)}. Set `data`, `sweep.test_sets` and "
            "`training.start_from` to what you have."
        )
    settings = plan.config.sweep
    inputs_by_key: dict[str, SweepInputs] = {}
    for trial in plan.trials.values():
        key = compute_data_key(trial.config)
        if key not in inputs_by_key:
            test_sets = [] if settings.search else settings.test_sets
            inputs_by_key[key] = _scan_inputs(trial.config, test_sets)
        training_rows = inputs_by_key[key].manifest.query("not outside")
        check_configured_labels(training_rows, trial.config)
        if trial.is_source_classifier and _count_sources(training_rows) < 2:
            raise UserError("A table that predicts the source needs two sources or more in `data`.")
    source_names, group_columns = set(), set()
    for inputs in inputs_by_key.values():
        source_names.update(inputs.manifest["source"].unique())
        group_columns.update(inputs.config.groups)
    for table_name, table in plan.tables.items():
        validate_table_columns(table_name, table, source_names, group_columns)
    return inputs_by_key


def check_exact_ages(external_rows: pd.DataFrame) -> None:
    """Raise `UserError` if a source in `external_rows` has no valid row with an exact age."""
    for source_name, rows in external_rows.groupby("source", sort=False):
        if select_rows_with_exact_age(rows).empty:
            raise UserError(
                f"The test set {source_name} has no image with an exact age, which a sweep's "
                f"tables need. Its rows are: {format_status_counts(rows)}."
            )


def _count_sources(rows: pd.DataFrame) -> int:
    return select_rows_with_exact_age(rows)["source"].nunique()


def _scan_inputs(config: Config, test_sets: Sequence[DataSource]) -> SweepInputs:
    manifest = append_test_sets(load_manifest(config), config, test_sets, "sweep.test_sets")
    check_exact_ages(manifest[manifest["outside"]])
    detector_weights = load_detector_weights(config, test_sets)
    config = resolve_margin(config, manifest, detector_weights)
    return SweepInputs(config, manifest, detector_weights)

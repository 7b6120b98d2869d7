"""Expand a sweep's config into its distinct trials and the table rows that they fill."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from agefair_ray.config.loader import apply_overrides, flatten_settings, parse_settings
from agefair_ray.config.presets import get_margin_origin, resolve_for_all_devices
from agefair_ray.config.schema import Config, ModelName
from agefair_ray.config.validation import (
    check_model_settings,
    check_settings_used_by_models,
    resolve_config_paths,
)
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.sweeps.schema import (
    MAX_TRIALS,
    ParameterRange,
    SearchSettings,
    SweepConfig,
    TableSettings,
)

SEARCH_TABLE_NAME = "search"
_NON_SWEEPABLE_KEYS = (
    "test_data",
    "out",
    "cache",
    "seed",
    "resources.cpus",
    "resources.gpus",
    "sweep",
    "format_version",
)
_MAX_TRIAL_NAME_LENGTH = 100
# Separates the search's random stream from the others that derive from the same seed.
_SEARCH_RNG_STREAM = 4
_TOO_MANY_TRIALS_MESSAGE = f"A sweep may have {MAX_TRIALS:,} trials. Split it, or use sweep.search."


@dataclass(frozen=True)
class GridPoint:
    """One value on each of several axes.

    Attributes:
        axis_labels: The label of the selected value, by axis name.
        overrides: The settings that those values apply, by dotted key.

    Example:
        >>> point = GridPoint({"Size": "Small"}, {"training.input_size": 128})
        >>> (point + GridPoint({"Model": "Baseline"}, {"models": "all_data"})).overrides
        {'training.input_size': 128, 'models': 'all_data'}
    """

    axis_labels: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: GridPoint) -> GridPoint:
        """Merge two points. `other` takes precedence for a key that both have."""
        return GridPoint(self.axis_labels | other.axis_labels, self.overrides | other.overrides)


@dataclass(frozen=True)
class Trial:
    """One model to train and evaluate.

    Attributes:
        name: A name that is unique in the sweep, ignoring case, and valid as a file name.
        config: The trial's settings. `models` has exactly one entry.
        overrides: The settings that the sweep's axes apply, by dotted key.
        is_source_classifier: Whether the model predicts an image's source instead of its age.
    """

    name: str
    config: Config
    overrides: dict[str, Any]
    is_source_classifier: bool


@dataclass(frozen=True)
class TableRow:
    """One row of a table, and the trials that it aggregates.

    Attributes:
        axis_labels: The row's label on each axis.
        trial_names_by_seed: For each seed, the trials whose metrics are averaged.
    """

    axis_labels: dict[str, str]
    trial_names_by_seed: dict[int, list[str]]

    @property
    def name(self) -> str:
        """The axis labels joined by commas, or `all` in a table without axes."""
        return ", ".join(self.axis_labels.values()) or "all"

    @property
    def trial_names(self) -> list[str]:
        """The trials of all seeds."""
        return list(itertools.chain.from_iterable(self.trial_names_by_seed.values()))


class SweepPlan:
    """A sweep's distinct trials, and the rows of each table.

    Grid points whose settings resolve identically on every device become one trial.

    Attributes:
        config: The sweep's settings.
        seeds: The seeds that each row is repeated with.
        tables: The table settings by name, including the implicit table of a grid or a search.
        trials: The distinct trials by name.
        rows_by_table: The rows of each table.

    Example:
        >>> settings = {"data": ["faces"], "sweep": {"grid": {"training.epochs": [1, 2]}}}
        >>> plan = SweepPlan(parse_settings(SweepConfig, settings))
        >>> {name: trial.overrides for name, trial in plan.trials.items()}
        {'1': {'training.epochs': 1}, '2': {'training.epochs': 2}}
    """

    def __init__(self, config: SweepConfig, overridden_keys: Collection[str] = ()) -> None:
        """Expand and validate every trial.

        Args:
            config: The sweep's settings.
            overridden_keys: The dotted keys that were set on the command line. They take
                precedence over the axes.

        Raises:
            UserError: If a trial's settings are invalid, an axis varies a setting that is fixed,
                overridden or unused, a table refers to an unknown row, or there are more than
                `MAX_TRIALS` trials.
        """
        self.config = config
        self.seeds = config.sweep.seeds or [config.seed]
        self.tables = dict(config.sweep.tables)
        if config.sweep.grid:
            self.tables["results"] = TableSettings(grid=config.sweep.grid)
        if config.sweep.search:
            self.tables[SEARCH_TABLE_NAME] = TableSettings(title="Search, on validation data")
        self.trials: dict[str, Trial] = {}

        self._trial_names_by_hash: dict[str, str] = {}
        self._overridden_keys = set(overridden_keys)
        self._base_settings = config.model_dump(mode="json", exclude_unset=True, exclude={"sweep"})
        self._evaluated_models: set[str] = set()
        self._varied_keys: set[str] = set()
        self.rows_by_table = {
            table_name: self._build_rows(table_name, table)
            for table_name, table in self.tables.items()
        }
        check_settings_used_by_models(self._evaluated_models, sorted(self._varied_keys))

    def _build_rows(self, table_name: str, table: TableSettings) -> list[TableRow]:
        search = self.config.sweep.search
        points = _sample_points(search, self.config.seed) if search else _expand_grid(table.grid)
        rows = [self._build_row(point, table) for point in points]

        row_names = [row.name for row in rows]
        referenced_row_names = list(table.paper)
        if table.baseline:
            referenced_row_names.append(table.baseline)
        for row_name in referenced_row_names:
            if row_name not in row_names:
                raise UserError(
                    f"The table {table_name} has no row {row_name!r}. "
                    f"Its rows are: {'; '.join(row_names)}."
                )
        return rows

    def _build_row(self, point: GridPoint, table: TableSettings) -> TableRow:
        overrides = dict(point.overrides)
        mean_over = overrides.pop("mean_over", table.mean_over)
        averaged_axes = parse_settings(TableSettings, {"mean_over": mean_over}).mean_over
        conflicting_keys = self._overridden_keys.intersection(overrides)
        if conflicting_keys:
            raise UserError(
                f"The rows of a table differ in {min(conflicting_keys)}, so it cannot be "
                "overridden."
            )

        row_point = GridPoint(point.axis_labels, overrides)
        variants = [row_point + averaged_point for averaged_point in _expand_grid(averaged_axes)]
        trial_names_by_seed = {}
        for seed in self.seeds:
            trial_names = [self._register_trial(variant, seed, table) for variant in variants]
            trial_names_by_seed[seed] = list(dict.fromkeys(trial_names))
        return TableRow(point.axis_labels, trial_names_by_seed)

    def _register_trial(self, point: GridPoint, seed: int, table: TableSettings) -> str:
        """Add the trial to `self.trials` unless an equivalent one exists, and return its name."""
        overrides = {
            key: value for key, value in point.overrides.items() if key not in self._overridden_keys
        }
        _validate_varied_keys(overrides)
        trial_overrides = {"split.seed": self.config.split_seed, **overrides, "seed": seed}
        settings = apply_overrides(self._base_settings, trial_overrides)
        config = resolve_config_paths(parse_settings(Config, settings))
        check_model_settings(config)
        self._evaluated_models.add(max(config.models, key=get_args(ModelName).index))
        self._varied_keys.update(overrides)

        config = config.model_copy(update={"models": config.trained_models[-1:]})
        is_source_classifier = table.predict == "source"
        resolved_settings = [
            resolved_config.model_dump(mode="json")
            for resolved_config in resolve_for_all_devices(config)
        ]
        settings_hash = filesystem.compute_settings_hash(
            resolved_settings, is_source_classifier, get_margin_origin(config)
        )
        if settings_hash not in self._trial_names_by_hash:
            if len(self.trials) == MAX_TRIALS:
                raise UserError(_TOO_MANY_TRIALS_MESSAGE)
            trial_name = self._create_trial_name(point, seed, is_source_classifier)
            self._trial_names_by_hash[settings_hash] = trial_name
            self.trials[trial_name] = Trial(trial_name, config, overrides, is_source_classifier)
        return self._trial_names_by_hash[settings_hash]

    def _create_trial_name(self, point: GridPoint, seed: int, is_source_classifier: bool) -> str:
        """Join the axis labels into a file name, with a numeric suffix if it is already in use."""
        pinned_keys = self._overridden_keys.intersection(point.overrides)
        name_parts = [
            label
            for axis_name, label in point.axis_labels.items()
            if axis_name not in pinned_keys
            and (axis_name == "trial" or not self.config.sweep.search)
        ]
        if is_source_classifier:
            name_parts.append("source")
        if len(self.seeds) > 1:
            name_parts.append(f"seed{seed}")
        slug = re.sub(r"[^\w.+]+", "-", " ".join(name_parts)).strip("-.")
        stem = slug[:_MAX_TRIAL_NAME_LENGTH] or "trial"

        existing_names = {trial_name.casefold() for trial_name in self.trials}
        trial_name = stem
        suffix = 2
        while trial_name.casefold() in existing_names:
            trial_name = f"{stem}-{suffix}"
            suffix += 1
        return trial_name


def _validate_varied_keys(keys: Collection[str]) -> None:
    for key in keys:
        if key in _NON_SWEEPABLE_KEYS or key.startswith("sweep."):
            hint = " Use sweep.seeds." if key == "seed" else ""
            raise UserError(f"A sweep cannot vary {key}.{hint}")


def _expand_axis(axis_name: str, axis: Any) -> list[GridPoint]:
    """Return one point for each value of a list axis, or for each label of a mapping axis."""
    if isinstance(axis, dict):
        return [
            GridPoint({axis_name: label}, flatten_settings(overrides or {}))
            for label, overrides in axis.items()
        ]
    return [
        GridPoint({axis_name: str(value)}, flatten_settings({axis_name: value})) for value in axis
    ]


def _expand_grid(axes: Mapping[str, Any]) -> list[GridPoint]:
    """Return the Cartesian product of `axes`."""
    if math.prod(len(axis) for axis in axes.values()) > MAX_TRIALS:
        raise UserError(_TOO_MANY_TRIALS_MESSAGE)
    points_by_axis = [_expand_axis(axis_name, axis) for axis_name, axis in axes.items()]
    return [sum(points, GridPoint()) for points in itertools.product(*points_by_axis)]


def _sample_points(search: SearchSettings, seed: int) -> Iterator[GridPoint]:
    """Yield `search.trials` random points of `search.space`.

    Each trial has its own generator, so increasing `search.trials` keeps the earlier points.
    """
    for trial_number in range(1, search.trials + 1):
        rng = np.random.default_rng([seed, _SEARCH_RNG_STREAM, trial_number])
        point = GridPoint({"trial": str(trial_number)})
        for axis_name, axis in search.space.items():
            values = [_draw_from_range(axis, rng)] if isinstance(axis, ParameterRange) else axis
            candidates = _expand_axis(axis_name, values)
            point += candidates[rng.integers(len(candidates))]
        yield point


def _draw_from_range(parameter_range: ParameterRange, rng: np.random.Generator) -> float:
    """Draw a uniform or log-uniform value, rounded to three significant digits.

    `scipy.stats.loguniform` or `tune.loguniform` would change the drawn values, so an existing
    search would no longer resume with the same trials.
    """
    low, high = parameter_range.low, parameter_range.high
    if parameter_range.log:
        value = math.exp(rng.uniform(math.log(low), math.log(high)))
    else:
        value = rng.uniform(low, high)
    return float(f"{value:.3g}")

"""The schema of the `sweep` section of a config. Field names are settings keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agefair_ray.config.schema import Config, DataSource, Settings, ensure_list

MAX_TRIALS = 2000


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | dict) else [value]


SweepAxis = Annotated[
    list[Any] | dict[str, dict[str, Any] | None], BeforeValidator(_wrap_scalar), Field(min_length=1)
]
"""Under a setting's key, a list of its values. Under any other name, overrides by label."""
TableName = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=80)]


class TableSettings(Settings):
    """One entry of `sweep.tables`."""

    title: str | None = None
    """The table's title. None means its name."""
    note: str = ""
    """Text to show below the table."""
    grid: dict[str, SweepAxis] = {}
    """The axes. The table has one row for each combination of their values."""
    mean_over: dict[str, SweepAxis] = {}
    """Axes that each row's metrics are averaged over. A labeled value of `grid` may have its own
    `mean_over`."""
    columns: Annotated[list[str], BeforeValidator(ensure_list)] = []
    """Column names such as `test.mae` or `FG-NET.mae`. Empty means the MAE on each set, and the
    fairness metrics on `test`."""
    baseline: str | None = None
    """The name of the row that the others are compared with. None means the first."""
    predict: Literal["age", "source"] = "age"
    """The target. `source` trains a classifier of the dataset that a face came from."""
    paper: dict[str, dict[str, float]] = {}
    """Published values to show next to the results, by row name and then by column."""


class ParameterRange(Settings):
    """A continuous axis of `sweep.search.space`."""

    low: float
    """The lower bound."""
    high: float
    """The upper bound."""
    log: bool = False
    """Whether values are drawn log-uniformly instead of uniformly."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError(
                "low must be below high, and above 0 on a log scale; "
                f"got low={self.low:g} and high={self.high:g}"
            )
        return self


def _parse_range(axis: Any) -> Any:
    """Parse a mapping with a numeric value as a `ParameterRange`, and return others unchanged."""
    if isinstance(axis, dict) and any(isinstance(value, int | float) for value in axis.values()):
        return ParameterRange.model_validate(axis)
    return axis


SearchAxis = Annotated[ParameterRange | SweepAxis, BeforeValidator(_parse_range)]


class SearchSettings(Settings):
    """The `sweep.search` section: a random search with ASHA early stopping."""

    space: dict[str, SearchAxis] = Field(min_length=1)
    """The axes to sample. A numeric one may be a range: `{low: 1e-4, high: 1e-2, log: true}`."""
    trials: int = Field(default=20, ge=1, le=MAX_TRIALS)
    """The number of combinations to sample."""
    first_stop_epoch: int = Field(default=1, ge=1)
    """The first epoch after which ASHA may stop a trial."""
    reduction: float = Field(default=2, gt=1)
    """ASHA's reduction factor. At each rung, one in this many trials continues."""
    max_mae_cost_years: float = Field(default=1.0, ge=0)
    """The Pareto front excludes trials whose MAE exceeds the lowest by more than this."""


class SweepSettings(Settings):
    """The `sweep` section. Exactly one of `grid`, `tables` and `search` is required.

    Example:
        >>> SweepSettings(seeds=[0, 1, 0], grid={"training.epochs": [1, 2]}).seeds
        [0, 1]
    """

    seeds: Annotated[
        list[Annotated[int, Field(ge=0)]],
        BeforeValidator(_wrap_scalar),
        AfterValidator(lambda seeds: list(dict.fromkeys(seeds))),
    ] = []
    """The seeds that each trial is repeated with, on the same split. Empty means the top-level
    `seed`."""
    grid: dict[str, SweepAxis] = {}
    """Shorthand for a single table named `results` with this grid."""
    tables: dict[TableName, TableSettings] = {}
    """The tables by name. A trial that several tables need runs once."""
    search: SearchSettings | None = None
    """A random search with ASHA, evaluated on validation data."""
    test_sets: Annotated[list[DataSource], BeforeValidator(ensure_list)] = []
    """External datasets that are used only for testing."""
    trials_at_once: int | None = Field(default=None, ge=1)
    """The maximum number of concurrent trials. None means one per GPU, or without GPUs one per CPU,
    up to 16. Above the GPU count, trials share GPUs."""
    save_models: bool = False
    """Whether to save each finished trial's calibrated model under `models/`."""

    @model_validator(mode="after")
    def _validate_single_mode(self) -> Self:
        configured_modes = [mode for mode in (self.grid, self.tables, self.search) if mode]
        if len(configured_modes) != 1:
            raise ValueError("set exactly one of sweep.grid, sweep.tables and sweep.search")
        return self


class SweepConfig(Config):
    """The settings of a run, which every trial inherits, plus the `sweep` section."""

    sweep: SweepSettings
    """What to vary and which tables to build."""

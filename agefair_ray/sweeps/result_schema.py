"""The schemas of a sweep's results: its `metrics.json`, a trial's metadata, and the dry run."""

from typing import Any, Literal, NotRequired, TypedDict

from agefair_ray.storage.stage_timing import StageTiming

TrialStatus = Literal["finished", "stopped", "failed"]
"""`stopped` means that ASHA stopped the trial early."""


class TrialMetadata(TypedDict, total=False):
    """What a trial records besides its metrics.

    A failed trial has no keys, and a stopped trial has only `epochs`.

    Attributes:
        training_images: The number of training examples.
        seen_in_pretraining: By evaluation set, the number of images that the initial model was
            trained on. Absent for a source classifier.
        epochs: The metrics of each epoch, numbered through all of the trial's trainings.
        stages: The stages that the trial requested.
    """

    training_images: int
    seen_in_pretraining: dict[str, int]
    epochs: list[dict[str, float]]
    stages: list[StageTiming]


class TrialSummary(TypedDict):
    """One entry of `trials` in a sweep's `metrics.json`.

    Attributes:
        status: How the trial ended.
        reason: Why it stopped or failed. Empty for a finished trial.
        seed: The trial's `seed` setting.
        settings: The overrides that the sweep applied, by dotted key.
        training_images: As in `TrialMetadata`.
        seen_in_pretraining: As in `TrialMetadata`.
        epochs: As in `TrialMetadata`.
        figures: The observed metrics by column name, such as `test.mae`. None if undefined.
    """

    status: TrialStatus
    reason: str
    seed: int
    settings: dict[str, Any]
    training_images: NotRequired[int]
    seen_in_pretraining: NotRequired[dict[str, int]]
    epochs: NotRequired[list[dict[str, float]]]
    figures: dict[str, float | None]


class BaselineComparison(TypedDict):
    """One metric of a row, compared with the baseline row. All None without a common seed.

    Attributes:
        difference: The mean over common seeds of the row's value minus the baseline's.
        margin: The half-width of the confidence interval of `difference`.
        verdict: One of the `VERDICT_*` constants of `sweeps.aggregation`.
    """

    difference: float | None
    margin: float | None
    verdict: str | None


class TableCell(BaselineComparison):
    """One metric of one row, aggregated over seeds.

    Attributes:
        mean: The mean over seeds. None if no seed has the metric.
        sd: The standard deviation over seeds. None for fewer than two seeds.
        seeds: The number of seeds that have the metric.
        chance: The mean chance level. None if the metric has none.
        paper: The published value from the table's `paper` setting, if any.
    """

    mean: float | None
    sd: float | None
    seeds: int
    chance: float | None
    paper: float | None


class TableRowResult(TypedDict):
    """One row of a result table.

    Attributes:
        name: The axis labels, joined by commas.
        labels: The row's label on each axis.
        trials: The names of the trials that are averaged for the first seed.
        status: The distinct statuses of the row's trials, joined by " and ".
        cells: The cells by column name.
        on_front: Whether the row is on the Pareto front. Present only in a search.
    """

    name: str
    labels: dict[str, str]
    trials: list[str]
    status: str
    cells: dict[str, TableCell]
    on_front: NotRequired[bool]


class SweepTable(TypedDict):
    """One entry of `tables` in a sweep's `metrics.json`.

    Attributes:
        title: The table's `title` setting, or else its name.
        note: The table's `note` setting.
        columns: The column names, each of the form SET.METRIC.
        baseline: The name of the row that the others are compared with.
        rows: The rows, in grid order.
    """

    title: str
    note: str
    columns: list[str]
    baseline: str
    rows: list[TableRowResult]


class SweepDataSummary(TypedDict):
    """The data of a sweep's first trial.

    Attributes:
        sources: The names of the training sources.
        images: The image counts of `train`, `validation` and `test`.
        test_sets: The image count of each external test set.
        groups_too_small_to_compare: By attribute, the groups that fairness metrics exclude.
    """

    sources: list[str]
    images: dict[str, int]
    test_sets: dict[str, int]
    groups_too_small_to_compare: dict[str, list[str]]


class StageCounts(TypedDict):
    """How often one invocation requested stages of one kind.

    Attributes:
        executed: The number of requests that computed the output.
        reused: The number of requests that read it from the cache.
    """

    executed: int
    reused: int


class SweepMetrics(TypedDict):
    """A sweep's `metrics.json`.

    Attributes:
        format_version: The version of this schema.
        synthetic: Whether the data is synthetic.
        seeds: The seeds that each trial is repeated with.
        data: The sources and image counts.
        tables: The result tables by name.
        trials: The trials by name.
        failed: The names of the failed trials.
        stages: The stage counts by stage kind.
    """

    format_version: int
    synthetic: bool
    seeds: list[int]
    data: SweepDataSummary
    tables: dict[str, SweepTable]
    trials: dict[str, TrialSummary]
    failed: list[str]
    stages: dict[str, StageCounts]


class PlannedTrial(TypedDict):
    """One trial of a dry run.

    Attributes:
        name: The trial's unique name.
        settings: The overrides that the sweep applies, by dotted key.
    """

    name: str
    settings: dict[str, Any]


class SharedStage(TypedDict):
    """A stage that runs once for several trials.

    Attributes:
        stage: A description of the stage, such as `training`.
        trials: The names of the trials that use its output.
    """

    stage: str
    trials: list[str]


class SweepPlanSummary(TypedDict):
    """The result of a sweep's dry run.

    Attributes:
        trials: The distinct trials.
        shared_stages: The stages that more than one trial uses.
        missing: The input paths that do not exist.
    """

    trials: list[PlannedTrial]
    shared_stages: list[SharedStage]
    missing: list[str]

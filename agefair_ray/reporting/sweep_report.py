"""Write a sweep's results to its output directory, and format its dry run."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from agefair_ray.config.loader import serialize_config
from agefair_ray.config.schema import Config
from agefair_ray.reporting.plotting import (
    NEUTRAL_COLOR,
    add_legend,
    create_subplots,
    get_series_color,
    render_as_svg_data_uri,
)
from agefair_ray.reporting.sweep_tables import (
    FormattedTable,
    convert_table_to_dataframe,
    convert_trials_to_dataframe,
    format_sweep_table,
)
from agefair_ray.reporting.templating import render_template
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.stage_timing import StageTiming
from agefair_ray.storage.tables import write_table
from agefair_ray.sweeps.aggregation import VALIDATION_GAP_COLUMN, VALIDATION_MAE_COLUMN
from agefair_ray.sweeps.plan import SEARCH_TABLE_NAME, SweepPlan
from agefair_ray.sweeps.result_schema import (
    SweepDataSummary,
    SweepMetrics,
    SweepPlanSummary,
    SweepTable,
)
from agefair_ray.sweeps.sweep_metrics import compute_sweep_metrics
from agefair_ray.sweeps.trial_metrics import TrialResult

logger = logging.getLogger(__name__)


def write_sweep_results(
    plan: SweepPlan,
    trial_results: Mapping[str, TrialResult],
    data_summary: SweepDataSummary,
    stage_log: Sequence[StageTiming],
    trial_configs: Mapping[str, Config],
    output_directory: OutputDirectory,
) -> SweepMetrics:
    """Write a sweep's tables, trial configs, report and metrics, and log the tables.

    The `tables` and `trials` directories of an earlier sweep are replaced.

    Args:
        plan: The sweep's trials and table rows.
        trial_results: The result of every trial in `plan`, by trial name.
        data_summary: The sources and image counts.
        stage_log: Every stage that this invocation requested.
        trial_configs: Each trial's config with every default resolved, by trial name.
        output_directory: The destination.

    Returns:
        The contents of `metrics.json`.
    """
    metrics = compute_sweep_metrics(plan, trial_results, data_summary, stage_log)
    formatted_tables = {
        table_name: format_sweep_table(table, len(plan.seeds))
        for table_name, table in metrics["tables"].items()
    }
    caveats = list(_iter_caveats(metrics))
    pareto_plot = None
    if plan.config.sweep.search and _has_validation_gaps(metrics):
        pareto_plot = _plot_pareto_front(metrics["tables"][SEARCH_TABLE_NAME])
    page = render_template(
        "sweep.html",
        metrics=metrics,
        config=plan.config,
        tables=formatted_tables,
        caveats=caveats,
        pareto_plot=pareto_plot,
    )

    _write_tables(metrics, formatted_tables, output_directory)
    cache_directory = plan.config.cache or output_directory.cache_directory
    _write_trial_configs(trial_configs, cache_directory, output_directory)
    trial_table = convert_trials_to_dataframe(metrics["trials"])
    write_table(trial_table, output_directory.get_path("trials.csv"))
    filesystem.write_bytes(output_directory.get_path("report.html"), page)
    filesystem.write_json(output_directory.get_path("metrics.json"), metrics)

    for table in formatted_tables.values():
        table_text = pd.DataFrame(table.rows, columns=table.headers).to_string(index=False)
        logger.info("\n%s\n%s\n%s", table.title, table_text, table.notes)
    logger.info("")
    for caveat in caveats:
        logger.warning(caveat)
    logger.info("Report: %s", output_directory.get_path("report.html"))
    return metrics


def format_sweep_plan(summary: SweepPlanSummary) -> str:
    """Format a dry run for the terminal.

    Args:
        summary: The result of `agefair_ray.sweep` with `dry_run=True`.

    Returns:
        The trials, the shared stages and the missing inputs, one per line.

    Example:
        >>> trials = [{"name": str(count), "settings": {"epochs": count}} for count in (1, 2)]
        >>> stages = [{"stage": "splitting", "trials": ["1", "2"]}]
        >>> print(format_sweep_plan({"trials": trials, "shared_stages": stages, "missing": []}))
        2 trials:
          1: epochs=1
          2: epochs=2
        1 shared stages, each run once:
          splitting, for every trial
        No input is missing.
    """
    lines = [f"{len(summary['trials'])} trials:"]
    for trial in summary["trials"]:
        overrides = " ".join(f"{key}={value}" for key, value in trial["settings"].items())
        lines.append(f"  {trial['name']}: {overrides}")

    lines.append(f"{len(summary['shared_stages'])} shared stages, each run once:")
    for stage in summary["shared_stages"]:
        is_shared_by_all = len(stage["trials"]) == len(summary["trials"])
        trial_names = "every trial" if is_shared_by_all else ", ".join(stage["trials"])
        lines.append(f"  {stage['stage']}, for {trial_names}")

    lines.extend(f"Missing: {path}" for path in summary["missing"])
    if not summary["missing"]:
        lines.append("No input is missing.")
    return "\n".join(lines)


def _write_tables(
    metrics: SweepMetrics,
    formatted_tables: Mapping[str, FormattedTable],
    output_directory: OutputDirectory,
) -> None:
    """Replace the `tables` directory with a CSV file and a Markdown file for each table."""
    filesystem.remove_directory(output_directory.get_path("tables"))
    for table_name, table in metrics["tables"].items():
        csv_path = output_directory.get_path("tables", f"{table_name}.csv")
        write_table(convert_table_to_dataframe(table), csv_path)
        markdown = render_template(
            "table.md", table=formatted_tables[table_name], is_synthetic=metrics["synthetic"]
        )
        filesystem.write_bytes(output_directory.get_path("tables", f"{table_name}.md"), markdown)


def _write_trial_configs(
    trial_configs: Mapping[str, Config], cache_directory: str, output_directory: OutputDirectory
) -> None:
    """Replace the `trials` directory with configs for `agefair run` that reuse the cache."""
    filesystem.remove_directory(output_directory.get_path("trials"))
    for trial_name, config in trial_configs.items():
        run_config = config.model_copy(update={"out": None, "cache": cache_directory})
        path = output_directory.get_path("trials", f"{trial_name}.yaml")
        filesystem.write_bytes(path, serialize_config(run_config).encode())


def _iter_caveats(metrics: SweepMetrics) -> Iterator[str]:
    # One row per trial, and one column per set that any trial was evaluated on.
    overlap_counts = pd.DataFrame(
        [trial.get("seen_in_pretraining", {}) for trial in metrics["trials"].values()]
    )
    if "validation" in overlap_counts and not _has_validation_gaps(metrics):
        yield "There is too little labeled validation data to measure a gap."
    if metrics["failed"]:
        yield f"{len(metrics['failed'])} of the trials failed. Running again tries only those."
    for set_name, overlap_count in overlap_counts.max().items():
        if overlap_count:
            yield (
                f"A model that training started from has seen {overlap_count:,.0f} images of the "
                f"set {set_name}."
            )
    for column, labels in metrics["data"]["groups_too_small_to_compare"].items():
        if labels:
            yield f"Too small to take part in the {column} metrics: {'; '.join(labels)}."


def _has_validation_gaps(metrics: SweepMetrics) -> bool:
    return any(VALIDATION_GAP_COLUMN in trial["figures"] for trial in metrics["trials"].values())


@render_as_svg_data_uri
def _plot_pareto_front(table: SweepTable) -> Figure:
    """Plot the mean gap against the validation MAE of each finished row of a search."""
    figure, (axes,) = create_subplots(1, height=3.6)
    records = [
        (
            row["labels"]["trial"],
            row["on_front"],
            row["cells"][VALIDATION_MAE_COLUMN]["mean"],
            row["cells"][VALIDATION_GAP_COLUMN]["mean"],
        )
        for row in table["rows"]
        if row["status"] == "finished"
    ]
    points = pd.DataFrame(records, columns=["trial", "on_front", "mae", "gap"])
    points = points.dropna().sort_values("mae")
    is_on_front = points["on_front"].astype(bool)
    front_points, other_points = points[is_on_front], points[~is_on_front]
    (front_line,) = axes.plot(
        front_points["mae"], front_points["gap"], "o-", color=get_series_color(0)
    )
    (other_markers,) = axes.plot(other_points["mae"], other_points["gap"], "o", color=NEUTRAL_COLOR)
    for trial_label, _, mae, gap in points.itertuples(index=False):
        axes.annotate(trial_label, (mae, gap), xytext=(4, 4), textcoords="offset points")
    axes.set(xlabel="Validation MAE, years", ylabel="Mean gap, years")
    add_legend(figure, {"On the front": front_line, "Other finished trials": other_markers})
    return figure

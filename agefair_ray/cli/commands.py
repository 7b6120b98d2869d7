"""The top-level commands. Each parses its arguments and calls `api.py`."""

import json
import os
import re
from typing import Annotated

import typer
from typer import Argument, Option

from agefair_ray import api
from agefair_ray.cli.concepts import app as concepts_app
from agefair_ray.errors import UserError
from agefair_ray.log import print_result, set_verbose
from agefair_ray.version import VERSION

app = typer.Typer(
    help="Train and audit fair facial age estimators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(concepts_app, name="concepts")

_LIMITS_PANEL_TITLE = "Limits: the exit status is 1 unless they are shown to hold"

OverridesArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings.")
]
ConfigAndOverridesArgument = Annotated[
    list[str] | None,
    Argument(metavar="[CONFIG.yaml] [KEY=VALUE]...", help="A config, and changes to it."),
]
DataOption = Annotated[
    list[str] | None, Option(metavar="PATH", help="A dataset or a table. May be repeated.")
]
TestDataOption = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="A dataset to test on, and never train on. May be repeated."),
]
OutputDirectoryOption = Annotated[
    str | None, Option("--out", metavar="DIR", help="The output directory.")
]
OutputTableOption = Annotated[str, Option("--out", metavar="FILE", help="A .csv or .parquet file.")]
ModelArgument = Annotated[str, Argument(help="A saved model's directory.")]
RayAddressOption = Annotated[str | None, Option(metavar="RAY", help="A Ray cluster.")]
AlignedOption = Annotated[
    bool, Option("--aligned", help="The images are aligned face crops: run no detector.")
]
DetectorOption = Annotated[str | None, Option(help="insightface, yunet or a weights file.")]
ColumnMappingOption = Annotated[
    list[str] | None,
    Option(
        "--column", metavar="NAME=COLUMN", help="The column that holds a field, such as age=years."
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON.")]
LimitYearsOption = Annotated[
    float | None, Option(metavar="YEARS", rich_help_panel=_LIMITS_PANEL_TITLE)
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_result(f"agefair {VERSION}")
        raise typer.Exit


@app.callback()
def configure_logging(
    verbose: Annotated[
        bool, Option("--verbose", help="Also print what run.log records, such as tracebacks.")
    ] = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Apply the options that precede the command."""
    set_verbose(verbose)


@app.command()
def demo(overrides: OverridesArgument = None, out: OutputDirectoryOption = None) -> None:
    """Run every stage on synthetic faces, with no download."""
    api.demo(out or "runs/demo", overrides=overrides or ())


@app.command()
def run(
    arguments: ConfigAndOverridesArgument = None,
    data: DataOption = None,
    test_data: TestDataOption = None,
    out: OutputDirectoryOption = None,
    address: RayAddressOption = None,
    aligned: AlignedOption = False,
) -> None:
    """Curate, train, augment, retrain and evaluate; save a model and a report."""
    config, overrides = _split_config_and_overrides(arguments, aligned)
    api.run(
        config,
        data=data or (),
        test_data=test_data or (),
        out=out,
        address=address,
        overrides=overrides,
    )


@app.command()
def sweep(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="A config with a sweep section.")],
    overrides: OverridesArgument = None,
    data: DataOption = None,
    test_data: TestDataOption = None,
    out: OutputDirectoryOption = None,
    address: RayAddressOption = None,
    aligned: AlignedOption = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list the trials, shared stages and missing data.")
    ] = False,
) -> None:
    """Run a grid or a search, and write its tables. The exit status is 1 if a trial failed."""
    from agefair_ray.reporting.sweep_report import format_sweep_plan

    overrides = _add_aligned_override(overrides, aligned)
    result = api.sweep(
        config,
        data=data or (),
        test_data=test_data or (),
        out=out,
        address=address,
        overrides=overrides,
        dry_run=dry_run,
    )
    if dry_run:
        print_result(format_sweep_plan(result))
    elif result["failed"]:
        raise typer.Exit(1)


@app.command()
def augment(
    model: ModelArgument,
    data: Annotated[list[str], Option(metavar="PATH", help="A dataset. May be repeated.")],
    out: Annotated[str, Option(metavar="DIR", help="The output directory.")],
    overrides: OverridesArgument = None,
    policy: Annotated[
        str | None, Option(help="fine_grained (the default), autoaugment or simclr.")
    ] = None,
    count: Annotated[int | None, Option(help="Candidates.", show_default="one a face")] = None,
    keep: Annotated[int | None, Option(help="How many to select.", show_default="a fifth")] = None,
    images: Annotated[bool, Option("--images", help="Write the selected images too.")] = False,
    address: RayAddressOption = None,
    aligned: AlignedOption = False,
) -> None:
    """Score augmentations under a model, and select some for your own training code."""
    metrics = api.augment(
        model,
        data,
        out,
        policy=policy,
        count=count,
        keep=keep,
        images=images,
        address=address,
        overrides=_add_aligned_override(overrides, aligned),
    )
    print_result(
        f"Wrote {out}: {metrics['candidates']:,} candidates from {metrics['faces']:,} faces, "
        f"{metrics['passed']:,} passed the filter, {metrics['selected']:,} selected."
    )
    if metrics["selected"] < min(metrics["wanted"], metrics["passed"]):
        print_result(f"For all {metrics['wanted']:,}, raise augmentation.max_copies_of_face.")


@app.command()
def adapt(
    model: ModelArgument,
    data: Annotated[list[str], Option(metavar="PATH", help="Labeled faces. May be repeated.")],
    out: Annotated[str, Option(metavar="DIR", help="The output directory.")],
    overrides: OverridesArgument = None,
    test_data: TestDataOption = None,
    detector: DetectorOption = None,
    aligned: AlignedOption = False,
) -> None:
    """Refit a model's last layer and calibration on a few hundred of your own faces."""
    api.adapt(
        model,
        data,
        out,
        test_data=test_data or (),
        detector=detector,
        aligned=aligned,
        overrides=overrides or (),
    )


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    arguments: Annotated[
        list[str],
        Argument(metavar="COMMAND [ARGUMENT]...", help="run, inspect, sweep, augment or predict."),
    ],
    address: Annotated[
        str | None,
        Option(metavar="URL", help="The job server.", show_default="http://127.0.0.1:8265"),
    ] = None,
    wait: Annotated[bool, Option(help="Follow the log, and exit as the job does.")] = True,
) -> None:
    """Run a command as a job on a Ray cluster."""
    raise typer.Exit(api.submit(arguments, address, wait=wait))


@app.command()
def scan(
    path: Annotated[str, Argument(help="A dataset's directory, or a table.")],
    out: OutputTableOption,
    overrides: OverridesArgument = None,
    columns: ColumnMappingOption = None,
    pattern: Annotated[
        str | None, Option(help="Build paths from columns, such as 'img/{id}.jpg'.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A further group column to keep.")
    ] = None,
) -> None:
    """List a dataset's images and labels as a manifest."""
    from agefair_ray.data.manifest import format_status_counts

    manifest = api.scan(
        path,
        out,
        columns=_parse_column_mapping(columns),
        path_pattern=pattern,
        groups=group or (),
        overrides=overrides or (),
    )
    sources = ", ".join(manifest["source"].unique())
    print_result(f"Wrote {out}, from {sources}: {format_status_counts(manifest)}.")


@app.command()
def inspect(
    arguments: ConfigAndOverridesArgument = None,
    data: DataOption = None,
    out: OutputDirectoryOption = None,
    address: RayAddressOption = None,
    aligned: AlignedOption = False,
    as_json: JsonOption = False,
) -> None:
    """Audit the data, with no training: counts, empty cells, duplicates and leakage."""
    config, overrides = _split_config_and_overrides(arguments, aligned)
    summary = api.inspect(config, data=data or (), out=out, address=address, overrides=overrides)

    from agefair_ray.reporting.data_report import format_data_audit

    print_result(json.dumps(summary, indent=2) if as_json else format_data_audit(summary))


@app.command()
def predict(
    model: ModelArgument,
    images: Annotated[list[str], Argument(metavar="IMAGE_OR_DIRECTORY...", help="Raw photos.")],
    out: OutputTableOption,
    over: Annotated[
        list[float] | None,
        Option(metavar="AGE", help="Give the probability of this age or more.", show_default="18"),
    ] = None,
    coverage: Annotated[
        float, Option(help="The fraction of true ages that intervals contain.")
    ] = 0.9,
    detector: DetectorOption = None,
    aligned: AlignedOption = False,
    address: RayAddressOption = None,
) -> None:
    """Estimate the age of every face in some photos."""
    from agefair_ray.data.manifest import format_status_counts

    predictions = api.predict(
        model,
        images,
        out,
        detector=detector,
        aligned=aligned,
        over=over or [18],
        coverage=coverage,
        address=address,
    )
    print_result(f"Wrote {out}: {format_status_counts(predictions)}.")


@app.command()
def audit(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="PREDICTIONS... [KEY=VALUE]...",
            help="A table, or saved responses, for each system.",
        ),
    ],
    out: Annotated[str | None, Option(metavar="REPORT.html", help="Write a page too.")] = None,
    as_json: JsonOption = False,
    manifest: Annotated[
        str | None, Option(metavar="PATH", help="A dataset or table of labels, joined by path.")
    ] = None,
    split: Annotated[str | None, Option(help="Only this split of the labels.")] = None,
    group: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A group column.", show_default="gender and ethnicity"),
    ] = None,
    columns: ColumnMappingOption = None,
    predicted: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of predictions, for each system.")
    ] = None,
    max_mae: LimitYearsOption = None,
    max_group_mae: LimitYearsOption = None,
    max_gap: LimitYearsOption = None,
    max_unanswered: Annotated[
        float | None, Option(metavar="FRACTION", rich_help_panel=_LIMITS_PANEL_TITLE)
    ] = None,
    require_fair: Annotated[
        bool, Option("--require-fair", rich_help_panel=_LIMITS_PANEL_TITLE)
    ] = False,
) -> None:
    """Evaluate the fairness of any age model from its predictions."""
    from agefair_ray.reporting.audit_text import format_audit_summary

    overrides = [argument for argument in arguments if _is_override(argument)]
    result = api.audit(
        [argument for argument in arguments if argument not in overrides],
        out,
        manifest=manifest,
        groups=group or (),
        columns=_parse_column_mapping(columns),
        predicted=predicted or (),
        split=split,
        limits={
            "max_mae": max_mae,
            "max_group_mae": max_group_mae,
            "max_gap": max_gap,
            "max_unanswered": max_unanswered,
            "require_fair": require_fair,
        },
        overrides=overrides,
    )
    print_result(
        json.dumps(result, indent=2, allow_nan=False) if as_json else format_audit_summary(result)
    )
    raise typer.Exit(1 if result["passed"] is False else 0)


@app.command()
def export(model: ModelArgument, out: Annotated[str, Option(metavar="MODEL.onnx")]) -> None:
    """Write a model as ONNX, and print how to prepare its input."""
    preprocessing = api.export(model, out)
    print_result(f"Wrote {out}. {preprocessing}")


def _is_override(argument: str) -> bool:
    return bool(re.match(r"[\w. -]+=", argument)) and not os.path.exists(argument)


def _split_config_and_overrides(
    arguments: list[str] | None, aligned: bool
) -> tuple[str | None, list[str]]:
    overrides = list(arguments or ())
    config = overrides.pop(0) if overrides and not _is_override(overrides[0]) else None
    return config, _add_aligned_override(overrides, aligned)


def _add_aligned_override(overrides: list[str] | None, is_aligned: bool) -> list[str]:
    overrides = list(overrides or ())
    if is_aligned:
        overrides.append("aligned=true")
    return overrides


def _parse_column_mapping(columns: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in columns or ()):
        raise UserError("Write --column as NAME=COLUMN, such as --column age=years.")
    return dict(pair.split("=", 1) for pair in columns or ())

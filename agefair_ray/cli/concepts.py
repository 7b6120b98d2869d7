"""The `agefair concepts` commands."""

import json
from typing import Annotated, Any

import typer
from typer import Argument, Option

from agefair_ray.concepts import api, summary
from agefair_ray.errors import UserError
from agefair_ray.log import print_result

app = typer.Typer(help="Filter and balance a dataset of people.", no_args_is_help=True)


def _create_file_option(description: str) -> Any:
    return Option(metavar="FILE", help=description)


def _create_override_option(threshold_names: str) -> Any:
    return Option("--set", metavar="NAME=VALUE", help=f"Override a threshold: {threshold_names}.")


OutputFileOption = Annotated[str, _create_file_option("A .csv or .parquet file.")]
ResponsesArgument = Annotated[
    list[str], Argument(help="Tables, filled sheets, directories of them, or Label Studio exports.")
]
GoldFileOption = Annotated[
    str | None, _create_file_option("The gold questions, with their correct answers.")
]
AttributesOption = Annotated[
    list[str] | None,
    Option("--attribute", metavar="NAME", help="An attribute, such as gender. May be repeated."),
]
KeptConceptsOption = Annotated[
    str | None, _create_file_option("Only these concepts, as `filter` wrote them.")
]
ConceptListOption = Annotated[
    str | None, _create_file_option("The concepts that were to be annotated.")
]
_LABELS_HELP = "A table of path, concept and attributes, as `demographics` writes."


@app.command("filter")
def filter_concepts(
    safe: Annotated[str, _create_file_option("The safe concepts, or a table of safety labels.")],
    imageability: Annotated[str, _create_file_option("Each concept's score, from 1 to 5.")],
    out: OutputFileOption,
    unsafe: Annotated[str | None, _create_file_option("The unsafe concepts.")] = None,
    overrides: Annotated[list[str] | None, _create_override_option("min_imageability")] = None,
) -> None:
    """Keep the concepts that are safe and imageable, with a reason for each removal."""
    result = api.filter(
        safe, imageability, out, unsafe=unsafe, **_parse_threshold_overrides(overrides)
    )
    print_result(summary.format_filter_summary(result, out))


@app.command("apply")
def apply_filter(
    kept: Annotated[str, Argument(help="The concepts that `filter` kept.")],
    images: Annotated[str, Argument(help="An image list, or one subdirectory per class.")],
    out: OutputFileOption,
) -> None:
    """List the images of the kept concepts. Nothing is deleted."""
    print_result(summary.format_apply_summary(api.apply(kept, images, out), out))


@app.command("sheets")
def write_sheets(
    task: Annotated[str, Argument(help="safety, imageability or demographics.")],
    items: Annotated[str, Argument(help="The concepts or images, or an earlier round's result.")],
    out: Annotated[str, Option(metavar="DIR", help="A new directory.")],
    workers: Annotated[str, Option(metavar="N|NAME,NAME...", help="A count, or names.")],
    gold: GoldFileOption = None,
    per_item: Annotated[
        int | None, Option(help="Workers for each item.", show_default="3; imageability 5")
    ] = None,
    gold_per_sheet: Annotated[
        int | None, Option(help="Gold questions per sheet.", show_default="a tenth, at least 10")
    ] = None,
    attributes: AttributesOption = None,
    answered: Annotated[
        list[str] | None, Option(metavar="PATH", help="Previous responses, not to be asked again.")
    ] = None,
) -> None:
    """Write the sheets that annotators fill in, with gold questions mixed in."""
    sheets_by_annotator = api.sheets(
        task,
        items,
        out,
        workers=workers,
        gold=gold,
        per_item=per_item,
        gold_per_sheet=gold_per_sheet,
        attributes=attributes or (),
        answered=answered or (),
    )
    max_row_count = max(map(len, sheets_by_annotator.values()))
    print_result(
        f"Wrote {len(sheets_by_annotator):,} sheets of up to {max_row_count:,} rows to {out}."
    )


@app.command("safety")
def aggregate_safety(
    answers: ResponsesArgument, out: OutputFileOption, concepts: ConceptListOption = None
) -> None:
    """Combine safety labels. The most severe label of any annotator applies."""
    print_result(summary.format_safety_summary(api.safety(answers, out, concepts=concepts), out))


@app.command("imageability")
def aggregate_imageability(
    answers: ResponsesArgument,
    out: OutputFileOption,
    gold: GoldFileOption = None,
    concepts: ConceptListOption = None,
    overrides: Annotated[
        list[str] | None,
        _create_override_option(
            "max_error, likely_in_a_row, likely_deviations, max_standard_error"
        ),
    ] = None,
) -> None:
    """Average imageability ratings, and mark the concepts that need more."""
    result = api.imageability(
        answers, out, gold=gold, concepts=concepts, **_parse_threshold_overrides(overrides)
    )
    print_result(summary.format_aggregation_summary(result, "concepts", out))


@app.command("demographics")
def aggregate_demographics(
    answers: ResponsesArgument,
    out: OutputFileOption,
    gold: GoldFileOption = None,
    images: Annotated[
        str | None, _create_file_option("The images that were to be annotated.")
    ] = None,
    attributes: AttributesOption = None,
    overrides: Annotated[
        list[str] | None, _create_override_option("min_iou, min_votes, min_vote_share")
    ] = None,
) -> None:
    """Find the categories that workers agree on for each image."""
    result = api.demographics(
        answers,
        out,
        gold=gold,
        images=images,
        attributes=attributes or (),
        **_parse_threshold_overrides(overrides),
    )
    print_result(summary.format_aggregation_summary(result, "images", out))


@app.command("analyse")
def analyze_concepts(
    labels: Annotated[str | None, Argument(help=_LABELS_HELP)] = None,
    out: Annotated[str | None, Option(metavar="REPORT.html", help="Also write a report.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
    attributes: AttributesOption = None,
    concepts: KeptConceptsOption = None,
    imageability: Annotated[str | None, _create_file_option("Each concept's score.")] = None,
    accuracy: Annotated[
        str | None, _create_file_option("A model's accuracy on each concept.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        _create_override_option("min_images, min_imageability, min_category, max_released"),
    ] = None,
) -> None:
    """Show each concept's demographics, and the correlation of accuracy with imageability."""
    result = api.analyse(
        labels,
        out,
        attributes=attributes or (),
        concepts=concepts,
        imageability=imageability,
        accuracy=accuracy,
        **_parse_threshold_overrides(overrides),
    )
    print_result(
        json.dumps(result, indent=2, allow_nan=False)
        if as_json
        else summary.format_analysis_summary(result)
    )


@app.command("balance")
def balance_images(
    labels: Annotated[str, Argument(help=_LABELS_HELP)],
    out: OutputFileOption,
    attribute: Annotated[list[str], Option(metavar="NAME", help="The one attribute to balance.")],
    target: Annotated[
        list[str] | None,
        Option(metavar="FRACTIONS", help="Such as female=0.6,male=0.4.", show_default="uniform"),
    ] = None,
    concepts: KeptConceptsOption = None,
    key: Annotated[
        str | None, _create_file_option("A secret. By default your own, created on first use.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Allow a second, different release of the same images.")
    ] = False,
    overrides: Annotated[
        list[str] | None, _create_override_option("max_released, min_category, min_target_share")
    ] = None,
) -> None:
    """List images so that one attribute is balanced in each concept, without revealing it."""
    release = api.balance(
        labels,
        out,
        attribute=attribute,
        target=target,
        concepts=concepts,
        key=key,
        force=force,
        **_parse_threshold_overrides(overrides),
    )
    print_result(summary.format_balance_summary(release, out))


def _parse_threshold_overrides(overrides: list[str] | None) -> dict[str, Any]:
    """Parse `--set` values like other commands' overrides, and accept only threshold names.

    The result is passed as keyword arguments, so any other name could set a parameter such as
    `force`.
    """
    from agefair_ray.concepts.thresholds import THRESHOLD_NAMES
    from agefair_ray.config.loader import read_settings

    thresholds: dict[str, str] = {}
    for override in overrides or ():
        message = f"Cannot apply --set {override}. Write NAME=VALUE: --help lists the names."
        try:
            values = read_settings(None, [override])
        except UserError as error:  # the loader's message suggests a training setting
            raise UserError(message) from error
        if not values.keys() <= THRESHOLD_NAMES or None in values.values():
            raise UserError(message)
        # Validate the text, because pydantic would accept a YAML boolean as the number 0 or 1.
        thresholds |= {name: str(value) for name, value in values.items()}
    return thresholds

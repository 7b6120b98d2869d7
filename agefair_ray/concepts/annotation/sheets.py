"""Writing of annotation sheets, instructions and a Label Studio project."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from agefair_ray.concepts.annotation import label_studio, responses
from agefair_ray.concepts.annotation.assignment import (
    assign_items,
    prepare_gold_items,
    shuffle_by_hash,
)
from agefair_ray.concepts.annotation.safety import (
    SAFE,
    SAFETY_LABELS,
    parse_safety_labels,
    select_most_severe_labels,
)
from agefair_ray.concepts.readers.concept_lists import (
    canonicalize_names,
    merge_descriptions,
    read_concepts,
    read_imageability_scores,
)
from agefair_ray.concepts.readers.image_lists import read_image_list
from agefair_ray.data.labels import column_aliases
from agefair_ray.data.labels.categories import UNSURE, split_categories
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.tables import TableSource, get_table_name, write_table

_DEFAULT_CATEGORIES = {
    "gender": ["female", "male"],
    "skin_colour": ["light", "medium", "dark"],
    "age": ["child", "adult", "over 40", "over 65"],
}
_NEEDS_MORE_ALIASES = {"needs_more": ["needs_more"]}

type _TaskInputs = tuple[pd.DataFrame, pd.DataFrame | None, dict[str, list[str]]]
"""The items, the gold questions if any, and the choices of each response column."""


@dataclass(frozen=True)
class _TaskSpec:
    annotators_per_item: int
    instructions: str


_TASK_SPECS = {
    "safety": _TaskSpec(
        3,
        "Give each concept a number under `safety`.\n\n"
        "- 0, offensive: it is offensive in itself, as slurs and profanity are.\n"
        "- 1, sensitive: it may offend when said of a person, as classes of culture, race, "
        "politics,\n  religion, sex, gender or sexual orientation may, and words with negative "
        "connotations.\n- 2, safe: neither.\n\n"
        "Give 0 or 1 if you can think of any reason why the concept would be bad to include.",
    ),
    "imageability": _TaskSpec(
        5,
        "How easily does each concept bring a picture to mind? Under `imageability`, give a "
        "number\nfrom 1 (very hard) to 5 (very easy).",
    ),
    "demographics": _TaskSpec(
        3,
        "Look at each image, and write how its people appear to you. Where they differ, give "
        "every\ncategory that applies, with commas between. Write `unsure` if you cannot tell.",
    ),
}


def write_sheets(
    task: str,
    source: TableSource,
    output_directory: str,
    *,
    annotators: int | Sequence[str],
    gold_table: TableSource | None,
    annotators_per_item: int | None,
    gold_items_per_sheet: int | None,
    attributes: Sequence[str],
    previous_response_tables: Sequence[TableSource],
) -> dict[str, pd.DataFrame]:
    """Write one CSV sheet per annotator, `instructions.md` and a Label Studio project.

    Args:
        task: `safety`, `imageability` or `demographics`.
        source: The concept list or image list. Rows whose `needs_more` is false are skipped,
            except for `safety`.
        output_directory: A new or empty directory.
        annotators: The annotator count, or their names.
        gold_table: The gold questions with their correct responses, or None.
        annotators_per_item: How many annotators receive each item. If None, the task's default.
        gold_items_per_sheet: The gold question count per sheet. If None, see `assign_items`.
        attributes: The attributes of the demographics task. If empty, the default attributes.
        previous_response_tables: Earlier responses. No annotator receives an item twice.

    Returns:
        The sheets by annotator name.

    Raises:
        UserError: If an argument or table is invalid, `output_directory` is not empty, or
            nothing remains to assign.
    """
    if task not in _TASK_SPECS:
        raise UserError(f"Unknown task {task!r}. Choose one of {', '.join(_TASK_SPECS)}.")
    if filesystem.is_file(output_directory) or filesystem.list_files(output_directory):
        raise UserError(
            f"The output directory {output_directory} is not empty, and may contain completed "
            "sheets. Choose a new directory."
        )
    annotator_names = _parse_annotator_names(annotators)
    if annotators_per_item is not None and not 1 <= annotators_per_item <= len(annotator_names):
        raise UserError(
            f"--per-item must be from 1 to the number of workers, {len(annotator_names)}; "
            f"got {annotators_per_item}."
        )
    if gold_items_per_sheet is not None and (gold_table is None or gold_items_per_sheet < 1):
        raise UserError("--gold-per-sheet needs --gold, and must be 1 or more.")
    if task == "demographics":
        schema = responses.build_demographics_schema(attributes)
        items, gold_items, choices_by_question = _prepare_image_task(
            source, gold_table, schema, attributes
        )
    else:
        schema = responses.SAFETY_SCHEMA if task == "safety" else responses.IMAGEABILITY_SCHEMA
        items, gold_items, choices_by_question = _prepare_concept_task(source, gold_table, task)
    key_column = items.columns[0]
    gold_items = (
        items.head(0) if gold_items is None else prepare_gold_items(items, gold_items, key_column)
    )
    previous_responses = None
    if previous_response_tables:
        previous_responses = responses.read_responses(previous_response_tables, schema).dropna(
            subset="answer"
        )
        previous_responses["worker"] = canonicalize_names(
            previous_responses["worker"], pd.Series(annotator_names)
        )
    assignments = assign_items(
        items,
        gold_items,
        annotator_names,
        annotators_per_item=annotators_per_item or _TASK_SPECS[task].annotators_per_item,
        gold_items_per_sheet=gold_items_per_sheet,
        previous_responses=previous_responses,
    )
    sheets = {
        annotator: rows.assign(worker=annotator).reindex(
            columns=["worker", *rows, *choices_by_question]
        )
        for annotator, rows in assignments.items()
    }
    for annotator, sheet in sheets.items():
        write_table(sheet, filesystem.join_path(output_directory, f"{annotator}.csv"))
    instructions = f"# {task.capitalize()}\n\n{_TASK_SPECS[task].instructions}\n"
    if task == "demographics":
        instructions += "".join(
            f"\n- `{attribute}`: {', '.join(choices)}"
            for attribute, choices in choices_by_question.items()
        )
    filesystem.write_bytes(
        filesystem.join_path(output_directory, "instructions.md"),
        instructions.rstrip().encode() + b"\n",
    )
    all_items = shuffle_by_hash(
        pd.concat([items, gold_items]).drop_duplicates(key_column), key_column, "tasks"
    )
    label_studio.write_project(output_directory, all_items, choices_by_question)
    return sheets


def _prepare_concept_task(
    source: TableSource, gold_table: TableSource | None, task: str
) -> _TaskInputs:
    if task == "safety":
        if gold_table is not None:
            raise UserError("Safety has no gold questions, since any flag counts. Drop --gold.")
        return merge_descriptions(read_concepts(source)).reset_index(), None, {task: SAFETY_LABELS}
    rows = _select_pending_rows(
        source, read_concepts(source, {"safety": ["safety"], **_NEEDS_MORE_ALIASES})
    )
    if "safety" in rows:  # Annotators are not shown flagged concepts.
        labels = select_most_severe_labels(
            rows["concept"], parse_safety_labels(get_table_name(source), rows["safety"])
        )
        rows = rows[rows["concept"].map(labels) == SAFE]
    gold_items = None if gold_table is None else read_imageability_scores(gold_table)
    if gold_items is not None:
        gold_items["concept"] = canonicalize_names(gold_items["concept"], rows["concept"])
    return merge_descriptions(rows).reset_index(), gold_items, {task: []}


def _prepare_image_task(
    source: TableSource,
    gold_table: TableSource | None,
    schema: responses.ResponseSchema,
    attributes: Sequence[str],
) -> _TaskInputs:
    # The concept is omitted because it would bias the responses.
    items = _select_pending_rows(source, read_image_list(source, _NEEDS_MORE_ALIASES))[
        ["path"]
    ].drop_duplicates()
    gold_items = None
    if gold_table is not None:
        gold_items = responses.read_response_table(gold_table, schema).reset_index(drop=True)
        gold_items = gold_items.rename(columns={"item": "path"})
    choices_by_question = {}
    for attribute in column_aliases.get_attribute_aliases(attributes or list(_DEFAULT_CATEGORIES)):
        choices = list(_DEFAULT_CATEGORIES.get(attribute, []))
        if gold_items is not None:  # The gold labels may use other categories than the paper.
            cells = gold_items.loc[gold_items["attribute"] == attribute, "answer"]
            gold_categories = set(split_categories(attribute, cells)) - {UNSURE}
            if gold_categories and gold_categories.isdisjoint(choices):
                choices = sorted(gold_categories)
            elif not gold_categories.issubset(choices):
                choices = sorted(gold_categories.union(choices))
        if not choices:
            raise UserError(
                f"The categories of {attribute} are unknown. Pass a --gold table that uses each."
            )
        choices_by_question[attribute] = [*choices, UNSURE]
    return items, gold_items, choices_by_question


def _select_pending_rows(source: TableSource, rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that an earlier round's `needs_more` column marks as complete."""
    if "needs_more" in rows:
        rows = rows[~rows["needs_more"].str.lower().isin(["false", "0", "no"])]
    if rows.empty:
        raise UserError(f"No row of {get_table_name(source)} needs more responses.")
    return rows


def _parse_annotator_names(annotators: int | Sequence[str]) -> list[str]:
    if isinstance(annotators, str):
        annotators = int(annotators) if annotators.isdecimal() else annotators.split(",")
    if isinstance(annotators, int):
        annotators = [f"worker_{index + 1:0{len(str(annotators))}}" for index in range(annotators)]
    names = [name.strip() for name in annotators]
    has_valid_file_names = all(re.fullmatch(r"\w[\w .@+-]*", name) for name in names)
    if not (names and has_valid_file_names and canonicalize_names(pd.Series(names)).is_unique):
        raise UserError(
            f"--workers must be a positive count or unique comma-separated names, got {names}. "
            "Each is used as a file name, so use only letters, digits, spaces and . @ + - _"
        )
    return names

"""Label Studio support: write a project, and read JSON, JSON-MIN and CSV exports."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

import pandas as pd

from agefair_ray.concepts.thresholds import MAX_RATING
from agefair_ray.data.labels.categories import CATEGORY_SEPARATOR
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.input_limits import parse_json
from agefair_ray.storage.tables import normalize_column_name, read_text

TASKS_FILE_PATH = "label_studio/tasks.json"
_INTERFACE_FILE_PATH = "label_studio/interface.xml"

_LOCAL_FILES_PREFIX = "/data/local-files/?d="
_SERVED_URL_PATTERN = r"^(?:https?://[^/]+)?/data/(?:local-files/\?d=|upload/\d+/(?:[0-9a-f]{8}-)?)"


def read_export(export_path: str, item_aliases: Collection[str]) -> pd.DataFrame:
    """Read a JSON or JSON-MIN export into the layout of a CSV export.

    Args:
        export_path: The path or URI of the file.
        item_aliases: The normalized names of the task data fields to keep.

    Returns:
        One row per annotation, and one per task without annotations.

    Raises:
        UserError: If the file is not a Label Studio export.
    """
    try:
        tasks = parse_json(export_path, read_text(export_path))
        rows = [row for task in tasks for row in _iter_task_rows(task, item_aliases)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{export_path} is not a Label Studio export ({error}). "
            "Export as JSON, JSON-MIN or CSV."
        ) from error
    return pd.DataFrame(rows, dtype=object)


def flatten_responses(cells: pd.Series) -> pd.Series:
    """Convert cells that contain JSON or Python collections to comma-separated values.

    Args:
        cells: A string column of responses.

    Returns:
        The flattened cells. Empty ones are null.

    Example:
        >>> flatten_responses(pd.Series(['{"choices": ["a", "b"]}', '[{"rating": 4}]'])).tolist()
        ['a, b', '4']
    """
    nested_cells = cells[cells.str.match(r"[\[{]")].unique()
    flattened = {cell: CATEGORY_SEPARATOR.join(_parse_cell_values(cell)) for cell in nested_cells}
    return cells.map(flattened).astype("str").fillna(cells).replace("", None)


def restore_original_paths(urls: pd.Series) -> pd.Series:
    """Remove the prefix and the percent-encoding that Label Studio adds to files that it serves.

    Args:
        urls: Image URLs or paths. Those without the prefix are unchanged.

    Returns:
        The original paths.

    Example:
        >>> restore_original_paths(pd.Series(["/data/local-files/?d=skier/a%20b.jpg"])).tolist()
        ['skier/a b.jpg']
    """
    served_paths = urls[urls.str.contains(_SERVED_URL_PATTERN)].str.replace(
        _SERVED_URL_PATTERN, "", regex=True
    )
    return urls.mask(urls.index.isin(served_paths.index), served_paths.map(unquote).astype("str"))


def write_project(
    output_directory: str, items: pd.DataFrame, choices_by_question: Mapping[str, Sequence[str]]
) -> None:
    """Write the tasks and the labeling interface of a Label Studio project.

    Args:
        output_directory: The directory in which to create `label_studio/`.
        items: One row per task. With a `path` column, the tasks display images.
        choices_by_question: The choices of each question. An empty list requests a rating.
    """
    view = ElementTree.Element("View")
    is_image = "path" in items
    if is_image:
        paths = items["path"]
        local_urls = _LOCAL_FILES_PREFIX + paths.str.removeprefix("/").map(quote)
        items = items.assign(url=paths.where(paths.str.contains("://"), local_urls))
    displayed_columns = ["url"] if is_image else list(items)
    for column in displayed_columns:
        ElementTree.SubElement(
            view, "Image" if is_image else "Text", name=column, value=f"${column}"
        )
    for column, choices in choices_by_question.items():
        ElementTree.SubElement(view, "Header", value=column.replace("_", " ").capitalize())
        tag, options = "Rating", {"maxRating": str(MAX_RATING)}
        if choices:
            tag, options = "Choices", {"choice": "multiple" if is_image else "single"}
        control = ElementTree.SubElement(
            view, tag, options, name=column, toName=displayed_columns[0]
        )
        for choice in choices:
            ElementTree.SubElement(control, "Choice", value=choice)
    ElementTree.indent(view)
    filesystem.write_bytes(
        filesystem.join_path(output_directory, _INTERFACE_FILE_PATH),
        ElementTree.tostring(view) + b"\n",
    )
    records = items.fillna("").to_json(orient="records", lines=True).splitlines()
    tasks = ",\n".join(f'{{"data":{record}}}' for record in records)
    filesystem.write_bytes(
        filesystem.join_path(output_directory, TASKS_FILE_PATH), f"[{tasks}]\n".encode()
    )


def _iter_task_rows(
    task: dict[str, Any], item_aliases: Collection[str]
) -> Iterator[dict[str, Any]]:
    if not isinstance(task.get("data"), dict):
        yield {field: _serialize_cell(value) for field, value in task.items()}
        return
    # Other task data fields could be mistaken for responses.
    item = {
        key: value
        for key, value in task["data"].items()
        if normalize_column_name(key) in item_aliases
    }
    annotations = [
        annotation
        for annotation in task.get("annotations", [])
        if not annotation.get("was_cancelled")
    ]
    if not annotations:
        yield item
    for annotation in annotations:
        annotator = annotation["completed_by"]
        responses = {
            result["from_name"]: _serialize_cell(result["value"])
            for result in annotation["result"]
            if result.get("type") in ("choices", "rating", "number")
        }
        if isinstance(annotator, dict):
            annotator = annotator.get("email", annotator.get("id"))
        yield item | responses | {"annotator": _serialize_cell(annotator)}


def _serialize_cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _parse_cell_values(cell: str) -> list[str]:
    try:
        return list(_iter_leaf_values(parse_json("A response", cell)))
    except ValueError:  # Not JSON: the `repr` of a Python list or set.
        return re.findall(r"'([^']*)'", cell) or [cell]


def _iter_leaf_values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_leaf_values(child)
    elif value is not None:
        yield str(value)

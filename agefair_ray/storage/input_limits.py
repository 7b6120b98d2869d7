"""Limits on the size and nesting of input files. docs/data.md lists them."""

import json
from typing import Any

import yaml

from agefair_ray.errors import UserError

MAX_TABLE_BYTES = 2**30
MAX_TABLE_ROWS = 20_000_000
MAX_CELL_LENGTH = 4096
# A compressed table may decode to a base amount, plus an amount for each byte of its file.
BASE_DECODED_BYTES = 2**27
DECODED_BYTES_PER_FILE_BYTE = 200
BASE_DECODED_ROWS = 2**20
DECODED_ROWS_PER_FILE_BYTE = 10
MAX_SHEET_ROWS = 1_048_576
MAX_WORKBOOK_COMPRESSION_RATIO = 100
MAX_JSON_DEPTH = 100
MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_NODES = 10_000


def check_limit(location: str, value: float, limit: int, unit: str) -> None:
    """Check a measurement of an input file against its limit.

    Args:
        location: The name of the input in the error message.
        value: The measured count.
        limit: The largest allowed `value`.
        unit: The text that follows `limit` in the error message.

    Raises:
        UserError: `value` exceeds `limit`.

    Example:
        >>> check_limit("labels.csv", 2000, 1000, "rows")
        Traceback (most recent call last):
        agefair_ray.errors.UserError: labels.csv exceeds the limit of 1,000 rows.
    """
    if value > limit:
        raise UserError(f"{location} exceeds the limit of {limit:,} {unit}.")


def parse_json(location: str, text: str) -> Any:
    """Parse JSON with a limit on its nesting depth.

    Args:
        location: The name of the input in the error message.
        text: The JSON document.

    Returns:
        The parsed value.

    Raises:
        UserError: The nesting depth exceeds `MAX_JSON_DEPTH`.
        json.JSONDecodeError: `text` is not valid JSON.

    Example:
        >>> parse_json("response.json", '{"age": [20, 30]}')
        {'age': [20, 30]}
    """
    try:
        document = json.loads(text)
        if text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
            return document
        depth = _measure_json_depth(document)
    except RecursionError:
        document, depth = None, MAX_JSON_DEPTH + 1
    check_limit(location, depth, MAX_JSON_DEPTH, "levels of JSON nesting")
    return document


def check_yaml_limits(location: str, text: str) -> None:
    """Check the depth and size that a YAML document has once its aliases are expanded.

    This reads parser events, because libyaml composes nodes recursively and can overflow the
    C stack.

    Args:
        location: The name of the input in the error message.
        text: The YAML document.

    Raises:
        UserError: The document exceeds one of the `MAX_CONFIG_*` limits.
        yaml.YAMLError: `text` is not valid YAML.
    """
    node_count = character_count = 0
    # For each open collection: its anchor, and both counts at its start.
    open_nodes: list[tuple[str | None, int, int]] = []
    # The greatest depth reached in the document, and within each open collection.
    max_depths = [0]
    # For each anchor: the node count, character count and depth that an alias to it adds.
    anchor_sizes: dict[str | None, tuple[int, int, int]] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        added_size = (0, 0, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, node_count, character_count))
            max_depths.append(0)
            added_size = (1, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_node_count, start_character_count = open_nodes.pop()
            added_size = (0, 0, max_depths.pop() - len(open_nodes))
            anchor_sizes[anchor] = (
                node_count - start_node_count,
                character_count - start_character_count,
                added_size[2],
            )
        elif isinstance(event, yaml.ScalarEvent):
            added_size = anchor_sizes[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            added_size = anchor_sizes.get(event.anchor, added_size)
        node_count += added_size[0]
        character_count += added_size[1]
        max_depths[-1] = max(max_depths[-1], len(open_nodes) + added_size[2])
        check_limit(location, max_depths[-1], MAX_CONFIG_DEPTH, "levels of nesting")
        check_limit(location, node_count, MAX_CONFIG_NODES, "YAML nodes, with aliases expanded")
        check_limit(
            location, character_count, MAX_CONFIG_BYTES, "characters, with aliases expanded"
        )


def _measure_json_depth(document: Any) -> int:
    depth, values = 0, [document]
    while containers := [value for value in values if isinstance(value, dict | list)]:
        depth += 1
        values = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return depth

"""The columns of a prediction table, and the check that its output path is safe to replace."""

import csv
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_checks import check_output_outside_inputs
from agefair_ray.storage.tables import check_table_output_path, get_suffix

BOX_COLUMNS = ["box_left", "box_top", "box_right", "box_bottom"]
FACE_COLUMN_TYPES = {
    "path": "str",
    "face_index": "Int64",
    **dict.fromkeys([*BOX_COLUMNS, "face_size"], "float64"),
}
STATUS_COLUMN_TYPES = {"seen_in_training": "boolean", "status": "str"}

_ESTIMATE_COLUMNS = ["predicted_age", "age_low", "age_high", "llr", "unlike_training"]
_MAX_HEADER_BYTES = 10_000


def check_prediction_output(output: str, inputs: Sequence[object]) -> None:
    """Check that an output file is new, empty, or an earlier prediction table.

    Label tables lie in or beside image directories, and `predict` reads none of them, so the
    comparison with `inputs` alone would not protect them.

    Args:
        output: The path or URI of the table to write.
        inputs: The command's input paths.

    Raises:
        UserError: `output` is not a valid table path, or would overwrite an input or another file.
    """
    check_table_output_path(output)
    is_replaceable = not filesystem.get_file_info(output).size or _is_prediction_table(output)
    check_output_outside_inputs(output, inputs, is_own_output=is_replaceable)
    if not is_replaceable:
        raise UserError(
            f"The output {output} exists, and its columns are not those of a prediction table. "
            "Choose another output path, or delete that file."
        )


def _is_prediction_table(file: str) -> bool:
    try:
        if get_suffix(file) == ".parquet":
            file_system, path = filesystem.resolve_file_system_path(file)
            columns = pq.read_schema(path, filesystem=file_system).names
        else:
            header_text = filesystem.read_range(file, 0, _MAX_HEADER_BYTES).decode(errors="replace")
            columns = next(csv.reader(header_text.splitlines()), [])
    except pa.ArrowInvalid, csv.Error:
        return False
    fixed_columns = {column for column in columns if not column.startswith("probability_over_")}
    expected_columns = {*FACE_COLUMN_TYPES, *_ESTIMATE_COLUMNS, *STATUS_COLUMN_TYPES}
    return fixed_columns | {"face_size"} == expected_columns  # format version 1 has no `face_size`

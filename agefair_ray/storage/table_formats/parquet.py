"""Read Parquet, including the class names that Hugging Face datasets store in its metadata."""

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from agefair_ray.storage.input_limits import BASE_DECODED_BYTES, MAX_CELL_LENGTH, parse_json
from agefair_ray.storage.table_formats.cells import (
    check_table_size,
    format_column,
    measure_max_length,
    should_read_column,
)
from agefair_ray.storage.table_formats.header import ColumnRequest, MissingColumnError, RawTable

_UNLABELED_CLASS = -1
# The cost of a value apart from its text, so that numbers and nulls count toward the size limit.
_BYTES_PER_VALUE = 4


def read_parquet(file: pa.NativeFile, request: ColumnRequest) -> RawTable:
    """Read the requested columns of a Parquet file, checking each one's size before decoding it.

    Args:
        file: The open file.
        request: The columns to read.

    Returns:
        The header and the requested columns, with class indices replaced by class names.

    Raises:
        MissingColumnError: A required column is absent or holds binary data.
        UserError: A size limit is exceeded.
        ValueError: The file is malformed, or a class index has no name.
    """
    parquet_file = pq.ParquetFile(file)
    schema = parquet_file.schema_arrow
    header = request.find_header([schema.names])
    fields = {
        column_name: schema.field(index)
        for column_name, index in request.get_column_indices(header).items()
    }
    class_names = _get_class_names(request.location, schema)
    size_checker = _SizeChecker(request.location, file, parquet_file.metadata)
    columns = {}
    for column_name, field in fields.items():
        column = None
        # Nested or long binary values are embedded files, so they are never loaded.
        if not _has_nested_binary(field.type):
            max_length = size_checker.add_column(field.name, class_names.get(field.name, []))
            if max_length <= MAX_CELL_LENGTH or not _is_binary(field.type):
                if not should_read_column(request, column_name, max_length):
                    continue
                column = _decode_column(parquet_file.read(columns=[field.name])[field.name])
        if column is not None:
            if field.name in class_names:
                column = _decode_class_labels(field.name, column, class_names[field.name])
            columns[column_name] = column
        elif column_name in request.required_columns:
            raise MissingColumnError(
                f"{request.location} has binary data, not text, in its column {field.name!r}. "
                "Embedded images are not supported: save them as files, and list their paths."
            )
    cells = pd.DataFrame(columns)
    return RawTable(header, cells.set_axis(range(1, len(cells) + 1)))


class _SizeChecker:
    """Measures columns without expanding repeated values, and limits their total decoded size."""

    def __init__(self, location: str, file: pa.NativeFile, metadata: pq.FileMetaData) -> None:
        self.location, self.file, self.metadata = location, file, metadata
        self.row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.byte_count = 0

    def add_column(self, column_name: str, class_names: list[str]) -> int:
        """Add a column's decoded size to the total.

        Args:
            column_name: The column's name in the file.
            class_names: The names that replace the column's class indices, if any.

        Returns:
            The length of the longest value, or of the first that exceeds `MAX_CELL_LENGTH`.

        Raises:
            UserError: The total exceeds a limit of `check_table_size`.
        """
        max_length = measure_max_length(map(str, class_names))
        if max_length > MAX_CELL_LENGTH:
            return max_length
        self._add_bytes(max_length * self.metadata.num_rows)
        for index, leaf in enumerate(self.metadata.schema):
            if not f"{leaf.path}.".startswith(f"{column_name}."):
                continue
            chunks = [row_group.column(index) for row_group in self.row_groups]
            value_count = sum(chunk.num_values for chunk in chunks)
            page_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
            check_table_size(self.location, value_count, page_bytes, self.file.size())
            self._add_bytes(value_count * max(_BYTES_PER_VALUE, leaf.length))
            if leaf.physical_type != "BYTE_ARRAY":
                continue
            for lengths in self._iter_value_lengths(leaf.path, chunks):
                max_length = max(max_length, pc.max(lengths).as_py() or 0)
                if max_length > MAX_CELL_LENGTH:
                    return max_length
                self._add_bytes(pc.sum(lengths, min_count=0).as_py())
        return max_length

    def _add_bytes(self, byte_count: int) -> None:
        self.byte_count += byte_count
        check_table_size(self.location, 0, self.byte_count, self.file.size())

    def _iter_value_lengths(
        self, path: str, chunks: list[pq.ColumnChunkMetaData]
    ) -> Iterator[pa.Array]:
        for index, chunk in enumerate(chunks):
            is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            is_prefix_encoded = "DELTA_BYTE_ARRAY" in chunk.encodings
            # Arrow cannot read delta encodings as a dictionary. No value is longer than its
            # column chunk, so small batches bound the expansion of shared prefixes instead.
            dictionary_columns = [path] if chunk.has_dictionary_page and not is_delta else []
            batch_size = BASE_DECODED_BYTES // (chunk.total_uncompressed_size + 1)
            reader = pq.ParquetFile(
                self.file, metadata=self.metadata, read_dictionary=dictionary_columns
            )
            for batch in reader.iter_batches(
                max(1, batch_size if is_prefix_encoded else chunk.num_values), [index], [path]
            ):
                yield from _iter_leaf_lengths(batch.column(0))


def _iter_leaf_lengths(values: pa.Array) -> Iterator[pa.Array]:
    """Yield the byte lengths of the text in `values`, which may be nested."""
    if isinstance(values, pa.ExtensionArray):
        yield from _iter_leaf_lengths(values.storage)
    elif pa.types.is_dictionary(values.type):
        yield pc.binary_length(values.dictionary).take(values.indices)
    elif pa.types.is_struct(values.type):
        for child in values.flatten():
            yield from _iter_leaf_lengths(child)
    elif pa.types.is_nested(values.type):
        yield from _iter_leaf_lengths(values.values)
    elif not pa.types.is_decimal(values.type):
        yield pc.binary_length(values.cast(pa.large_binary()))


def _is_binary(data_type: pa.DataType) -> bool:
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _has_nested_binary(data_type: pa.DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return any(_is_binary(child) or _has_nested_binary(child) for child in children)


def _decode_column(column: pa.ChunkedArray) -> pd.Series | None:
    """Return the column as text, or None if it is binary and not UTF-8."""
    data_type = column.type
    if pa.types.is_dictionary(data_type) or pa.types.is_integer(data_type) or _is_binary(data_type):
        try:
            column = column.cast(pa.large_string())
        except pa.ArrowInvalid:
            return None
    return format_column(column.to_pandas())


def _get_class_names(location: str, schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names of each numeric column whose feature is a `ClassLabel`."""
    match parse_json(location, (schema.metadata or {}).get(b"huggingface", b"{}").decode()):
        case {"info": {"features": dict(features)}}:
            return {
                field.name: feature["names"]
                for field in schema
                if isinstance(feature := features.get(field.name), dict)
                and feature.get("_type") == "ClassLabel"
                and feature.get("names")
                and (pa.types.is_integer(field.type) or pa.types.is_floating(field.type))
            }
    return {}


def _decode_class_labels(column_name: str, indices: pd.Series, class_names: list[str]) -> pd.Series:
    labels = indices.map({str(index): str(label) for index, label in enumerate(class_names)})
    invalid_indices = indices[labels.isna() & (indices != str(_UNLABELED_CLASS))].dropna()
    if len(invalid_indices):
        raise ValueError(
            f"its column {column_name!r} has the class index {invalid_indices.iloc[0]}, but its "
            f"Hugging Face metadata names only {len(class_names)} classes."
        )
    return labels.astype("str")

"""Aligned faces in immutable Parquet shards, keyed by the content hash of their source files.

A shard `X.faces.parquet` is valid once its index `X.index.parquet`, written after it, can be read
and both match their checksums: `X` is the index's, and the index holds the shard's.
Shards are uncompressed and use plain encoding, so each JPEG is a contiguous byte range. The index
holds its offset, and training reads faces in any order without loading a shard.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from agefair_ray.data.faces.perceptual_hash import FINGERPRINT_BYTES
from agefair_ray.storage import filesystem

FILE_COLUMNS = ["path", "size", "modified_ns"]
LOCATION_COLUMNS = ["shard", "offset", "length"]

_INDEX_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "modified_ns": pa.int64(),
        "face_id": pa.string(),
        "status": pa.string(),
        "fingerprint": pa.binary(),
        "offset": pa.int64(),
        "length": pa.int64(),
    }
)
_SHARD_SUFFIX, _INDEX_SUFFIX = ".faces.parquet", ".index.parquet"
_MAX_CONCURRENT_READS = 8


@dataclass(frozen=True)
class FaceStore:
    """The faces extracted with one set of preprocessing settings.

    Attributes:
        directory: The local path or URI that holds the shards and their indexes.
    """

    directory: str

    def add_shard(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Write one shard and its index.

        Args:
            rows: Results of `extract_face`, each with `FILE_COLUMNS` added. A row without `status`
                only maps its file to a face that is already stored.
        """
        faces = [row for row in rows if row.get("jpeg")]
        schema = pa.schema({"face_id": pa.string(), "jpeg": pa.binary()})
        shard = filesystem.serialize_parquet(
            pa.Table.from_pylist(faces, schema),
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )
        index, offset = [], 0
        for row in rows:
            jpeg = row.get("jpeg", b"")
            offset = shard.index(jpeg, offset)
            index.append({**row, "offset": offset, "length": len(jpeg)})
        index_schema = _INDEX_SCHEMA.with_metadata(
            {"checksum": filesystem.compute_content_hash(shard)}
        )
        index_content = filesystem.serialize_parquet(pa.Table.from_pylist(index, index_schema))
        path_stem = filesystem.join_path(
            self.directory, filesystem.compute_content_hash(index_content)
        )
        filesystem.write_bytes(path_stem + _SHARD_SUFFIX, shard)
        filesystem.write_bytes(path_stem + _INDEX_SUFFIX, index_content)

    def remove_corrupt_shards(self) -> None:
        """Delete the index of each shard that fails its checksum, so that it is rebuilt."""

        def verify_shard(item: tuple[str, pa.Table]) -> None:
            shard, index = item
            if filesystem.compute_file_hash(shard) != index.schema.metadata[b"checksum"].decode():
                filesystem.remove_file(shard.removesuffix(_SHARD_SUFFIX) + _INDEX_SUFFIX)

        with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as executor:
            list(executor.map(verify_shard, self._iter_indexes(), buffersize=_MAX_CONCURRENT_READS))

    def read_index(self) -> pd.DataFrame:
        """Read the indexes of all valid shards.

        Returns:
            A row for each stored version of each file, with `FILE_COLUMNS`, `face_id`, `status`
            and `LOCATION_COLUMNS`.
        """
        indexes_by_shard = dict(self._iter_indexes())
        tables = [
            _INDEX_SCHEMA.empty_table().drop_columns("fingerprint"),
            *indexes_by_shard.values(),
        ]
        index = pa.concat_tables(tables).to_pandas()
        # A categorical column stores each shard's long path once.
        index["shard"] = pd.Categorical(list(indexes_by_shard)).repeat(
            [len(rows) for rows in indexes_by_shard.values()]
        )
        faces = index.drop(columns=FILE_COLUMNS).dropna(subset="status").drop_duplicates("face_id")
        return index[[*FILE_COLUMNS, "face_id"]].drop_duplicates(FILE_COLUMNS).merge(faces)

    def _iter_indexes(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield each shard's location and index, unless the index fails its checksum."""
        for path in filesystem.list_files(self.directory):
            if not path.endswith(_INDEX_SUFFIX):
                continue
            path_stem, content = path.removesuffix(_INDEX_SUFFIX), filesystem.read_bytes(path)
            if path_stem.endswith(filesystem.compute_content_hash(content)):
                yield (
                    path_stem + _SHARD_SUFFIX,
                    filesystem.parse_parquet(content).drop_columns("fingerprint"),
                )


def read_fingerprints(faces: pd.DataFrame) -> np.ndarray:
    """Read the perceptual hashes of stored faces. `read_index` omits them because of their size.

    Args:
        faces: Rows with `shard` and `face_id`.

    Returns:
        An int8 array with `FINGERPRINT_BYTES` columns, in the order of `faces`.
    """
    fingerprints = np.empty(len(faces), f"S{FINGERPRINT_BYTES}")
    for shard, row_indices in faces.groupby("shard").indices.items():
        index = filesystem.read_parquet(
            str(shard).removesuffix(_SHARD_SUFFIX) + _INDEX_SUFFIX
        ).to_pandas()
        rows_by_face_id = (
            index.dropna(subset="fingerprint").drop_duplicates("face_id").set_index("face_id")
        )
        fingerprints[row_indices] = rows_by_face_id["fingerprint"][
            faces["face_id"].iloc[row_indices]
        ]
    return fingerprints.view(np.int8).reshape(-1, FINGERPRINT_BYTES)

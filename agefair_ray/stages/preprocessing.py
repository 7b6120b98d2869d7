"""Stage: decode, detect and align each image that is not yet in the face store."""

import contextlib
import logging
import socket
import time

import cv2
import pandas as pd
import pyarrow as pa

from agefair_ray.config.schema import Config, FaceSettings
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.data.faces.store import FILE_COLUMNS, FaceStore
from agefair_ray.data.manifest import format_status_counts, select_valid_rows
from agefair_ray.errors import UserError
from agefair_ray.runtime.data import collect_table, map_with_actor_pool
from agefair_ray.runtime.resource_plan import plan_preprocessing_pool
from agefair_ray.runtime.session import RaySession
from agefair_ray.runtime.shared_storage import SHARED_STORAGE_HINT
from agefair_ray.stages.face_locations import join_stored_faces
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import STAGE_VERSIONS, StageCache

logger = logging.getLogger(__name__)

_LABEL = "Preprocessing"
_MAX_RECHECKED_FILE_COUNT = 100
_DETECTOR_FILE_NAME = "detector.onnx"
_STORED_IDS_FILE_NAME = "stored_ids.json"


def preprocess_faces(
    manifest: pd.DataFrame,
    config: Config,
    detector_weights: bytes | None,
    session: RaySession,
    cache: StageCache,
) -> pd.DataFrame:
    """Store an aligned face for each valid row of `manifest`.

    The face store is keyed by file content, so only new and modified files are processed.

    Args:
        manifest: A scanned manifest.
        config: Supplies the `faces` settings.
        detector_weights: The face detector, or `None` if every source is aligned.
        session: The Ray session, started only if some file must be processed.
        cache: The stage cache, whose directory holds the face store.

    Returns:
        `manifest` with updated statuses, and each face's `face_id` and storage location.

    Raises:
        UserError: If no row is valid, workers cannot read files that the driver can, or an
            aligned source is framed unlike the detected ones.
    """
    start_time, is_reused = time.monotonic(), True
    valid_rows = select_valid_rows(manifest[[*FILE_COLUMNS, "aligned", "status"]])
    if valid_rows.empty:
        raise UserError(
            f"There is no image to read. The rows are: {format_status_counts(manifest)}."
        )
    face_tables = []
    for is_aligned, rows in valid_rows.groupby("aligned"):
        weights = None if is_aligned else detector_weights
        store_id = _compute_store_id(config.faces, weights)
        store = FaceStore(filesystem.join_path(cache.directory, f"faces-{store_id}"))
        store.remove_corrupt_shards()
        files, store_index = rows[FILE_COLUMNS], store.read_index()
        stored_statuses = store_index[[*FILE_COLUMNS, "status"]]
        new_files = files.drop_duplicates().merge(stored_statuses, how="left")
        new_files = new_files.loc[new_files["status"].isna(), FILE_COLUMNS]
        if len(new_files):
            _write_worker_inputs(store, store_index["face_id"], weights)
            _extract_faces(new_files, store, config.faces, session)
            store_index, is_reused = store.read_index(), False
        faces = files.merge(store_index, how="left").set_axis(rows.index)
        _check_unreadable_files(rows["path"][faces["status"].isna()])
        face_tables.append(faces.drop(columns=FILE_COLUMNS).assign(store=store_id))
    cache.record_timing("faces", _LABEL, time.monotonic() - start_time, is_reused=is_reused)
    return join_stored_faces(manifest, face_tables, config, detector_weights)


class FaceExtractor:
    """A Ray Data operator that writes one face store shard for each block of files.

    Args:
        store: The face store, with the files that `_write_worker_inputs` wrote.
        settings: The `faces` settings.
    """

    def __init__(self, store: FaceStore, settings: FaceSettings) -> None:
        cv2.setNumThreads(1)
        self._store, self._settings = store, settings
        ids_path = filesystem.join_path(store.directory, _STORED_IDS_FILE_NAME)
        self._stored_ids = set(filesystem.read_json(ids_path))
        weights = filesystem.read_bytes(filesystem.join_path(store.directory, _DETECTOR_FILE_NAME))
        self._detector = FaceDetector(weights) if weights else None

    def __call__(self, files: pa.Table) -> pa.Table:
        """Process `files`, and return one small column of them, for the progress count."""
        rows = [
            file | extract_face(file["path"], self._settings, self._detector, self._stored_ids)
            for file in files.to_pylist()
        ]
        # The scan found these files. Excluding them would make the result depend on the node.
        missing_paths = [row["path"] for row in rows if row.get("status") == "missing_file"]
        if missing_paths:
            raise UserError(
                f"The node {socket.gethostname()} cannot see {missing_paths[0]}. If it was just "
                f"removed, run again. If not: {SHARED_STORAGE_HINT}"
            )
        # An unreadable file has no face_id. It is not stored, so the next run retries it.
        self._store.add_shard([row for row in rows if "face_id" in row])
        return files.select(["size"])


def _compute_store_id(settings: FaceSettings, detector_weights: bytes | None) -> str:
    inputs = [STAGE_VERSIONS["faces"], settings.model_dump(exclude={"detector"})]
    detector_hash = filesystem.compute_content_hash(detector_weights) if detector_weights else None
    return filesystem.compute_settings_hash(inputs, detector_hash)


def _write_worker_inputs(
    store: FaceStore, stored_ids: pd.Series, detector_weights: bytes | None
) -> None:
    """Pass large inputs through storage, since Ray Data serializes arguments with its plan."""
    detector_path = filesystem.join_path(store.directory, _DETECTOR_FILE_NAME)
    filesystem.write_bytes(detector_path, detector_weights or b"")
    ids_path = filesystem.join_path(store.directory, _STORED_IDS_FILE_NAME)
    filesystem.write_json(ids_path, stored_ids.tolist())


def _extract_faces(
    files: pd.DataFrame, store: FaceStore, settings: FaceSettings, session: RaySession
) -> None:
    logger.info(f"{_LABEL} {len(files):,} images...")
    session.start()
    pool = plan_preprocessing_pool(session.hardware)
    dataset = map_with_actor_pool(
        files, FaceExtractor, {"store": store, "settings": settings}, pool
    )
    collect_table(dataset, _LABEL, len(files))


def _check_unreadable_files(paths: pd.Series) -> None:
    """Raise `UserError` if the driver can read any of a sample of `paths` that workers could not.

    That indicates a permission or transient I/O error on a worker, not an invalid file.
    """
    for path in paths.sample(min(len(paths), _MAX_RECHECKED_FILE_COUNT), random_state=0):
        with contextlib.suppress(OSError):
            filesystem.read_bytes(path)
            raise UserError(
                f"Workers could not read {len(paths):,} files, such as {path}, which can be read "
                "from here. Check the nodes' permissions and credentials, and run again."
            )

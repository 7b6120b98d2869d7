"""Stages: align and embed faces in this process, for data too small to repay Ray's start-up."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import numpy as np
import pandas as pd

from agefair_ray.config.schema import Config, FaceSettings
from agefair_ray.data.augmentation.image_loading import (
    IMAGE_LOADING_COLUMNS,
    iter_row_batches,
    load_faces,
)
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.data.faces.store import FILE_COLUMNS, FaceStore
from agefair_ray.data.manifest import select_valid_rows
from agefair_ray.devices import DeviceConfig
from agefair_ray.log import create_progress_bar
from agefair_ray.modeling.inference.predictor import INFERENCE_BATCH_SIZE, AgePredictor
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.stages.face_locations import join_stored_faces
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageCache

_SHARD_IMAGE_COUNT = 256


def preprocess_faces_locally(
    manifest: pd.DataFrame,
    config: Config,
    detector_weights: bytes | None,
    thread_count: int,
    cache: StageCache,
) -> pd.DataFrame:
    """Store an aligned face for each valid row, as `preprocess_faces` does on Ray.

    Args:
        manifest: A scanned manifest with at least one valid row.
        config: Supplies the `faces` settings.
        detector_weights: The face detector, or `None` if every source is aligned.
        thread_count: The number of threads that decode images and detect faces.
        cache: A new stage cache, whose directory receives the face stores.

    Returns:
        `manifest` with updated statuses, and each face's `face_id` and storage location.

    Raises:
        UserError: If an aligned source is framed unlike the detected ones.
    """
    start_time, face_tables = time.monotonic(), []
    for is_aligned, rows in select_valid_rows(manifest).groupby("aligned"):
        detector = FaceDetector(detector_weights) if detector_weights and not is_aligned else None
        store_id, files = "aligned" if is_aligned else "detected", rows[FILE_COLUMNS]
        store = FaceStore(filesystem.join_path(cache.directory, f"faces-{store_id}"))
        _fill_store(store, files.drop_duplicates(), config.faces, detector, thread_count)
        stored_files = files.merge(store.read_index(), how="left").set_axis(rows.index)
        face_tables.append(stored_files.drop(columns=FILE_COLUMNS).assign(store=store_id))
    cache.record_timing("faces", "Preprocessing", time.monotonic() - start_time, is_reused=False)
    return join_stored_faces(manifest, face_tables, config, detector_weights)


def embed_faces_locally(
    model: SavedModel, examples: pd.DataFrame, device_config: DeviceConfig, cache: StageCache
) -> tuple[np.ndarray, np.ndarray]:
    """Run a saved model's backbone on stored faces.

    Args:
        model: The model.
        examples: An example table with at least one row.
        device_config: The device, precision and thread count.
        cache: Receives the stage's duration.

    Returns:
        The embeddings, of shape (views, faces, dimensions), and each face's OOD score.
    """
    start_time, spec, outputs = time.monotonic(), model.description.network, []
    predictor = AgePredictor(
        spec, model.weights, device_config, model.gaussians, model.description.ood
    )
    with create_progress_bar("Embedding", len(examples)) as progress_bar:
        for rows in iter_row_batches(examples[IMAGE_LOADING_COLUMNS], INFERENCE_BATCH_SIZE):
            faces = load_faces(rows, spec.alignment.size, spec.input_size)
            outputs.append(predictor.predict_batch(faces, ("views", "llr")))
            progress_bar.update(len(rows))
    cache.record_timing("sample", "Embedding", time.monotonic() - start_time, is_reused=False)
    views = np.concatenate([output["views"] for output in outputs], axis=1)
    return views, np.concatenate([output["llr"] for output in outputs])


def _fill_store(
    store: FaceStore,
    files: pd.DataFrame,
    settings: FaceSettings,
    detector: FaceDetector | None,
    thread_count: int,
) -> None:
    with (
        ThreadPoolExecutor(thread_count) as executor,
        create_progress_bar("Preprocessing", len(files)) as progress_bar,
    ):
        for chunk in batched(files.to_dict("records"), _SHARD_IMAGE_COUNT, strict=False):
            rows = executor.map(
                lambda file: file | extract_face(file["path"], settings, detector), chunk
            )
            store.add_shard([row for row in rows if "face_id" in row])  # the others are unreadable
            progress_bar.update(len(chunk))

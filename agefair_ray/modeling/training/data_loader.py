"""The `DataLoader` that decodes and augments training batches in background processes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from agefair_ray.data.augmentation.degradation import SEED_COLUMN, FaceDegrader
from agefair_ray.data.augmentation.examples import get_group_index_columns
from agefair_ray.data.augmentation.image_loading import load_faces

TrainingBatch = tuple[torch.Tensor, ...]


@dataclass
class _BatchDataset(Dataset[TrainingBatch]):
    """A dataset that is indexed by a batch of example rows."""

    stored_size: int
    input_size: int
    degrader: FaceDegrader

    def __getitem__(self, rows: np.recarray) -> TrainingBatch:
        faces = load_faces(rows, self.stored_size, self.input_size)
        if SEED_COLUMN in (rows.dtype.names or ()):  # validation rows have no seed
            for face, seed in zip(faces, rows[SEED_COLUMN].tolist(), strict=True):
                face[:] = self.degrader.degrade_face(face, seed)
        ages, weights = (
            torch.tensor(rows[column].tolist()).float() for column in ("age", "weight")
        )
        group_indices = [rows[column] for column in get_group_index_columns(rows.dtype.names or ())]
        return (
            torch.from_numpy(faces),
            ages,
            weights,
            torch.tensor(np.array(group_indices).reshape(-1, len(rows)).T).long(),
        )


def create_data_loader(
    batches: Iterable[np.recarray],
    stored_size: int,
    input_size: int,
    degrader: FaceDegrader,
    *,
    process_count: int,
    pin_memory: bool,
    is_remote: bool,
) -> Iterator[TrainingBatch]:
    """Start loading batches of examples.

    Args:
        batches: The example rows of each batch, in order.
        stored_size: The width of the stored faces, in pixels.
        input_size: The width of the network's input, in pixels.
        degrader: Degrades the faces of rows that have `SEED_COLUMN`.
        process_count: The number of prefetching processes. With 0, this process loads on demand.
        pin_memory: Whether to use page-locked memory, for faster transfers to a GPU.
        is_remote: Whether the faces are in object storage.

    Returns:
        An iterator over (faces, ages, weights, group indices), one tuple per batch.
    """
    cv2.setNumThreads(0)
    start_method = "spawn" if is_remote else "fork"  # an S3 client does not survive a fork
    loader = DataLoader(
        _BatchDataset(stored_size, input_size, degrader),
        batch_size=None,
        sampler=batches,
        num_workers=process_count,
        multiprocessing_context=start_method if process_count else None,
        pin_memory=pin_memory,
    )
    return iter(loader)

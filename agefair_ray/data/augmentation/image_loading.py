"""Load the uint8 images of example rows: read each stored face, and apply its recipe."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.augmentation.transforms import apply_recipe
from agefair_ray.data.faces.alignment import decode_face, reduce_resolution
from agefair_ray.data.faces.store import LOCATION_COLUMNS
from agefair_ray.storage import filesystem

IMAGE_LOADING_COLUMNS = [*LOCATION_COLUMNS, *RECIPE_COLUMNS]
"""The columns that `load_faces` requires."""
SOURCE_SIZE_COLUMN = "source_size"
"""Optional: render the face as if its crop had only this many pixels a side in the photo."""


def iter_row_batches(table: pd.DataFrame, batch_size: int) -> Iterator[np.recarray]:
    """Split `table` into record arrays, which are far cheaper than frames to slice and to pickle.

    Args:
        table: The rows.
        batch_size: The maximum number of rows per batch.

    Returns:
        An iterator over the batches, in order.

    Example:
        >>> [len(batch) for batch in iter_row_batches(pd.DataFrame({"age": range(5)}), 2)]
        [2, 2, 1]
    """
    records = table.to_records(index=False)
    return (records[start : start + batch_size] for start in range(0, len(records), batch_size))


def load_faces(rows: np.recarray, stored_size: int, size: int) -> np.ndarray:
    """Load the images of one batch.

    Args:
        rows: Records with `IMAGE_LOADING_COLUMNS`, and optionally `SOURCE_SIZE_COLUMN`.
        stored_size: Width and height of the stored faces, in pixels.
        size: Width and height of the result, in pixels.

    Returns:
        A uint8 RGB array of rows x `size` x `size` x 3.

    Raises:
        OSError: If a stored face is missing or corrupt.
    """
    faces = np.empty((len(rows), size, size, 3), np.uint8)
    jpegs = filesystem.read_ranges(rows[LOCATION_COLUMNS].tolist())
    if SOURCE_SIZE_COLUMN in (rows.dtype.names or ()):
        jpegs = [
            reduce_resolution(jpeg, stored_size, source_size)
            for jpeg, source_size in zip(jpegs, rows[SOURCE_SIZE_COLUMN].tolist(), strict=True)
        ]
    for row_index, (jpeg, recipe) in enumerate(
        zip(jpegs, rows[RECIPE_COLUMNS].tolist(), strict=True)
    ):
        faces[row_index] = apply_recipe(decode_face(jpeg, stored_size, size), recipe)
    return faces

"""Validate the forms in which callers pass photos."""

import os
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
from PIL import Image

from agefair_ray.data.faces.decoding import to_upright_pixels
from agefair_ray.data.faces.image_files import check_image_file
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

type ImageInput = filesystem.PathOrUri | bytes | IO[bytes] | Image.Image | np.ndarray
"""A path, an image file's content, a binary file object, a PIL image, or upright RGB pixels as
height x width x 3 uint8."""

_BYTES_TYPES = bytes | bytearray | memoryview


def list_image_inputs(image_inputs: ImageInput | Iterable[ImageInput]) -> list[Any]:
    """Convert one photo or an iterable of photos to a list.

    Args:
        image_inputs: The caller's argument. A file object is one input, although it is iterable.

    Returns:
        The photos, whose types are not yet validated.

    Raises:
        UserError: `image_inputs` is a DataFrame or a mapping.

    Example:
        >>> list_image_inputs("photo.jpg")
        ['photo.jpg']
    """
    if isinstance(image_inputs, pd.DataFrame | Mapping):
        raise UserError(
            f"`photos` is a {type(image_inputs).__name__}. Pass its column of paths or image "
            "contents."
        )
    is_single = (
        isinstance(image_inputs, str | _BYTES_TYPES | np.ndarray)
        or hasattr(image_inputs, "read")
        or not isinstance(image_inputs, Iterable)
    )
    return [image_inputs] if is_single else list(image_inputs)  # type: ignore[arg-type]


def normalize_image_input(image_input: object, index: int) -> str | bytes | np.ndarray:
    """Convert a photo to one of three canonical types.

    Args:
        image_input: An `ImageInput`.
        index: The photo's index in the caller's list, for error messages.

    Returns:
        An absolute path, a file's content or RGB pixels.

    Raises:
        UserError: `image_input` has another type, or names a directory or a non-image file.

    Example:
        >>> normalize_image_input(bytearray(b"GIF89a"), 0)
        b'GIF89a'
    """
    if isinstance(image_input, str | os.PathLike):
        path = filesystem.resolve_uri(image_input)
        check_image_file(path)
        return path
    if hasattr(image_input, "read"):
        image_input = _read_file_object(image_input)
    if isinstance(image_input, _BYTES_TYPES):
        return bytes(image_input)
    if isinstance(image_input, Image.Image):
        return to_upright_pixels(image_input.copy())
    if not isinstance(image_input, np.ndarray):
        raise UserError(
            f"Photo {index} has type {type(image_input).__name__}. Pass a path, bytes, "
            "a binary file "
            "object, a PIL image or an array of RGB pixels."
        )
    if image_input.dtype != np.uint8 or image_input.shape[2:] != (3,) or not image_input.size:
        raise UserError(f"Photo {index} is not height x width x 3 of uint8 RGB pixels.")
    return np.ascontiguousarray(image_input)


def _read_file_object(file: Any) -> object:
    """Read from the start, as Pillow does: after `Image.save`, a buffer is at its end."""
    if getattr(file, "encoding", None):
        raise UserError("A photo is a file object in text mode. Open it with mode 'rb'.")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
    return file.read()

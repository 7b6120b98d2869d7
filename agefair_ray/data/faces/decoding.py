"""Decode image files of any supported format, mode and EXIF orientation to upright 8-bit RGB."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import ExifTags, Image, ImageOps

from agefair_ray.data.faces.image_pyramid import ImagePyramid
from agefair_ray.storage import filesystem

MAX_PIXEL_COUNT = 256_000_000
"""Above the 200 megapixels of the largest phone cameras."""

_SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "JPEG2000")
IMAGE_HEADER_LENGTH = 40
"""Number of leading bytes that identify an image format."""
_JPEG_REDUCTIONS = (8, 4, 2)
_INITIAL_DECODE_SIZE = 640
"""A JPEG is first decoded at about this size, in pixels, which suffices except for small faces."""
_HEIC_SIGNATURE = re.compile(rb"....ftyp(?:....){0,6}he[iv]", re.DOTALL)
_DECODER_BYTES_PER_PIXEL = 10
"""Pillow's RGB buffer, and the coefficients of a progressive JPEG."""

Image.init()  # registers the decoders in Image.OPEN


class RejectedImageError(Exception):
    """An image from which no face can be extracted.

    Attributes:
        status: The reason, as the `status` of the image's row, such as `no_face`.
    """

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status


def read_image_bytes(path: str) -> bytes:
    """Read an image file.

    Args:
        path: A local path or URI.

    Returns:
        The file's content.

    Raises:
        RejectedImageError: With the status `missing_file` or `unreadable_file`.
    """
    try:
        return filesystem.read_bytes(path)
    except FileNotFoundError as error:
        raise RejectedImageError("missing_file") from error
    except OSError as error:
        raise RejectedImageError("unreadable_file") from error


def has_image_header(content: bytes) -> bool:
    """Check the signature of a file.

    Args:
        content: At least the first `IMAGE_HEADER_LENGTH` bytes of the file.

    Returns:
        Whether the signature is that of a supported format or of HEIC.

    Example:
        >>> has_image_header(b"GIF89a"), has_image_header(b"path,age")
        (True, False)
    """
    return bool(_HEIC_SIGNATURE.match(content) or _find_decoder(content))


def _find_decoder(content: bytes) -> Callable[[io.BytesIO, str], Image.Image] | None:
    decoders = (Image.OPEN[name] for name in _SUPPORTED_FORMATS if name in Image.OPEN)
    header = content[:IMAGE_HEADER_LENGTH]
    return next(
        (
            decoder
            for decoder, accepts_header in decoders
            if accepts_header and accepts_header(header)
        ),
        None,
    )


def decode_image(content: bytes) -> ImagePyramid:
    """Decode an image, apply its EXIF orientation, and composite any transparency on white.

    Args:
        content: The content of an image file.

    Returns:
        The RGB image. The finer levels of a large JPEG are decoded on demand.

    Raises:
        RejectedImageError: With the status `empty_file`, `heic_not_supported`, `unreadable_image`
            or `too_many_pixels`.
        MemoryError: If the decoder's buffers cannot be allocated.

    Example:
        >>> decode_image(b"P5 2 1 255 ab").width
        2
    """
    if not content:
        raise RejectedImageError("empty_file")
    if _HEIC_SIGNATURE.match(content):
        raise RejectedImageError("heic_not_supported")
    with _open_image(content) as image:
        reductions = _JPEG_REDUCTIONS if image.format in ("JPEG", "MPO") else ()
        max_reduction = min(max(image.size) / _INITIAL_DECODE_SIZE, *image.size)
        reduction = next((factor for factor in reductions if factor <= max_reduction), 1)
        if reduction == 1:
            return ImagePyramid.from_array(to_upright_pixels(image))
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if is_transposed else image.size
    return ImagePyramid(width, height, partial(_decode_reduced_jpeg, content), reduction)


def _decode_reduced_jpeg(content: bytes, reduction: int) -> np.ndarray:
    with _open_image(content) as image:
        image.draft(None, (image.width // reduction, image.height // reduction))
        return to_upright_pixels(image)


def to_upright_pixels(image: Image.Image) -> np.ndarray:
    """Apply the EXIF orientation of `image` in place, and convert it to RGB.

    Args:
        image: A Pillow image of any mode.

    Returns:
        A uint8 array of height x width x 3.

    Example:
        >>> to_upright_pixels(Image.new("L", (4, 2))).shape
        (2, 4, 3)
    """
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(_to_rgb(image))


@contextlib.contextmanager
def _open_image(content: bytes) -> Iterator[Image.Image]:
    if (decoder := _find_decoder(content)) is None:
        raise RejectedImageError("unreadable_image")
    pixel_count = 0
    try:
        # `Image.open` applies the process-wide pixel limit, which rejects a 200-megapixel photo.
        image = decoder(io.BytesIO(content), "")
        pixel_count = image.width * image.height
        if pixel_count > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError as error:
        raise RejectedImageError("too_many_pixels") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt files.
        # Some decoders report a failed allocation as corrupt data. This raises `MemoryError` then.
        np.empty(pixel_count * _DECODER_BYTES_PER_PIXEL, np.uint8)
        raise RejectedImageError("unreadable_image") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # `convert()` would clip high-bit-depth grayscale to white or black.
        gray_values = np.asarray(image, np.float32)
        white_level = next(
            (level for level in (1, 255, 1023, 4095, 16383) if gray_values.max() <= level), 65535
        )
        image = Image.fromarray(
            (gray_values * (255 / white_level)).round().clip(0, 255).astype(np.uint8)
        )
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")

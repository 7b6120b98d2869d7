"""Image decoding for each format, mode and EXIF orientation, and face alignment."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from agefair_ray.data.faces.alignment import align_face, compute_target_landmarks
from agefair_ray.data.faces.decoding import RejectedImageError, decode_image
from agefair_ray.data.faces.image_pyramid import ImagePyramid
from agefair_ray.data.synthetic import generate_synthetic_face
from tests.helpers.images import compute_mean_difference, encode_image

RGB_IMAGE = Image.fromarray(
    generate_synthetic_face(30, "female", "amber", np.random.default_rng(0))[:, :100]
)
GRAY_IMAGE = RGB_IMAGE.convert("L")


def decode_pixels(content):
    return decode_image(content).get_level_for_scale(1)[0]


ENCODED_IMAGES = {
    **{
        image_format: (encode_image(RGB_IMAGE, image_format), RGB_IMAGE)
        for image_format in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
    },
    **{
        image_format: (encode_image(RGB_IMAGE, image_format), RGB_IMAGE)
        for image_format in ("PPM", "JPEG2000")
    },
    "10-bit PNG": (
        encode_image(Image.fromarray(np.asarray(GRAY_IMAGE, np.uint16) * 4), "PNG"),
        GRAY_IMAGE,
    ),
    "gray": (encode_image(GRAY_IMAGE, "PNG"), GRAY_IMAGE),
    "gray with alpha": (encode_image(GRAY_IMAGE.convert("LA"), "PNG"), GRAY_IMAGE),
    "palette": (encode_image(RGB_IMAGE.quantize(), "PNG"), RGB_IMAGE),
    "alpha": (encode_image(RGB_IMAGE.convert("RGBA"), "PNG"), RGB_IMAGE),
    "CMYK": (encode_image(RGB_IMAGE.convert("CMYK"), "JPEG"), RGB_IMAGE),
    **{
        f"16-bit {image_format}": (
            encode_image(Image.fromarray(np.asarray(GRAY_IMAGE, np.uint16) * 257), image_format),
            GRAY_IMAGE,
        )
        for image_format in ("PNG", "TIFF")
    },
    "float TIFF": (
        encode_image(Image.fromarray(np.asarray(GRAY_IMAGE, np.float32) / 255), "TIFF"),
        GRAY_IMAGE,
    ),
}


@pytest.mark.parametrize("encoding", ENCODED_IMAGES)
def test_decode_image_supports_format_and_mode(encoding):
    content, expected = ENCODED_IMAGES[encoding]
    assert compute_mean_difference(decode_pixels(content), expected.convert("RGB")) < 7


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_applies_exif_orientation(image_format, orientation):
    pixels = np.asarray(RGB_IMAGE)
    transposed = pixels.swapaxes(0, 1)
    stored_pixels = [pixels, pixels[:, ::-1], pixels[::-1, ::-1], pixels[::-1]]
    stored_pixels += [transposed, transposed[::-1], transposed[::-1, ::-1], transposed[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(Image.fromarray(stored_pixels[orientation - 1]), image_format, exif=exif)
    assert compute_mean_difference(decode_pixels(content), RGB_IMAGE) < 7


def create_png_with_declared_size(length):
    """Return a small PNG whose header declares a width and height of `length`."""
    content = encode_image(RGB_IMAGE, "PNG")
    header = b"IHDR" + struct.pack(">II", length, length) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


INVALID_FILES_BY_STATUS = {
    "empty_file": [b""],
    "unreadable_image": [
        b"<html>",
        encode_image(RGB_IMAGE, "JPEG")[:-500],
        encode_image(RGB_IMAGE, "PNG")[:-500],
    ],
    "heic_not_supported": [b"\0\0\0\x18ftypheic\0\0\0\0", b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic"],
    "too_many_pixels": [
        create_png_with_declared_size(16_001),
        create_png_with_declared_size(90_000),
    ],
}


@pytest.mark.parametrize("status", INVALID_FILES_BY_STATUS)
def test_decode_image_rejects_invalid_file_with_status(status):
    for content in INVALID_FILES_BY_STATUS[status]:
        with pytest.raises(RejectedImageError, match=status):
            decode_image(content)


@pytest.mark.parametrize("rotation_scale", [0.7j, 1 + 0.3j, 5 - 2j])
def test_align_face_maps_landmarks_to_template(rotation_scale):
    targets = compute_target_landmarks(100, margin=0.2)
    points = targets * rotation_scale + (400 + 400j)
    y, x = np.mgrid[:1000, :1000]
    dots = (np.abs((x + 1j * y)[..., None] - points).min(-1) < 2.5 * abs(rotation_scale)).astype(
        np.uint8
    )
    face = align_face(
        ImagePyramid.from_array(255 * dots),
        np.column_stack([points.real, points.imag]),
        100,
        margin=0.2,
    )
    assert face[targets.imag.round().astype(int), targets.real.round().astype(int)].min() > 200
    assert (face > 127).sum() == pytest.approx(5 * np.pi * 2.5**2, rel=0.2)

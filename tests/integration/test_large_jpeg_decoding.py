"""Reduced decoding of multi-megapixel JPEGs."""

import numpy as np
import pytest
from PIL import Image

from agefair_ray.data.faces.alignment import align_face, compute_target_landmarks
from agefair_ray.data.faces.decoding import decode_image
from agefair_ray.data.faces.image_pyramid import ImagePyramid
from agefair_ray.data.synthetic import generate_synthetic_face
from tests.helpers.images import compute_mean_difference, encode_image

RGB_IMAGE = Image.fromarray(
    generate_synthetic_face(30, "female", "amber", np.random.default_rng(0))[:, :100]
)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_reduced_jpeg_decoding_matches_lossless_image_at_every_scale(orientation, mode):
    large_image = RGB_IMAGE.resize((2101, 2703)).convert(mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored_image = large_image.rotate({1: 0, 3: 180, 6: 90, 8: 270}[orientation], expand=True)
    pyramid = decode_image(encode_image(stored_image, "JPEG", exif=exif, quality=95))
    lossless_pyramid = ImagePyramid.from_array(np.asarray(large_image.convert("RGB")))
    assert (pyramid.width, pyramid.height) == large_image.size
    for enlargement in (1, 2, 4, 8, 16):
        points = compute_target_landmarks(100, 0) * enlargement + (400 + 700j)
        landmarks = np.column_stack([points.real, points.imag])
        assert (
            compute_mean_difference(
                *(align_face(source, landmarks, 100, 0) for source in (pyramid, lossless_pyramid))
            )
            < 3
        )

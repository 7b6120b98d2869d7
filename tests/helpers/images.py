"""Image encoding and comparison for the decoding and detection tests."""

import io

import numpy as np


def encode_image(image, image_format, **options):
    """Return the bytes of the PIL `image` in `image_format`."""
    image_file = io.BytesIO()
    image.save(image_file, image_format, **options)
    return image_file.getvalue()


def compute_mean_difference(first, second):
    """Return the mean absolute difference between the pixels of two images."""
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()

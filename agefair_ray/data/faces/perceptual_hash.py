"""A perceptual hash of an aligned face that is robust to resizing and re-encoding."""

import cv2
import numpy as np

from agefair_ray.data.faces.alignment import resize_center_crop

DCT_FREQUENCY_COUNT = 16
FINGERPRINT_BYTES = DCT_FREQUENCY_COUNT**2

# Low frequencies are similar in all aligned faces, so coefficients are weighted by frequency.
_FREQUENCY_WEIGHTS = np.hypot(*np.mgrid[:DCT_FREQUENCY_COUNT, :DCT_FREQUENCY_COUNT]).astype(
    np.float32
)


def compute_fingerprint(face: np.ndarray) -> bytes:
    """Compute the perceptual hash of an aligned face.

    Args:
        face: A uint8 RGB array.

    Returns:
        The lowest 16 x 16 DCT coefficients, weighted and scaled to int8. A uniform image gives
        zeros.

    Example:
        >>> compute_fingerprint(np.zeros((64, 64, 3), np.uint8)) == bytes(FINGERPRINT_BYTES)
        True
    """
    gray_face = resize_center_crop(cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), 56).astype(np.float32)
    coefficients = (
        cv2.dct(gray_face)[:DCT_FREQUENCY_COUNT, :DCT_FREQUENCY_COUNT] * _FREQUENCY_WEIGHTS
    )
    scale = 127 / max(float(np.abs(coefficients).max()), 1.0)
    return bytes(np.rint(coefficients * scale).astype(np.int8))

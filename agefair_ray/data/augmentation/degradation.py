"""Random degradations of training faces, which imitate poor photos and imprecise landmarks."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from agefair_ray.data.faces.alignment import crop_margin, pad_margin, resize_center_crop

SEED_COLUMN = "degradation_seed"
"""The seed of an example's degradation in one epoch."""

_PROBABILITY_BY_DEGRADATION = {
    "downscale": 0.6,
    "crop": 0.1,
    "blur": 0.1,
    "darken": 0.1,
    "recompress": 0.1,
}
_FACE_SIZE_RANGE = (18, 64)
_MAX_BLUR_FRACTION = 0.02
_MIN_EXPOSURE = 0.25
_SENSOR_NOISE_STD = 2.0


@dataclass(frozen=True)
class FaceDegrader:
    """Applies the random misalignment and degradation that a seed determines.

    Attributes:
        degraded_fraction: The probability that a face is downscaled, cropped tightly, blurred,
            darkened or recompressed.
        alignment_jitter: The standard deviation of the shift (as a fraction of the tight crop), of
            the log scale, and of the rotation in radians.
        margin: The margin of the faces.
    """

    degraded_fraction: float
    alignment_jitter: float
    margin: float

    def degrade_face(self, face: np.ndarray, seed: int) -> np.ndarray:
        """Degrade one face.

        Args:
            face: A square uint8 RGB array.
            seed: The value of `SEED_COLUMN`.

        Returns:
            An array of the same shape.

        Example:
            >>> FaceDegrader(1, 0.02, 0).degrade_face(np.zeros((64, 64, 3), np.uint8), 7).shape
            (64, 64, 3)
        """
        rng = np.random.default_rng(seed)
        if self.alignment_jitter:
            face = self._misalign(face, rng)
        if rng.random() >= self.degraded_fraction:
            return face
        probabilities = list(_PROBABILITY_BY_DEGRADATION.values())
        match rng.choice(list(_PROBABILITY_BY_DEGRADATION), p=probabilities):
            case "downscale":
                face_size = math.exp(rng.uniform(*np.log(_FACE_SIZE_RANGE)))
                crop_size = min(len(face), round(face_size * (1 + 2 * self.margin)))
                small_face = _recompress(resize_center_crop(face, crop_size), rng.integers(60, 96))
                return resize_center_crop(small_face, len(face))
            case "crop":
                return pad_margin(crop_margin(face, self.margin), len(face))
            case "blur":
                sigma = rng.uniform(0.25, 1) * _MAX_BLUR_FRACTION * self._get_face_size(face)
                return cv2.GaussianBlur(face, (0, 0), sigma)
            case "darken":
                noise = rng.normal(0, _SENSOR_NOISE_STD, face.shape)
                return (face * rng.uniform(_MIN_EXPOSURE, 0.7) + noise).clip(0, 255).astype("uint8")
            case _:
                return _recompress(face, rng.integers(10, 50))

    def _get_face_size(self, face: np.ndarray) -> float:
        return len(face) / (1 + 2 * self.margin)

    def _misalign(self, face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        angle, log_scale, *shift = rng.normal(0, self.alignment_jitter, 4).tolist()
        center = ((len(face) - 1) / 2,) * 2
        matrix = cv2.getRotationMatrix2D(center, math.degrees(angle), math.exp(log_scale))
        matrix[:, 2] = matrix[:, 2] + np.multiply(shift, self._get_face_size(face))
        # Bilinear interpolation would blur every training face, and no face in prediction.
        return cv2.warpAffine(
            face, matrix, face.shape[:2], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
        )


def _recompress(face: np.ndarray, quality: np.integer) -> np.ndarray:
    jpeg = cv2.imencode(".jpg", face[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))

"""An image at power-of-two reductions, each computed on demand."""

import math
from collections.abc import Callable
from typing import Self

import cv2
import numpy as np

_MIN_WARP_SCALE = 0.6  # A bilinear warp aliases at smaller scales.


class ImagePyramid:
    """An image at several resolutions, so that a large photo is rarely decoded in full.

    Args:
        width: Width at full resolution, in pixels.
        height: Height at full resolution, in pixels.
        decode: Returns the RGB pixels with both dimensions divided by a given power of two.
        reduction: The factor of the first call of `decode`. Only finer levels are decoded again;
            coarser ones are downscaled.

    Attributes:
        width: Width at full resolution, in pixels.
        height: Height at full resolution, in pixels.

    Example:
        >>> pyramid = ImagePyramid.from_array(np.zeros((64, 128, 3), np.uint8))
        >>> pixels, reduction = pyramid.get_level_for_scale(0.25)
        >>> pixels.shape, reduction
        ((16, 32, 3), 4)
    """

    def __init__(
        self, width: int, height: int, decode: Callable[[int], np.ndarray], reduction: int = 1
    ) -> None:
        self.width, self.height, self._decode = width, height, decode
        self._levels = {reduction: decode(reduction)}

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> Self:
        """Return a pyramid whose full-resolution level is `pixels`."""
        return cls(pixels.shape[1], pixels.shape[0], lambda _: pixels)

    @property
    def longer_side(self) -> int:
        """The larger of `width` and `height`."""
        return max(self.width, self.height)

    @property
    def shorter_side(self) -> int:
        """The smaller of `width` and `height`."""
        return min(self.width, self.height)

    def get_level_for_scale(self, scale: float) -> tuple[np.ndarray, int]:
        """Return the coarsest level that suffices to render the image at `scale`.

        Args:
            scale: Output pixels per full-resolution pixel.

        Returns:
            The level's pixels, and its reduction factor.
        """
        max_reduction = min(2 * _MIN_WARP_SCALE / scale, self.shorter_side)
        reduction = 2 ** max(0, math.floor(math.log2(max_reduction)))
        return self._get_level(reduction), reduction

    def rotate(self, quarter_turns: int) -> ImagePyramid:
        """Return the image rotated counterclockwise by `quarter_turns` times 90 degrees."""
        size = (self.height, self.width) if quarter_turns % 2 else (self.width, self.height)

        def decode_rotated(reduction: int) -> np.ndarray:
            return np.ascontiguousarray(np.rot90(self._get_level(reduction), quarter_turns))

        return ImagePyramid(*size, decode_rotated, min(self._levels))

    def _get_level(self, reduction: int) -> np.ndarray:
        if reduction < min(self._levels):
            self._levels[reduction] = self._decode(reduction)
        elif reduction not in self._levels:
            finer_level = self._get_level(reduction // 2)
            height, width = (length // 2 for length in finer_level.shape[:2])
            even_sized_level = finer_level[: 2 * height, : 2 * width]
            self._levels[reduction] = cv2.resize(
                even_sized_level, (width, height), None, 0, 0, cv2.INTER_AREA
            )
        return self._levels[reduction]

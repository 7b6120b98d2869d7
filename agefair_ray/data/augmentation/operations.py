"""The operations of AutoAugment's ImageNet policy (Cubuk et al.), as torchvision defines them.

They are implemented on Pillow for two reasons. Calling torchvision would import torch in every
worker that renders a recipe, and stored recipes must replay identically whatever its version.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


class AutoAugmentOperation(NamedTuple):
    """One image operation and its magnitude range.

    Attributes:
        name: The operation's name in torchvision.
        apply: Transforms an image by a given magnitude.
        magnitude_at_min_level: The magnitude at the policy's level 0.
        magnitude_at_max_level: The magnitude at level 9. It is the smaller one for Posterize and
            Solarize.
        is_signed: Whether the magnitude is negated at random.
    """

    name: str
    apply: Callable[[Image.Image, float], Image.Image]
    magnitude_at_min_level: float = 0
    magnitude_at_max_level: float = 0
    is_signed: bool = False


def _apply_shear(face: Image.Image, slope: float) -> Image.Image:
    return face.transform(face.size, Image.Transform.AFFINE, (1, slope, 0, 0, 1, 0))


def _create_enhancer(enhancer_class: type) -> Callable[[Image.Image, float], Image.Image]:
    return lambda face, magnitude: enhancer_class(face).enhance(1 + magnitude)


# Stored recipes hold indices into this tuple, so only append to it.
AUTOAUGMENT_OPERATIONS = (
    AutoAugmentOperation("Identity", lambda face, _: face),
    AutoAugmentOperation("AutoContrast", lambda face, _: ImageOps.autocontrast(face)),
    AutoAugmentOperation("Equalize", lambda face, _: ImageOps.equalize(face)),
    AutoAugmentOperation("Invert", lambda face, _: ImageOps.invert(face)),
    AutoAugmentOperation(
        "Posterize", lambda face, bits: ImageOps.posterize(face, round(bits)), 8, 4
    ),
    AutoAugmentOperation(
        "Solarize", lambda face, threshold: ImageOps.solarize(face, math.ceil(threshold)), 255, 0
    ),
    AutoAugmentOperation("Color", _create_enhancer(ImageEnhance.Color), 0, 0.9, is_signed=True),
    AutoAugmentOperation(
        "Contrast", _create_enhancer(ImageEnhance.Contrast), 0, 0.9, is_signed=True
    ),
    AutoAugmentOperation(
        "Sharpness", _create_enhancer(ImageEnhance.Sharpness), 0, 0.9, is_signed=True
    ),
    AutoAugmentOperation("Rotate", Image.Image.rotate, 0, 30, is_signed=True),
    AutoAugmentOperation("ShearX", _apply_shear, 0, 0.3, is_signed=True),
)


def apply_operation(face: np.ndarray, operation_index: float, magnitude: float) -> np.ndarray:
    """Apply one AutoAugment operation.

    Args:
        face: A uint8 RGB array.
        operation_index: An index into `AUTOAUGMENT_OPERATIONS`, as the float that a recipe stores.
        magnitude: The operation's magnitude.

    Returns:
        The transformed image, or `face` itself for index 0.

    Example:
        >>> apply_operation(np.zeros((1, 1, 3), np.uint8), 3, 0).tolist()  # Invert
        [[[255, 255, 255]]]
    """
    if not operation_index:
        return face
    return np.asarray(
        AUTOAUGMENT_OPERATIONS[int(operation_index)].apply(Image.fromarray(face), magnitude)
    )

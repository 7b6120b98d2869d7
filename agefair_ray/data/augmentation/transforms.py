"""Apply a recipe to an image. This is the only module that imports albumentations."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from agefair_ray.data.augmentation.operations import apply_operation


def apply_recipe(face: np.ndarray, recipe: Sequence[float]) -> np.ndarray:
    """Apply a recipe: flip, color adjustment, affine warp, blur, then two AutoAugment operations.

    Args:
        face: A square uint8 RGB array.
        recipe: The parameter values, in the order of `RECIPE_COLUMNS`.

    Returns:
        The augmented image, or `face` itself for the identity recipe.

    Example:
        >>> from agefair_ray.data.augmentation.recipes import IDENTITY_RECIPE
        >>> face = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
        >>> apply_recipe(face, list((IDENTITY_RECIPE | {"mirror": 1}).values()))[0, 0].tolist()
        [3, 4, 5]
    """
    mirror, *color_parameters = recipe[:5]
    *affine_parameters, blur = recipe[5:-4]
    if mirror:
        face = cv2.flip(face, 1)
    if color_parameters != [1, 1, 1, 0]:
        face = _adjust_colors(face, *color_parameters)
    if affine_parameters != [0, 0, 0, 1, 0, 1]:
        face = cv2.warpAffine(
            face, _build_affine_matrix(len(face), *affine_parameters)[:2], face.shape[:2]
        )
    if blur:
        face = cv2.GaussianBlur(face, (0, 0), blur * len(face))
    return apply_operation(apply_operation(face, *recipe[-4:-2]), *recipe[-2:])


def _adjust_colors(
    face: np.ndarray, brightness: float, contrast: float, saturation: float, hue: float
) -> np.ndarray:
    # Imported lazily: albumentations imports torch, which most stages do not need.
    from albumentations.augmentations.pixel import functional

    face = functional.adjust_brightness_torchvision(face, brightness)
    face = functional.adjust_contrast_torchvision(face, contrast)
    face = functional.adjust_saturation_torchvision(face, saturation)
    return np.asarray(functional.adjust_hue_torchvision(face, hue))


def _build_affine_matrix(
    size: int,
    rotation_degrees: float,
    shift_x: float,
    shift_y: float,
    scale: float,
    shear_degrees: float,
    stretch: float,
) -> np.ndarray:
    """Stretch, shear, rotate and scale about the center, then shift by a fraction of `size`."""
    angle, shear = math.radians(rotation_degrees), math.tan(math.radians(shear_degrees))
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    matrix = np.array([[cos, cos * shear - sin, 0], [sin, sin * shear + cos, 0], [0, 0, 1]])
    matrix[:, 0] *= stretch
    center = np.full(2, (size - 1) / 2)
    matrix[:2, 2] = center - matrix[:2, :2] @ center + [size * shift_x, size * shift_y]
    return matrix

"""The augmentation policies of the paper's appendix A.4, which sample recipe columns."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from agefair_ray.config.schema import AugmentationPolicyName
from agefair_ray.data.augmentation.operations import AUTOAUGMENT_OPERATIONS
from agefair_ray.data.augmentation.recipes import IDENTITY_RECIPE

RecipeColumns = dict[str, np.ndarray]

# The ranges that the paper's authors use.
_FINE_GRAINED_RANGES = {
    "brightness": (0.5, 2.0),
    "contrast": (0.5, 2.0),
    "saturation": (0.7, 1.8),
    "hue": (-0.08, 0.08),
    "rotation_degrees": (-45.0, 45.0),
    "shift_x": (-0.25, 0.25),
    "shift_y": (-0.25, 0.25),
    "scale": (0.6, 1.8),
    "shear_degrees": (-30.0, 30.0),
}
_SIMCLR_JITTER = {"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2}
_SIMCLR_IMAGE_SIZE = 224
_MAX_AUTOAUGMENT_LEVEL = 9


def assign_sampled_recipes(
    faces: pd.DataFrame, policy: AugmentationPolicyName, rng: np.random.Generator
) -> pd.DataFrame:
    """Sample one recipe for each face.

    Args:
        faces: The rows to augment.
        policy: The distribution of the recipes.
        rng: The random generator.

    Returns:
        `faces` with the recipe columns. Those that `policy` does not use have identity values.

    Example:
        >>> faces = pd.DataFrame(index=range(3))
        >>> recipes = assign_sampled_recipes(faces, "fine_grained", np.random.default_rng(0))
        >>> bool(recipes["brightness"].between(0.5, 2).all())
        True
    """
    return faces.assign(**IDENTITY_RECIPE | _SAMPLERS_BY_POLICY[policy](len(faces), rng))


def _sample_fine_grained(count: int, rng: np.random.Generator) -> RecipeColumns:
    sampled_columns = {
        name: rng.uniform(*limits, count) for name, limits in _FINE_GRAINED_RANGES.items()
    }
    return sampled_columns | {"mirror": rng.integers(2, size=count).astype(float)}


def _sample_simclr(count: int, rng: np.random.Generator) -> RecipeColumns:
    """Sample SimCLR's resized crop, flip, color jitter, grayscale and blur (Chen et al.)."""
    area = rng.uniform(0.08, 1, count)
    max_log_aspect = np.minimum(np.log(4 / 3), -np.log(area))  # Keeps the crop inside the image.
    aspect = np.exp(rng.uniform(-max_log_aspect, max_log_aspect))
    width, height = np.sqrt(area * aspect), np.sqrt(area / aspect)
    is_jittered, is_grayscale, is_blurred, is_mirrored = rng.random((4, count)) < [
        [0.8],
        [0.2],
        [0.5],
        [0.5],
    ]
    color_columns = {
        name: IDENTITY_RECIPE[name] + is_jittered * rng.uniform(-max_change, max_change, count)
        for name, max_change in _SIMCLR_JITTER.items()
    }
    return color_columns | {
        "saturation": color_columns["saturation"] * ~is_grayscale,
        "mirror": is_mirrored.astype(float),
        "scale": 1 / height,
        "stretch": height / width,
        "shift_x": rng.uniform(-0.5, 0.5, count) * (1 / width - 1),
        "shift_y": rng.uniform(-0.5, 0.5, count) * (1 / height - 1),
        "blur": is_blurred * rng.uniform(0.1, 2, count) / _SIMCLR_IMAGE_SIZE,
    }


def _sample_autoaugment(count: int, rng: np.random.Generator) -> RecipeColumns:
    """Sample one of 25 operation pairs, each operation with its own probability (Cubuk et al.)."""
    from torchvision.transforms import AutoAugment

    subpolicies = AutoAugment().policies
    subpolicy_indices = rng.integers(len(subpolicies), size=count)
    operations = pd.DataFrame(AUTOAUGMENT_OPERATIONS).reset_index(names="code")
    columns = {}
    for step_number, step_specs in enumerate(zip(*subpolicies, strict=True), start=1):
        steps = pd.DataFrame(step_specs, columns=["name", "probability", "level"]).merge(
            operations, how="left"
        )
        steps = steps.iloc[subpolicy_indices]
        is_applied = rng.random(count) < steps["probability"]
        level_fraction = steps["level"].fillna(0) / _MAX_AUTOAUGMENT_LEVEL
        start, end = steps["magnitude_at_min_level"], steps["magnitude_at_max_level"]
        magnitude = start + level_fraction * (end - start)
        sign = np.where(steps["is_signed"], rng.choice([-1, 1], count), 1)
        columns[f"operation_{step_number}"] = (is_applied * steps["code"]).to_numpy(float)
        columns[f"magnitude_{step_number}"] = (is_applied * sign * magnitude).to_numpy(float)
    return columns


_SAMPLERS_BY_POLICY: dict[
    AugmentationPolicyName, Callable[[int, np.random.Generator], RecipeColumns]
] = {
    "fine_grained": _sample_fine_grained,
    "simclr": _sample_simclr,
    "autoaugment": _sample_autoaugment,
    "none": lambda count, rng: {},
}

"""The AutoAugment and SimCLR policies."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torchvision.transforms import AutoAugment, InterpolationMode, autoaugment

from agefair_ray.data.augmentation.operations import AUTOAUGMENT_OPERATIONS, apply_operation
from agefair_ray.data.augmentation.policies import assign_sampled_recipes
from agefair_ray.data.augmentation.recipes import IDENTITY_RECIPE, RECIPE_COLUMNS
from agefair_ray.data.augmentation.transforms import apply_recipe


def sample_recipes(policy, count):
    return assign_sampled_recipes(
        pd.DataFrame(index=range(count)), policy, np.random.default_rng(0)
    )


@pytest.mark.parametrize("operation_index", range(1, len(AUTOAUGMENT_OPERATIONS)))
def test_autoaugment_operation_matches_torchvision(operation_index, synthetic_labels_path):
    face = Image.open(synthetic_labels_path.parent / "0000.jpg")
    name, _, start, end, is_signed = AUTOAUGMENT_OPERATIONS[operation_index]
    levels, is_expected_signed = AutoAugment()._augmentation_space(10, face.size)[name]
    expected_magnitude = float(levels[7]) if levels.ndim else 0.0
    expected = autoaugment._apply_op(
        face, name, expected_magnitude, InterpolationMode.NEAREST, None
    )
    actual = apply_operation(np.asarray(face), operation_index, start + 7 / 9 * (end - start))
    assert is_signed == is_expected_signed
    assert (actual != np.asarray(expected)).mean() < 0.01


def test_autoaugment_operation_frequencies_match_policy():
    recipes = sample_recipes("autoaugment", 20_000)
    for step_number, steps in enumerate(zip(*AutoAugment().policies, strict=True), start=1):
        for operation_index, operation in enumerate(AUTOAUGMENT_OPERATIONS[1:], start=1):
            probabilities = [
                probability for name, probability, _ in steps if name == operation.name
            ]
            expected = sum(probabilities) / len(steps)
            assert (recipes[f"operation_{step_number}"] == operation_index).mean() == pytest.approx(
                expected, abs=0.01
            )


def test_simclr_crops_stay_inside_image():
    recipes = sample_recipes("simclr", 400)
    assert 0.15 < (recipes["saturation"] == 0).mean() < 0.25
    assert 0.4 < (recipes["blur"] > 0).mean() < 0.6
    assert 0.08 <= (1 / (recipes["scale"] ** 2 * recipes["stretch"])).min() < 0.1
    white_image = np.full((64, 64, 3), 255, np.uint8)
    for recipe in recipes.assign(brightness=1, blur=0)[RECIPE_COLUMNS].to_numpy().tolist():
        assert apply_recipe(white_image, recipe)[2:-2, 2:-2].min() > 250


def test_stretch_widens_and_blur_smooths_image():
    square_image = np.zeros((64, 64, 3), np.uint8)
    square_image[28:36, 28:36] = 255
    stretched, blurred = (
        apply_recipe(square_image, [*(IDENTITY_RECIPE | changes).values()])
        for changes in ({"stretch": 2}, {"blur": 0.05})
    )
    assert ((stretched[32, :, 0] > 127).sum(), (stretched[:, 32, 0] > 127).sum()) == (16, 8)
    assert blurred.max() < 200

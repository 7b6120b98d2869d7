"""The recipe columns: the parameters that reproduce one augmentation from a stored face."""

import numpy as np
import pandas as pd

IDENTITY_RECIPE = {
    "mirror": 0.0,
    "brightness": 1.0,
    "contrast": 1.0,
    "saturation": 1.0,
    "hue": 0.0,
    "rotation_degrees": 0.0,
    "shift_x": 0.0,
    "shift_y": 0.0,
    "scale": 1.0,
    "shear_degrees": 0.0,
    "stretch": 1.0,
    "blur": 0.0,
    "operation_1": 0.0,
    "magnitude_1": 0.0,
    "operation_2": 0.0,
    "magnitude_2": 0.0,
}
RECIPE_COLUMNS = list(IDENTITY_RECIPE)


def assign_identity_recipe(faces: pd.DataFrame) -> pd.DataFrame:
    """Add the recipe that leaves an image unchanged.

    Args:
        faces: Any rows.

    Returns:
        `faces` with `RECIPE_COLUMNS` as float32.

    Example:
        >>> assign_identity_recipe(pd.DataFrame({"age": [30]}))["scale"].tolist()
        [1.0]
    """
    return faces.assign(**{column: np.float32(value) for column, value in IDENTITY_RECIPE.items()})

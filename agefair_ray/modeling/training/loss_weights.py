"""The loss weight of each training example, from its source and its age."""

import numpy as np
import pandas as pd

from agefair_ray.config.schema import TrainingSettings

_PEAK_AGE = 15
_PEAK_STD_YEARS = 3.0


def assign_loss_weights(examples: pd.DataFrame, settings: TrainingSettings) -> pd.DataFrame:
    """Weight the examples by the label quality of their source, and by proximity to age gates.

    The age weight is a Gaussian bump, since a step would appear in the predicted distributions.

    Args:
        examples: Rows with `source`, `age` and `weight`.
        settings: Provides `source_weights` and `teen_weight`.

    Returns:
        `examples` with weights whose mean is 1.

    Example:
        >>> examples = pd.DataFrame({"source": ["a", "a", "b"], "age": [15, 60, 60], "weight": 1})
        >>> settings = TrainingSettings(source_weights={"b": 2}, teen_weight=3)
        >>> assign_loss_weights(examples, settings)["weight"].round(2).tolist()
        [1.5, 0.5, 1.0]
    """
    source_weights = examples["source"].map(settings.source_weights).astype(float).fillna(1)
    proximity = np.exp(-(((examples["age"] - _PEAK_AGE) / _PEAK_STD_YEARS) ** 2) / 2)
    weights = examples["weight"] * source_weights * (1 + (settings.teen_weight - 1) * proximity)
    return examples.assign(weight=weights / weights.mean())

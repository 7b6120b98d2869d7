"""Withhold a part of the training split from the network, to measure its bias on unseen faces."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from agefair_ray.data.splits import hash_to_unit_interval

HELD_OUT_COLUMN = "HeldOut"  # Users' column names are lowercase, so they cannot collide.

_MAX_HELD_OUT_IMAGE_COUNT = 20_000
_MIN_EMBEDDED_IMAGE_COUNT = 4000


@dataclass(frozen=True)
class HoldoutSplit:
    """The training split, divided between the network and the gap correction.

    Attributes:
        network_faces: The faces that the network is trained on.
        embedded_faces: The faces that the correction and the class Gaussians are fitted on: all
            other faces, which `HELD_OUT_COLUMN` marks, and a sample of `network_faces` if those
            are too few to estimate a covariance.
    """

    network_faces: pd.DataFrame
    embedded_faces: pd.DataFrame


def split_holdout(faces: pd.DataFrame, fraction: float, seed: int) -> HoldoutSplit:
    """Hold out whole split groups, so that the network sees no image of a held-out subject.

    Args:
        faces: The training split, with its `unit` column.
        fraction: The fraction of split groups to hold out. It is reduced so that about 20,000
            images at most are held out. At 0, the correction uses the network's own faces.
        seed: The salt of the hash that orders the split groups.

    Returns:
        The faces of each purpose.

    Example:
        >>> holdout = split_holdout(pd.DataFrame({"unit": list("abcdeabcde")}), 0.2, seed=0)
        >>> len(holdout.network_faces), int(holdout.embedded_faces[HELD_OUT_COLUMN].sum())
        (8, 2)
    """
    ranks = pd.Series(hash_to_unit_interval(faces["unit"], f"holdout {seed}")).rank(method="dense")
    fraction = min(fraction, _MAX_HELD_OUT_IMAGE_COUNT / len(faces))
    is_held_out = (ranks <= math.floor(fraction * ranks.max())).to_numpy()
    if not is_held_out.any():
        return HoldoutSplit(faces, faces.assign(**{HELD_OUT_COLUMN: True}))
    # `faces` is sorted by content hash, so its first rows are a random sample.
    is_sampled = np.cumsum(~is_held_out) <= _MIN_EMBEDDED_IMAGE_COUNT - is_held_out.sum()
    embedded_faces = faces.assign(**{HELD_OUT_COLUMN: is_held_out})[is_held_out | is_sampled]
    return HoldoutSplit(faces[~is_held_out], embedded_faces)

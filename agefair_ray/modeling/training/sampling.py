"""The order of examples in each epoch, and its sharding across workers."""

import math

import numpy as np
import pandas as pd

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.data.augmentation.degradation import SEED_COLUMN
from agefair_ray.data.augmentation.examples import get_group_index_columns
from agefair_ray.data.augmentation.image_loading import IMAGE_LOADING_COLUMNS

_MAX_PASS_COUNT = 4


def select_training_columns(examples: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `examples` that the data loader reads."""
    return examples[[*IMAGE_LOADING_COLUMNS, "age", "weight", *get_group_index_columns(examples)]]


def compute_epoch_length(example_count: int, settings: TrainingSettings) -> int:
    """Compute the number of images in an epoch.

    Args:
        example_count: The number of training examples.
        settings: `mirror="both"` doubles a pass. An epoch has up to four passes, to reach
            `min_epoch_images`.

    Returns:
        A multiple of `example_count`.

    Example:
        >>> compute_epoch_length(100, TrainingSettings(min_epoch_images=250, mirror="random"))
        300
    """
    images_per_pass = example_count * (2 if settings.mirror == "both" else 1)
    pass_count = math.ceil(settings.min_epoch_images / images_per_pass)
    return images_per_pass * min(_MAX_PASS_COUNT, max(1, pass_count))


def build_epoch_table(
    examples: pd.DataFrame, settings: TrainingSettings, seed: int, epoch: int
) -> pd.DataFrame:
    """Shuffle the examples, and sample their flips, grayscale conversions and degradations.

    The result depends only on the arguments, so every worker and every resumed run gets the same.

    Args:
        examples: One row per example: a face, its age, a recipe and a weight.
        settings: Provides `mirror`, `grey_share` and `min_epoch_images`.
        seed: The training seed.
        epoch: The index of the epoch.

    Returns:
        `compute_epoch_length` rows in training order, with updated `mirror` and `saturation`, and
        with `SEED_COLUMN`.
    """
    rng = np.random.default_rng([seed, 3, epoch])
    order = rng.permutation(compute_epoch_length(len(examples), settings))
    table = examples.iloc[order % len(examples)].reset_index(drop=True)
    if settings.mirror == "both":
        should_flip = order // len(examples) % 2 == 1
    else:
        should_flip = rng.random(len(table)) < 0.5
    is_grayscale = rng.random(len(table)) < settings.grey_share
    return table.assign(
        mirror=np.where(should_flip, 1 - table["mirror"], table["mirror"]),
        saturation=np.where(is_grayscale, 0.0, table["saturation"]),
        **{SEED_COLUMN: rng.integers(2**62, size=len(table))},
    )


def shard_for_rank(
    table: pd.DataFrame, batch_size: int, rank: int, world_size: int
) -> pd.DataFrame:
    """Select one worker's rows, padded to complete batches.

    Workers that take different numbers of steps deadlock, so the table is padded with repeated
    rows of weight zero. No row is dropped, and none counts twice.

    Args:
        table: The examples of all workers, with a `weight` column.
        batch_size: The batch size per worker.
        rank: This worker's index.
        world_size: The number of workers.

    Returns:
        Every `world_size`-th row, starting at `rank`.

    Example:
        >>> table = pd.DataFrame({"age": [10, 20, 30], "weight": 1.0})
        >>> shard_for_rank(table, batch_size=2, rank=1, world_size=2).to_dict("list")
        {'age': [20, 10], 'weight': [1.0, 0.0]}
    """
    step_count = math.ceil(len(table) / (batch_size * world_size))
    row_indices = np.arange(rank, step_count * batch_size * world_size, world_size)
    shard = table.iloc[row_indices % len(table)]
    return shard.assign(weight=np.where(row_indices < len(table), shard["weight"], 0))

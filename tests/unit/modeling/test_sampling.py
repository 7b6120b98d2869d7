"""The order of examples in an epoch, and its sharding across workers."""

import pandas as pd
import pytest

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.modeling.training.sampling import build_epoch_table, shard_for_rank


def test_epoch_table_is_deterministic_and_contains_every_face(training_examples):
    first_table, repeated_table, second_table = (
        build_epoch_table(training_examples, TrainingSettings(min_epoch_images=0), 0, epoch)
        for epoch in (0, 0, 1)
    )
    pd.testing.assert_frame_equal(first_table, repeated_table)
    assert first_table["face_id"].tolist() != second_table["face_id"].tolist()
    assert sorted(first_table["face_id"]) == sorted(training_examples["face_id"])
    assert 0.4 < first_table["mirror"].mean() < 0.6
    mirrored_table = build_epoch_table(
        training_examples, TrainingSettings(mirror="both", min_epoch_images=0), 0, 0
    )
    assert len(mirrored_table.drop_duplicates(["face_id", "mirror"])) == 2 * len(training_examples)


@pytest.mark.parametrize(
    ("min_epoch_images", "pass_count"), [(100, 1), (101, 2), (300, 3), (10_000, 4)]
)
def test_small_dataset_is_repeated_uniformly(training_examples, min_epoch_images, pass_count):
    table = build_epoch_table(
        training_examples[:100], TrainingSettings(min_epoch_images=min_epoch_images), 0, 0
    )
    assert table["face_id"].value_counts().tolist() == [pass_count] * 100
    settings = TrainingSettings(min_epoch_images=2 * min_epoch_images, mirror="both")
    mirrored_table = build_epoch_table(training_examples[:100], settings, 0, 0)
    assert mirrored_table.value_counts(["face_id", "mirror"]).tolist() == [pass_count] * 200


@pytest.mark.parametrize(("row_count", "world_size"), [(300, 1), (299, 3), (2, 4)])
def test_shards_have_equal_length_and_unit_weight_per_row(training_examples, row_count, world_size):
    shards = [
        shard_for_rank(training_examples[:row_count], 16, rank, world_size)
        for rank in range(world_size)
    ]
    assert len({len(shard) for shard in shards}) == 1
    assert len(shards[0]) % 16 == 0
    assert pd.concat(shards).groupby("face_id")["weight"].sum().tolist() == [1] * row_count

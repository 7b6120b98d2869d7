"""Data echoing, and the division of a network into frozen and trainable layers."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from agefair_ray.config.presets import apply_preset
from agefair_ray.config.schema import Config
from agefair_ray.modeling.training import echoing
from agefair_ray.modeling.training.echoing import TrainableLayers, echo_batches
from tests.unit.modeling.test_training import create_trainer, has_equal_weights


def create_batches(batch_count):
    return [(values, -values) for values in torch.arange(4 * batch_count).view(-1, 4)]


@pytest.mark.parametrize("echo_factor", [1, 3])
@pytest.mark.parametrize("batch_count", [0, 1, 6, 7])
def test_each_example_is_echoed_with_its_labels(batch_count, echo_factor, monkeypatch):
    monkeypatch.setattr(echoing, "_MAX_BUFFER_BYTE_COUNT", 3 * 4 * 8)
    batches = list(echo_batches(create_batches(batch_count), echo_factor))
    assert all(len(values) == 4 and torch.equal(labels, -values) for values, labels in batches)
    counts = Counter(value for values, _ in batches for value in values.tolist())
    assert counts == dict.fromkeys(range(4 * batch_count), echo_factor)


def test_full_buffer_is_reshuffled_before_the_next_batch(monkeypatch):
    monkeypatch.setattr(echoing, "_MAX_BUFFER_BYTE_COUNT", 3 * 4 * 8)
    torch.manual_seed(0)
    values = torch.cat([values for values, _ in echo_batches(create_batches(6), 2)]).tolist()
    assert sorted(values[12:24]) == values[:12] != values[12:24]
    assert values[24:36] == list(range(12, 24))


@pytest.mark.parametrize(
    ("backbone", "frozen_share", "expected_block_count"),
    [
        ("test_vit", 0.92, 5),
        ("test_vit", 0.5, 3),
        ("test_vit", 1, 5),
        ("test_vit", 0, 0),
        ("test_vit2", 0.5, 4),  # average pooling and a register token
        ("test_resnet", 0.5, 0),
    ],
)
def test_encoding_and_trainable_layers_equal_the_network(
    backbone, frozen_share, expected_block_count
):
    network = create_trainer(backbone=backbone, frozen_share=frozen_share).network.eval()
    layers = TrainableLayers(network, is_echoed=True)
    faces = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    assert layers.frozen_block_count == expected_block_count
    torch.testing.assert_close(
        layers(layers.encode_faces(faces)), network(faces)[0], atol=2e-3, rtol=0
    )


def test_frozen_blocks_run_once_per_face_and_training_resumes_exactly(training_examples):
    splits = training_examples[:32], training_examples[32:48]
    settings = {"backbone": "test_vit", "frozen_share": 0.7, "echo_factor": 3, "epochs": 2}
    trainer, interrupted, resumed = (create_trainer(**settings) for _ in range(3))
    call_counts = Counter()
    for index in (0, 5):
        trainer.network.backbone.blocks[index].register_forward_hook(
            lambda block, *_, index=index: call_counts.update([index] * block.training)
        )
    fractions = []
    list(trainer.fit(*splits, on_progress=fractions.append))
    assert call_counts == {0: 4, 5: 12}
    assert fractions == [0.25, 0.5, 0.75, 1]
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(0)

    next(interrupted.fit(*splits))
    resumed.load_state_dict(interrupted.state_dict())
    list(resumed.fit(*splits))
    assert has_equal_weights(trainer.network.state_dict(), resumed.network.state_dict())


@pytest.mark.parametrize(
    ("settings", "expected_factor"),
    [
        ({}, 3),
        ({"backbone": "resnet18"}, 1),
        ({"frozen_share": 0.7}, 1),
        ({"frozen_share": 0.7, "echo_factor": 2}, 2),
    ],
)
def test_only_the_default_frozen_layers_are_echoed_by_default(settings, expected_factor):
    config = apply_preset(Config(training=settings), on_gpu=False)
    assert config.training.echo_factor == expected_factor


def test_concurrent_encoding_preserves_order_and_the_thread_count():
    network = create_trainer(backbone="test_vit", frozen_share=0.7).network
    layers, thread_count = TrainableLayers(network, is_echoed=True), torch.get_num_threads()
    faces = torch.randint(256, (7, 2, 32, 32, 3), dtype=torch.uint8)
    batches = list(zip(faces, torch.arange(7), strict=True))
    actual, expected = (list(layers.encode_batches(batches, count)) for count in (2, 1))
    torch.testing.assert_close(actual, expected)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(torch.get_num_threads).result() == thread_count

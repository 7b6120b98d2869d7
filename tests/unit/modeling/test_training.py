"""The trainer, its loss and its learning rates."""

import copy

import numpy as np
import pytest
import torch

from agefair_ray import UserError
from agefair_ray.config.schema import Config, TrainingSettings
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.modeling.training.losses import compute_age_loss
from agefair_ray.modeling.training.optimizer import compute_learning_rate, create_lr_scheduler
from agefair_ray.modeling.training.trainer import Trainer
from tests.helpers.builders import MINIMAL_TRAINING_SETTINGS, STORED_FACE_SIZE


def create_trainer(seed=0, precision="float32", **overrides):
    config = Config(
        training=MINIMAL_TRAINING_SETTINGS | overrides, faces={"size": STORED_FACE_SIZE}
    )
    return Trainer(
        create_network_spec(config), config.training, seed, DeviceConfig("cpu", precision)
    )


def has_equal_weights(actual, expected):
    return all(torch.equal(actual[key], expected[key]) for key in actual)


def test_loss_without_smoothing_and_l1_is_cross_entropy():
    settings = TrainingSettings(label_spread_years=0, l1_weight=0)
    logits = torch.zeros(1, 101)
    logits[0, 30] = np.log(100)
    loss = compute_age_loss(logits, torch.tensor([30.7]), settings)
    assert loss.item() == pytest.approx(np.log(2))


def test_step_schedule_divides_the_rate_every_ten_epochs():
    settings = TrainingSettings(schedule="step", learning_rate=1)
    rates = [compute_learning_rate(step, 5, settings) for step in (0, 49, 50, 100)]
    assert rates == [1, 1, 0.1, 0.01]


@pytest.mark.parametrize("first_step", [0, 5])
def test_scheduler_scales_the_schedule_from_the_first_step(first_step):
    trainer = create_trainer(backbone_rate=0.3, layer_decay=1, epochs=2)
    optimizer, settings = trainer.optimizer, trainer.settings
    scheduler = create_lr_scheduler(optimizer, settings, 5, first_step)
    for step in range(first_step, 10):
        head_rate = compute_learning_rate(step, 5, settings)
        assert [group["lr"] for group in optimizer.param_groups] == [head_rate, 0.3 * head_rate]
        optimizer.step()
        scheduler.step()


def test_weights_depend_on_seed_but_not_on_resumption_or_loader_processes(training_examples):
    splits = training_examples[:60], training_examples[60:80]
    uninterrupted, resumed, reseeded = (
        create_trainer(epochs=3),
        create_trainer(epochs=3),
        create_trainer(seed=1, epochs=3),
    )
    checkpoints = [copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.fit(*splits)]
    resumed.load_state_dict(checkpoints[0])
    assert len(list(resumed.fit(*splits, loader_process_count=1))) == 2
    list(reseeded.fit(*splits))
    assert has_equal_weights(uninterrupted.state_dict()["weights"], resumed.state_dict()["weights"])
    assert uninterrupted.history == resumed.history != reseeded.history


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_bfloat16_loss_approximates_float32(training_examples, backbone):
    trainers = [
        create_trainer(precision=precision, backbone=backbone)
        for precision in ("float32", "bfloat16")
    ]
    losses = [
        next(trainer.fit(training_examples[:32], training_examples[32:40]))["loss"]
        for trainer in trainers
    ]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_layer_decay_scales_updates_and_frozen_layers_have_none(training_examples):
    rates = {"backbone_rate": 0.1, "layer_decay": 0.5, "frozen_share": 0.5, "weight_decay": 0}
    trainer = create_trainer(
        backbone="test_vit", epochs=1, schedule="step", learning_rate=0.01, **rates
    )
    initial_weights = copy.deepcopy(trainer.network.state_dict())
    list(trainer.fit(training_examples[:16], training_examples[16:32]))
    updated_weights = trainer.network.state_dict()
    # The magnitude of Adam's first update equals its learning rate.
    update_sizes = {
        key: float((updated_weights[key] - initial_weights[key]).abs().max())
        for key in initial_weights
    }
    block_update_sizes = [
        update_sizes[f"backbone.blocks.{block_index}.mlp.fc1.weight"] for block_index in range(6)
    ]
    assert block_update_sizes == pytest.approx([0, 0, 0, 0.00025, 0.0005, 0.001], rel=0.01)
    assert update_sizes["head.weight"] == pytest.approx(0.01, rel=0.01)
    assert update_sizes["backbone.pos_embed"] == 0


def test_divergence_raises_user_error(training_examples):
    with pytest.raises(UserError, match="diverged"):
        list(
            create_trainer(learning_rate=1e20).fit(training_examples[:60], training_examples[60:80])
        )


@pytest.mark.parametrize(("epochs", "expected_count"), [(1, 16), (2, 128)])
def test_single_epoch_validates_a_sample(training_examples, epochs, expected_count, monkeypatch):
    monkeypatch.setattr("agefair_ray.modeling.training.trainer._SINGLE_EPOCH_VALIDATION_SIZE", 16)
    trainer, face_counts = create_trainer(epochs=epochs, mirror_averaging=False), []
    trainer.network.register_forward_pre_hook(
        lambda network, inputs: face_counts.append(0 if network.training else len(inputs[0]))
    )
    list(trainer.fit(training_examples[:16], training_examples[16:80]))
    assert sum(face_counts) == expected_count

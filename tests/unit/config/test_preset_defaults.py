"""The schema holds the default run's values, and the presets hold only what differs."""

import pytest

from agefair_ray.config.presets import PRESETS, apply_preset
from agefair_ray.config.schema import Config, TrainingSettings


def test_schema_defaults_equal_default_cpu_run():
    assert apply_preset(Config(), on_gpu=False).model_dump() == Config().model_dump()


@pytest.mark.parametrize("preset_name", PRESETS)
def test_preset_repeats_no_schema_default(preset_name):
    preset = PRESETS[preset_name]
    assert TrainingSettings(**preset).model_dump(exclude_defaults=True) == preset


@pytest.mark.parametrize(
    ("on_gpu", "expected"), [(False, "mobilenetv3_large_100.ra_in1k"), (True, "resnet50.a1_in1k")]
)
def test_default_backbone_is_cnn_without_pretraining(on_gpu, expected):
    config = apply_preset(Config(training={"pretrained": False}), on_gpu=on_gpu)
    assert config.training.backbone == expected


@pytest.mark.parametrize(
    ("training", "expected"),
    [({}, 2000), ({"epochs": 1}, 0), ({"epochs": 1, "min_epoch_images": 2000}, 2000)],
)
def test_explicit_epochs_disable_default_min_epoch_images(training, expected):
    config = apply_preset(Config(training=training), on_gpu=False)
    assert config.training.min_epoch_images == expected


@pytest.mark.parametrize("training", [{}, {"backbone": "resnet18"}])
def test_resolved_config_is_unchanged_by_second_preset(training):
    config = apply_preset(Config(training=training), on_gpu=False)
    assert apply_preset(config, on_gpu=True).model_dump() == config.model_dump()

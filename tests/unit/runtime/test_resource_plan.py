"""Worker pool sizes, trial allocations, and the presets that depend on the hardware."""

import itertools

import pandas as pd
import pytest

from agefair_ray import UserError
from agefair_ray.config.loader import load_config, serialize_config
from agefair_ray.config.presets import apply_preset, resolve_for_all_devices
from agefair_ray.config.schema import Config
from agefair_ray.devices import DeviceConfig
from agefair_ray.runtime.resource_plan import HardwareSpec, allocate_trial_resources, plan_resources
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.workflows.workspace import open_workspace

SINGLE_GPU_HARDWARE = HardwareSpec(cpu_count=16, gpu_count=1, cpus_per_device=16)


@pytest.mark.parametrize(
    ("cpu_count", "gpu_count"), list(itertools.product([1, 2, 3, 12, 96], [0, 1, 8]))
)
def test_plan_fits_hardware_and_uses_all_gpus(cpu_count, gpu_count):
    hardware = HardwareSpec(
        cpu_count=cpu_count,
        gpu_count=gpu_count,
        cpus_per_device=max(1, cpu_count // max(gpu_count, 1)),
    )
    plan = plan_resources(hardware, batch_size=256)
    for pool in (
        plan.preprocessing_pool,
        plan.training_pool,
        plan.inference_pool,
        plan.large_model_inference_pool,
    ):
        assert 0 < pool.worker_count * pool.cpus_per_worker <= cpu_count
        assert pool.cpus_per_worker < 1 or pool.cpus_per_worker == int(pool.cpus_per_worker)
    for pool in (plan.training_pool, plan.inference_pool):
        assert gpu_count * 0.98 <= pool.worker_count * pool.gpus_per_worker <= gpu_count


def test_preset_depends_on_device_and_keeps_explicit_settings(tmp_path):
    cpu_config = apply_preset(Config(), on_gpu=False)
    assert cpu_config.training.input_size == 160
    training = apply_preset(load_config(overrides=["training.epochs=4"]), on_gpu=True).training
    assert (training.input_size, training.epochs) == (224, 4)
    assert training.min_epoch_images == 0 < cpu_config.training.min_epoch_images
    config_path = tmp_path / "config.yaml"
    config_path.write_text(serialize_config(cpu_config))
    assert apply_preset(load_config(config_path), on_gpu=True).training == cpu_config.training


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    ("explicit_settings", "is_frozen"),
    [
        ({}, True),
        ({"backbone": "vit_small_patch14_dinov2"}, True),
        ({"backbone": "resnet18"}, False),
        ({"pretrained": False}, False),
        ({"backbone": "vit_tiny_patch16_224", "pretrained": False}, False),
    ],
)
def test_only_pretrained_transformers_are_frozen(explicit_settings, is_frozen, on_gpu):
    training = apply_preset(Config(training=explicit_settings), on_gpu=on_gpu).training
    assert (training.frozen_share > 0) == (training.backbone_rate < 1) == is_frozen
    assert training.backbone.startswith("vit_") == (is_frozen or "vit_" in str(explicit_settings))


@pytest.mark.parametrize(
    ("overrides", "correction"),
    [
        ([], "head"),
        (["training.epochs=3"], "head"),
        (["fairness.prior_weight=0.5"], "training"),
        (["training.backbone=resnet18", "fairness.overshoot=1"], "head"),
        (["fairness.correction=training"], "training"),
    ],
)
def test_correction_is_selected_by_its_settings(overrides, correction):
    for config in resolve_for_all_devices(load_config(overrides=overrides)):
        assert config.fairness.correction == correction


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["training.input_size=112"], "input_size=128"),
        (["training.pretrained=false", "training.frozen_share=0.5"], "random weights"),
        (["fairness.correction=head", "fairness.prior_weight=2"], "prior_weight has no effect"),
        (["fairness.gap_weight=1", "fairness.prior_weight=2"], "prior_weight has no effect"),
    ],
)
def test_contradictory_settings_raise_user_error(overrides, message):
    with pytest.raises(UserError, match=message):
        apply_preset(load_config(overrides=overrides), on_gpu=False)


def test_default_input_size_is_multiple_of_patch_size():
    config = Config(training={"backbone": "vit_small_patch14_dinov2"})
    assert [
        resolved_config.training.input_size for resolved_config in resolve_for_all_devices(config)
    ] == [154, 224]


@pytest.mark.parametrize(
    ("cpu_count", "expected_worker_count"), [(1, 1), (2, 1), (16, 4), (96, 16)]
)
def test_large_model_pool_has_fewer_workers_and_uses_all_cpus(cpu_count, expected_worker_count):
    plan = plan_resources(
        HardwareSpec(cpu_count=cpu_count, gpu_count=0, cpus_per_device=cpu_count), batch_size=32
    )
    small_model_pool, large_model_pool = (
        plan.select_inference_pool(20_000_000),
        plan.select_inference_pool(350_000_000),
    )
    assert (
        small_model_pool.worker_count,
        large_model_pool.worker_count,
        large_model_pool.worker_count * large_model_pool.threads_per_worker,
    ) == (cpu_count, expected_worker_count, cpu_count)


def test_more_workers_than_gpus_is_an_error():
    with pytest.raises(UserError, match="a GPU for each worker"):
        plan_resources(SINGLE_GPU_HARDWARE, 128, train_workers=2)


@pytest.mark.parametrize("has_native_support", [True, False])
def test_bfloat16_requires_native_support(has_native_support, monkeypatch):
    monkeypatch.setattr(DeviceConfig, "has_bfloat16_support", lambda self: has_native_support)
    assert DeviceConfig("cpu").should_use_bfloat16(depthwise=False) == has_native_support
    assert DeviceConfig("cuda").should_use_bfloat16(depthwise=True) == has_native_support
    assert not DeviceConfig("cpu").should_use_bfloat16(depthwise=True)
    assert not DeviceConfig("cpu", "float32").should_use_bfloat16(depthwise=False)


@pytest.mark.parametrize(
    ("cpu_count", "gpu_count", "max_concurrency"),
    list(itertools.product([1, 2, 12, 96], [0, 1, 3], [None, 2, 7])),
)
def test_concurrent_trials_fit_single_node(cpu_count, gpu_count, max_concurrency):
    hardware = HardwareSpec(
        cpu_count=cpu_count,
        gpu_count=gpu_count,
        cpus_per_device=max(1, cpu_count // max(gpu_count, 1)),
    )
    concurrency, allocation = allocate_trial_resources(hardware, 40, max_concurrency)
    plan = plan_resources(allocation, batch_size=128)
    assert concurrency == min(max_concurrency or gpu_count or 16, cpu_count)
    for pool in (plan.training_pool, plan.inference_pool):
        assert bool(pool.gpus_per_worker) == bool(gpu_count)
        assert concurrency * pool.worker_count <= hardware.count_schedulable_workers(pool)


def test_training_workers_are_limited_by_per_node_capacity():
    hardware = HardwareSpec(
        cpu_count=16, gpu_count=0, cpus_per_device=4, node_resources=((4, 0), (6, 0), (6, 0))
    )
    assert plan_resources(hardware, 256).training_pool.worker_count == 3
    with pytest.raises(UserError, match="can schedule 3 training workers"):
        plan_resources(hardware, 256, train_workers=4)


@pytest.mark.parametrize(("node_count", "trial_count"), [(2, 3), (4, 5), (16, 12), (16, 5), (3, 1)])
def test_concurrent_trials_fit_cluster_nodes(node_count, trial_count):
    hardware = HardwareSpec(
        cpu_count=16 * node_count,
        gpu_count=0,
        cpus_per_device=16,
        node_resources=((16, 0),) * node_count,
    )
    concurrency, allocation = allocate_trial_resources(hardware, trial_count, None)
    training_pool = plan_resources(allocation, batch_size=128).training_pool
    assert concurrency == trial_count
    assert concurrency * training_pool.worker_count <= hardware.count_schedulable_workers(
        training_pool
    )


def test_sweep_workspace_validates_trial_configs_only(tmp_path):
    sweep_config = load_config(overrides=["training.input_size=112"])
    trial_configs = [
        load_config(overrides=["training.input_size=112", "training.backbone=resnet18"])
    ]
    output_directory = OutputDirectory(str(tmp_path), "sweep")
    files = pd.DataFrame(columns=["source", "path", "status"])
    with open_workspace(sweep_config, output_directory, files, None, trial_configs) as workspace:
        assert workspace.config == sweep_config
    with (
        pytest.raises(UserError, match="patches"),
        open_workspace(sweep_config, output_directory, files, None),
    ):
        pass

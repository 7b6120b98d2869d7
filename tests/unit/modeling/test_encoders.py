"""The SigLIP 2 and Perception Encoder configs, with random weights and mostly at reduced size."""

import functools
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from timm.layers import resample_abs_pos_embed

from agefair_ray import UserError
from agefair_ray.config.loader import load_config
from agefair_ray.config.presets import apply_preset, resolve_for_all_devices
from agefair_ray.config.schema import Config, TrainingSettings
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.inference.onnx_backend import OnnxBackend
from agefair_ray.modeling.inference.onnx_graph import serialize_network
from agefair_ray.modeling.network import AgeNetwork
from agefair_ray.modeling.pretrained import (
    create_network_spec,
    fetch_pretrained_weights,
    read_backbone_metadata,
)
from agefair_ray.modeling.training.optimizer import create_optimizer

CONFIG_DIRECTORY = Path(__file__).parents[3] / "configs"


@pytest.fixture(params=["siglip2", "perception_encoder"])
def shipped_config(request):
    return load_config(CONFIG_DIRECTORY / f"{request.param}.yaml")


@pytest.fixture
def config(shipped_config, monkeypatch):
    """Return the config as resolved for a CPU, and shrink every model that timm creates."""
    create_small_model = functools.partial(timm.create_model, depth=12, embed_dim=96)
    monkeypatch.setattr(timm, "create_model", create_small_model)
    return apply_preset(shipped_config, on_gpu=False)


def generate_faces(input_size):
    return np.random.default_rng(0).integers(0, 256, (5, input_size, input_size, 3), np.uint8)


def test_backbone_name_alone_equals_the_config(shipped_config):
    named_config = Config(training={"backbone": shipped_config.training.backbone})
    assert resolve_for_all_devices(named_config) == resolve_for_all_devices(shipped_config)


def test_metadata_has_the_encoders_normalization_and_license(shipped_config):
    metadata = read_backbone_metadata(shipped_config.training)
    assert (metadata.mean, metadata.std, metadata.licence) == ((0.5,) * 3, (0.5,) * 3, "apache-2.0")


@pytest.mark.parametrize("on_gpu", [False, True])
def test_full_size_network_accepts_the_preset_input_size(shipped_config, on_gpu):
    spec = create_network_spec(apply_preset(shipped_config, on_gpu=on_gpu))
    with torch.device("meta"):
        network = AgeNetwork(spec)
        embeddings = network.backbone(torch.empty(2, 3, spec.input_size, spec.input_size))
        assert (embeddings.shape, network.head(embeddings).shape) == ((2, 768), (2, 101))


def test_native_resolution_checkpoint_is_resampled(config, tmp_path, monkeypatch):
    native_model = timm.create_model(config.training.backbone)
    checkpoint_path = str(tmp_path / "model.safetensors")
    safetensors.torch.save_file(native_model.state_dict(), checkpoint_path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: checkpoint_path)
    network = AgeNetwork(create_network_spec(config))
    state_dict = safetensors.torch.load(fetch_pretrained_weights(config.training))
    result = network.load_state_dict(state_dict, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["head.weight", "head.bias"], [])
    backbone = network.backbone
    expected_position_embedding = resample_abs_pos_embed(
        native_model.pos_embed,
        backbone.patch_embed.grid_size,
        num_prefix_tokens=backbone.num_prefix_tokens,
    )
    torch.testing.assert_close(backbone.pos_embed, expected_position_embedding)
    torch.testing.assert_close(backbone.attn_pool.latent, native_model.attn_pool.latent)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_step_updates_pooling_and_not_the_stem(config, precision):
    network = AgeNetwork(create_network_spec(config))
    network.move_to_device(DeviceConfig("cpu", precision), training=True)
    optimizer = create_optimizer(network, config.training)
    logits, _ = network(torch.from_numpy(generate_faces(config.training.input_size)))
    torch.nn.functional.cross_entropy(logits, torch.arange(5)).backward()
    optimizer.step()
    assert set(network.backbone.attn_pool.parameters()) <= set(optimizer.state)
    assert not network.backbone.pos_embed.requires_grad


def test_onnx_graph_matches_the_network(config):
    network = AgeNetwork(create_network_spec(config)).eval()
    torch.nn.init.normal_(network.head.weight)
    faces = generate_faces(config.training.input_size)
    graph = serialize_network(network.spec, network.state_dict()).onnx_bytes
    probabilities, embeddings = OnnxBackend(graph).run_forward_pass(faces)
    with torch.no_grad():
        expected_logits, expected_embeddings = network(torch.from_numpy(faces))
    np.testing.assert_allclose(probabilities, expected_logits.softmax(1), atol=1e-4)
    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-4)


@pytest.mark.parametrize("variant", ["base_patch32", "base_patch16", "large_patch14"])
def test_clip_weights_are_requested_as_safetensors(variant, monkeypatch):
    requested_files = []

    def record_request(backbone_name, *, pretrained_cfg_overlay, **options):
        requested_files.append(pretrained_cfg_overlay["hf_hub_filename"])
        raise OSError("offline")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm, "create_model", record_request)
    with pytest.raises(UserError, match="could not be loaded"):
        fetch_pretrained_weights(
            TrainingSettings(backbone=f"vit_{variant}_clip_quickgelu_224.openai")
        )
    assert requested_files == ["open_clip_model.safetensors"]

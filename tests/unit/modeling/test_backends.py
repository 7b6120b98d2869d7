"""The ONNX and torch backends agree with the network, and the faster one is selected."""

import functools
import multiprocessing

import numpy as np
import pytest
import safetensors.torch
import torch

from agefair_ray.config.schema import Config, OodSettings
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.inference.head_replacement import replace_head
from agefair_ray.modeling.inference.onnx_backend import OnnxBackend
from agefair_ray.modeling.inference.onnx_graph import serialize_network
from agefair_ray.modeling.inference.predictor import AgePredictor, LinearHead, select_backend
from agefair_ray.modeling.network import AgeNetwork
from agefair_ray.modeling.ood.gaussians import fit_gaussians
from agefair_ray.modeling.ood.statistics import SufficientStatistics
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.modeling.spec import SerializedNetwork

FACES = np.random.default_rng(0).integers(0, 256, (19, 64, 64, 3), np.uint8)
FLOAT32_CPU = DeviceConfig("cpu", "float32", thread_count=2)


def create_untrained_network(backbone):
    torch.manual_seed(0)
    network = AgeNetwork(
        create_network_spec(
            Config(training={"backbone": backbone, "input_size": 64, "mirror_averaging": True})
        )
    )
    torch.nn.init.normal_(network.head.weight)
    return network.eval()


@functools.cache
def serialize_untrained_network(backbone):
    network = create_untrained_network(backbone)
    return serialize_network(network.spec, network.state_dict())


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_vit"])
def test_both_backends_match_the_network(backbone):
    network, weights = create_untrained_network(backbone), serialize_untrained_network(backbone)
    assert weights.onnx_bytes
    with torch.no_grad():
        expected = network.predict_probabilities(torch.from_numpy(FACES))
        embeddings = network(torch.from_numpy(FACES))[1]
    statistics = SufficientStatistics.from_embeddings(
        torch.nn.functional.normalize(embeddings).numpy(), np.arange(19) % 3
    )
    gaussians = fit_gaussians(statistics, "shared").to_bytes()
    requested_outputs = ["probabilities", "embedding", "llr"]
    onnx_outputs, torch_outputs = (
        AgePredictor(
            network.spec, serialized_network, FLOAT32_CPU, gaussians, OodSettings()
        ).predict_batch(FACES, requested_outputs)
        for serialized_network in (weights, SerializedNetwork(weights.safetensors_bytes, b""))
    )
    for outputs in (onnx_outputs, torch_outputs):
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-4)
        np.testing.assert_allclose(outputs["embedding"], embeddings, atol=1e-4)
    np.testing.assert_allclose(onnx_outputs["llr"], torch_outputs["llr"], atol=0.05)


@pytest.mark.parametrize("is_mirror_averaging", [False, True])
def test_linear_head_on_shared_embeddings_matches_its_network(is_mirror_averaging):
    network, weights = (
        create_untrained_network("test_resnet"),
        serialize_untrained_network("test_resnet"),
    )
    network.spec = network.spec.model_copy(update={"mirror_averaging": is_mirror_averaging})
    predictor = AgePredictor(network.spec, weights, FLOAT32_CPU, None, OodSettings())
    torch.nn.init.normal_(network.head.weight)
    torch.nn.init.normal_(network.head.bias)
    head = LinearHead(safetensors.torch.save(network.state_dict()))
    with torch.no_grad():
        expected = network.predict_probabilities(torch.from_numpy(FACES))
    actual = head.predict_probabilities(predictor.predict_batch(FACES, ["views"])["views"])
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "expected_backend"),
    [("test_resnet", "TorchBackend"), ("test_efficientnet", "OnnxBackend")],
)
def test_bfloat16_cpu_selects_onnx_only_for_depthwise_networks(
    backbone, expected_backend, monkeypatch
):
    network, weights = create_untrained_network(backbone), serialize_untrained_network(backbone)
    monkeypatch.setattr(DeviceConfig, "has_bfloat16_support", lambda self: True)
    backend = select_backend(network.spec, weights, DeviceConfig())
    assert type(backend).__name__ == expected_backend
    assert backend.to_host(backend.run_forward_pass(FACES)[0]).shape == (19, 101)


def test_onnx_backend_runs_after_fork():
    backend = OnnxBackend(serialize_untrained_network("test_resnet").onnx_bytes, thread_count=2)
    backend.run_forward_pass(FACES)
    child_process = multiprocessing.get_context("fork").Process(
        target=backend.run_forward_pass, args=[FACES], daemon=True
    )
    child_process.start()
    child_process.join(60)
    assert child_process.exitcode == 0


def test_precast_bfloat16_weights_match_autocast():
    network, weights = create_untrained_network("test_vit"), serialize_untrained_network("test_vit")
    _, actual = select_backend(
        network.spec, weights, DeviceConfig("cpu", "bfloat16")
    ).run_forward_pass(FACES[:16])
    network.to(memory_format=torch.channels_last)
    network.is_bfloat16_enabled = True
    with torch.inference_mode():
        assert torch.equal(actual, network(torch.from_numpy(FACES[:16]))[1])


@pytest.mark.parametrize("has_graph", [True, False])
def test_replaced_head_is_used_by_both_backends(has_graph):
    network, weights = create_untrained_network("test_vit"), serialize_untrained_network("test_vit")
    weights = SerializedNetwork(weights.safetensors_bytes, weights.onnx_bytes * has_graph)
    head = network.head.requires_grad_(False)
    weights = replace_head(weights, head.weight.normal_().numpy(), head.bias.normal_().numpy())
    assert bool(weights.onnx_bytes) == has_graph
    predictor = AgePredictor(network.spec, weights, FLOAT32_CPU, None, OodSettings())
    with torch.no_grad():
        expected = network.predict_probabilities(torch.from_numpy(FACES))
    actual = predictor.predict_batch(FACES, ["probabilities"])["probabilities"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)

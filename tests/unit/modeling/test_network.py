"""Backbones, their speed patches, and the readout of their outputs."""

import copy

import pytest
import timm
import torch
import torchvision

from agefair_ray import UserError
from agefair_ray.config.schema import Config, TrainingSettings
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.backbones import create_backbone, get_embedding_dimension
from agefair_ray.modeling.network import AgeNetwork
from agefair_ray.modeling.pretrained import create_network_spec, fetch_pretrained_weights
from agefair_ray.modeling.readout import decode_age


def test_readouts_match_manual_calculation():
    probabilities = torch.zeros(2, 101)
    probabilities[0, [10, 20, 90]] = torch.tensor([0.4, 0.25, 0.35])
    probabilities[1, 33] = 1
    assert decode_age(probabilities, "likeliest").tolist() == [10, 33]
    assert decode_age(probabilities, "expected").tolist() == pytest.approx([40.5, 33])
    assert decode_age(probabilities, "median").tolist() == pytest.approx([19.9, 33], abs=1e-4)


def test_explicit_padding_preserves_gradients():
    spec = create_network_spec(
        Config(training={"backbone": "mobilenetv3_small_050", "input_size": 64})
    )
    baseline = AgeNetwork(spec).double()
    optimized = copy.deepcopy(baseline).move_to_device(
        DeviceConfig("cpu", "float32"), training=True
    )
    faces = torch.rand(4, 3, 64, 64, dtype=torch.float64)
    for network in (baseline, optimized):
        network.backbone(faces).square().sum().backward()
    assert {*map(type, optimized.modules())} != {*map(type, baseline.modules())}
    for actual, expected in zip(
        optimized.backbone.parameters(), baseline.backbone.parameters(), strict=True
    ):
        torch.testing.assert_close(actual.grad, expected.grad)


def test_skipping_unused_tokens_preserves_embeddings_and_gradients():
    optimized, reference = (
        create_backbone("test_vit", 64),
        timm.create_model("test_vit", img_size=64),
    )
    reference.reset_classifier(0)
    reference.load_state_dict(optimized.state_dict())
    faces, direction, token_counts = torch.randn(3, 3, 64, 64), torch.randn(64), []
    optimized.blocks[-1].mlp.register_forward_hook(
        lambda module, inputs, output: token_counts.append(output.numel() // (3 * 64))
    )
    for network in (optimized, reference):
        (network(faces) @ direction).sum().backward()
    assert token_counts == [1]
    torch.testing.assert_close(optimized(faces), reference(faces))
    torch.testing.assert_close(
        optimized.pos_embed.grad, reference.pos_embed.grad, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("backbone", "dimension"),
    [("mobilenetv3_large_100", 1280), ("resnet18", 512), ("test_vit", 64)],
)
def test_embedding_is_the_penultimate_layer(backbone, dimension):
    spec = create_network_spec(Config(training={"backbone": backbone, "input_size": 64}))
    logits, embeddings = AgeNetwork(spec)(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
    assert (logits.shape, embeddings.shape) == ((2, 101), (2, dimension))


@pytest.mark.parametrize("backbone_name", ["alexnet", "vgg16", "resnet50", "densenet121"])
def test_backbone_equals_the_full_network_without_its_classifier(backbone_name):
    with torch.device("meta"):  # allocates no weights; VGG has 134 million
        full_network = (
            torchvision.models.alexnet()
            if backbone_name == "alexnet"
            else timm.create_model(backbone_name)
        )
        backbone = create_backbone(backbone_name, 64)

    def trace_layers(network):
        layers = []
        for layer in network.modules():
            if not list(layer.children()) and not isinstance(layer, torch.nn.Identity):
                layer.register_forward_hook(
                    lambda layer, _, output: layers.append((type(layer), output.shape))
                )
        return network(torch.empty(2, 3, 64, 64, device="meta")), layers

    (_, expected_layers), (embeddings, actual_layers) = (
        trace_layers(full_network),
        trace_layers(backbone),
    )
    assert expected_layers[-1] == (torch.nn.Linear, (2, 1000))
    assert actual_layers == expected_layers[:-1]
    assert embeddings.shape == (2, get_embedding_dimension(backbone))


def test_unknown_backbone_error_suggests_a_close_match():
    with pytest.raises(UserError, match="Did you mean resnet18"):
        create_network_spec(Config(training={"backbone": "resnt18"}))


def test_unavailable_backbone_raises_user_error():
    settings = TrainingSettings(backbone="resnet200")  # timm has no pretrained weights for it
    # The meta device skips the initialization of its 63 million parameters.
    with torch.device("meta"), pytest.raises(UserError, match="pretrained=false") as error_info:
        fetch_pretrained_weights(settings)
    assert "No pretrained weights" in str(error_info.value.__cause__)

"""The ONNX parity check, and the fallback to torch for networks that do not export."""

import logging

import numpy as np
import pytest
import torch
from onnx import parser

from agefair_ray.modeling.inference import onnx_graph
from agefair_ray.modeling.inference.onnx_parity import find_parity_error
from agefair_ray.modeling.network import AgeNetwork
from tests.unit.modeling.test_backends import create_untrained_network

PIXELS = np.array([0, 50, 100], np.uint8)


def fold_to_traced_size(faces):
    """Apply an identity `fold` whose output size is traced, as VOLO's is."""
    columns = faces.permute(0, 3, 1, 2).flatten(2)
    return torch.nn.functional.fold(columns, faces.shape[1:3], 1).permute(0, 2, 3, 1)


@pytest.fixture
def serialize_with_preprocessing(monkeypatch, caplog):
    """Return a function that serializes a network with a step added to its forward pass."""
    monkeypatch.setattr(onnx_graph.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(onnx_graph.logger, "propagate", False)
    original_forward = AgeNetwork.forward

    def serialize_patched_network(preprocess_faces):
        monkeypatch.setattr(
            AgeNetwork,
            "forward",
            lambda self, faces: original_forward(self, preprocess_faces(faces)),
        )
        network = create_untrained_network("test_resnet")
        return onnx_graph.serialize_network(network.spec, network.state_dict())

    return serialize_patched_network


@pytest.mark.parametrize(
    ("preprocess_faces", "expected_cause"),
    [
        (lambda faces: faces * float(faces.numpy().size % 7), "ONNX and torch differ"),
        (lambda faces: faces.reshape(len(faces), 64, 64, 3), "ONNX Runtime cannot run"),
        (torch.special.i0e, "aten::special_i0e"),
        (fold_to_traced_size, "translating col2im"),
    ],
    ids=["traced_constant", "traced_batch_size", "unsupported_operator", "failed_translation"],
)
def test_failed_export_warns_and_omits_the_graph(
    serialize_with_preprocessing, caplog, preprocess_faces, expected_cause
):
    weights = serialize_with_preprocessing(preprocess_faces)
    assert weights.safetensors_bytes
    assert not weights.onnx_bytes
    (record,) = (record for record in caplog.records if record.name == onnx_graph.logger.name)
    assert record.levelno == logging.WARNING
    for fragment in ("test_resnet", "falls back to torch", expected_cause):
        assert fragment in record.getMessage()


@pytest.mark.parametrize("error_type", [RuntimeError, TypeError])
def test_unexpected_export_error_propagates(serialize_with_preprocessing, error_type):
    def raise_unrelated_error(faces):
        raise error_type("unrelated failure")

    with pytest.raises(error_type, match="unrelated failure"):
        serialize_with_preprocessing(raise_unrelated_error)


@pytest.mark.parametrize(
    ("offset", "tolerances", "should_pass"),
    [
        (0.04, {"absolute_tolerance": 0.05}, True),
        (0.06, {"absolute_tolerance": 0.05}, False),
        (0.09, {"relative_tolerance": 1e-3}, True),
        (0.11, {"relative_tolerance": 1e-3}, False),
        (np.nan, {"absolute_tolerance": 0.05}, False),
    ],
)
def test_parity_check_applies_its_tolerances(offset, tolerances, should_pass):
    graph = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        cast (uint8[N] faces) => (float[N] age) { age = Cast<to = 1>(faces) }
    """).SerializeToString()
    error = find_parity_error(graph, lambda faces: [faces + offset], PIXELS, ["age"], **tolerances)
    assert (error is None) == should_pass

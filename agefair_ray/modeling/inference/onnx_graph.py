"""Serialize a trained network, with the ONNX graph that `OnnxBackend` runs on CPUs."""

import io
import logging
import textwrap
import warnings

import numpy as np
import onnx
import safetensors.torch
import torch

from agefair_ray.modeling.inference.onnx_backend import DEPTHWISE_METADATA_KEY
from agefair_ray.modeling.inference.onnx_parity import find_parity_error
from agefair_ray.modeling.network import AgeNetwork, load_age_network
from agefair_ray.modeling.spec import NetworkSpec, SerializedNetwork

logger = logging.getLogger(__name__)

_OUTPUT_NAMES = ("probabilities", "embedding")
_RELATIVE_TOLERANCE = 1e-3
_MAX_REASON_LENGTH = 200  # the exporter appends graph dumps to some messages
_EXPORTER_ERRORS = (RuntimeError, AssertionError, TypeError)
"""What the exporter raises for an unsupported operator, or an unsupported use of one."""


class _SingleViewModule(torch.nn.Module):
    """One forward pass, without flip averaging."""

    def __init__(self, network: AgeNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, faces: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the probabilities and embeddings of a uint8 batch."""
        logits, embeddings = self.network(faces.float())
        return logits.softmax(1), embeddings


def serialize_network(spec: NetworkSpec, state_dict: dict[str, torch.Tensor]) -> SerializedNetwork:
    """Serialize a network as safetensors and as an ONNX graph.

    Args:
        spec: The network's architecture.
        state_dict: The weights of an `AgeNetwork`, as contiguous CPU tensors.

    Returns:
        Both serializations. If the backbone is too large for ONNX, uses an unsupported operator
        or fails the parity check, a warning is logged and `onnx_bytes` is empty. Inference then
        uses torch.
    """
    safetensors_bytes = safetensors.torch.save(state_dict)
    if len(safetensors_bytes) > onnx.checker.MAXIMUM_PROTOBUF:
        return _fall_back_to_torch(spec, safetensors_bytes, "its weights exceed ONNX's 2 GiB limit")
    module = _SingleViewModule(load_age_network(spec, safetensors_bytes)).eval()
    batch_shape = (3, spec.input_size, spec.input_size, 3)
    faces = np.random.default_rng(0).integers(0, 256, batch_shape, np.uint8)
    with torch.no_grad():
        module(torch.from_numpy(faces[:1]))  # an error of the network itself must propagate
    try:
        graph = _export_graph(module, faces[:2])
    except _EXPORTER_ERRORS as error:
        reason = textwrap.shorten(str(error), _MAX_REASON_LENGTH)
        return _fall_back_to_torch(spec, safetensors_bytes, reason)
    parity_error = find_parity_error(
        graph, module, faces, _OUTPUT_NAMES, relative_tolerance=_RELATIVE_TOLERANCE
    )
    if parity_error:
        return _fall_back_to_torch(spec, safetensors_bytes, parity_error)
    return SerializedNetwork(safetensors_bytes, graph)


def _fall_back_to_torch(
    spec: NetworkSpec, safetensors_bytes: bytes, reason: str
) -> SerializedNetwork:
    logger.warning(
        "The backbone %s has no ONNX graph, so CPU inference falls back to torch, which is "
        "slower. Cause: %s",
        spec.backbone,
        reason,
    )
    return SerializedNetwork(safetensors_bytes, b"")


@torch.no_grad()
def _export_graph(module: _SingleViewModule, faces: np.ndarray) -> bytes:
    """Export `module` with the deprecated TorchScript exporter (`dynamo=False`).

    At 128 px, this exporter takes 7 CPU seconds for ViT-B/32 and 0.3 for `resnet10t`.
    The `torch.export`-based one takes 15 and 4, and its graphs are no faster.
    """
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.from_numpy(faces),),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["faces"],
            output_names=list(_OUTPUT_NAMES),
            dynamic_axes={"faces": {0: "batch"}},
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    if module.network.has_depthwise_convolutions:
        onnx.helper.set_model_props(onnx_model, {DEPTHWISE_METADATA_KEY: "true"})
    graph: bytes = onnx_model.SerializeToString()
    return graph

"""Replace the output layer of a serialized network, without exporting its graph again."""

import numpy as np
import onnx
import safetensors.numpy

from agefair_ray.modeling.spec import SerializedNetwork

_GRAPH_NAME_PREFIX = "network."


def replace_head(
    network: SerializedNetwork, weight: np.ndarray, bias: np.ndarray
) -> SerializedNetwork:
    """Write a new output layer into both serializations of a network.

    Args:
        network: An output of `serialize_network`.
        weight: A float32 array of shape (101, dimensions).
        bias: A float32 array of shape (101,).

    Returns:
        The network with the same backbone. It has a graph only if `network` has one.
    """
    head = {"head.weight": weight, "head.bias": bias}
    weights = safetensors.numpy.save(safetensors.numpy.load(network.safetensors_bytes) | head)
    if not network.onnx_bytes:
        return SerializedNetwork(weights, b"")
    graph = onnx.load_from_string(network.onnx_bytes)
    initializers = {initializer.name: initializer for initializer in graph.graph.initializer}
    for name, values in head.items():
        initializer = initializers[_GRAPH_NAME_PREFIX + name]
        initializer.CopyFrom(onnx.numpy_helper.from_array(values, initializer.name))
    return SerializedNetwork(weights, graph.SerializeToString())

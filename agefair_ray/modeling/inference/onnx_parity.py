"""The parity check between an exported ONNX graph and its torch module."""

from collections.abc import Collection

import numpy as np
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

from agefair_ray.devices import create_single_threaded_session

# ONNX Runtime's exceptions have no common base class below `Exception`.
_GRAPH_ERRORS = (
    onnxruntime_errors.Fail,
    onnxruntime_errors.InvalidArgument,
    onnxruntime_errors.InvalidGraph,
    onnxruntime_errors.NotImplemented,
    onnxruntime_errors.RuntimeException,
)


@torch.no_grad()
def find_parity_error(
    graph: bytes,
    module: torch.nn.Module,
    faces: np.ndarray,
    output_names: Collection[str],
    *,
    absolute_tolerance: float = 0.0,
    relative_tolerance: float = 0.0,
) -> str | None:
    """Run `graph` and `module` on the same batch, and compare their outputs.

    Args:
        graph: The serialized ONNX model. Its input is named `faces`.
        module: The module that was exported. It returns the graph's outputs in the same order.
        faces: A uint8 batch. Use another batch size than the export, to test the dynamic axis.
        output_names: The graph outputs to compare.
        absolute_tolerance: The permitted difference, in the unit of the output.
        relative_tolerance: The permitted difference, as a fraction of the largest magnitude in
            the graph's output. The two tolerances are added.

    Returns:
        A description of the first mismatch, or None if the outputs agree. NaN is a mismatch, and
        so is a graph that ONNX Runtime cannot run.
    """
    try:
        session = create_single_threaded_session(graph)
        onnx_outputs = session.run(None, {"faces": faces})
    except _GRAPH_ERRORS as error:
        return f"ONNX Runtime cannot run the graph: {error}"
    torch_outputs = module(torch.from_numpy(faces))
    for output_info, actual, expected in zip(
        session.get_outputs(), onnx_outputs, torch_outputs, strict=True
    ):
        if output_info.name not in output_names:
            continue
        if actual.shape != expected.shape:
            return (
                f"`{output_info.name}` has shape {actual.shape} in ONNX and "
                f"{tuple(expected.shape)} in torch"
            )
        max_difference = np.abs(actual - expected.numpy()).max()
        tolerance = absolute_tolerance + relative_tolerance * np.abs(actual).max()
        if not max_difference <= tolerance:
            return (
                f"ONNX and torch differ by {max_difference:.3g} in `{output_info.name}`, above "
                f"the tolerance of {tolerance:.3g}"
            )
    return None

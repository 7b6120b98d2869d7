"""Compute ages, embeddings and OOD scores from aligned faces, on the fastest backend."""

from collections.abc import Collection
from typing import Any, Literal, Protocol

import cv2
import numpy as np
import safetensors.numpy
from scipy.special import softmax

from agefair_ray.config.schema import OodSettings
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.inference.onnx_backend import OnnxBackend
from agefair_ray.modeling.ood.gaussians import ClassGaussians
from agefair_ray.modeling.ood.likelihoods import LogLikelihoodEvaluator, l2_normalize
from agefair_ray.modeling.readout import average_view_probabilities, decode_age
from agefair_ray.modeling.spec import NetworkSpec, SerializedNetwork

INFERENCE_BATCH_SIZE = 128

OutputName = Literal["age", "probabilities", "embedding", "views", "llr"]
"""`views` is the embeddings that the age is read from: the face's, and its mirror image's."""


class InferenceBackend(Protocol):
    """A runtime that executes a trained network on one device."""

    def run_forward_pass(self, faces: np.ndarray) -> tuple[Any, Any]:
        """Return the probabilities and embeddings of uint8 RGB `faces`, on the device."""

    def to_device(self, values: np.ndarray) -> Any:
        """Copy `values` to the device."""

    def to_host(self, values: Any) -> np.ndarray:
        """Copy `values` from the device to a NumPy array."""


def select_backend(
    spec: NetworkSpec, weights: SerializedNetwork, device_config: DeviceConfig
) -> InferenceBackend:
    """Create the fastest backend for a network and a device.

    Args:
        spec: The network's architecture.
        weights: Its serialized weights.
        device_config: The device, precision and thread count.

    Returns:
        An `OnnxBackend` for float32 on a CPU if the network has a graph, otherwise a
        `TorchBackend`. Only the latter imports torch.
    """
    if weights.onnx_bytes and not device_config.is_gpu:
        onnx_backend = OnnxBackend(weights.onnx_bytes, device_config.thread_count)
        if not device_config.should_use_bfloat16(depthwise=onnx_backend.has_depthwise_convolutions):
            return onnx_backend
    from agefair_ray.modeling.inference.torch_backend import TorchBackend

    return TorchBackend(spec, weights.safetensors_bytes, device_config)


class AgePredictor:
    """A trained network on a device, with its optional OOD scorer.

    Args:
        spec: The network's architecture and readout.
        weights: Its serialized weights.
        device_config: The device, precision and thread count.
        gaussians: The content of `gaussians.safetensors`. Only the output `llr` requires it.
        ood_settings: The settings that `gaussians` was fitted with.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        weights: SerializedNetwork,
        device_config: DeviceConfig,
        gaussians: bytes | None,
        ood_settings: OodSettings,
    ) -> None:
        self._spec, self._ood_settings = spec, ood_settings
        self._backend = select_backend(spec, weights, device_config)
        if gaussians:
            self._gaussians = ClassGaussians.from_bytes(gaussians)
            self._likelihood_evaluator = LogLikelihoodEvaluator(
                self._gaussians, self._backend.to_device
            )

    def predict_batch(
        self, faces: np.ndarray, requested_outputs: Collection[OutputName]
    ) -> dict[OutputName, np.ndarray]:
        """Compute the requested outputs, skipping the mirrored pass if none of them needs it.

        Args:
            faces: Up to `INFERENCE_BATCH_SIZE` uint8 RGB faces at the network's input size.
            requested_outputs: The names of the outputs to compute.

        Returns:
            An array for each name. Its first axis is the face, except that `views` has the shape
            (views, faces, dimensions).
        """
        backend = self._backend
        probabilities, embeddings = backend.run_forward_pass(faces)
        outputs: dict[OutputName, np.ndarray] = {}
        if "embedding" in requested_outputs:
            outputs["embedding"] = backend.to_host(embeddings)
        if "llr" in requested_outputs:
            ood_embeddings = (
                l2_normalize(embeddings) if self._ood_settings.unit_length else embeddings
            )
            log_likelihoods = backend.to_host(self._likelihood_evaluator(ood_embeddings))
            outputs["llr"] = self._gaussians.compute_ood_scores(log_likelihoods, self._ood_settings)
        if {"age", "probabilities", "views"}.intersection(requested_outputs):
            view_outputs = [(probabilities, embeddings)]
            if self._spec.mirror_averaging:
                view_outputs.append(backend.run_forward_pass(_flip_horizontally(faces)))
            view_probabilities, view_embeddings = zip(*view_outputs, strict=True)
            if "views" in requested_outputs:
                outputs["views"] = np.stack([backend.to_host(view) for view in view_embeddings])
            outputs["probabilities"] = backend.to_host(
                average_view_probabilities(view_probabilities)
            )
            outputs["age"] = decode_age(outputs["probabilities"], self._spec.readout)
        return {output_name: outputs[output_name] for output_name in requested_outputs}


def _flip_horizontally(faces: np.ndarray) -> np.ndarray:
    return cv2.flip(faces.reshape(-1, *faces.shape[2:]), 1).reshape(faces.shape)


class LinearHead:
    """A network's output layer, for reuse of the embeddings of a backbone that models share.

    Args:
        safetensors_bytes: Weights that include `head.weight` and `head.bias`.

    Example:
        >>> weights = {"head.weight": np.zeros((2, 3)), "head.bias": np.zeros(2)}
        >>> LinearHead(safetensors.numpy.save(weights)).predict_probabilities(np.ones((2, 1, 3)))
        array([[0.5, 0.5]])
    """

    def __init__(self, safetensors_bytes: bytes) -> None:
        state_dict = safetensors.numpy.load(safetensors_bytes)
        self._weight, self._bias = state_dict["head.weight"], state_dict["head.bias"]

    def predict_probabilities(self, views: np.ndarray) -> np.ndarray:
        """Predict age distributions, averaged over the views.

        Args:
            views: Embeddings of shape (views, faces, dimensions).

        Returns:
            Probabilities of shape (faces, 101).
        """
        view_logits = views @ self._weight.T + self._bias
        return np.asarray(average_view_probabilities(softmax(view_logits, axis=2)))

"""The torch inference backend, for GPUs, bfloat16, and backbones without an ONNX graph."""

import numpy as np
import torch

from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.network import load_age_network
from agefair_ray.modeling.spec import NetworkSpec

_CPU_BATCH_SIZE = 16
_GPU_BATCH_SIZE = 128


class TorchBackend:
    """An `InferenceBackend` that runs an `AgeNetwork`.

    Args:
        spec: The network's architecture.
        safetensors_bytes: Its weights.
        device_config: The device and precision.
    """

    def __init__(
        self, spec: NetworkSpec, safetensors_bytes: bytes, device_config: DeviceConfig
    ) -> None:
        self._network = load_age_network(spec, safetensors_bytes).move_to_device(
            device_config, training=False
        )
        self._device_config = device_config
        self._batch_size = _GPU_BATCH_SIZE if device_config.is_gpu else _CPU_BATCH_SIZE

    @torch.inference_mode()
    def run_forward_pass(self, faces: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the network.

        Args:
            faces: uint8 RGB pixels, of shape (faces, height, width, 3).

        Returns:
            The probabilities and the embeddings, on the device.
        """
        batch = self.to_device(faces)
        if self._device_config.is_gpu or self._network.is_bfloat16_enabled:
            # Pad to a fixed batch size: kernels are selected by shape, and round differently.
            padding = batch.new_zeros((-len(batch) % self._batch_size, *batch.shape[1:]))
            batch = torch.cat([batch, padding])
        batch_outputs = zip(*map(self._network, batch.split(self._batch_size)), strict=True)
        logits, embeddings = (torch.cat(outputs)[: len(faces)] for outputs in batch_outputs)
        return logits.softmax(1), embeddings

    def to_device(self, values: np.ndarray) -> torch.Tensor:
        """Convert `values` to a tensor on the device."""
        return torch.from_numpy(values).to(self._device_config.device)

    def to_host(self, values: torch.Tensor) -> np.ndarray:
        """Convert `values` to a NumPy array."""
        return values.cpu().numpy()

"""The age network: a backbone with DEX's classification head over ages 0 to 100."""

from collections.abc import Callable

import safetensors.torch
import torch
from torch import nn

from agefair_ray.data.labels.ages import AGE_CLASS_COUNT
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.backbones import create_backbone, get_embedding_dimension
from agefair_ray.modeling.optimizations import (
    cast_linear_layers_to_bfloat16,
    optimize_cpu_gradients,
)
from agefair_ray.modeling.spec import NetworkSpec


class AgeNetwork(nn.Module):
    """A backbone and a linear head with one class per year of age. Weights start random.

    Args:
        spec: The backbone, its input size and its normalization.

    Attributes:
        spec: The constructor's argument.
        backbone: Maps normalized images to embeddings.
        head: Maps embeddings to 101 logits.
        mean: The per-channel mean of the input, on a scale of 0 to 255.
        std: The per-channel standard deviation, on the same scale.
        is_bfloat16_enabled: Whether the backbone runs under bfloat16 autocast.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = create_backbone(spec.backbone, spec.input_size)
        self.head = nn.Linear(get_embedding_dimension(self.backbone), AGE_CLASS_COUNT)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        for buffer_name, channel_values in (("mean", spec.mean), ("std", spec.std)):
            self.register_buffer(
                buffer_name, 255 * torch.tensor(channel_values)[:, None, None], persistent=False
            )
        self.is_bfloat16_enabled = False
        self._training_forward: Callable[[torch.Tensor], torch.Tensor] = self.backbone.forward

    @property
    def has_depthwise_convolutions(self) -> bool:
        """Whether any convolution has one group per input channel."""
        return any(
            isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1
            for layer in self.modules()
        )

    def move_to_device(self, device_config: DeviceConfig, *, training: bool) -> AgeNetwork:
        """Move the network to a device, with the fastest memory format and precision for it.

        Args:
            device_config: The device and the requested precision.
            training: Whether to prepare for training rather than for inference.

        Returns:
            The network itself, in training or evaluation mode.
        """
        self.is_bfloat16_enabled = device_config.should_use_bfloat16(
            depthwise=self.has_depthwise_convolutions
        )
        if training and not device_config.is_gpu:
            optimize_cpu_gradients(self, is_bfloat16_enabled=self.is_bfloat16_enabled)
        if self.is_bfloat16_enabled and not training:
            cast_linear_layers_to_bfloat16(self.backbone)
        self.to(device_config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.train(training)

    def compile_for_training(self) -> None:
        """Compile the training pass into CUDA graphs. Validation stays eager, to compile once."""
        self._training_forward = torch.compile(self.backbone.forward, mode="reduce-overhead")

    def normalize_faces(self, faces: torch.Tensor) -> torch.Tensor:
        """Convert uint8 RGB faces to the backbone's input, of shape (faces, 3, height, width)."""
        # Permute first, because ONNX Runtime broadcasts slowly along a last axis of length 3.
        return (faces.permute(0, 3, 1, 2) - self.mean) / self.std

    def enable_autocast(self) -> torch.autocast:
        """Return the context in which the backbone runs at its selected precision."""
        device_type = self.mean.device.type
        return torch.autocast(device_type, torch.bfloat16, enabled=self.is_bfloat16_enabled)

    def forward(self, faces: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Normalize a batch and run the network on it.

        Args:
            faces: uint8 RGB pixels, of shape (faces, height, width, 3).

        Returns:
            The logits, of shape (faces, 101), and the embeddings. Both are float32.
        """
        inputs = self.normalize_faces(faces)
        with self.enable_autocast():
            embeddings = self._training_forward(inputs) if self.training else self.backbone(inputs)
        embeddings = embeddings.float()
        return self.head(embeddings), embeddings

    def predict_probabilities(self, faces: torch.Tensor) -> torch.Tensor:
        """Predict age distributions, with flip averaging if `spec.mirror_averaging` is set.

        Args:
            faces: uint8 RGB pixels, of shape (faces, height, width, 3).

        Returns:
            Probabilities of shape (faces, 101).
        """
        views = [faces, faces.flip(2)] if self.spec.mirror_averaging else [faces]
        return torch.stack([self(view)[0].softmax(1) for view in views]).mean(0)


def load_age_network(spec: NetworkSpec, safetensors_bytes: bytes) -> AgeNetwork:
    """Create a network from stored weights.

    Args:
        spec: The network's architecture.
        safetensors_bytes: The content of `weights.safetensors`.

    Returns:
        The network, on the CPU and in evaluation mode.
    """
    network = AgeNetwork(spec)
    network.load_state_dict(safetensors.torch.load(safetensors_bytes))
    return network.eval()

"""The stored form of a network: its specification and its serialized weights."""

from dataclasses import dataclass

from agefair_ray.config.schema import Alignment, Config, ReadoutMethod, Settings
from agefair_ray.storage import filesystem

WEIGHTS_FILE_NAME = "weights.safetensors"
ONNX_GRAPH_FILE_NAME = "graph.onnx"


class NetworkSpec(Settings):
    """Everything except the weights that is needed to predict an age from a photo.

    Attributes:
        backbone: A timm model name, or `alexnet`.
        input_size: The width and height of the network's input, in pixels.
        mean: The RGB mean for normalization, on a scale of 0 to 1.
        std: The RGB standard deviation, on the same scale.
        alignment: The size and margin of aligned faces.
        readout: How an age distribution is reduced to one age.
        mirror_averaging: Whether to average the predictions for a face and its mirror image.
    """

    backbone: str
    input_size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    alignment: Alignment
    readout: ReadoutMethod
    mirror_averaging: bool


class BackboneMetadata(Settings):
    """timm's metadata for a backbone's pretrained weights.

    Attributes:
        mean: The RGB mean for normalization, on a scale of 0 to 1.
        std: The RGB standard deviation, on the same scale.
        licence: The license of the weights, or `not stated`.
    """

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    licence: str

    def build_network_spec(self, config: Config) -> NetworkSpec:
        """Combine this normalization with the settings of a run.

        Args:
            config: Provides the `training` and `faces` settings.

        Returns:
            The specification of the network to train.
        """
        training = config.training
        return NetworkSpec(
            backbone=training.backbone,
            input_size=training.input_size,
            mean=self.mean,
            std=self.std,
            alignment=Alignment(**config.faces.model_dump(include=set(Alignment.model_fields))),
            readout=training.readout,
            mirror_averaging=training.mirror_averaging,
        )


@dataclass(frozen=True)
class SerializedNetwork:
    """A trained network's weights, in the format of each inference backend.

    Attributes:
        safetensors_bytes: The state dict, for torch.
        onnx_bytes: The graph for ONNX Runtime. Empty if the export or its parity check failed.
    """

    safetensors_bytes: bytes
    onnx_bytes: bytes

    @property
    def file_contents(self) -> dict[str, bytes]:
        """The content of both files, by file name."""
        return {WEIGHTS_FILE_NAME: self.safetensors_bytes, ONNX_GRAPH_FILE_NAME: self.onnx_bytes}

    @classmethod
    def from_directory(cls, directory: str) -> SerializedNetwork:
        """Read the files that `write_files` wrote to `directory`."""
        return cls(
            filesystem.read_bytes(filesystem.join_path(directory, WEIGHTS_FILE_NAME)),
            filesystem.read_bytes(filesystem.join_path(directory, ONNX_GRAPH_FILE_NAME)),
        )

    def write_files(self, directory: str) -> None:
        """Write `weights.safetensors` and `graph.onnx` to `directory`."""
        for file_name, content in self.file_contents.items():
            filesystem.write_bytes(filesystem.join_path(directory, file_name), content)

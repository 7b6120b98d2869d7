"""Device detection and ONNX Runtime sessions. The slow torch import occurs only with a GPU."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agefair_ray.config.schema import Precision

if TYPE_CHECKING:
    import onnxruntime

# Compilation takes almost a minute and gives a 1.5x speedup, which breaks even at about this count.
_MIN_IMAGES_TO_COMPILE = 600_000


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, as limited by Slurm or `taskset`."""
    return os.process_cpu_count() or 1


def get_gpu_count() -> int:
    """Return the number of usable CUDA devices, without importing torch if there is no driver."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


@dataclass(frozen=True)
class DeviceConfig:
    """The device and precision with which one process runs a network.

    Attributes:
        device: A torch device string, such as `cpu` or `cuda:0`.
        precision: The `resources.precision` setting.
        thread_count: Number of CPU threads to use.
    """

    device: str = "cpu"
    precision: Precision = "auto"
    thread_count: int = 1

    @property
    def is_gpu(self) -> bool:
        """Whether `device` is a GPU."""
        return self.device != "cpu"

    def should_use_bfloat16(self, *, depthwise: bool) -> bool:
        """Resolve `precision` for one network.

        Args:
            depthwise: Whether the network has depthwise convolutions. On a CPU they are
                memory-bound, and no faster in bfloat16.

        Returns:
            Whether to compute in bfloat16.

        Example:
            >>> DeviceConfig(precision="float32").should_use_bfloat16(depthwise=False)
            False
        """
        if self.precision != "auto":
            return self.precision == "bfloat16"
        return self.has_bfloat16_support() and (self.is_gpu or not depthwise)

    def has_bfloat16_support(self) -> bool:
        """Return whether `device` has native bfloat16 instructions."""
        if self.is_gpu:
            import torch

            return torch.cuda.is_bf16_supported(including_emulation=False)
        cpuinfo_path = Path("/proc/cpuinfo")
        return cpuinfo_path.exists() and "avx512_bf16" in cpuinfo_path.read_text()


def should_compile(image_count: int, *, on_gpu: bool) -> bool:
    """Decide whether `torch.compile` shortens a training run.

    Args:
        image_count: Images processed over all epochs.
        on_gpu: Whether training runs on a GPU.

    Returns:
        Whether the speedup is expected to exceed the compilation time.

    Example:
        >>> should_compile(20_000, on_gpu=True)
        False
    """
    return on_gpu and image_count >= _MIN_IMAGES_TO_COMPILE


def create_single_threaded_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Create a CPU session without intra-op parallelism. One thread per image is faster.

    Args:
        graph: A serialized ONNX model.

    Returns:
        An ONNX Runtime session that logs errors only.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

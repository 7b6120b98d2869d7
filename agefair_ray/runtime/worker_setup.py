"""Thread limits and device selection in a Ray worker."""

import os

import cv2
import ray

from agefair_ray.config.schema import Precision
from agefair_ray.devices import DeviceConfig
from agefair_ray.errors import UserError
from agefair_ray.runtime.resource_plan import WorkerPoolSpec


def configure_worker(pool: WorkerPoolSpec, precision: Precision) -> DeviceConfig:
    """Limit this process to its CPU allocation, and select the GPU that Ray assigned to it.

    Args:
        pool: The pool that this worker belongs to.
        precision: The `resources.precision` setting.

    Returns:
        The device on which the worker runs networks.

    Raises:
        UserError: If Ray assigned a GPU that torch cannot use.
    """
    cv2.setNumThreads(0)
    torch_thread_count = 1 if pool.gpus_per_worker else pool.threads_per_worker
    os.environ["OMP_NUM_THREADS"] = str(torch_thread_count)
    if not pool.gpus_per_worker:
        return DeviceConfig("cpu", precision, pool.threads_per_worker)

    import torch

    if not torch.cuda.is_available():
        raise UserError(
            f"Ray gave a worker GPU {', '.join(map(str, ray.get_gpu_ids()))}, but torch cannot "
            "use CUDA there. Install a CUDA build of torch on that node, or set resources.gpus=0."
        )
    return DeviceConfig(f"cuda:{torch.cuda.current_device()}", precision)

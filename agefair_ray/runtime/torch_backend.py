"""A file-based process group rendezvous. Ray's own opens a TCP store on every interface."""

import contextlib
import uuid
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

_SHUTDOWN_TIMEOUT_SECONDS = 30


def create_backend_config(
    distributed_backend: str, rendezvous_directory: str | None
) -> TorchConfig:
    """Return the Ray Train backend for several workers.

    Args:
        distributed_backend: `"nccl"` or `"gloo"`.
        rendezvous_directory: A directory that all workers can read, if they are on one machine.
            `None` selects Ray's TCP rendezvous.
    """
    if rendezvous_directory is None:
        return TorchConfig(distributed_backend)
    return _FileRendezvousConfig(distributed_backend, rendezvous_directory=rendezvous_directory)


@dataclass
class _FileRendezvousConfig(TorchConfig):
    rendezvous_directory: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileRendezvousBackend


class _FileRendezvousBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # A new file for each attempt, since a failed process group does not remove its own.
        init_method = f"file://{backend_config.rendezvous_directory}/{uuid.uuid4().hex}"
        worker_group.execute(_init_process_group, backend_config.backend, init_method)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        with contextlib.suppress(ray.exceptions.GetTimeoutError):  # Ray kills the workers next
            futures = worker_group.execute_async(_destroy_process_group)
            ray.get(futures, timeout=_SHUTDOWN_TIMEOUT_SECONDS)


def _init_process_group(distributed_backend: str, init_method: str) -> None:
    if not torch.cuda.is_available():  # the worker must start, so that it can raise a `UserError`
        distributed_backend = "gloo"
    context = ray.train.get_context()
    dist.init_process_group(
        distributed_backend,
        init_method,
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
    )


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()

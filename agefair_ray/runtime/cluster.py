"""The CPUs and GPUs that a cluster has, or can autoscale to."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import ray

from agefair_ray.config.schema import ResourceSettings
from agefair_ray.devices import get_cpu_count, get_gpu_count
from agefair_ray.errors import UserError
from agefair_ray.runtime.ray_compat import HEAD_NODE_RESOURCE, get_container_cpu_limit
from agefair_ray.runtime.resource_plan import HardwareSpec

_AUTOSCALING_LABEL_PREFIX = "agefair/"
_AUTOSCALING_LABEL_VALUE = re.compile(r"(\d+)x(\d+)cpu(?:(\d+)gpu)?")


class NodeResources(NamedTuple):
    """The CPUs and GPUs of one node."""

    cpu_count: float
    gpu_count: float


def detect_hardware(settings: ResourceSettings) -> HardwareSpec:
    """Return the hardware that a job may use, of the running Ray or else of this machine.

    Args:
        settings: Optional limits on the CPU and GPU counts.

    Raises:
        UserError: If `settings` requests more CPUs or GPUs than are available.
    """
    nodes = list_cluster_nodes() if ray.is_initialized() else [_detect_local_resources(settings)]
    total_cpu_count = int(sum(node.cpu_count for node in nodes))
    total_gpu_count = int(sum(node.gpu_count for node in nodes))
    cpu_count = settings.cpus or total_cpu_count
    gpu_count = total_gpu_count if settings.gpus is None else settings.gpus
    if not cpu_count or cpu_count > total_cpu_count or gpu_count > total_gpu_count:
        raise UserError(
            f"The run needs {max(cpu_count, 1)} CPUs and {gpu_count} GPUs, and the cluster has "
            f"{total_cpu_count} and {total_gpu_count}. Lower resources.cpus or resources.gpus, add "
            "nodes, or label the head node with what an autoscaler can add (docs/cluster.md)."
        )
    if gpu_count:
        cpus_per_device = min(node.cpu_count // node.gpu_count for node in nodes if node.gpu_count)
    else:
        cpus_per_device = min(node.cpu_count for node in nodes if node.cpu_count)
    return HardwareSpec(
        cpu_count=cpu_count,
        gpu_count=gpu_count,
        cpus_per_device=max(1, int(cpus_per_device)),
        node_resources=tuple(nodes),
    )


def list_cluster_nodes() -> list[NodeResources]:
    """Return the live nodes, or else the head node and the nodes that its labels declare.

    Ray does not tell a job which nodes an autoscaler may add, so labels on the head node do.
    """
    live_nodes = [node for node in ray.nodes() if node["Alive"]]
    head_nodes = [node for node in live_nodes if HEAD_NODE_RESOURCE in node["Resources"]]
    declared_nodes = parse_autoscaling_labels(head_nodes[0]["Labels"]) if head_nodes else []
    existing_nodes = [
        NodeResources(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in (head_nodes if declared_nodes else live_nodes)
    ]
    return existing_nodes + declared_nodes


def parse_autoscaling_labels(labels: Mapping[str, str]) -> list[NodeResources]:
    """Return the nodes that the `agefair/...` entries of a head node's `labels` declare.

    Raises:
        UserError: If such a label's value is malformed.

    Example:
        >>> parse_autoscaling_labels({"agefair/gpu-workers": "1x16cpu1gpu", "zone": "a"})
        [NodeResources(cpu_count=16, gpu_count=1)]
    """
    nodes: list[NodeResources] = []
    for label_name, value in labels.items():
        if not label_name.startswith(_AUTOSCALING_LABEL_PREFIX):
            continue
        if not (match := _AUTOSCALING_LABEL_VALUE.fullmatch(value)):
            raise UserError(
                f"Write the head node's label {label_name} like 8x16cpu or 4x16cpu1gpu, "
                f"not {value!r}."
            )
        node_count, cpu_count, gpu_count = map(int, match.groups("0"))
        nodes += [NodeResources(cpu_count, gpu_count)] * node_count
    return nodes


def _detect_local_resources(settings: ResourceSettings) -> NodeResources:
    gpu_count = get_gpu_count()
    if (settings.gpus or 0) > gpu_count:
        raise UserError(f"resources.gpus={settings.gpus}, but torch finds {gpu_count} GPUs here.")
    cpu_count = settings.cpus or min(get_container_cpu_limit(), get_cpu_count())
    return NodeResources(cpu_count, gpu_count)

"""Check that a cluster's nodes can access the files that the driver can."""

import logging
import socket
from collections.abc import Mapping, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

SHARED_STORAGE_HINT = (
    "Put it on S3-compatible storage (s3://...) that every node has credentials for, or on a "
    "mount that every node has at the same path."
)
_NODE_START_TIMEOUT_SECONDS = 1800


def check_shared_storage(locations_by_file: Mapping[str, str]) -> None:
    """Check that every worker node can access some files. It does nothing before Ray starts.

    Args:
        locations_by_file: Maps each file that the driver can access to the location that an
            error names for it.

    Raises:
        UserError: If a node cannot access a file or import this package, or no node starts.
    """
    if not ray.is_initialized():  # a Ray that starts later has only this machine
        return
    files, probe_task = list(locations_by_file), ray.remote(_find_inaccessible_files)
    probes = [
        probe_task.options(
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
        ).remote(files)
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    if not probes:
        logger.info("Waiting for the cluster's first worker node...")
        probes = [probe_task.options(num_cpus=1).remote(files)]
    try:
        results = ray.get(probes, timeout=_NODE_START_TIMEOUT_SECONDS)
    except ray.exceptions.GetTimeoutError as error:
        raise UserError(
            f"No worker node started in {_NODE_START_TIMEOUT_SECONDS} seconds. See `ray status` "
            "on the head node."
        ) from error
    except (ray.exceptions.RayTaskError, ImportError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise UserError(
            f"A node cannot run this package ({cause}). Install it on every node, or use "
            "`agefair submit`, which uploads it."
        ) from error
    for hostname, inaccessible_files in results:
        if inaccessible_files:
            location = locations_by_file[inaccessible_files[0]]
            raise UserError(f"The node {hostname} cannot see {location}. {SHARED_STORAGE_HINT}")


def _find_inaccessible_files(files: Sequence[str]) -> tuple[str, list[str]]:
    def is_accessible(file: str) -> bool:
        try:
            return filesystem.is_file(file)
        except OSError:  # no credentials, or no permission
            return False

    return socket.gethostname(), [file for file in files if not is_accessible(file)]

"""The settings and services that every model stage needs."""

from dataclasses import dataclass

from agefair_ray.config.schema import Config
from agefair_ray.modeling.spec import NetworkSpec
from agefair_ray.runtime.resource_plan import ResourcePlan
from agefair_ray.runtime.session import RaySession
from agefair_ray.storage.stage_cache import StageCache


@dataclass(frozen=True, kw_only=True)
class StageContext:
    """The first argument of each stage that trains or runs a network.

    Attributes:
        config: The settings, with their preset applied.
        network_spec: The architecture and preprocessing of the network.
        resource_plan: The size of each worker pool.
        session: The Ray session. A stage starts it only on a cache miss.
        cache: The stage cache.
        checkpoint_directory: A directory for training checkpoints that no other job writes to.
    """

    config: Config
    network_spec: NetworkSpec
    resource_plan: ResourcePlan
    session: RaySession
    cache: StageCache
    checkpoint_directory: str

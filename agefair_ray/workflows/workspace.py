"""Open a job's output directory, log, Ray session and stage cache."""

import contextlib
import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from agefair_ray.config.loader import serialize_config
from agefair_ray.config.presets import apply_preset
from agefair_ray.config.schema import Config
from agefair_ray.data.manifest import select_valid_rows
from agefair_ray.errors import StageError
from agefair_ray.modeling.spec import NetworkSpec
from agefair_ray.runtime.resource_plan import ResourcePlan, plan_resources
from agefair_ray.runtime.session import RaySession
from agefair_ray.runtime.shared_storage import check_shared_storage
from agefair_ray.stages.context import StageContext
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.run_log import open_run_log
from agefair_ray.storage.stage_cache import StageCache
from agefair_ray.version import VERSION
from agefair_ray.workflows.preflight import list_input_paths

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    """The resources that a job holds while it runs.

    Attributes:
        config: The settings. They have their preset applied, except in a sweep, where the preset
            differs between trials.
        output_directory: The job's output directory, under its lease.
        session: The Ray session.
        cache: The stage cache.
    """

    config: Config
    output_directory: OutputDirectory
    session: RaySession
    cache: StageCache

    def create_stage_context(self, network_spec: NetworkSpec) -> StageContext:
        """Return a context whose stages run `network_spec` on all of the session's hardware."""
        return StageContext(
            config=self.config,
            network_spec=network_spec,
            resource_plan=_plan_resources(self.session, self.config),
            session=self.session,
            cache=self.cache,
            checkpoint_directory=self.output_directory.checkpoint_directory,
        )

    def serialize_config(self) -> str:
        """Return the content of `config.yaml`. A sweep's omits the defaults."""
        is_sweep = self.output_directory.job_type == "sweep"
        return serialize_config(self.config, include_defaults=not is_sweep)


@contextlib.contextmanager
def open_workspace(
    config: Config,
    output_directory: OutputDirectory,
    manifest: pd.DataFrame,
    address: str | None,
    trial_configs: Sequence[Config] = (),
) -> Iterator[Workspace]:
    """Detect the hardware, lease the output directory, and open its `run.log`.

    Args:
        config: The job's settings.
        output_directory: The job's output directory.
        manifest: The input files, which the job must not overwrite and every node must access.
        address: The address of a Ray cluster, or `None` for this machine.
        trial_configs: The settings of each trial, if the job is a sweep.

    Yields:
        The workspace. An exception in the context is written to `run.log` with its traceback.

    Raises:
        UserError: If the hardware is insufficient, another job holds the lease, or a node cannot
            access the storage.
    """
    job_configs = trial_configs or [config]
    output_directory.check_inputs_not_overwritten(list_input_paths(job_configs, manifest))
    with RaySession(config.resources, address) as session:
        has_gpu = session.hardware.gpu_count > 0
        resolved_configs = [apply_preset(job_config, on_gpu=has_gpu) for job_config in job_configs]
        for resolved_config in resolved_configs:
            _plan_resources(session, resolved_config)  # raises if the workers do not fit
        cache = StageCache(config.cache or output_directory.cache_directory)
        workspace = Workspace(
            config if trial_configs else resolved_configs[0], output_directory, session, cache
        )
        with output_directory.acquire_lease():
            output_directory.write_initial_config(workspace.serialize_config())
            with open_run_log(output_directory.log_path), _log_failure(output_directory):
                logger.debug("agefair %s on %s", VERSION, session.hardware)
                locations_by_directory = {
                    cache.directory: cache.directory,
                    output_directory.cache_directory: output_directory.location,
                }
                _check_node_access(locations_by_directory, manifest)
                yield workspace


@contextlib.contextmanager
def _log_failure(output_directory: OutputDirectory) -> Iterator[None]:
    try:
        yield
    except StageError as error:
        logger.debug("The job failed.", exc_info=True)
        raise StageError(f"{error} Traceback: {output_directory.log_path}") from error.__cause__
    except BaseException:
        logger.debug("The job ended with an exception.", exc_info=True)
        raise


def _plan_resources(session: RaySession, config: Config) -> ResourcePlan:
    batch_size, train_workers = config.training.batch_size, config.resources.train_workers
    return plan_resources(session.hardware, batch_size, train_workers)


def _check_node_access(locations_by_directory: Mapping[str, str], manifest: pd.DataFrame) -> None:
    # New files, since a node may have a different directory at the same path.
    marker_files = {
        filesystem.join_path(directory, uuid.uuid4().hex): location
        for directory, location in locations_by_directory.items()
    }
    paths_by_source = select_valid_rows(manifest).groupby("source")["path"]
    sample_paths = paths_by_source.agg(["first", "last"]).to_numpy().ravel()
    try:
        for marker_file in marker_files:
            filesystem.write_bytes(marker_file, b"")
        check_shared_storage({path: path for path in sample_paths} | marker_files)
    finally:
        for marker_file in marker_files:
            filesystem.remove_file(marker_file)

"""The workflow of `agefair sweep`: prepare the data, run the pending trials, and write tables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
import ray

from agefair_ray.config.presets import apply_preset
from agefair_ray.config.stage_graph import get_stage_settings
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.reporting.sweep_report import write_sweep_results
from agefair_ray.runtime.resource_plan import HardwareSpec, allocate_trial_resources, plan_resources
from agefair_ray.runtime.tune import EpochMetrics, ResumableASHAScheduler, TrialTask, run_trials
from agefair_ray.stages.initial_weights import InitialWeights, fetch_initial_weights
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.stage_cache import StageCache, StageOutput
from agefair_ray.storage.stage_timing import StageTiming
from agefair_ray.sweeps.plan import SweepPlan
from agefair_ray.sweeps.result_schema import SweepMetrics
from agefair_ray.sweeps.scheduling import compute_data_key, compute_stage_keys
from agefair_ray.sweeps.trial_metrics import TrialResult
from agefair_ray.workflows.alignment_defaults import resolve_input_size
from agefair_ray.workflows.model_variants import list_comparable_attributes
from agefair_ray.workflows.sweep_data import prepare_trial_data, summarize_trial_data
from agefair_ray.workflows.sweep_inputs import SweepInputs
from agefair_ray.workflows.sweep_trial import TrialData, TrialJob, read_trial_result, run_trial
from agefair_ray.workflows.workspace import Workspace, open_workspace

logger = logging.getLogger(__name__)

_EPOCHS_FILE_NAME = "epochs.json"


def run_sweep(
    plan: SweepPlan,
    inputs: Mapping[str, SweepInputs],
    output_directory: OutputDirectory,
    address: str | None,
) -> SweepMetrics:
    """Run each trial of `plan` that has no stored result, and write the tables and the report.

    Args:
        plan: The sweep's settings and trials.
        inputs: The scanned data, by data key.
        output_directory: Where the results are written.
        address: The address of a Ray cluster, or `None` for this machine.

    Returns:
        The content of `metrics.json`. A failed trial is listed there, and raises nothing.
    """
    trial_configs = [trial.config for trial in plan.trials.values()]
    for config in trial_configs:
        create_network_spec(config)  # an unknown backbone fails before anything is written
    files = pd.concat(item.manifest[["source", "path", "status"]] for item in inputs.values())
    with open_workspace(plan.config, output_directory, files, address, trial_configs) as workspace:
        data = {key: prepare_trial_data(item, workspace) for key, item in inputs.items()}
        # Allocations depend on the count of all trials, so that a resumed sweep computes the same.
        max_concurrency, allocation = allocate_trial_resources(
            workspace.session.hardware, len(plan.trials), plan.config.sweep.trials_at_once
        )
        tracker = _TrialTracker(plan, workspace.cache)
        _create_trial_jobs(tracker, workspace, data, allocation)
        _run_pending_trials(tracker, workspace, data, max_concurrency)
        workspace.session.close()

        output_directory.prepare_result_write(workspace.serialize_config())
        if plan.config.sweep.save_models:
            _save_trial_models(tracker, output_directory)
        return write_sweep_results(
            plan,
            {trial_name: tracker.results[trial_name] for trial_name in plan.trials},
            summarize_trial_data(next(iter(data.values()))),
            [*workspace.cache.stage_log, *tracker.stage_log],
            {trial_name: job.config for trial_name, job in tracker.jobs.items()},
            output_directory,
        )


@dataclass
class _TrialTracker:
    """The job and the result of each trial. Results persist in the stage cache."""

    plan: SweepPlan
    cache: StageCache
    jobs: dict[str, TrialJob] = field(default_factory=dict)
    results: dict[str, TrialResult] = field(default_factory=dict)
    stage_log: list[StageTiming] = field(default_factory=list)
    """The stages of the trials that ran in this invocation."""

    def get_output(self, trial_name: str) -> StageOutput | None:
        return self.cache.get_cached_output("trial", self.jobs[trial_name].cache_inputs)

    def read_stored_result(self, trial_name: str) -> TrialResult | None:
        if output := self.get_output(trial_name):
            return read_trial_result(output)
        if output := self.cache.get_cached_output("stopped", self._get_stop_inputs(trial_name)):
            epochs = filesystem.read_json(output.get_path(_EPOCHS_FILE_NAME))
            return TrialResult("stopped", f"ASHA, after epoch {len(epochs)}.", {"epochs": epochs})
        return None

    def record_result(self, trial_name: str, result: TrialResult) -> None:
        self.results[trial_name] = result
        self.stage_log += result.metadata.get("stages", [])
        progress = f"[{len(self.results)}/{len(self.plan.trials)}]"
        logger.info(f"{progress} {trial_name} {result.status}. {result.reason}".rstrip())

    def handle_trial_end(
        self, trial_name: str, epochs: list[EpochMetrics], error_message: str | None
    ) -> bool:
        def write_epochs(output: StageOutput) -> None:
            filesystem.write_json(output.get_path(_EPOCHS_FILE_NAME), epochs)

        may_be_stopped = error_message is None and self.plan.config.sweep.search
        if may_be_stopped and not self.get_output(trial_name):
            cache = StageCache(self.cache.directory, is_quiet=True)
            cache.run_stage("stopped", "Stopping", self._get_stop_inputs(trial_name), write_epochs)
        result = self.read_stored_result(trial_name)
        result = result or TrialResult("failed", error_message or "It left no result.")
        self.record_result(trial_name, result)
        return result.status == "finished"

    def _get_stop_inputs(self, trial_name: str) -> list[Any]:
        search = self.plan.config.sweep.search
        asha_settings = [search.first_stop_epoch, search.reduction] if search else None
        return [self.jobs[trial_name].cache_inputs, asha_settings]


def _create_trial_jobs(
    tracker: _TrialTracker,
    workspace: Workspace,
    data: Mapping[str, TrialData],
    allocation: HardwareSpec,
) -> None:
    """Add a job for each trial. A trial whose initial weights are unavailable fails instead."""
    settings = tracker.plan.config.sweep
    weights_by_key: dict[str, InitialWeights | UserError] = {}
    for trial_name, trial in tracker.plan.trials.items():
        trial_data = data[compute_data_key(trial.config)]
        config = resolve_input_size(trial.config).model_copy(
            update={"faces": trial_data.face_settings}
        )
        config = apply_preset(config, on_gpu=workspace.session.hardware.gpu_count > 0)
        key = filesystem.compute_settings_hash(get_stage_settings("initial_weights", config))
        if key not in weights_by_key:
            try:
                weights_by_key[key] = fetch_initial_weights(config, workspace.cache)
            except UserError as error:
                weights_by_key[key] = error
        if isinstance(initial_weights := weights_by_key[key], UserError):
            tracker.record_result(trial_name, TrialResult("failed", str(initial_weights)))
            continue
        tracker.jobs[trial_name] = TrialJob(
            config=config,
            network_spec=create_network_spec(config),
            resource_plan=plan_resources(
                allocation, config.training.batch_size, config.resources.train_workers
            ),
            initial_weights=initial_weights,
            data_hash=trial_data.content_hash,
            is_source_classifier=trial.is_source_classifier,
            is_search=settings.search is not None,
            should_save_model=settings.save_models and not trial.is_source_classifier,
            cache_directory=workspace.cache.directory,
            checkpoint_directory=workspace.output_directory.checkpoint_directory,
        )


def _run_pending_trials(
    tracker: _TrialTracker,
    workspace: Workspace,
    data: Mapping[str, TrialData],
    max_concurrency: int,
) -> None:
    plan, output_directory = tracker.plan, workspace.output_directory
    stored_results = {
        trial_name: result
        for trial_name in tracker.jobs
        if (result := tracker.read_stored_result(trial_name))
    }
    tracker.results |= stored_results
    pending_names = [trial_name for trial_name in tracker.jobs if trial_name not in stored_results]
    logger.info(
        f"{len(plan.trials)} trials: {len(stored_results)} done already, "
        f"{len(pending_names)} to run, {max_concurrency} at a time."
    )
    if not pending_names:
        return
    workspace.session.start()
    experiment_directory = output_directory.get_path("tensorboard")
    logger.info("To watch: tensorboard --logdir %s", experiment_directory)

    data_references = {key: ray.put(trial_data) for key, trial_data in data.items()}
    tasks = {}
    for trial_name in pending_names:
        trial, job = plan.trials[trial_name], tracker.jobs[trial_name]
        data_key = compute_data_key(trial.config)
        attributes = list_comparable_attributes(job.config, data[data_key].splits)
        stage_keys = compute_stage_keys(trial, [job.config], has_comparable_groups=bool(attributes))
        trial_function = partial(run_trial, job, data_references[data_key])
        tasks[trial_name] = TrialTask(trial.overrides, frozenset(stage_keys), trial_function)

    scheduler = None
    if search := plan.config.sweep.search:
        # An `augmented` trial trains twice.
        max_epoch_count = max(2 * job.config.training.epochs for job in tracker.jobs.values())
        ended_trials = {name: result.metadata["epochs"] for name, result in stored_results.items()}
        scheduler = ResumableASHAScheduler(search, max_epoch_count, ended_trials)
    run_trials(
        tasks,
        max_concurrency=max_concurrency,
        scheduler=scheduler,
        experiment_directory=experiment_directory,
        on_trial_end=tracker.handle_trial_end,
    )
    if all(result.status != "failed" for result in tracker.results.values()):
        filesystem.remove_directory(output_directory.checkpoint_directory)


def _save_trial_models(tracker: _TrialTracker, output_directory: OutputDirectory) -> None:
    for trial_name in tracker.plan.trials:
        model_directory = output_directory.get_path("models", trial_name)
        job = tracker.jobs.get(trial_name)
        if job and job.should_save_model and (output := tracker.get_output(trial_name)):
            SavedModel.from_directory(output.get_path("")).write_files(model_directory)
        else:  # an earlier sweep's model would be mistaken for this trial's
            filesystem.remove_directory(model_directory)

"""The Ray Tune adapter: run trials in an order that shares stages, optionally under ASHA."""

import logging
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from agefair_ray.errors import StageError, UserError
from agefair_ray.log import set_verbose
from agefair_ray.runtime.environment import override_environment
from agefair_ray.runtime.ray_compat import HEAD_NODE_RESOURCE
from agefair_ray.sweeps.scheduling import TrialQueue
from agefair_ray.sweeps.schema import SearchSettings

logger = logging.getLogger(__name__)

type EpochMetrics = dict[str, float]
type TrialEndCallback = Callable[[str, list[EpochMetrics], str | None], bool]
"""Takes a trial's name, epoch metrics and error message, and returns whether it succeeded."""

# The trial driver requests no CPU, so that it cannot deadlock its Train and Data workers.
# It runs on the head node, which is not preemptible.
_TRIAL_DRIVER_RESOURCES = {HEAD_NODE_RESOURCE: 0.001}
_METRIC_NAME = "validation_mae"
_TIME_ATTRIBUTE = "epoch"
_STOP_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class TrialTask:
    """One trial to run.

    Attributes:
        parameters: The settings that distinguish the trial, which TensorBoard shows.
        stage_keys: The keys of the expensive stages that the trial needs.
        trial_function: Runs the trial. It is passed a function to call with each epoch's
            metrics, and returns the final metrics.
    """

    parameters: Mapping[str, Any]
    stage_keys: frozenset[str]
    trial_function: Callable[[Callable[[EpochMetrics], None]], dict[str, float]]


class ResumableASHAScheduler(ASHAScheduler):
    """ASHA whose rungs include the trials that ended in an earlier invocation of the sweep.

    `ASHAScheduler.restore` would also restore the rungs of interrupted trials, which then compete
    against themselves when they are rerun under a new trial id.

    Args:
        search: The `sweep.search` settings.
        max_epoch_count: The most epochs that any trial reports.
        ended_trials: The epoch metrics of each ended trial, by trial name.
    """

    def __init__(
        self,
        search: SearchSettings,
        max_epoch_count: int,
        ended_trials: Mapping[str, Sequence[EpochMetrics]],
    ) -> None:
        super().__init__(
            time_attr=_TIME_ATTRIBUTE,
            metric=_METRIC_NAME,
            mode="min",
            max_t=max(max_epoch_count, search.first_stop_epoch),
            grace_period=search.first_stop_epoch,
            reduction_factor=search.reduction,
        )
        self._ended_trials = dict(ended_trials)

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """Replay the results of the ended trials, once, and then add `trial`."""
        for trial_name, epochs in self._ended_trials.items():
            ended_trial = Trial(trial.trainable_name, trial_id=trial_name, stub=True)
            super().on_trial_add(tune_controller, ended_trial)
            for metrics in epochs:
                self.on_trial_result(tune_controller, ended_trial, metrics)
            self.on_trial_remove(tune_controller, ended_trial)
        self._ended_trials = {}
        super().on_trial_add(tune_controller, trial)


def run_trials(
    tasks: Mapping[str, TrialTask],
    *,
    max_concurrency: int,
    scheduler: ASHAScheduler | None,
    experiment_directory: str,
    on_trial_end: TrialEndCallback,
) -> None:
    """Run trials with Ray Tune until each has finished, been stopped or failed.

    Args:
        tasks: The trials, by name.
        max_concurrency: The most trials that run at the same time.
        scheduler: Stops unpromising trials early. `None` runs every trial to its end.
        experiment_directory: Where Tune writes TensorBoard events and error files.
        on_trial_end: Called on the driver as each trial ends.
    """
    storage_path, _, experiment_name = experiment_directory.rpartition("/")
    trainable = tune.with_parameters(_run_trial_task, tasks=tasks)
    tuner = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([_TRIAL_DRIVER_RESOURCES])),
        tune_config=tune.TuneConfig(
            search_alg=_DependencyAwareSearcher(tasks, max_concurrency, on_trial_end),
            scheduler=scheduler,
            num_samples=len(tasks),
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["trial"],
            trial_dirname_creator=lambda trial: trial.config["trial"],
        ),
        run_config=tune.RunConfig(
            name=experiment_name,
            storage_path=storage_path,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=1),
        ),
    )
    environment_variables = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into a finished sweep
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial may fail before its first epoch
        "TUNE_MAX_PENDING_TRIALS_PG": str(max_concurrency),
    }
    with override_environment(environment_variables):
        tuner.fit()


def _run_trial_task(config: Mapping[str, Any], tasks: Mapping[str, TrialTask]) -> dict[str, Any]:
    set_verbose(True)  # Ray forwards this process's standard error to the sweep's run.log
    # The time that a stopped trial has to abort its training before Tune reuses the process.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = str(_STOP_TIMEOUT_SECONDS)
    try:
        return tasks[config["trial"]].trial_function(tune.report)
    except (UserError, StageError, OSError) as error:  # Tune would retry these, to no effect
        logger.debug("The trial %s failed.", config["trial"], exc_info=True)
        return {"error": str(error)}


class _DependencyAwareSearcher(tune.search.Searcher):
    """Suggests a trial only when no running trial is computing a stage that it needs."""

    def __init__(
        self, tasks: Mapping[str, TrialTask], max_concurrency: int, on_trial_end: TrialEndCallback
    ) -> None:
        super().__init__(metric=_METRIC_NAME, mode="min")
        stage_keys = {trial_name: task.stage_keys for trial_name, task in tasks.items()}
        self._queue = TrialQueue(stage_keys, max_concurrency)
        self._parameters = {trial_name: task.parameters for trial_name, task in tasks.items()}
        self._on_trial_end = on_trial_end
        self._trial_names: dict[str, str] = {}
        self._epoch_metrics: dict[str, list[EpochMetrics]] = defaultdict(list)
        self._error_messages: dict[str, str] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if (trial_name := self._queue.start_next_trial()) is None:
            return None
        self._trial_names[trial_id] = trial_name
        scalar_parameters = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in self._parameters[trial_name].items()
        }
        return {**scalar_parameters, "trial": trial_name}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "error" in result:
            self._error_messages[trial_id] = result["error"]
        elif result.get(_TIME_ATTRIBUTE, 0) > len(self._epoch_metrics[trial_id]):
            metrics = {key: result[key] for key in (_TIME_ATTRIBUTE, "loss", _METRIC_NAME)}
            self._epoch_metrics[trial_id].append(metrics)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.on_trial_result(trial_id, result or {})
        trial_name = self._trial_names[trial_id]
        if error:
            self._error_messages[trial_id] = "It raised an exception. The traceback is in run.log."
        error_message = self._error_messages.get(trial_id)
        is_finished = self._on_trial_end(trial_name, self._epoch_metrics[trial_id], error_message)
        self._queue.complete_trial(trial_name, is_finished=is_finished)

    def __getstate__(self) -> dict[str, Any]:
        # The callback refers to the driver's Ray session, which cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_on_trial_end"}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).write_bytes(pickle.dumps(self.__getstate__()))

    def restore(self, checkpoint_path: str) -> None:
        vars(self).update(pickle.loads(Path(checkpoint_path).read_bytes()))

import pytest
from ray.tune.experiment import Trial
from ray.tune.schedulers import TrialScheduler

from agefair_ray.runtime.tune import ResumableASHAScheduler
from agefair_ray.sweeps.schema import SearchSettings

SEARCH = SearchSettings.model_construct(first_stop_epoch=1, reduction=2)


@pytest.mark.parametrize(
    ("ended_maes", "expected_decision"),
    [
        ([], TrialScheduler.CONTINUE),
        ([3.0, 4.0], TrialScheduler.STOP),
        ([6.0, 7.0], TrialScheduler.CONTINUE),
    ],
)
def test_asha_compares_a_trial_with_those_of_an_earlier_invocation(ended_maes, expected_decision):
    ended_trials = {f"mae-{mae}": [{"epoch": 1, "validation_mae": mae}] for mae in ended_maes}
    scheduler = ResumableASHAScheduler(SEARCH, 4, ended_trials)
    trial = Trial("trainable", stub=True)
    scheduler.on_trial_add(None, trial)
    decision = scheduler.on_trial_result(None, trial, {"epoch": 1, "validation_mae": 5.0})
    assert decision == expected_decision

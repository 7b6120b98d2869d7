"""Each script in jobs/ forwards its arguments to one API function, on the job's own cluster."""

import inspect
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

from agefair_ray import api

JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"
DATA_ARGUMENTS = ["--data", "faces", "--out", "output", "seed=1"]
DATA_PARAMETERS = {"data": ["faces"], "out": "output", "overrides": ["seed=1"]}
CONFIG_ARGUMENTS = ["job.yaml", *DATA_ARGUMENTS]
CONFIG_PARAMETERS = DATA_PARAMETERS | {"config": "job.yaml"}
# The API function, the command-line arguments, and the expected parameters.
CASES_BY_SCRIPT = {
    "predict.py": (
        "predict",
        ["model", "photos", "--out", "ages.csv", "--aligned"],
        {"model": "model", "images": ["photos"], "out": "ages.csv", "aligned": True},
    ),
    "preprocess.py": ("inspect", CONFIG_ARGUMENTS, CONFIG_PARAMETERS),
    "run_pipeline.py": ("run", CONFIG_ARGUMENTS, CONFIG_PARAMETERS),
    "score_augmentations.py": (
        "augment",
        ["model", *DATA_ARGUMENTS, "--count", "300"],
        DATA_PARAMETERS | {"model": "model", "count": 300},
    ),
    "sweep.py": ("sweep", CONFIG_ARGUMENTS, CONFIG_PARAMETERS),
    "train.py": (
        "run",
        CONFIG_ARGUMENTS,
        CONFIG_PARAMETERS | {"overrides": ["seed=1", "models=fair"]},
    ),
}


class ApiCallIntercepted(Exception):
    """Ends a script at its API call, so that the mock needs no return value."""


def capture_api_call(script_name, function_name, arguments):
    """Run a script, and return the parameters that it passes to `api.<function_name>`."""
    script_path = str(JOBS_DIRECTORY / script_name)
    signature = inspect.signature(getattr(api, function_name))
    with (
        mock.patch.object(api, function_name, side_effect=ApiCallIntercepted) as api_function,
        mock.patch.object(sys, "argv", [script_path, *arguments]),
        pytest.raises(ApiCallIntercepted),
    ):
        runpy.run_path(script_path, run_name="__main__")
    call = api_function.call_args
    return signature.bind(*call.args, **call.kwargs).arguments


@pytest.mark.parametrize("script_name", sorted(path.name for path in JOBS_DIRECTORY.glob("*.py")))
def test_script_forwards_arguments_with_address_auto(script_name):
    function_name, arguments, expected = CASES_BY_SCRIPT[script_name]
    actual = capture_api_call(script_name, function_name, arguments)
    assert actual["address"] == "auto"
    assert {parameter: actual[parameter] for parameter in expected} == expected


def test_train_script_keeps_explicit_models_setting():
    actual = capture_api_call("train.py", "run", ["--data", "faces", "models=curated"])
    assert actual["overrides"] == ["models=curated"]

"""The Ray Jobs adapter: submit a command to a cluster's job server."""

import asyncio
import logging
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from agefair_ray.config.loader import read_settings
from agefair_ray.errors import UserError
from agefair_ray.log import override_log_level
from agefair_ray.runtime.environment import override_environment
from agefair_ray.runtime.shared_storage import SHARED_STORAGE_HINT
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

_COMMANDS = ("run", "inspect", "sweep", "augment", "predict")
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_SERVER_VARIABLE = "RAY_API_SERVER_ADDRESS"
_DEFAULT_SERVER_URL = "http://127.0.0.1:8265"
_POLL_INTERVAL_SECONDS = 1.0
_INTERRUPTED_EXIT_STATUS = 130


def submit_job(arguments: Sequence[str], address: str | None, *, wait: bool) -> int:
    """Run an `agefair` command as a Ray job, uploading this package and any config file.

    Args:
        arguments: The command and its arguments, such as `["run", "config.yaml"]`.
        address: The job server's URL. `None` takes it from the environment.
        wait: Stream the job's log until it ends.

    Returns:
        The job's exit status, or 0 if `wait` is false.

    Raises:
        UserError: If an argument is a relative local path or contains credentials, or the server
            is unreachable or rejects the job.
    """
    command, *command_arguments = arguments or [""]
    if command not in _COMMANDS:
        raise UserError(f"Submit one of {', '.join(_COMMANDS)}, and not {command!r}.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        upload_directory = Path(temporary_directory)
        staged_arguments = [_stage_argument(text, upload_directory) for text in command_arguments]
        entrypoint = [
            "python",
            "-m",
            "agefair_ray",
            command,
            "--address",
            "auto",
            *staged_arguments,
        ]
        runtime_env = _create_runtime_env(upload_directory)
        client, job_id = _send_job(address, shlex.join(entrypoint), runtime_env)
    if not wait:
        logger.info("Submitted the job %s.", job_id)
        return 0
    logger.info("Submitted the job %s. Ctrl-C stops it.", job_id)
    try:
        _stream_job_logs(client, job_id)
        return _wait_for_exit_status(client, job_id)
    except KeyboardInterrupt:
        client.stop_job(job_id)
        raise
    except (OSError, RuntimeError, aiohttp.ClientError) as error:
        raise UserError(
            "The connection to the job server was lost. The job may still be running: see "
            f"`ray job logs {job_id} --follow`."
        ) from error


def _create_runtime_env(upload_directory: Path) -> dict[str, Any]:
    runtime_env: dict[str, Any] = {"py_modules": [str(_PACKAGE_DIRECTORY)]}
    detector = os.environ.get("AGEFAIR_DETECTOR", "")
    if os.path.isfile(detector):
        shutil.copy(detector, upload_directory / "detector.onnx")
        detector = "detector.onnx"
    if detector:  # no other variable is forwarded, since the environment holds credentials
        runtime_env["env_vars"] = {"AGEFAIR_DETECTOR": detector}
    if any(upload_directory.iterdir()):
        runtime_env["working_dir"] = str(upload_directory)
    return runtime_env


def _stage_argument(argument: str, upload_directory: Path) -> str:
    """Return `argument` for the cluster. A config is resolved and copied to `upload_directory`."""
    _check_no_credentials(argument)
    if argument.lower().endswith((".yaml", ".yml")) and os.path.isfile(argument):
        config_yaml = yaml.safe_dump(read_settings(argument), sort_keys=False)
        _check_no_credentials(config_yaml)
        file_name = Path(argument).name
        (upload_directory / file_name).write_text(config_yaml)
        return file_name
    value = argument.rpartition("=")[2]
    if re.search(r"[/.]", value) and os.path.exists(value) and not os.path.isabs(value):
        raise UserError(
            f"{value} is on this machine, and is not sent to the cluster. {SHARED_STORAGE_HINT}"
        )
    return argument


def _check_no_credentials(text: str) -> None:
    """The job server stores and displays a job's command, so the job's own check is too late."""
    for uri in re.findall(r"\w+://\S+", text):
        filesystem.resolve_uri(uri)


@override_log_level(logging.ERROR, "ray", "ray.dashboard.modules.dashboard_sdk")
def _send_job(
    address: str | None, entrypoint: str, runtime_env: dict[str, Any]
) -> tuple[JobSubmissionClient, str]:
    server_url = (
        address
        or os.environ.get(_SERVER_VARIABLE)
        or os.environ.get("RAY_ADDRESS")
        or _DEFAULT_SERVER_URL
    )
    _check_no_credentials(server_url)
    if not server_url.startswith(("http://", "https://")):
        raise UserError(
            f"Give the job server's address, such as {_DEFAULT_SERVER_URL}, not {server_url}."
        )
    try:
        # The client gives this variable precedence over its argument.
        with override_environment({_SERVER_VARIABLE: server_url}):
            client = JobSubmissionClient(server_url)
        return client, client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)
    except AuthenticationError as error:
        raise UserError(
            f"The cluster at {server_url} requires its token. Put that in RAY_AUTH_TOKEN or in "
            "~/.ray/auth_token, and set RAY_AUTH_MODE=token."
        ) from error
    except OSError as error:
        raise UserError(
            f"There is no Ray job server at {server_url}. `ray dashboard cluster.yaml` forwards "
            "its port to this machine."
        ) from error
    except RuntimeError as error:
        raise UserError(f"The cluster rejected the job: {error}") from error


@override_log_level(logging.ERROR, "ray.dashboard.modules.job.sdk")
def _stream_job_logs(client: JobSubmissionClient, job_id: str) -> None:
    async def print_log_chunks() -> None:
        async for chunk in client.tail_job_logs(job_id):
            print(chunk, end="", file=sys.stderr, flush=True)

    def run_event_loop() -> None:
        try:
            future.set_result(asyncio.run(print_log_chunks()))
        except Exception as error:
            future.set_exception(error)

    # In a thread, since the caller may be running an event loop, as a notebook does. It is a
    # daemon, so that a stalled connection does not block the exit after Ctrl-C.
    future: Future[None] = Future()
    threading.Thread(target=run_event_loop, daemon=True).start()
    future.result()


def _wait_for_exit_status(client: JobSubmissionClient, job_id: str) -> int:
    while not (details := client.get_job_info(job_id)).status.is_terminal():
        time.sleep(_POLL_INTERVAL_SECONDS)
    if details.status == JobStatus.SUCCEEDED:
        return 0
    if details.status == JobStatus.STOPPED:
        return _INTERRUPTED_EXIT_STATUS
    if not details.driver_exit_code:
        logger.error("%s", details.message or "The job failed before it started.")
        return 1
    if details.driver_exit_code < 0:  # the negated number of the signal that killed the driver
        return 128 - details.driver_exit_code
    return details.driver_exit_code

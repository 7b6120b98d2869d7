"""Measure a function's throughput in a subprocess, from its progress bar updates.

The subprocess runs: python timing.py OUTPUT_FILE MODULE FUNCTION ARGUMENTS_AS_JSON
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from agefair_ray.devices import get_gpu_count

CORE_COUNT = len(os.sched_getaffinity(0))
WORKER_COUNT = get_gpu_count() or CORE_COUNT
"""The number of workers that run a network."""


@dataclass(frozen=True)
class Timing:
    """The throughput, startup time and return value of one measured call."""

    images_per_second: float
    """From the end of the first round of work to the end of the last."""
    startup_seconds: float
    """From the launch to the end of the first round, minus the duration of that round."""
    result: object


def measure_throughput(
    function: str, *arguments: object, label: str = "", worker_count: int = 1
) -> Timing:
    """Time `module.function` by the bar named `label`, which each worker updates once per round."""
    with tempfile.TemporaryDirectory() as directory:
        output_path, launch_time = Path(directory, "progress.json"), time.time()
        arguments_json = json.dumps(arguments, default=str)
        time_command(
            [sys.executable, __file__, output_path, *function.rsplit(".", 1), arguments_json]
        )
        recording = json.loads(output_path.read_text())
    updates = [
        (timestamp, image_count)
        for bar_label, timestamp, image_count in recording["updates"]
        if bar_label.startswith(label)
    ]
    (first_time, first_count), *_, (last_time, last_count) = updates[
        worker_count - 1 :: worker_count
    ]
    images_per_second = (last_count - first_count) / (last_time - first_time)
    return Timing(
        images_per_second,
        first_time - launch_time - first_count / images_per_second,
        recording["result"],
    )


def time_command(command: list[object], allowed_exit_codes: tuple[int, ...] = (0,)) -> float:
    """Run `command` and return its wall time in seconds."""
    start_time = time.perf_counter()
    completed_process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False
    )
    if completed_process.returncode not in allowed_exit_codes:
        sys.exit(f"{command} failed:\n{completed_process.stderr}")
    return time.perf_counter() - start_time


def run_cli(*arguments: object) -> None:
    """Run the CLI in this process, and return normally if its exit status is 0."""
    from agefair_ray.cli import main

    try:
        main(list(map(str, arguments)))
    except SystemExit as exit_error:
        if exit_error.code:
            raise


def _record_progress(output_path: str, module: str, function: str, arguments_json: str) -> None:
    updates, original_update = [], tqdm.update

    def record_update(bar: tqdm, count: int = 1) -> None:
        if count and not bar.disable:
            updates.append((bar.desc, time.time(), bar.n + count))
        original_update(bar, count)

    tqdm.update = record_update
    result = getattr(importlib.import_module(module), function)(*json.loads(arguments_json))
    Path(output_path).write_text(json.dumps({"updates": updates, "result": result}))


if __name__ == "__main__":
    _record_progress(*sys.argv[1:])

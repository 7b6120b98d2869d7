"""Time complete commands, from the shell and from Python, on small and large inputs.

AGEFAIR_DETECTOR=det_500m.onnx python benchmarks/commands.py RUN_DIRECTORY DATA
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from simulators.predictions import simulate_fair_predictions
from timing import time_command

import agefair_ray

REPEAT_COUNT = 3


def report_command_time(title: str, command: str, *inputs: Path, **options: Path) -> None:
    """Print the time of `command` in a new process, and of a repeated call in this process."""
    flags = [token for name, value in options.items() for token in (f"--{name}", value)]
    shell_seconds = [
        time_command([sys.executable, "-m", "agefair_ray", command, *inputs, *flags])
        for _ in range(REPEAT_COUNT)
    ]
    python_summary = ""
    if hasattr(agefair_ray, command):
        function = getattr(agefair_ray, command)
        function(*inputs, **options)
        start_time = time.perf_counter()
        function(*inputs, **options)
        python_summary = f"; a second call in Python {time.perf_counter() - start_time:.2f} s"
    shell_range = f"{min(shell_seconds):.2f} to {max(shell_seconds):.2f}"
    median_seconds = statistics.median(shell_seconds)
    print(f"{title}: shell {median_seconds:.2f} s ({shell_range}){python_summary}", flush=True)


def main(run_directory: Path, data_directory: Path, scratch_directory: Path) -> None:
    """Time each command."""
    table_path, report_path, large_table_path = (
        scratch_directory / "out.csv",
        scratch_directory / "out.html",
        scratch_directory / "many.csv",
    )
    fgnet_directory = data_directory / "FGNET" / "images"
    simulate_fair_predictions(200_000).drop(columns="subject").to_csv(large_table_path, index=False)
    report_command_time("--help", "--help")
    report_command_time(
        "Predict one portrait",
        "predict",
        run_directory,
        min(data_directory.glob("London/*/*.jpg")),
        out=table_path,
    )
    report_command_time("Predict FG-NET", "predict", run_directory, fgnet_directory, out=table_path)
    report_command_time("Scan FG-NET", "scan", fgnet_directory, out=table_path)
    report_command_time("Scan UTKFace", "scan", data_directory / "UTKFace", out=table_path)
    report_command_time(
        "Audit the test split", "audit", run_directory / "predictions.parquet", out=report_path
    )
    report_command_time("Audit 200,000 rows", "audit", large_table_path, out=report_path)
    report_command_time("Rerun, which writes the report", "run", run_directory / "config.yaml")
    demo_seconds = time_command(
        [sys.executable, "-m", "agefair_ray", "demo", "--out", scratch_directory / "demo"]
    )
    print(f"Demo: shell {demo_seconds:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary_directory))

"""Measure the time and memory of each `agefair concepts` command, on simulated CSV files.

python benchmarks/concepts_speed.py [IMAGES]...
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from simulators.annotations import make_labeled_images, simulate_demographics, simulate_ratings

IMAGE_COUNTS = [12_000, 1_200_000]
IMAGES_PER_CONCEPT = 424  # 2,830 concepts at the larger size, about as in the person subtree
COMMANDS = {
    "safety": "safety safety_responses.csv --out safety.csv",
    "imageability": "imageability ratings.csv --gold gold_ratings.csv --out scores.csv",
    "filter": "filter --safe safety.csv --imageability scores.csv --out concepts.csv",
    "apply": "apply concepts.csv labels.csv --out list.csv",
    "sheets": "sheets demographics list.csv --workers 20 --out sheets",
    "demographics": "demographics responses.csv --gold gold.csv --out consensus.csv",
    "analyse": "analyse labels.csv --imageability scores.csv --out report.html",
    "balance": "balance labels.csv --attribute gender --out balanced.csv",
    "balance rerun": "balance labels.csv --attribute gender --out balanced.csv",
}


def write_inputs(directory: Path, image_count: int) -> None:
    """Write the input tables of all `COMMANDS` to `directory`."""
    concept_count = image_count // IMAGES_PER_CONCEPT
    ratings, gold_ratings, _ = simulate_ratings(concept_count)
    responses, gold, _ = simulate_demographics(image_count // 10, annotators_per_item=3)
    tables = {
        "labels": make_labeled_images(image_count, concept_count),
        "ratings": ratings,
        "safety_responses": ratings.assign(answer=2),
        "gold_ratings": gold_ratings,
        "responses": responses,
        "gold": gold,
    }
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)


def measure_command(directory: Path, command: str) -> str:
    """Run `command`, and format its wall time, CPU time and peak memory."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "agefair_ray", "concepts", *command.split()],
        cwd=directory,
        env=os.environ | {"AGEFAIR_HOME": str(directory)},
        stdout=subprocess.DEVNULL,
    )
    _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        sys.exit(f"Failed: {command}")
    return (
        f"{time.perf_counter() - start_time:5.1f} s {usage.ru_utime + usage.ru_stime:5.1f} CPU s "
        f"{usage.ru_maxrss / 1024:6.0f} MiB"
    )


if __name__ == "__main__":
    for image_count in list(map(int, sys.argv[1:])) or IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as scratch_directory:
            # Use a subprocess: a command's peak memory includes that of its parent at the fork.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_inputs, Path(scratch_directory), image_count).result()
            for name, command in COMMANDS.items():
                measurement = measure_command(Path(scratch_directory), command)
                print(f"{image_count:>9,} images  {name:14}{measurement}", flush=True)

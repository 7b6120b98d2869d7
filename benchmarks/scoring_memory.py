"""Peak memory of `agefair augment` in each fifth of its time, for two counts.

python benchmarks/scoring_memory.py MODEL DATASET OUT
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import ray  # noqa: F401  (puts its vendored psutil on sys.path)

import psutil  # isort: skip

CANDIDATE_COUNTS = (10_000, 100_000)


def measure_peak_memory(
    model_directory: str, dataset_path: str, output_directory: Path, candidate_count: int
) -> None:
    """Run `agefair augment`, and print the peak RSS of the driver and of the largest worker.
    @s: x =>
    """
    command = [
        "augment",
        model_directory,
        "--data",
        dataset_path,
        "--out",
        str(output_directory),
        "--count",
        str(candidate_count),
    ]
    driver = psutil.Popen([sys.executable, "-m", "agefair_ray", *command], stdout=subprocess.PIPE)
    samples = []
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            worker_memory = [child.memory_info().rss for child in driver.children(recursive=True)]
            samples.append((driver.memory_info().rss, max(worker_memory, default=0)))
        time.sleep(0.5)
    peaks = np.array(
        [
            interval_samples.max(axis=0)
            for interval_samples in np.array_split(np.array(samples) / 1e9, 5)
        ]
    )
    metrics = json.loads((output_directory / "metrics.json").read_text())
    print(
        f"{metrics['candidates']:,} candidates: scored in {metrics['stages'][-1]['seconds']} s; "
        f"GB in the driver {peaks[:, 0].round(2)}, in a worker {peaks[:, 1].round(2)}; "
        f"{len(list(output_directory.rglob('*.jpg')))} images written",
        flush=True,
    )


if __name__ == "__main__":
    for candidate_count in CANDIDATE_COUNTS:
        measure_peak_memory(sys.argv[1], sys.argv[2], Path(sys.argv[3]), candidate_count)

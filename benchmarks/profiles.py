"""Profile one core in the stages that miss their speed targets.

AGEFAIR_DETECTOR=det_500m.onnx python benchmarks/profiles.py SCRATCH_OF_SPEED_PY
"""

import cProfile
import os
import pstats
import sys
import time
from pathlib import Path

import compute_loops
import torch

from agefair_ray.runtime.session import WORKER_ENVIRONMENT

NETWORKS = {"resnet50": (224, 8), "densenet121": (224, 8), "mobilenetv3_large_100": (112, 64)}


def print_time_fractions(title: str, durations: dict[str, float]) -> None:
    """Print the six longest `durations` as fractions of the total."""
    top_entries = sorted(durations.items(), key=lambda item: -item[1])[:6]
    total_duration = sum(durations.values())
    print(
        f"{title}: "
        + ", ".join(f"{name} {duration / total_duration:.0%}" for name, duration in top_entries)
    )


def measure_peak_gflops() -> float:
    """Return the GFLOP/s of a large float32 matrix product."""
    matrix = torch.rand(1536, 1536)
    matrix @ matrix
    start_time = time.perf_counter()
    for _ in range(5):
        matrix @ matrix
    return 5 * 2 * len(matrix) ** 3 / (time.perf_counter() - start_time) / 1e9


def main(scratch_directory: Path) -> None:
    """Profile a training step of each network, and detection on each image set."""
    print(f"A large float32 matrix product: {measure_peak_gflops():.0f} GFLOP/s")
    for backbone, (input_size, batch_size) in NETWORKS.items():
        run_step = compute_loops.build_training_step(backbone, input_size, batch_size)
        run_step()
        with torch.profiler.profile() as profile:
            run_step()
        print_time_fractions(
            backbone, {entry.key: entry.self_cpu_time_total for entry in profile.key_averages()}
        )
    for image_directory in [
        *scratch_directory.glob("portraits_*"),
        *scratch_directory.glob("scenes_*"),
    ]:
        with cProfile.Profile() as call_profile:
            compute_loops.build_detection_step(str(image_directory), 100)()
        function_profiles = pstats.Stats(call_profile).get_stats_profile().func_profiles
        print_time_fractions(
            image_directory.name, {name: entry.tottime for name, entry in function_profiles.items()}
        )


if __name__ == "__main__":
    if "MALLOC_ARENA_MAX" not in os.environ:  # These variables take effect only at process start.
        thread_environment = {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        environment = os.environ | WORKER_ENVIRONMENT | thread_environment
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    main(Path(sys.argv[1]))

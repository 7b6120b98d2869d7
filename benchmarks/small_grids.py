"""Run the paper's grids on their four real networks, at a size that is feasible on two cores.

python benchmarks/small_grids.py OUT [CONFIG_NAME]...

The sources are synthetic faces under the datasets' names, and the weights are randomly
initialized, so the metrics are meaningless. This checks that the shipped configs run, and counts
their shared stages.
"""

import os
import sys
import time
from pathlib import Path

from simulators.datasets import write_synthetic_datasets

import agefair_ray

CONFIG_DIRECTORY = Path(__file__).absolute().parents[1] / "configs" / "sweeps"
TRAINING_SOURCE_SIZES = dict.fromkeys(["APPA-REAL", "MegaAge-Asian", "MORPH-2", "UTKFace"], 30)
OTHER_SOURCE_SIZES = {"IMDB-WIKI": 60, "CACD": 8, "AFAD": 8}
OVERRIDES = [
    "aligned=true",
    "synthetic=true",
    "faces.size=64",
    "training.input_size=64",
    "training.epochs=1",
    "training.batch_size=32",
    "training.mirror=random",
    "training.pretrained=false",
    "split.validation=0.25",
    "split.test=0.2",
    "sweep.seeds=[0]",
]


def main(output_directory: Path, config_names: list[str]) -> None:
    """Write the synthetic datasets, and run each config's sweep."""
    write_synthetic_datasets(output_directory / "data", TRAINING_SOURCE_SIZES | OTHER_SOURCE_SIZES)
    os.chdir(output_directory)
    for config_name in config_names or ["pretrain_imdb_wiki", "models_24", "filters"]:
        start_time = time.perf_counter()
        result = agefair_ray.sweep(CONFIG_DIRECTORY / f"{config_name}.yaml", overrides=OVERRIDES)
        print(
            f"{config_name}: {len(result['trials'])} trials, {len(result['failed'])} failed, "
            f"{time.perf_counter() - start_time:.0f} s, stages {result['stages']}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])

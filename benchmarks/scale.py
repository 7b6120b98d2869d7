"""Measure time and driver memory from scan to curation, and with --epoch for one training epoch.

python benchmarks/scale.py TABLE OUT [--epoch] [KEY=VALUE]...

`blends.py` generates the tables. Use a new OUT for each run, since completed stages are reused.
"""

import contextlib
import resource
import sys
import time
from collections.abc import Iterator

import pandas as pd
import ray

from agefair_ray.config.loader import load_config
from agefair_ray.config.validation import resolve_config_paths
from agefair_ray.data.augmentation.examples import DatasetSplits
from agefair_ray.data.manifest import format_status_counts
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.runtime.session import RaySession
from agefair_ray.stages.curation import curate_training_set
from agefair_ray.stages.preprocessing import preprocess_faces
from agefair_ray.stages.splitting import split_dataset
from agefair_ray.stages.training import train_model
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.workflows.preflight import load_detector_weights, load_manifest
from agefair_ray.workflows.workspace import open_workspace

# With this network, data loading takes most of the epoch.
TRAINING_SETTINGS = {"backbone": "test_resnet", "input_size": 32, "epochs": 1, "batch_size": 256}


@contextlib.contextmanager
def measure_step(label: str) -> Iterator[None]:
    """Print the context's duration, and the peak resident memory of this process."""
    start_time = time.perf_counter()
    yield
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    seconds = time.perf_counter() - start_time
    print(f"{label}: {seconds:.1f} s, peak {peak_gigabytes:.2f} GB", flush=True)


def print_store_sizes(manifest: pd.DataFrame, session: RaySession) -> None:
    """Start Ray, and print the sizes of the face store and of Ray's object store."""
    session.start()
    shard_paths = manifest["shard"].dropna().unique()
    face_byte_count = sum(filesystem.get_file_info(path).size for path in shard_paths)
    object_store_byte_count = ray.cluster_resources()["object_store_memory"]
    print(
        f"The faces take {face_byte_count / 1e9:.1f} GB, and Ray's object store has "
        f"{object_store_byte_count / 1e9:.1f} GB."
    )


def main(table_path: str, output_path: str, *options: str) -> None:
    """Run and measure each stage. `options` holds overrides, and optionally `--epoch`."""
    overrides = [option for option in options if option != "--epoch"]
    explicit_settings = {"data": table_path, "out": output_path, "training": TRAINING_SETTINGS}
    config = resolve_config_paths(load_config(None, overrides, explicit_settings))
    with measure_step("Scan"):
        manifest, detector_weights = load_manifest(config), load_detector_weights(config)
    with open_workspace(config, OutputDirectory(str(config.out)), manifest, None) as workspace:
        config, session, cache = workspace.config, workspace.session, workspace.cache
        context = workspace.create_stage_context(create_network_spec(config))
        with measure_step("Preprocessing"):
            manifest = preprocess_faces(manifest, config, detector_weights, session, cache)
        with measure_step("Copies and split"):
            manifest, _ = split_dataset(manifest, config, cache)
        with measure_step("Curation"):
            splits = DatasetSplits.from_manifest(manifest)
            selected_count = len(curate_training_set(config, splits).selected_rows)
        print(f"{format_status_counts(manifest)}; curation keeps {selected_count:,}.")
        if "--epoch" in options:
            print_store_sizes(manifest, session)
            with measure_step(f"An epoch of {len(splits.train):,} faces"):
                train_model(
                    context, "all_data", splits.train, splits.validation, initial_weights=None
                )


if __name__ == "__main__":
    main(*sys.argv[1:])

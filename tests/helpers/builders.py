"""Test data builders and subprocess helpers that several test modules use."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from agefair_ray.config.presets import PRESETS
from agefair_ray.config.schema import FaceSettings
from agefair_ray.data.augmentation.recipes import assign_identity_recipe
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.data.faces.store import FaceStore

CLI_COMMAND = [sys.executable, "-m", "agefair_ray"]
# Includes the preset's values, so that it means the same with and without `apply_preset`.
MINIMAL_TRAINING_SETTINGS = PRESETS["other_cpu"] | {
    "backbone": "test_resnet",
    "pretrained": False,
    "input_size": 32,
    "batch_size": 16,
}
STORED_FACE_SIZE = 64
FORMAT_V1_DIRECTORY = Path(__file__).parents[1] / "formats" / "version_1"


def run_cli(*arguments, command_prefix=(), **options):
    """Run `agefair` with `arguments` in a subprocess, and return the completed process."""
    command = [*command_prefix, *CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def assert_only_loopback(report_path):
    """Assert that the network isolation report shows loopback listeners and no outside traffic."""
    if not report_path.exists():
        pytest.skip("needs network namespaces")
    assert json.loads(report_path.read_text()) == {"listening": ["127.0.0.1"], "attempts": 0}


def wait_until(condition, process):
    """Poll `condition` and return its first truthy result. Fail if `process` exits first."""
    while not (result := condition()):
        assert process.poll() is None, "the process exited before the condition was met"
        time.sleep(0.01)
    return result


def create_face_store(paths, directory):
    """Return a `FaceStore` in `directory` with one shard of the aligned images at `paths`."""
    store = FaceStore(str(directory))
    settings = FaceSettings(size=STORED_FACE_SIZE)
    store.add_shard(
        [
            {"path": str(path), "size": 0, "modified_ns": 0}
            | extract_face(str(path), settings, None)
            for path in paths
        ]
    )
    return store


def create_training_examples(labels_path, directory):
    """Store the images of the table at `labels_path`, and return them as training examples."""
    labels = pd.read_csv(labels_path)
    index = create_face_store(
        [labels_path.parent / path for path in labels["path"]], directory
    ).read_index()
    return assign_identity_recipe(index).assign(
        age=labels["age"].astype(float), weight=1.0, store="test"
    )


def make_manifest_rows(counts_by_cell):
    """Return manifest rows for a mapping `{(age, ethnicity, source): row_count}`."""
    rows = [cell for cell, count in counts_by_cell.items() for _ in range(count)]
    table = pd.DataFrame(rows, columns=["age", "ethnicity", "source"])
    return table.assign(face_id=[f"{index:06d}" for index in range(len(table))])


def make_confounded_dataset(row_count):
    """Return rows in which gender correlates with age. `look` is the age plus unbiased noise."""
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 60, row_count)
    is_male = rng.random(row_count) < 1 / (1 + np.exp((40 - ages) / 10))
    gender = np.where(is_male, "male", "female")
    return pd.DataFrame({"age": ages, "gender": gender, "look": rng.normal(ages, 7)})


def compute_auroc(positive_scores, negative_scores):
    """Return the probability that a positive score exceeds a negative score."""
    return float((np.asarray(positive_scores)[:, None] > np.asarray(negative_scores)).mean())


def make_random_fingerprints(faces):
    """Return an uncorrelated perceptual hash for each row of `faces`."""
    return np.random.default_rng(0).integers(-127, 128, (len(faces), 256), np.int8)


def validate_metrics_file(output_directory, schema):
    """Raise `ValidationError` unless `metrics.json` has exactly the keys and types of `schema`."""
    content = (output_directory / "metrics.json").read_bytes()
    TypeAdapter(schema).validate_json(content, strict=True, extra="forbid")

"""A small run on two Ray Train workers: once uninterrupted, and once killed and resumed."""

import glob
import json
import math
import subprocess
import time

import pandas as pd
import pytest

from tests.helpers.builders import (
    CLI_COMMAND,
    MINIMAL_TRAINING_SETTINGS,
    assert_only_loopback,
    run_cli,
)
from tests.helpers.network_isolation import build_isolation_prefix

MARKUP = "<b>$teal$</b>"
RUN_ARGUMENTS = [
    "--aligned",
    *(f"training.{name}={value}" for name, value in MINIMAL_TRAINING_SETTINGS.items()),
    "faces.size=64",
    "resources.train_workers=2",
    "training.epochs=12",
    "training.learning_rate=0.01",
    "models=fair",
    "fairness.correction=training",
    "evaluation.resamples=100",
]


@pytest.fixture(scope="module")
def labels_path(synthetic_labels_path, tmp_path_factory):
    """A label table of the synthetic images, with unknown groups, age bands and invalid files."""
    directory = tmp_path_factory.mktemp("data")
    rows = pd.read_csv(synthetic_labels_path).replace("teal", MARKUP)
    rows["path"] = f"{synthetic_labels_path.parent}/" + rows["path"]
    rows.loc[:20, "gender"] = None
    rows.loc[25, "ethnicity"] = "rare"
    image_bytes = (synthetic_labels_path.parent / "0000.jpg").read_bytes()
    files = {"empty.jpg": b"", "truncated.jpg": image_bytes[:900], "copy.jpg": image_bytes}
    for file_name, content in files.items():
        (directory / file_name).write_bytes(content)
    extra_rows = pd.DataFrame({"path": [*files, "missing.jpg"], "age": rows["age"][0]})
    rows = rows.astype({"age": str})
    rows.loc[290:, "age"] = "0-100"
    pd.concat([rows, extra_rows]).to_csv(directory / "labels.csv", index=False)
    return directory / "labels.csv"


@pytest.fixture(scope="module")
def uninterrupted_run(labels_path, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("uninterrupted")
    completed_process = run_cli(
        "run",
        "--data",
        labels_path,
        "--out",
        output_directory,
        *RUN_ARGUMENTS,
        command_prefix=build_isolation_prefix(output_directory / "network"),
    )
    assert completed_process.returncode == 0, completed_process.stderr
    return output_directory, json.loads((output_directory / "metrics.json").read_text())


def test_two_workers_outperform_median_baseline(uninterrupted_run):
    output_directory, metrics = uninterrupted_run
    ages = pd.read_parquet(output_directory / "predictions.parquet")["age"]
    assert metrics["models"]["fair"]["test"]["mae"] < 0.6 * (ages - ages.median()).abs().mean()


def test_local_run_uses_only_loopback(uninterrupted_run):
    assert_only_loopback(uninterrupted_run[0] / "network")


def test_workers_validate_on_each_image_once(uninterrupted_run):
    for model in uninterrupted_run[1]["models"].values():
        min_validation_mae = min(epoch["validation_mae"] for epoch in model["history"])
        assert model["validation"]["mae"] == pytest.approx(min_validation_mae, abs=0.05)


def test_run_skips_invalid_images(uninterrupted_run):
    excluded_counts = {"empty_file": 1, "unreadable_image": 1, "missing_file": 1, "copy": 1}
    assert uninterrupted_run[1]["data"]["statuses"] == {"ok": 300, **excluded_counts}


def test_metrics_count_unknown_groups_and_age_bands(uninterrupted_run):
    metrics = uninterrupted_run[1]
    assert metrics["data"]["unknown"] == {"gender": 21, "ethnicity": 0}
    assert metrics["groups_too_small_to_compare"] == {"gender": [], "ethnicity": ["rare"]}
    assert (metrics["test"]["age_bands"]["n"], metrics["test"]["age_bands"]["share"]) == (10, 1)


def test_report_escapes_group_labels(uninterrupted_run):
    report = (uninterrupted_run[0] / "report.html").read_text()
    assert MARKUP not in report
    assert "&lt;b&gt;$teal$&lt;/b&gt;" in report


def test_killed_run_resumes_and_matches_uninterrupted_run(labels_path, uninterrupted_run, tmp_path):
    def collect_checkpoints(max_checkpoint_count):
        """Run until `max_checkpoint_count` checkpoints have appeared, and return their paths."""
        command = [*CLI_COMMAND, "run", "--data", labels_path, "--out", tmp_path, *RUN_ARGUMENTS]
        checkpoint_paths = set()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while len(checkpoint_paths) < max_checkpoint_count and process.poll() is None:
                checkpoint_paths.update(glob.glob(f"{tmp_path}/cache/checkpoints/*/checkpoint_2*"))
                time.sleep(0.02)
            process.kill()
        return checkpoint_paths

    initial_checkpoints = collect_checkpoints(max_checkpoint_count=6)
    assert not (tmp_path / "metrics.json").exists()
    resumed_checkpoints = collect_checkpoints(max_checkpoint_count=math.inf)
    # The last of 12 epochs writes no checkpoint, and at least 5 were complete before the kill.
    assert 0 < len(resumed_checkpoints - initial_checkpoints) <= 11 - 5

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert [stage["reused"] for stage in metrics["stages"][:3]] == [True, True, False]
    assert metrics["models"] == uninterrupted_run[1]["models"]
    for file in ("model/model.json", "model/README.md"):
        assert (tmp_path / file).read_bytes() == (uninterrupted_run[0] / file).read_bytes()

"""A grid sweep that is killed and resumed, and a search, with minimal networks."""

import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pytest
import ray
import yaml
from tensorboardX.proto.event_pb2 import Event

import agefair_ray
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.sweeps.result_schema import SweepMetrics
from benchmarks.simulators.datasets import write_synthetic_datasets
from tests.helpers.builders import (
    CLI_COMMAND,
    MINIMAL_TRAINING_SETTINGS,
    assert_only_loopback,
    run_cli,
    validate_metrics_file,
    wait_until,
)
from tests.helpers.network_isolation import build_isolation_prefix

FILTERS = {
    "None": {"augmentation.policy": "none"},
    "<all>": {"augmentation.quantiles": [[0, 1]]},
    "Most": {"augmentation.quantiles": [[0.3, 1]]},
}


class SweepInputs(NamedTuple):
    directory: Path
    settings: dict[str, Any]


class SweepResult(NamedTuple):
    output_directory: Path
    metrics: SweepMetrics
    stderr: str


@pytest.fixture(scope="module")
def sweep_inputs(tmp_path_factory):
    """The directory of the datasets and `grid.yaml`, and the settings outside `sweep`."""
    directory = tmp_path_factory.mktemp("sources")
    *training_sources, external_test_set = write_synthetic_datasets(
        directory, {"first": 200, "second": 150, "outside": 60}
    )
    (directory / "outside" / "0.jpg").write_bytes((directory / "first" / "0.jpg").read_bytes())
    settings = {
        "data": training_sources,
        "aligned": True,
        "models": ["augmented"],
        "cache": str(directory / "cache"),
        "faces": {"size": 64},
        "training": MINIMAL_TRAINING_SETTINGS | {"epochs": 3, "learning_rate": 0.01},
        "evaluation": {"resamples": 100},
    }
    tables = {
        "filters": {"grid": {"Filter": FILTERS}, "paper": {"Most": {"outside.mae": 4.53}}},
        "broken": {"grid": {"training.learning_rate": [1e20]}},
        "sources": {"predict": "source"},
    }
    sweep = {"test_sets": [external_test_set], "save_models": True, "tables": tables}
    (directory / "grid.yaml").write_text(
        yaml.safe_dump(settings | {"sweep": sweep}, sort_keys=False)
    )
    return SweepInputs(directory, settings)


@pytest.fixture(scope="module")
def resumed_sweep(sweep_inputs):
    """A grid sweep that was killed after its first trial, and then rerun."""
    directory, _ = sweep_inputs
    command = ["sweep", directory / "grid.yaml", "--out", directory / "out"]
    with subprocess.Popen([*CLI_COMMAND, *command], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: list(directory.glob("cache/trial-*/record.json")), process)
        process.kill()
    completed_process = run_cli(
        *command, command_prefix=build_isolation_prefix(directory / "network")
    )
    assert completed_process.returncode == 1, completed_process.stderr
    assert completed_process.stdout == ""
    metrics = json.loads((directory / "out/metrics.json").read_text())
    return SweepResult(directory / "out", metrics, completed_process.stderr)


def test_resumed_sweep_reuses_shared_stages_and_finished_trials(sweep_inputs, resumed_sweep):
    assert "5 trials: 1 done already, 4 to run" in resumed_sweep.stderr
    records = sweep_inputs.directory.glob("cache/*/record.json")
    record_counts = Counter(record.parent.name.partition("-")[0] for record in records)
    # One curated model, two retrained, one classifier. Gaussians for each of the saved models.
    expected_counts = {"split": 1, "scores": 1, "train": 4, "gaussians": 3, "trial": 4}
    assert {kind: record_counts[kind] for kind in expected_counts} == expected_counts
    stages = resumed_sweep.metrics["stages"]
    assert stages["faces"] == {"executed": 0, "reused": 1}
    assert (stages["scores"]["executed"], stages["train"]["executed"] <= 2) == (0, True)
    shards = sweep_inputs.directory.glob("cache/faces-*/*.index.parquet")
    assert sum(len(pd.read_parquet(shard)) for shard in shards) == 410


def test_grid_metrics_match_schema(resumed_sweep):
    validate_metrics_file(resumed_sweep.output_directory, SweepMetrics)


def test_failed_trial_is_reported_and_other_trials_finish(resumed_sweep):
    _, metrics, stderr = resumed_sweep
    (failed_trial_name,) = metrics["failed"]
    assert "diverged" in metrics["trials"][failed_trial_name]["reason"]
    assert "Training diverged" in stderr
    assert [trial["status"] for trial in metrics["trials"].values()].count("finished") == 4


def test_table_values_match_in_csv_markdown_and_html(resumed_sweep):
    output_directory, metrics, _ = resumed_sweep
    csv_path = output_directory / "tables/filters.csv"
    table = pd.read_csv(csv_path, keep_default_na=False).set_index("Filter")
    mae = table.loc["Most", "outside.mae"]
    assert mae == metrics["trials"]["Most"]["figures"]["outside.mae"]
    assert float(table.loc["Most", "outside.mae paper, on other data"]) == 4.53
    for file_name in ("tables/filters.md", "report.html"):
        text = (output_directory / file_name).read_text()
        assert f"{mae:.2f}" in text
        assert "measured on other data" in text
        assert "<all>" not in text


def test_saved_model_reproduces_trial_mae_on_external_test_set(sweep_inputs, resumed_sweep):
    output_directory, metrics, _ = resumed_sweep
    # Row 0 duplicates a training image.
    rows = pd.read_csv(sweep_inputs.directory / "outside/labels.csv")[1:]
    assert metrics["data"]["test_sets"] == {"outside": len(rows)}
    paths = [sweep_inputs.directory / "outside" / path for path in rows["path"]]
    predictions = agefair_ray.predict(output_directory / "models/Most", paths, aligned=True)
    mae = abs(predictions["predicted_age"] - rows["age"].to_numpy()).mean()
    assert mae == pytest.approx(metrics["trials"]["Most"]["figures"]["outside.mae"], abs=0.05)


def test_source_classifier_outperforms_label_baseline(resumed_sweep):
    cells = resumed_sweep.metrics["tables"]["sources"]["rows"][0]["cells"]
    assert cells["test.source_accuracy"]["chance"] == 50
    assert cells["test.source_accuracy"]["mean"] > 90
    assert cells["test.source_accuracy_from_labels"]["mean"] < 80


def test_tensorboard_has_epoch_and_test_metrics(resumed_sweep):
    tags = set()
    for file in resumed_sweep.output_directory.glob("tensorboard/Most*/events.out.tfevents.*"):
        records = file.read_bytes()
        while records:  # each is a length, a checksum, the event and another checksum
            end = 12 + int.from_bytes(records[:8], "little")
            tags |= {value.tag for value in Event.FromString(records[12:end]).summary.value}
            records = records[end + 4 :]
    assert {"ray/tune/validation_mae", "ray/tune/test/mae"} <= tags


def test_local_sweep_uses_only_loopback(sweep_inputs, resumed_sweep):
    assert_only_loopback(sweep_inputs.directory / "network")


def test_search_stops_trial_with_random_initial_weights(sweep_inputs, resumed_sweep, monkeypatch):
    directory, settings = sweep_inputs
    learning_rates = {"low": 1e-6, "high": 1e-5}
    # At these learning rates, random weights stay far worse than the first, pretrained trial.
    pretrained_model_path = str(resumed_sweep.output_directory / "models/None")
    initializations = {"random": {}, "pretrained": {"training.start_from": pretrained_model_path}}
    search = {
        "trials": 3,
        "space": {"Start": initializations, "training.learning_rate": learning_rates},
    }
    sweep = {"search": search, "trials_at_once": 1, "save_models": True}
    config = settings | {"models": ["all_data"], "sweep": sweep}
    (directory / "search.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    completed_process = run_cli("sweep", directory / "search.yaml", "--out", directory / "search")
    assert completed_process.returncode == 0, completed_process.stderr
    validate_metrics_file(directory / "search", SweepMetrics)

    monkeypatch.setattr(ray, "init", None)  # every trial is cached, so Ray must not start
    metrics = agefair_ray.sweep(directory / "search.yaml", out=directory / "search")
    rows = metrics["tables"]["search"]["rows"]
    actual = [(row["labels"]["Start"], row["status"], row["on_front"]) for row in rows]
    assert actual[0][:2] == ("pretrained", "finished")
    assert actual[1] == ("random", "stopped", False)
    assert actual.count(("pretrained", "finished", True)) >= 1
    for trial in metrics["trials"].values():
        assert len(trial["epochs"]) == (3 if trial["status"] == "finished" else 1)
        assert all(key.startswith("validation.") for key in trial["figures"])
    pretrained_model, fine_tuned_model = (
        SavedModel.from_directory(str(path))
        for path in (pretrained_model_path, directory / "search/models/1")
    )
    assert set(pretrained_model.training_face_ids) <= set(fine_tuned_model.training_face_ids)


@pytest.mark.slow
def test_resumed_sweep_tables_match_uninterrupted_sweep(sweep_inputs, resumed_sweep, tmp_path):
    config_path = sweep_inputs.directory / "grid.yaml"
    completed_process = run_cli("sweep", config_path, "--out", tmp_path, "cache=null")
    assert completed_process.returncode == 1, completed_process.stderr  # the diverging trial fails
    stages = json.loads((tmp_path / "metrics.json").read_text())["stages"]
    executed_counts = [stages[kind]["executed"] for kind in ("faces", "scores", "train")]
    assert (executed_counts, stages["train"]["reused"]) == ([1, 1, 4], 2)
    for file in (resumed_sweep.output_directory / "tables").iterdir():
        assert file.read_bytes() == (tmp_path / "tables" / file.name).read_bytes()

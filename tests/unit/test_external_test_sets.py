"""The settings and the preflight checks of `--test-data`, without Ray."""

import pandas as pd
import pytest

import agefair_ray
from agefair_ray.cli import main
from agefair_ray.errors import UserError
from agefair_ray.workflows.sweep_inputs import load_sweep_inputs, load_sweep_plan


@pytest.fixture
def run_inputs(monkeypatch):
    """Replace the pipeline, and collect the arguments that it would get."""
    inputs = {}

    def record_inputs(config, manifest, detector_weights, *_):
        inputs.update(config=config, manifest=manifest, detector_weights=detector_weights)

    monkeypatch.setattr("agefair_ray.workflows.training_run.run_training", record_inputs)
    return inputs


@pytest.fixture
def start_run(synthetic_labels_path, tmp_path, run_inputs):
    def start(test_data, *overrides):
        agefair_ray.run(
            data=synthetic_labels_path,
            test_data=test_data,
            out=tmp_path / "out",
            overrides=["data.0.aligned=true", *overrides],
        )
        return run_inputs

    return start


def write_test_set(table_path, **labels):
    """Write a table of two empty image files, which the scan does not open."""
    table_path.parent.mkdir(parents=True, exist_ok=True)
    file_names = [f"{table_path.stem}{index}.jpg" for index in range(2)]
    for file_name in file_names:
        (table_path.parent / file_name).touch()
    pd.DataFrame({"path": file_names, **(labels or {"age": 30})}).to_csv(table_path, index=False)
    return table_path


def test_option_is_repeatable_and_takes_overrides(
    synthetic_labels_path, tmp_path, run_inputs, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_test_set(tmp_path / "exact.csv")
    write_test_set(tmp_path / "bands.csv", age="20-29")
    options = ["--test-data", "exact.csv", "--test-data", "bands.csv", "--aligned"]
    with pytest.raises(SystemExit) as exit_info:
        main(["run", "--data", str(synthetic_labels_path), *options, "test_data.0.name=kiosk"])
    assert exit_info.value.code == 0
    row_counts = run_inputs["manifest"].value_counts(["source", "outside"]).to_dict()
    assert row_counts == {("labels", False): 300, ("kiosk", True): 2, ("bands", True): 2}
    assert run_inputs["config"].test_data[0].path == str(tmp_path / "exact.csv")
    assert run_inputs["detector_weights"] is None


def test_unaligned_test_set_requires_detector(start_run, tmp_path):
    with pytest.raises(UserError, match=r"absent\.onnx"):
        start_run(write_test_set(tmp_path / "kiosk.csv"), f"faces.detector={tmp_path}/absent.onnx")


@pytest.mark.parametrize(
    ("file_names", "expected_message"),
    [
        (["labels.csv"], r"'labels', as a source in `data` does.*test_data\.0\.name"),
        (["a/kiosk.csv", "b/kiosk.csv"], r"'kiosk', as the test set .*a/kiosk.*test_data\.1\.name"),
    ],
)
def test_ambiguous_name_is_rejected(start_run, tmp_path, file_names, expected_message):
    with pytest.raises(UserError, match=expected_message):
        start_run([write_test_set(tmp_path / file_name) for file_name in file_names])


def test_test_sets_with_one_explicit_name_are_combined(start_run, tmp_path):
    paths = [write_test_set(tmp_path / file_name) for file_name in ("a.csv", "b.csv")]
    inputs = start_run(paths, "aligned=true", "test_data.0.name=kiosk", "test_data.1.name=kiosk")
    assert inputs["manifest"].query("outside")["source"].tolist() == ["kiosk"] * 4


def test_unusable_test_set_is_rejected_before_any_output(
    start_run, synthetic_labels_path, tmp_path
):
    with pytest.raises(UserError, match=r"no file or directory .*absent"):
        start_run(tmp_path / "absent")
    with pytest.raises(UserError, match=r"no usable image.*2 age_out_of_range"):
        start_run(write_test_set(tmp_path / "kiosk.csv", age=130))
    with pytest.raises(UserError, match="is also in `data`"):
        start_run(synthetic_labels_path, "test_data.0.name=other")
    assert not (tmp_path / "out").exists()


def test_misspelled_source_setting_gets_suggestion(start_run):
    with pytest.raises(UserError, match=r"Did you mean test_data\.name"):
        start_run("kiosk.csv", "test_data.0.nmae=kiosk")


def test_sweep_adds_test_data_to_its_test_sets(synthetic_labels_path, tmp_path):
    exact_path = write_test_set(tmp_path / "exact.csv")
    band_path = write_test_set(tmp_path / "bands.csv", age="20-29")
    config_path = tmp_path / "sweep.yaml"
    config_path.write_text(f"sweep: {{grid: {{training.epochs: [1]}}, test_sets: [{exact_path}]}}")
    settings = {"data": str(synthetic_labels_path), "test_data": [str(exact_path), str(band_path)]}
    plan = load_sweep_plan(config_path, ["aligned=true"], settings)
    assert [source.path for source in plan.config.sweep.test_sets] == settings["test_data"]
    assert plan.trials["1"].config.test_data == []
    with pytest.raises(UserError, match="bands has no image with an exact age"):
        load_sweep_inputs(plan)

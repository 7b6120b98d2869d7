"""A user error exits with status 2 and names its cause, before torch or Ray is imported."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from agefair_ray import UserError, audit, concepts
from agefair_ray.cli import main
from agefair_ray.config.loader import load_config
from agefair_ray.data.faces.detector_weights import fetch_detector_weights

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_cli_expecting_error(capsys, tmp_path, monkeypatch):
    """Return a function that runs the CLI and returns its standard error.

    The training workflow cannot be imported, so each error must be raised before Ray starts.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "agefair_ray.workflows.training_run", None)

    def get_error_output(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        assert exit_info.value.code == 2
        return capsys.readouterr().err

    return get_error_output


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("training.epoch=3", "Did you mean training.epochs?"),
        ("epochs=3", "Did you mean training.epochs?"),
        ("training.epochs=0", "training.epochs: Input should be greater than or equal to 1"),
        ("split.test=0.95", "leave some data for training"),
        ("augmentation.quantiles=[[0.9,0.1]]", "must rise"),
        ("groups=[gendre]", "No source has labels in a column 'gendre'"),
        ("groups=[weight]", "cannot be called weight"),
        ("curation.only.ethnicity=[white]", "The labels are: amber, teal, violet"),
        ("data.columns.age=years", "data.0."),
        ("split.keep_published=true", "no source gives splits"),
        ("faces.detector=nothing.onnx", "There is no detector file"),
        (f"faces.detector={__file__}", "not a face detector"),
    ],
)
def test_run_rejects_invalid_setting(
    run_cli_expecting_error, synthetic_labels_path, tmp_path, setting, expected_message
):
    assert expected_message in run_cli_expecting_error(
        "run", "--data", synthetic_labels_path, "models=curated", setting
    )
    assert not list(tmp_path.iterdir())


def test_run_rejects_setting_of_untrained_model(run_cli_expecting_error, synthetic_labels_path):
    assert "Add models=" in run_cli_expecting_error(
        "run", "--data", synthetic_labels_path, "augmentation.policy=simclr"
    )


def test_run_rejects_invalid_data_argument(
    run_cli_expecting_error, synthetic_labels_path, tmp_path
):
    assert "no data" in run_cli_expecting_error("run")
    assert "has no images" in run_cli_expecting_error("run", "--data", tmp_path)
    assert "no file or directory" in run_cli_expecting_error("run", "--data", "absent")
    assert "Cannot open s4://" in run_cli_expecting_error("run", "--data", "s4://bucket/faces")
    assert "secret" not in run_cli_expecting_error("run", "--data", "s4://key:secret@bucket/faces")
    assert "with --data" in run_cli_expecting_error("run", tmp_path)
    (tmp_path / "few.csv").write_text(
        f"path,age\n{synthetic_labels_path.parent}/0001.jpg,30\ngone.jpg,4\n"
    )
    message = run_cli_expecting_error("run", "--data", "few.csv")
    assert "Too little data: 1 usable" in message
    assert "gone.jpg" in message


def test_commands_do_not_overwrite_inputs(run_cli_expecting_error, synthetic_labels_path, tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1\n")
    assert "would overwrite" in run_cli_expecting_error(
        "run", "config.yaml", "--data", synthetic_labels_path, "--out", "."
    )
    assert (tmp_path / "config.yaml").read_text() == "seed: 1\n"
    for source in (synthetic_labels_path, synthetic_labels_path.parent):
        assert "part of the input" in run_cli_expecting_error(
            "scan", source, "--out", synthetic_labels_path
        )


def test_predict_rejects_invalid_model_and_output(
    run_cli_expecting_error, synthetic_labels_path, tmp_path
):
    assert "is not a model" in run_cli_expecting_error(
        "predict", tmp_path, synthetic_labels_path.parent, "--out", "a.csv"
    )
    assert ".csv or .parquet" in run_cli_expecting_error(
        "predict", tmp_path, synthetic_labels_path.parent, "--out", "a.jpg"
    )


def test_failed_detector_download_raises_user_error(monkeypatch, tmp_path, capsys):
    def raise_connection_error(*arguments, **options):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", raise_connection_error)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AGEFAIR_DETECTOR", raising=False)
    with pytest.raises(UserError, match=r"could not be downloaded.*AGEFAIR_DETECTOR"):
        fetch_detector_weights(None)
    assert "non-commercial" in capsys.readouterr().err


def test_preflight_imports_neither_torch_nor_ray(synthetic_labels_path):
    script = (
        "import sys, agefair_ray.cli.commands, agefair_ray.workflows.preflight;"
        "agefair_ray.scan(sys.argv[1]);"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, synthetic_labels_path], text=True)
        == "set()\n"
    )


def test_signatures_are_readable_with_lazy_annotations():
    assert "predictions" in inspect.signature(audit).parameters
    assert "labels" in inspect.signature(concepts.balance).parameters


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_config_reads_windows_encodings(tmp_path, encoding):
    original_path = REPOSITORY_ROOT / "configs" / "paper.yaml"
    reencoded_path = tmp_path / "paper.yaml"
    reencoded_path.write_text(original_path.read_text(), encoding=encoding, newline="\r\n")
    assert load_config(reencoded_path) == load_config(original_path)
    assert load_config(reencoded_path).training.learning_rate == 1e-4

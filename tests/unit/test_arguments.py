"""Arguments and settings take effect or are rejected, and leave the host process unchanged."""

import logging

import jinja2
import pandas as pd
import pytest
import ray.data

import agefair_ray
from agefair_ray import UserError
from agefair_ray.cli import main
from agefair_ray.config.schema import ResourceSettings
from agefair_ray.log import set_verbose
from agefair_ray.reporting.templating import render_template
from agefair_ray.runtime.session import RaySession
from tests.helpers.builders import FORMAT_V1_DIRECTORY

CONTROL_CHARACTERS = ["\x1b", "\x07", "\x9b", "\u202e"]


@pytest.fixture
def labels_path(tmp_path):
    rows = {
        "path": sorted(FORMAT_V1_DIRECTORY.glob("faces/*")),
        "age": 30,
        "guess": 32,
        "skin": "dark",
    }
    pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "labels.csv"


def test_string_argument_is_single_column_name(labels_path):
    manifest = agefair_ray.scan(labels_path, groups="skin")
    assert manifest["skin"].tolist() == ["dark"] * 6
    assert "k" not in manifest
    assert agefair_ray.audit(labels_path, groups="skin", predicted="guess")["mae"] == 2


def test_string_argument_is_single_override(labels_path):
    manifest = agefair_ray.scan(labels_path, overrides="data.0.name=custom")
    assert set(manifest["source"]) == {"custom"}


@pytest.mark.parametrize("column", ["tone", "gender"])
def test_scan_rejects_a_missing_group_column(labels_path, column):
    with pytest.raises(UserError, match=column):
        agefair_ray.scan(labels_path, groups=["skin", column])


@pytest.mark.parametrize(
    "override", ["ood.covariance=full", "faces.size=224", "faces.margin=0.3", "training.epochs=2"]
)
def test_augment_rejects_a_setting_that_it_cannot_apply(
    labels_path, tmp_path, monkeypatch, override
):
    monkeypatch.setattr(
        "agefair_ray.workflows.augmentation_job.augment_dataset", lambda config, *_, **__: config
    )

    def run_augment(*overrides):
        return agefair_ray.augment(
            FORMAT_V1_DIRECTORY / "model",
            labels_path,
            tmp_path / "out",
            overrides=["aligned=true", *overrides],
        )

    with pytest.raises(UserError, match=override.partition("=")[0]):
        run_augment(override)
    assert run_augment("faces.size=64", "faces.second_face_size=0.3").faces.second_face_size == 0.3


def test_scan_and_audit_reject_settings_that_they_ignore(labels_path):
    with pytest.raises(UserError, match=r"faces\.size has no effect"):
        agefair_ray.scan(labels_path, overrides=["faces.size=64"])
    with pytest.raises(UserError, match=r"training\.epochs has no effect"):
        agefair_ray.audit(labels_path, predicted=["guess"], overrides=["training.epochs=2"])


def test_session_restores_the_data_context_and_log_levels(monkeypatch):
    monkeypatch.setattr(ray, "init", lambda **_: logging.getLogger("ray").setLevel(logging.ERROR))
    monkeypatch.setattr(ray, "cluster_resources", dict)
    loggers = [logging.getLogger(name) for name in ("ray", "ray.data", "ray.train", "ray.tune")]
    context = ray.data.DataContext.get_current()
    monkeypatch.setattr(context, "enable_progress_bars", True)
    monkeypatch.setattr(context.execution_options, "preserve_order", False)
    for logger in loggers:
        monkeypatch.setattr(logger, "level", logging.DEBUG)
    with RaySession(ResourceSettings()) as session:
        session.start()
        session.start()
        assert ray.data.DataContext.get_current().execution_options.preserve_order
    assert ray.data.DataContext.get_current() is context
    assert (context.enable_progress_bars, context.execution_options.preserve_order) == (True, False)
    assert [logger.level for logger in loggers] == [logging.DEBUG] * 4


@pytest.mark.parametrize("character", CONTROL_CHARACTERS)
def test_control_characters_do_not_reach_the_terminal(tmp_path, capsys, character):
    rows = {"age": 30, "predicted_age": range(40), "gender": [f"a{character}[2J", "b"] * 20}
    pd.DataFrame(rows).to_csv(tmp_path / "p.csv", index=False)
    for file_name in ("p.csv", f"missing{character}.csv"):
        with pytest.raises(SystemExit):
            main(["audit", str(tmp_path / file_name)])
    output = capsys.readouterr()
    assert "[2j" in output.out
    assert "missing" in output.err
    assert character not in output.out + output.err


@pytest.mark.parametrize("character", CONTROL_CHARACTERS)
def test_control_characters_do_not_reach_markdown(monkeypatch, character):
    loader = jinja2.DictLoader({"card.md": "| {{ label }} |"})
    monkeypatch.setattr("jinja2.PackageLoader", lambda _: loader)
    card = render_template("card.md", label=f"a{character}b").decode()
    assert card.startswith("| a")
    assert character not in card


def test_version_option_prints_package_version(capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["--version"])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out == f"agefair {agefair_ray.__version__}\n"


@pytest.mark.parametrize(
    ("error_type", "exit_status"), [(UserError, 2), (agefair_ray.StageError, 1)]
)
@pytest.mark.parametrize("is_verbose", [True, False])
def test_debug_records_and_tracebacks_require_verbose_option(
    monkeypatch, request, capsys, is_verbose, error_type, exit_status
):
    def fail_export(model, out):
        logging.getLogger("agefair_ray.api").debug("A debug record.")
        raise error_type("The export failed.")

    monkeypatch.setattr("agefair_ray.api.export", fail_export)
    request.addfinalizer(lambda: set_verbose(False))
    global_options = ["--verbose"] if is_verbose else []
    with pytest.raises(SystemExit) as exit_info:
        main([*global_options, "export", "model", "--out", "model.onnx"])
    assert exit_info.value.code == exit_status
    stderr = capsys.readouterr().err
    assert stderr.endswith("Error: The export failed.\n")
    assert ("A debug record." in stderr) == is_verbose
    assert ("Traceback" in stderr) == is_verbose

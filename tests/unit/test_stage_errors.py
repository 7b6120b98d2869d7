import pytest

from agefair_ray import StageError
from agefair_ray.cli import main


@pytest.fixture
def run_with_failing_stage(synthetic_labels_path, tmp_path, monkeypatch):
    def run_inspect(error):
        def raise_error(*arguments):
            raise error

        monkeypatch.setattr("agefair_ray.workflows.data_inspection.preprocess_faces", raise_error)
        main(["inspect", "--data", str(synthetic_labels_path), "--aligned", "--out", str(tmp_path)])

    return run_inspect


def test_stage_error_exits_with_status_1_and_names_the_log(
    run_with_failing_stage, tmp_path, capsys
):
    with pytest.raises(SystemExit) as exception_info:
        run_with_failing_stage(StageError("Preprocessing failed."))
    assert exception_info.value.code == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line == f"Error: Preprocessing failed. Traceback: {tmp_path}/run.log"
    assert "in raise_error" in (tmp_path / "run.log").read_text()


def test_programming_error_in_the_driver_propagates_and_is_logged(run_with_failing_stage, tmp_path):
    with pytest.raises(KeyError):
        run_with_failing_stage(KeyError("column"))
    assert "KeyError: 'column'" in (tmp_path / "run.log").read_text()

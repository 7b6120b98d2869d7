"""No command overwrites its inputs or another dataset's results, even when it is interrupted."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import agefair_ray
from agefair_ray import UserError
from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.stages.training_worker import is_checkpoint_intact
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_checks import check_output_outside_inputs
from agefair_ray.storage.stage_cache import StageCache
from tests.helpers.builders import FORMAT_V1_DIRECTORY, create_face_store

LABELS_CSV = "path,age,predicted_age\n0000.png,30,31\n"


@pytest.fixture
def image_directory(tmp_path):
    directory = shutil.copytree(FORMAT_V1_DIRECTORY / "faces", tmp_path / "photos")
    (directory / "labels.csv").write_text(LABELS_CSV)
    return directory


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(FORMAT_V1_DIRECTORY / "model", tmp_path / "model")


@pytest.fixture
def skip_pipeline(monkeypatch):
    monkeypatch.setattr(
        "agefair_ray.workflows.training_run.run_training", lambda config, *_: config.out
    )


def write_finished_run(directory, data_path, synthetic=False):
    shutil.copytree(FORMAT_V1_DIRECTORY / "model", directory / "model")
    (directory / "metrics.json").write_text("{}")
    (directory / "config.yaml").write_text(
        "# The settings of an agefair run.\n"
        f"data: [{{path: {data_path}}}]\nout: {directory}\nsynthetic: {synthetic}\n"
    )


@pytest.mark.parametrize("link_to", ["file", "directory"])
def test_scan_rejects_an_output_that_links_to_its_input(image_directory, tmp_path, link_to):
    link = tmp_path / "link.csv"
    link.symlink_to(image_directory / "labels.csv" if link_to == "file" else image_directory)
    output = link if link_to == "file" else link / "labels.csv"
    for arguments in ((image_directory, output), (output, image_directory / "labels.csv")):
        with pytest.raises(UserError, match="part of the input"):
            agefair_ray.scan(*arguments)
    assert (image_directory / "labels.csv").read_text() == LABELS_CSV


def test_scan_rejects_an_output_that_its_input_directory_links_to(image_directory, tmp_path):
    labels = (image_directory / "labels.csv").rename(tmp_path / "labels.csv")
    (image_directory / "labels.csv").symlink_to(labels)
    with pytest.raises(UserError, match="part of the input"):
        agefair_ray.scan(image_directory, labels)


def test_audit_rejects_a_report_path_that_links_to_its_input(image_directory, tmp_path):
    (tmp_path / "page.html").symlink_to(image_directory / "labels.csv")
    for predictions in (image_directory / "labels.csv", {"system": image_directory / "labels.csv"}):
        with pytest.raises(UserError, match="part of the input"):
            agefair_ray.audit(predictions, tmp_path / "page.html")
    assert (image_directory / "labels.csv").read_text() == LABELS_CSV


@pytest.mark.parametrize("images", ["", "0000.png"])
def test_predict_rejects_an_output_that_is_a_label_table(model, image_directory, images):
    with pytest.raises(UserError, match=r"part of the input|not those of a prediction table"):
        agefair_ray.predict(
            model, image_directory / images, image_directory / "labels.csv", aligned=True
        )
    assert (image_directory / "labels.csv").read_text() == LABELS_CSV


@pytest.mark.parametrize("file_name", ["ages.csv", "ages.parquet"])
def test_predict_replaces_its_own_earlier_output(model, image_directory, file_name):
    agefair_ray.predict(
        model, image_directory / "0000.png", image_directory / file_name, aligned=True
    )
    agefair_ray.predict(
        model, image_directory, image_directory / file_name, aligned=True, over=[21]
    )
    read_table = pd.read_csv if file_name.endswith(".csv") else pd.read_parquet
    assert len(read_table(image_directory / file_name)) == 6


def test_predict_keeps_an_earlier_output_with_added_columns(model, image_directory):
    predictions = agefair_ray.predict(model, image_directory, aligned=True)
    predictions.assign(age=30).to_csv(image_directory / "ages.csv", index=False)
    with pytest.raises(UserError, match="part of the input"):
        agefair_ray.predict(model, image_directory, image_directory / "ages.csv", aligned=True)


def test_commands_reject_an_output_that_is_a_model_file(model, image_directory):
    with pytest.raises(UserError, match="part of the input"):
        agefair_ray.export(model, model / "graph.onnx")
    with pytest.raises(UserError, match="part of the input"):
        agefair_ray.predict(model, image_directory, model / "training_faces.parquet", aligned=True)
    assert SavedModel.from_directory(str(model)).training_face_ids


def test_remote_output_is_compared_by_prefix():
    check_output_outside_inputs("s3://b/run/model", ["s3://b/run/model2"], is_own_output=True)
    with pytest.raises(UserError, match="part of the input"):
        check_output_outside_inputs("s3://b/run/model", ["s3://b/run/model/a"], is_own_output=True)


def test_run_rejects_its_own_manifest_as_data(synthetic_labels_path, tmp_path):
    write_finished_run(tmp_path / "run", synthetic_labels_path)
    manifest = tmp_path / "run" / "manifest.parquet"
    agefair_ray.scan(synthetic_labels_path, manifest)
    with pytest.raises(UserError, match="part of the input"):
        agefair_ray.inspect(data=manifest, out=tmp_path / "run", overrides=["aligned=true"])


@pytest.mark.parametrize("file_name", ["0000.jpg", "labels.csv"])
def test_demo_rejects_foreign_files_in_image_directory(tmp_path, skip_pipeline, file_name):
    (tmp_path / "drawings").mkdir()
    (tmp_path / "drawings" / file_name).write_text(LABELS_CSV)
    with pytest.raises(UserError, match="not the demo's images"):
        agefair_ray.demo(tmp_path)
    assert [path.read_text() for path in (tmp_path / "drawings").iterdir()] == [LABELS_CSV]


def test_demo_rejects_output_directory_with_real_results(tmp_path, skip_pipeline):
    write_finished_run(tmp_path / "run", "/data/faces")
    with pytest.raises(UserError, match="results of real data"):
        agefair_ray.demo(tmp_path / "run")


def test_interrupted_synthetic_dataset_is_completed(tmp_path):
    write_synthetic_dataset(str(tmp_path), 5)
    expected = (tmp_path / "0003.jpg").read_bytes()
    (tmp_path / "0003.jpg").unlink()
    write_synthetic_dataset(str(tmp_path), 5)
    assert (tmp_path / "0003.jpg").read_bytes() == expected


def test_default_output_directory_is_not_reused_for_other_data(
    synthetic_labels_path, tmp_path, monkeypatch, skip_pipeline
):
    monkeypatch.chdir(tmp_path)
    run_directory, overrides = tmp_path / "runs" / "labels", ["aligned=true"]
    write_finished_run(run_directory, synthetic_labels_path)
    other_data = shutil.copytree(synthetic_labels_path.parent, tmp_path / "other") / "labels.csv"
    for config in (None, run_directory / "config.yaml"):
        with pytest.raises(UserError, match="results of other data"):
            agefair_ray.run(config, data=other_data, overrides=overrides)
    assert agefair_ray.run(data=synthetic_labels_path, overrides=overrides) == str(run_directory)
    assert agefair_ray.run(data=other_data, out=run_directory, overrides=overrides)


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, SimulatedCrash])
def test_interrupted_save_leaves_the_old_or_the_new_model(tmp_path, monkeypatch, error_type):
    old_model = SavedModel.from_directory(str(FORMAT_V1_DIRECTORY / "model"))
    new_model = replace(old_model, gaussians=b"new", training_face_ids=["new"])
    replace_file, move_file = Path.replace, filesystem.move_file
    loaded_versions = []
    for failing_step in range(11):
        directory, step_counter = str(tmp_path / str(failing_step)), itertools.count()
        old_model.write_files(directory)

        def fail_once(function, step_counter=step_counter, failing_step=failing_step):
            def wrapper(*arguments):
                if next(step_counter) == failing_step:
                    raise error_type
                return function(*arguments)

            return wrapper

        with monkeypatch.context() as patch, pytest.raises(error_type):
            patch.setattr(Path, "replace", fail_once(replace_file))
            patch.setattr(filesystem, "move_file", fail_once(move_file))
            new_model.write_files(directory)
        model = SavedModel.from_directory(directory)
        loaded_versions.append((model.gaussians == b"new", model.training_face_ids == ["new"]))
        old_model.write_files(directory)
        assert SavedModel.from_directory(directory).gaussians == old_model.gaussians
        assert not list(Path(directory).glob(".*"))
    assert set(loaded_versions) == {(False, False), (True, True)}


def flip_byte(file, offset):
    content = bytearray(file.read_bytes())
    content[offset] ^= 0xFF
    file.write_bytes(content)


@pytest.mark.parametrize("pattern", ["*/*/weights", "*/record.json"])
def test_corrupt_stage_output_of_the_same_size_is_rebuilt(tmp_path, pattern):
    def run_stage():
        cache = StageCache(str(tmp_path))
        output = cache.run_stage(
            "train",
            "Stage",
            [],
            lambda output: filesystem.write_bytes(output.get_path("weights"), b"42"),
        )
        return cache.stage_log[0]["reused"], filesystem.read_bytes(output.get_path("weights"))

    run_stage()
    assert run_stage() == (True, b"42")
    flip_byte(next(tmp_path.glob(pattern)), 1)
    assert run_stage() == (False, b"42")


def test_corrupt_checkpoint_is_detected(tmp_path):
    torch.save({"weight": torch.zeros(10_000)}, tmp_path / "state.pt")
    assert is_checkpoint_intact(str(tmp_path / "state.pt"))
    flip_byte(tmp_path / "state.pt", 20_000)
    assert not is_checkpoint_intact(str(tmp_path / "state.pt"))


@pytest.mark.parametrize("part", ["index", "faces"])
def test_corrupt_face_shard_of_the_same_size_is_rebuilt(image_directory, tmp_path, part):
    files = sorted(image_directory.glob("*.png"))
    store = create_face_store(files, tmp_path / "store")
    flip_byte(next(tmp_path.glob(f"store/*.{part}.parquet")), 1000)
    store.remove_corrupt_shards()
    assert store.read_index().empty
    create_face_store(files, tmp_path / "store").remove_corrupt_shards()
    assert len(store.read_index()) == len(files)

"""Jobs on a three-node cluster with an S3 server, and their recovery from injected faults.

`make faults` adds the tests marked `slow`. Each run with a fault must match the submitted job.
"""

import contextlib
import functools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import boto3
import pandas as pd
import psutil
import pytest
import yaml
from moto.server import ThreadedMotoServer

from agefair_ray.data.augmentation.degradation import FaceDegrader
from agefair_ray.data.augmentation.image_loading import iter_row_batches
from agefair_ray.data.augmentation.recipes import assign_identity_recipe
from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.modeling.training.data_loader import create_data_loader
from tests.helpers.builders import (
    CLI_COMMAND,
    MINIMAL_TRAINING_SETTINGS,
    create_face_store,
    run_cli,
    wait_until,
)
from tests.helpers.loopback_cluster import start_loopback_cluster
from tests.helpers.network_isolation import has_namespace_support

JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"
IMAGE_COUNT = 600
SECRET_ACCESS_KEY = "a-secret-that-must-not-show"
MAP_WORKER_TITLE = "ray::MapWorker(MapBatches("
TRAIN_WORKER_TITLE = "ray::RayTrainWorker"
CHECKPOINT_PATTERN = "out/cache/checkpoints/*/checkpoint_2*"
FACE_SHARD_PATTERN = "out/cache/faces-*/*.index.parquet"
SETTINGS = {
    "aligned": True,
    "models": ["augmented"],
    "faces": {"size": 64},
    "training": MINIMAL_TRAINING_SETTINGS | {"epochs": 3, "learning_rate": 0.01},
    "augmentation": {"candidates_per_face": 3},
    "evaluation": {"resamples": 100},
}
STAGE_LABELS = [
    "Preprocessing",
    "Finding copies and splitting",
    "Training curated",
    "Fitting the Gaussians of curated",
    "Scoring augmentations",
    "Training augmented",
    "Comparing on validation data",
    "Fitting the Gaussians of augmented",
    "Testing",
]
# The cluster's training worker has one CPU, and the thread count changes floating-point sums.
SINGLE_CPU_OVERRIDE = "resources.cpus=1"


class S3Server(NamedTuple):
    bucket: Any
    environment_variables: dict[str, str]


class SubmittedJob(NamedTuple):
    completed_process: subprocess.CompletedProcess[str]
    output_files: dict[str, bytes]


@pytest.fixture(scope="module")
def labels_path(tmp_path_factory):
    return Path(write_synthetic_dataset(str(tmp_path_factory.mktemp("images")), IMAGE_COUNT))


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("configs")
    (directory / "base.yaml").write_text(yaml.safe_dump(SETTINGS))
    (directory / "job.yaml").write_text("extends: base.yaml")
    return directory / "job.yaml"


@pytest.fixture(scope="module")
def s3_server(labels_path):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for variable_name, value in variables.items():
            patch.setenv(variable_name, value)
        bucket = boto3.resource("s3").create_bucket(Bucket="faces")
        for file in labels_path.parent.iterdir():
            bucket.put_object(Key=f"data/{file.name}", Body=file.read_bytes())
        yield S3Server(bucket, variables)
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3_server):
    with start_loopback_cluster(s3_server.environment_variables) as loopback_cluster:
        yield loopback_cluster


@pytest.fixture(scope="module")
def submitted_job(cluster, s3_server, config_path):
    path_options = ["--data", "s3://faces/data/labels.csv", "--out", "s3://faces/run"]
    completed_process = submit_job(cluster, "run", config_path, *path_options)
    assert completed_process.returncode == 0, completed_process.stderr
    output_files = {
        s3_object.key.removeprefix("run/"): s3_object.get()["Body"].read()
        for s3_object in s3_server.bucket.objects.filter(Prefix="run/")
    }
    return SubmittedJob(completed_process, output_files)


@pytest.fixture
def start_run(cluster, config_path, labels_path, tmp_path):
    """Return a context manager that runs the submitted job's config on local files.

    It yields the driver process, and kills it on exit. The output directory is `tmp_path/out`.
    """

    @contextlib.contextmanager
    def start_driver(*, is_local=False):
        arguments = [config_path, "--data", labels_path, "--out", tmp_path / "out"]
        if is_local:
            command = [*CLI_COMMAND, "run", *arguments, SINGLE_CPU_OVERRIDE]
            environment = os.environ
        else:
            command = [sys.executable, JOBS_DIRECTORY / "run_pipeline.py", *arguments]
            environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
        with (
            (tmp_path / "stderr").open("w") as stderr_file,
            subprocess.Popen(
                command, env=environment, stderr=stderr_file, start_new_session=True
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    return start_driver


def submit_job(cluster, *arguments, **variables):
    environment = cluster.environment | variables
    return run_cli("submit", "--address", cluster.job_server_url, *arguments, env=environment)


def read_stderr(directory):
    return (directory / "stderr").read_text()


def has_stage_started(directory, label):
    lines = read_stderr(directory).splitlines()
    return any(line.startswith(label) and line.endswith("...") for line in lines)


def wait_for_stage(directory, label, process):
    wait_until(functools.partial(has_stage_started, directory, label), process)


def wait_for_file(directory, pattern, process):
    wait_until(lambda: list(directory.glob(pattern)), process)


def assert_output_matches_job(output_directory, submitted_job):
    expected_files = submitted_job.output_files
    metrics = json.loads((output_directory / "metrics.json").read_text())
    assert metrics["models"] == json.loads(expected_files["metrics.json"])["models"]
    for file_name in ("model/model.json", "recipes.parquet"):
        assert (output_directory / file_name).read_bytes() == expected_files[file_name]
    manifest = pd.read_parquet(output_directory / "manifest.parquet")
    assert len(manifest) == manifest["face_id"].nunique() == IMAGE_COUNT


def assert_run_matches_job(process, tmp_path, submitted_job):
    assert process.wait() == 0, read_stderr(tmp_path)
    assert_output_matches_job(tmp_path / "out", submitted_job)


def test_submitted_job_reads_and_writes_object_store(submitted_job):
    assert "Report: s3://faces/run/report.html" in submitted_job.completed_process.stderr
    metrics = json.loads(submitted_job.output_files["metrics.json"])
    assert metrics["data"]["statuses"] == {"ok": IMAGE_COUNT}
    assert metrics["test"]["n"] == metrics["data"]["splits"]["test"]
    assert metrics["test"]["mae"] < 0.7 * metrics["test"]["constant_guess_mae"]


def test_submitted_job_writes_stage_lines_to_run_log(submitted_job):
    run_log = submitted_job.output_files["run.log"].decode()
    assert [label for label in STAGE_LABELS if f"{label}: took " not in run_log] == []
    assert "Report: s3://faces/run/report.html" in run_log


def test_logs_and_output_files_contain_no_credentials(submitted_job, cluster):
    completed_process, output_files = submitted_job
    terminal_output = completed_process.stdout + completed_process.stderr
    all_output = b"".join([*output_files.values(), terminal_output.encode()])
    assert SECRET_ACCESS_KEY.encode() not in all_output
    assert cluster.environment["RAY_AUTH_TOKEN"].encode() not in all_output


def test_submit_reports_invalid_token(cluster):
    arguments = ["run", "--data", "s3://faces/data"]
    completed_process = submit_job(cluster, *arguments, RAY_AUTH_TOKEN="wrong")
    assert completed_process.returncode == 2
    assert "requires its token" in completed_process.stderr


def test_submit_returns_exit_status_of_user_error(cluster, config_path):
    arguments = ["run", config_path, "--data", "s3://faces/data/labels.csv"]
    completed_process = submit_job(cluster, *arguments)
    assert completed_process.returncode == 2
    assert "the job's temporary directory" in completed_process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["resources.gpus=1"], "the cluster has 2 and 0"),
        # Each process has its own working directory, so only the driver can access this path.
        (["--out", "/proc/self/cwd/out"], "cannot see /proc/self/cwd/out. Put it on S3"),
    ],
)
def test_run_rejects_unavailable_gpu_or_storage_before_preprocessing(
    cluster, config_path, labels_path, tmp_path, arguments, message
):
    command = ["run", config_path, "--data", labels_path, "--address", cluster.address, *arguments]
    completed_process = run_cli(*command, env=cluster.environment, cwd=tmp_path)
    assert completed_process.returncode == 2
    assert message in completed_process.stderr
    assert "Preprocessing" not in completed_process.stderr


def test_run_recovers_from_lost_node_and_killed_workers(
    start_run, cluster, submitted_job, tmp_path
):
    cache_directory = tmp_path / "out" / "cache"
    find_map_workers = functools.partial(cluster.find_worker_processes, MAP_WORKER_TITLE)
    with start_run() as process:
        wait_for_file(tmp_path, FACE_SHARD_PATTERN, process)
        worker = wait_until(find_map_workers, process)[0]
        worker.suspend()
        assert not list(cache_directory.glob("split-*"))
        cluster.remove_worker_node(worker)
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()

        wait_for_file(tmp_path, CHECKPOINT_PATTERN, process)
        cluster.find_worker_processes(TRAIN_WORKER_TITLE)[0].kill()
        assert not list(cache_directory.glob("train-*/record.json"))

        wait_for_stage(tmp_path, "Scoring augmentations", process)
        wait_until(find_map_workers, process)[0].kill()
        assert not list(cache_directory.glob("scores-*/record.json"))
        assert_run_matches_job(process, tmp_path, submitted_job)
    cluster.add_node()
    run_log = (tmp_path / "out" / "run.log").read_text()
    assert "Training curated: a worker failed, on rank 0" in run_log


@pytest.mark.slow
def test_run_resumes_after_driver_is_killed_in_each_stage(start_run, submitted_job, tmp_path):
    for label in STAGE_LABELS:
        with start_run() as process:
            wait_for_stage(tmp_path, label, process)
            if label == "Preprocessing":
                wait_for_file(tmp_path, "out/cache/faces-*/*.parquet", process)
            if label.startswith("Training"):
                wait_for_file(tmp_path, CHECKPOINT_PATTERN, process)
        assert not (tmp_path / "out" / "metrics.json").exists()
    with start_run() as process:  # killed while it writes the results
        wait_until((tmp_path / "out" / "model").exists, process)
    with start_run() as process:
        assert_run_matches_job(process, tmp_path, submitted_job)


@pytest.mark.slow
def test_concurrent_run_is_rejected_and_sigint_leaves_no_process(
    start_run, config_path, labels_path, submitted_job, tmp_path
):
    with start_run(is_local=True) as process:
        wait_for_stage(tmp_path, "Preprocessing", process)
        path_options = ["--data", labels_path, "--out", tmp_path / "out"]
        concurrent_run = run_cli("run", config_path, *path_options, "seed=1")
        assert concurrent_run.returncode == 2
        assert f"Another run (process {process.pid}" in concurrent_run.stderr

        wait_for_file(tmp_path, CHECKPOINT_PATTERN, process)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    time.sleep(3)
    assert len(children) > 5
    assert [child for child in children if child.is_running() and child.status() != "zombie"] == []
    assert "Traceback" not in read_stderr(tmp_path)
    with start_run(is_local=True) as process:
        assert_run_matches_job(process, tmp_path, submitted_job)


@pytest.mark.slow
@pytest.mark.skipif(not has_namespace_support(), reason="needs namespaces, to mount a small disk")
def test_run_reports_full_disk_and_resumes(config_path, labels_path, submitted_job, tmp_path):
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs tmpfs disk
for size in 1m 4m 100m; do
    mount -o remount,size=$size disk; "$@" 2> log-$size; echo $?
done
cp -r disk/out out"""
    command_prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    command = ["run", config_path, "--data", labels_path, "--out", "disk/out", SINGLE_CPU_OVERRIDE]
    completed_process = run_cli(*command, command_prefix=command_prefix, cwd=tmp_path)
    logs = [(tmp_path / f"log-{size}").read_text() for size in ("1m", "4m")]
    assert completed_process.stdout.split() == ["2", "2", "0"], logs
    assert ["Training" in log for log in logs] == [False, True]
    for log in logs:
        assert "No space left on device" in log
        assert "Traceback" not in log
    assert_output_matches_job(tmp_path / "out", submitted_job)


@pytest.mark.slow
def test_only_changed_and_added_images_are_preprocessed(
    cluster, config_path, labels_path, tmp_path
):
    data_directory = shutil.copytree(labels_path.parent, tmp_path / "data")
    all_rows = pd.read_csv(labels_path)

    def preprocess_rows(rows):
        """Return the face store's row count, and the status of each path."""
        rows.to_csv(data_directory / "labels.csv", index=False)
        command = [sys.executable, JOBS_DIRECTORY / "preprocess.py", config_path]
        command += ["--data", data_directory / "labels.csv", "--out", tmp_path / "out"]
        environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
        subprocess.run(command, env=environment, check=True)
        row_count = sum(len(pd.read_parquet(shard)) for shard in tmp_path.glob(FACE_SHARD_PATTERN))
        data_audit = pd.read_csv(tmp_path / "out" / "data_audit.csv")
        return row_count, data_audit.set_index("path")["status"]

    assert preprocess_rows(all_rows[:-6])[0] == IMAGE_COUNT - 6
    assert preprocess_rows(all_rows)[0] == IMAGE_COUNT
    (data_directory / "0001.jpg").write_bytes(b"no longer an image")
    (data_directory / "0002.jpg").unlink()
    stored_row_count, statuses = preprocess_rows(all_rows)
    assert stored_row_count == IMAGE_COUNT + 1
    assert statuses[statuses != "ok"].tolist() == ["unreadable_image", "missing_file"]


@pytest.mark.slow
def test_job_scripts_run_through_ray_job_submit(
    cluster, s3_server, submitted_job, config_path, labels_path, tmp_path
):
    shutil.copytree(JOBS_DIRECTORY, tmp_path / "jobs")
    sweep_settings = {"sweep": {"grid": {"curation.strategy": ["random"]}}, "models": ["curated"]}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(SETTINGS | sweep_settings))
    model_uri, data_option = "s3://faces/run/model", "--data s3://faces/data/labels.csv"
    output_keys_by_entrypoint = {
        f"train.py {config_path} --data {labels_path} --out s3://faces/train": (
            "train/model/model.json"
        ),
        f"sweep.py sweep.yaml {data_option} --out s3://faces/sweep": "sweep/tables/results.csv",
        f"score_augmentations.py {model_uri} {data_option} --aligned --count 300 --images --out "
        "s3://faces/scored": "scored/selected_images/labels.csv",
        f"predict.py {model_uri} s3://faces/data --aligned --out s3://faces/ages.csv": "ages.csv",
    }
    submit_command = [Path(sys.executable).with_name("ray"), "job", "submit"]
    submit_command += ["--address", cluster.job_server_url, "--working-dir", tmp_path]
    bucket = s3_server.bucket
    for entrypoint, output_key in output_keys_by_entrypoint.items():
        command = [*submit_command, "--", "python", *f"jobs/{entrypoint}".split()]
        subprocess.run(command, env=cluster.environment, check=True)
        assert bucket.Object(output_key).content_length > 0
    assert len(pd.read_csv(bucket.Object("ages.csv").get()["Body"])) == IMAGE_COUNT
    tensorboard_objects = bucket.objects.filter(Prefix="sweep/tensorboard")
    assert any("tfevents" in s3_object.key for s3_object in tensorboard_objects)


@pytest.mark.slow
def test_loader_processes_read_faces_from_object_store(s3_server, labels_path):
    files = sorted(labels_path.parent.glob("*.jpg"))[:20]
    store_index = create_face_store(files, "s3://faces/store").read_index()
    examples = assign_identity_recipe(store_index).assign(age=1, weight=1)

    def load_first_batch(process_count):
        batches = iter_row_batches(examples, 20)
        data_loader = create_data_loader(
            batches,
            64,
            32,
            FaceDegrader(0, 0, 0),
            process_count=process_count,
            pin_memory=False,
            is_remote=True,
        )
        return next(data_loader)[0]

    expected = load_first_batch(process_count=0)
    assert expected.any()
    assert load_first_batch(process_count=1).equal(expected)

"""Placement, retries and logging on a Ray that declares two GPUs, whether or not any exist."""

import os
import signal
import time
from dataclasses import replace

import pandas as pd
import psutil
import pyarrow as pa
import pytest
import ray
import ray.train
import torch

from agefair_ray import StageError, UserError
from agefair_ray.config.schema import Config
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.modeling.spec import WEIGHTS_FILE_NAME
from agefair_ray.runtime import train as train_adapter
from agefair_ray.runtime.data import collect_table, map_with_actor_pool
from agefair_ray.runtime.output_capture import capture_worker_output
from agefair_ray.runtime.resource_plan import WorkerPoolSpec, plan_resources
from agefair_ray.runtime.session import RaySession, start_local_ray
from agefair_ray.stages.batch_inference import InferenceRequest, create_inference_dataset
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.training import train_model
from agefair_ray.storage.run_log import open_run_log
from agefair_ray.storage.stage_cache import StageCache
from tests.helpers.builders import MINIMAL_TRAINING_SETTINGS, STORED_FACE_SIZE

requires_no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a CPU-only machine")

ROWS = pd.DataFrame({"index": range(2000)})
SINGLE_WORKER_POOL = WorkerPoolSpec(worker_count=1, cpus_per_worker=1)
TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    config = Config(training=MINIMAL_TRAINING_SETTINGS, faces={"size": STORED_FACE_SIZE})
    with start_local_ray(cpu_count=2, gpu_count=2), RaySession(config.resources) as session:
        session.start()
        yield StageContext(
            config=config,
            network_spec=create_network_spec(config),
            resource_plan=plan_resources(session.hardware, batch_size=64),
            session=session,
            cache=StageCache(str(tmp_path_factory.mktemp("cache"))),
            checkpoint_directory=str(tmp_path_factory.mktemp("checkpoints")),
        )


@pytest.fixture
def log_path(tmp_path):
    with open_run_log(str(tmp_path / "run.log")):
        yield tmp_path / "run.log"


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def run_operator(operator_class, pool, rows=ROWS, **constructor_kwargs):
    dataset = map_with_actor_pool(rows, operator_class, constructor_kwargs, pool)
    return collect_table(dataset, "Probing", len(rows))


def collect_reports(train_function, pool, checkpoint_directory):
    with train_adapter.start_training(
        train_function,
        label="Training a model",
        pool=pool,
        checkpoint_directory=str(checkpoint_directory),
        is_single_machine=True,
    ) as events:
        return [event.metrics for event in events]


def test_each_inference_actor_has_its_own_gpu_and_preprocessing_has_none(context, tmp_path):
    class WorkerInfoMapper:
        def __init__(self, actor_count):
            # A barrier, so that one actor cannot process every block before the other starts.
            (tmp_path / f"{actor_count}-{os.getpid()}").touch()
            for _ in range(10 * TIMEOUT_SECONDS):
                if len(list(tmp_path.glob(f"{actor_count}-*"))) < actor_count:
                    time.sleep(0.1)

        def __call__(self, rows):
            info = {"gpu_ids": str(ray.get_gpu_ids()), "home": os.environ["HOME"]}
            return pa.Table.from_pylist([info] * len(rows))

    plan, rows = context.resource_plan, pd.concat([ROWS] * 5)
    inference_info = run_operator(WorkerInfoMapper, plan.inference_pool, rows, actor_count=2)
    assert len(inference_info) == len(rows)
    assert set(inference_info["gpu_ids"]) == {"[0]", "[1]"}
    preprocessing_pool = replace(plan.preprocessing_pool, worker_count=1)
    preprocessing_info = run_operator(WorkerInfoMapper, preprocessing_pool, actor_count=1)
    assert set(preprocessing_info["gpu_ids"]) == {"[]"}
    assert set(preprocessing_info["home"]) == {os.environ["HOME"]}


def test_killed_actor_and_transient_error_are_retried_and_logged(context, tmp_path, log_path):
    class FailingOnceMapper:
        def __call__(self, rows):
            if rows["index"][0].as_py() > 0 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if rows["index"][0].as_py() > 1000 and not (tmp_path / "throttled").exists():
                (tmp_path / "throttled").touch()
                raise OSError("AWS Error SLOW_DOWN during GetObject operation")
            return rows

    with capture_worker_output():  # pytest replaces the streams that `context` redirected
        pd.testing.assert_frame_equal(run_operator(FailingOnceMapper, SINGLE_WORKER_POOL), ROWS)
        wait_until(lambda: "OSError: AWS Error SLOW_DOWN" in log_path.read_text())
        wait_until(lambda: "worker died" in log_path.read_text())


def test_io_error_in_a_later_block_raises_user_error_and_releases_the_gpus(context):
    class FullDiskMapper:
        def __call__(self, rows):
            if rows["index"][0].as_py() > 1000:
                raise OSError("No space left on device")
            return rows

    with pytest.raises(UserError, match=r"^No space left on device$") as exception_info:
        run_operator(FullDiskMapper, context.resource_plan.inference_pool)
    # A caller such as a notebook keeps the exception, and with it the frames of the dataset.
    wait_until(lambda: ray.available_resources().get("GPU") == 2)
    assert exception_info.traceback


def test_programming_error_in_an_operator_raises_stage_error(context, log_path):
    class DefectiveMapper:
        def __call__(self, rows):
            return rows["undefined_column"]

    with pytest.raises(StageError, match=r"^Probing failed with KeyError"):
        run_operator(DefectiveMapper, SINGLE_WORKER_POOL)
    assert 'return rows["undefined_column"]' in log_path.read_text()


def test_each_training_worker_has_its_own_gpu(context, tmp_path):
    def report_gpu_ids(event_queue):
        import torch.distributed

        gpu_ids_by_rank = [None, None]
        torch.distributed.all_gather_object(gpu_ids_by_rank, ray.get_gpu_ids())
        ray.train.report({"gpu_ids": sorted(gpu_ids_by_rank)})

    if torch.cuda.is_available() and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two physical GPUs")
    reports = collect_reports(report_gpu_ids, context.resource_plan.training_pool, tmp_path / "run")
    assert reports == [{"gpu_ids": [[0], [1]]}]


def test_failed_training_raises_stage_error_and_logs_each_attempt(
    context, tmp_path, log_path, monkeypatch
):
    def divide_by_zero(event_queue):
        return 1 / 0

    monkeypatch.setattr(train_adapter, "MAX_FAILURES", 1)
    with pytest.raises(StageError, match="failed after 1 retries: ZeroDivisionError"):
        collect_reports(divide_by_zero, SINGLE_WORKER_POOL, tmp_path / "run")
    log_text = log_path.read_text()
    assert log_text.count("a worker failed, on rank 0: ZeroDivisionError") == 2
    assert "return 1 / 0" in log_text


@requires_no_cuda
def test_inference_raises_user_error_for_an_unusable_gpu(context, training_examples, tmp_path):
    (tmp_path / WEIGHTS_FILE_NAME).touch()
    requests = [InferenceRequest(str(tmp_path), {"model": "age"})]
    dataset = create_inference_dataset(context, training_examples, requests)
    with pytest.raises(UserError, match=r"^Ray gave a worker GPU [01], but torch cannot"):
        collect_table(dataset, "Scoring", len(training_examples))


@requires_no_cuda
def test_training_raises_user_error_for_an_unusable_gpu(context, training_examples):
    pool = replace(context.resource_plan.training_pool, worker_count=1)
    context = replace(context, resource_plan=replace(context.resource_plan, training_pool=pool))
    with pytest.raises(UserError, match=r"^Ray gave a worker GPU [01], but torch cannot"):
        train_model(context, "a model", training_examples[:250], training_examples[250:], None)
    wait_until(lambda: ray.available_resources().get("GPU") == 2)


def test_local_ray_listens_only_on_loopback(context):
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        try:
            connections = process.net_connections()
        except psutil.NoSuchProcess:
            continue
        addresses |= {item.laddr.ip for item in connections if item.status == psutil.CONN_LISTEN}
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

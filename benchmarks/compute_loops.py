"""Each stage's computation in isolation: without Ray or storage, in one process per core."""

import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from threading import Barrier
from unittest import mock

import cv2
import numpy as np
from timing import CORE_COUNT, WORKER_COUNT
from tqdm import tqdm

from agefair_ray import AgeModel
from agefair_ray.config.presets import PRESETS
from agefair_ray.config.schema import Config, FaceSettings
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.devices import DeviceConfig, get_gpu_count
from agefair_ray.modeling.inference.predictor import AgePredictor
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.runtime.session import WORKER_ENVIRONMENT

_DEVICE_CONFIG = DeviceConfig("cuda" if get_gpu_count() else "cpu")
_ROUND_COUNT = 100 if _DEVICE_CONFIG.is_gpu else 4
_worker_step: Callable[[], int]


def _run_in_workers(
    build_step: Callable, arguments: tuple, process_count: int = WORKER_COUNT
) -> None:
    """Run rounds of the step that `build_step` returns. A step returns its image count."""
    thread_environment = {"OMP_NUM_THREADS": str(CORE_COUNT // process_count)}
    spawn_context = multiprocessing.get_context("spawn")
    barrier = spawn_context.Barrier(process_count)
    with (
        mock.patch.dict(os.environ, WORKER_ENVIRONMENT | thread_environment),
        spawn_context.Pool(
            process_count, _initialize_worker, (build_step, arguments, barrier)
        ) as pool,
        tqdm() as bar,
    ):
        for image_count in pool.imap(_run_round, range(_ROUND_COUNT * process_count)):
            bar.update(image_count)


def _initialize_worker(build_step: Callable, arguments: tuple, barrier: Barrier) -> None:
    global _worker_step
    cv2.setNumThreads(0)
    _worker_step = build_step(*arguments)
    barrier.wait()


def _run_round(_: int) -> int:
    return _worker_step()


def _read_images(image_directory: str, image_count: int) -> list[bytes]:
    return [path.read_bytes() for path in sorted(Path(image_directory).glob("*.jpg"))[:image_count]]


def build_detection_step(image_directory: str, image_count: int) -> Callable[[], int]:
    """Return a step that extracts faces from images in memory."""
    detector = FaceDetector(Path(os.environ["AGEFAIR_DETECTOR"]).read_bytes())
    contents, settings = _read_images(image_directory, image_count), FaceSettings()
    mock.patch(
        "agefair_ray.data.faces.extraction.read_image_bytes", lambda content: content
    ).start()
    return lambda: len([extract_face(content, settings, detector) for content in contents])


def build_scoring_step(model_directory: str) -> Callable[[], int]:
    """Return a step that computes the log-likelihood ratios of one batch."""
    saved_model = SavedModel.from_directory(model_directory)
    spec, ood_settings = saved_model.description.network, saved_model.description.ood
    predictor = AgePredictor(
        spec, saved_model.weights, _DEVICE_CONFIG, saved_model.gaussians, ood_settings
    )
    batch_size = 128 if _DEVICE_CONFIG.is_gpu else 16
    faces = np.random.default_rng(0).integers(
        0, 256, (batch_size, spec.input_size, spec.input_size, 3), np.uint8
    )
    return lambda: len(predictor.predict_batch(faces, ["llr"])["llr"])


def build_prediction_step(image_directory: str, model_directory: str) -> Callable[[], int]:
    """Return a step that predicts ages from images in memory."""
    model, contents = AgeModel(model_directory), _read_images(image_directory, 128)
    model.device_config, model.detection_thread_count = _DEVICE_CONFIG, 1
    return lambda: model.predict(contents)["path"].nunique()


def build_training_step(backbone: str, input_size: int, batch_size: int) -> Callable[[], int]:
    """Return a step that trains on one random batch."""
    import torch

    from agefair_ray.modeling.pretrained import create_network_spec
    from agefair_ray.modeling.training.echoing import TrainableLayers
    from agefair_ray.modeling.training.trainer import Trainer

    config = Config(
        training=PRESETS["other_cpu"] | {"backbone": backbone, "input_size": input_size}
    )
    trainer = Trainer(create_network_spec(config), config.training, 0, _DEVICE_CONFIG)
    layers = TrainableLayers(trainer.network, is_echoed=False)
    faces = torch.randint(256, (batch_size, input_size, input_size, 3), dtype=torch.uint8)
    batch = (faces, torch.full((batch_size,), 30.0), torch.ones(batch_size), torch.empty(0))

    def run_step() -> int:
        trainer._train_step(layers, batch, 0)
        return batch_size

    return run_step


def run_detection_loop(image_directory: str, image_count: int) -> None:
    """Run the detection step on every core."""
    _run_in_workers(build_detection_step, (image_directory, image_count), CORE_COUNT)


def run_scoring_loop(model_directory: str) -> None:
    """Run the scoring step in every worker."""
    _run_in_workers(build_scoring_step, (model_directory,))


def run_prediction_loop(image_directory: str, model_directory: str) -> None:
    """Run the prediction step in every worker."""
    _run_in_workers(build_prediction_step, (image_directory, model_directory))


def run_training_loop(backbone: str, input_size: int, batch_size: int) -> None:
    """Run the training step in one process that uses every core."""
    _run_in_workers(build_training_step, (backbone, input_size, batch_size), process_count=1)

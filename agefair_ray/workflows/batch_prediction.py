"""The workflow of `agefair predict` on Ray, for many images."""

import tempfile
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from agefair_ray.config.schema import ResourceSettings
from agefair_ray.modeling.inference.age_model import AgeModel, check_prediction_arguments
from agefair_ray.modeling.inference.saved_model import DESCRIPTION_FILE_NAME
from agefair_ray.modeling.spec import WEIGHTS_FILE_NAME
from agefair_ray.runtime.data import collect_table, map_with_actor_pool
from agefair_ray.runtime.resource_plan import WorkerPoolSpec, plan_resources
from agefair_ray.runtime.session import RaySession
from agefair_ray.runtime.shared_storage import check_shared_storage
from agefair_ray.runtime.worker_setup import configure_worker
from agefair_ray.storage import filesystem


def predict_on_ray(
    model: AgeModel,
    paths: Sequence[str],
    over: Sequence[float],
    coverage: float,
    address: str | None,
) -> pd.DataFrame:
    """Return what `model.predict` returns, computed on an actor pool.

    Args:
        model: The model. Every node must be able to read its directory.
        paths: The images. Every node must be able to read them.
        over: The ages for which the probability of being at least that old is computed.
        coverage: The coverage of the prediction intervals.
        address: The address of a Ray cluster, or `None` for this machine.

    Raises:
        UserError: If an argument is invalid, or a node cannot access the files.
    """
    check_prediction_arguments(over, coverage)
    with RaySession(ResourceSettings(), address) as session:
        description_path = filesystem.join_path(model.directory, DESCRIPTION_FILE_NAME)
        sample_paths = {path: path for path in (paths[0], paths[-1])}
        check_shared_storage({description_path: model.directory} | sample_paths)
        session.start()
        weights = filesystem.get_file_info(filesystem.join_path(model.directory, WEIGHTS_FILE_NAME))
        pool = plan_resources(session.hardware, batch_size=2).select_inference_pool(weights.size)
        constructor_kwargs = {
            "model_directory": model.directory,
            "detector_weights": model.detector_weights,
            "over": over,
            "coverage": coverage,
            "pool": pool,
        }
        images = pd.DataFrame({"path": paths})
        dataset = map_with_actor_pool(images, ImagePredictor, constructor_kwargs, pool)
        return collect_table(dataset, "Predicting", len(images))


class ImagePredictor:
    """A Ray Data operator that runs `AgeModel.predict` on a `path` column.

    Args:
        model_directory: The saved model.
        detector_weights: The face detector, or `None` for aligned images.
        over: As in `AgeModel.predict`.
        coverage: As in `AgeModel.predict`.
        pool: The resources of this actor.
    """

    def __init__(
        self,
        model_directory: str,
        detector_weights: bytes | None,
        over: Sequence[float],
        coverage: float,
        pool: WorkerPoolSpec,
    ) -> None:
        with tempfile.TemporaryDirectory() as directory:
            detector_path = filesystem.join_path(directory, "detector.onnx")
            filesystem.write_bytes(detector_path, detector_weights or b"")
            is_aligned = detector_weights is None
            self._model = AgeModel(model_directory, detector=detector_path, aligned=is_aligned)
        self._model.device_config = configure_worker(pool, "auto")
        self._model.detection_thread_count = pool.threads_per_worker
        self._over, self._coverage = over, coverage

    def __call__(self, images: pa.Table) -> pa.Table:
        """Return one row for each face in `images`."""
        paths = images["path"].to_pylist()
        predictions = self._model.predict(paths, over=self._over, coverage=self._coverage)
        return pa.Table.from_pandas(predictions, preserve_index=False)

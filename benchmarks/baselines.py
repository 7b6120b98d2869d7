"""The speed baselines: insightface, standard PyTorch, and Ray Data's batch inference recipe."""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from timing import CORE_COUNT
from tqdm import tqdm

BATCH_SIZE = 32
DETECTION_CHUNK_SIZE = 16


@functools.cache
def _load_insightface_detector(weights_path: str):
    import insightface
    import onnxruntime

    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return insightface.model_zoo.get_model(
        weights_path, providers=["CPUExecutionProvider"], sess_options=options
    )


def _store_face(output_directory: str, path: str) -> bool:
    from insightface.utils.face_align import norm_crop

    image = cv2.imread(path)
    landmarks = _load_insightface_detector(os.environ["AGEFAIR_DETECTOR"]).detect(image)[1]
    if len(landmarks):
        cv2.imwrite(f"{output_directory}/{Path(path).name}", norm_crop(image, landmarks[0], 224))
    return bool(len(landmarks))


def detect_faces(image_directory: str, image_count: int, output_directory: str) -> dict[str, bool]:
    """Detect, align and store faces in one process per core. Return whether each has a face."""
    paths, detections = _list_images(image_directory)[:image_count], []
    os.makedirs(output_directory)
    with multiprocessing.Pool(CORE_COUNT) as pool, tqdm() as bar:
        for has_face in pool.imap(
            functools.partial(_store_face, output_directory), paths, chunksize=DETECTION_CHUNK_SIZE
        ):
            detections.append(has_face)
            if len(detections) % DETECTION_CHUNK_SIZE == 0:
                bar.update(DETECTION_CHUNK_SIZE)
    return dict(zip(paths, detections, strict=True))


def _list_images(image_directory: str) -> list[str]:
    return sorted(map(str, Path(image_directory).glob("*.jpg")))


def _select_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _build_transform(input_size: int, *, should_augment: bool) -> Callable:
    from torchvision import transforms

    augmentations = [
        transforms.ColorJitter((0.5, 2), (0.5, 2), (0.7, 1.8), 0.08),
        transforms.RandomAffine(45, (0.25, 0.25), (0.6, 1.8), 30),
    ]
    preprocessing = [transforms.Resize(input_size), transforms.RandomHorizontalFlip()]
    normalization = [transforms.ToTensor(), transforms.Normalize(0.45, 0.226)]
    if should_augment:
        return transforms.Compose([*preprocessing, *augmentations, *normalization])
    return transforms.Compose([*preprocessing, *normalization])


class _ImageDataset:
    def __init__(self, paths: list[str], transform: Callable) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int):
        from PIL import Image

        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 101


def _iter_batches(paths: list[str], transform: Callable, batch_size: int) -> Iterator:
    import torch

    dataset, device = _ImageDataset(paths, transform), _select_device()
    loader = torch.utils.data.DataLoader(
        dataset, batch_size, num_workers=max(1, CORE_COUNT - 1), pin_memory=device == "cuda"
    )
    with tqdm() as bar:
        for images, ages in loader:
            yield images.to(device, non_blocking=True), ages.to(device, non_blocking=True)
            bar.update(len(images))


def train_network(
    image_directory: str, image_count: int, backbone: str, input_size: int, batch_size: int
) -> None:
    """Train `backbone` for one pass over the first `image_count` images."""
    import timm
    import torch

    model = timm.create_model(backbone, num_classes=101).to(_select_device())
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    for faces, ages in _iter_batches(
        _list_images(image_directory)[:image_count],
        _build_transform(input_size, should_augment=False),
        batch_size,
    ):
        torch.nn.functional.cross_entropy(model(faces), ages).backward()
        optimizer.step()
        optimizer.zero_grad()


class _Scorer:
    """A backbone with a diagonal Gaussian layer. The random weights do not affect its speed."""

    def __init__(self, backbone: str) -> None:
        import timm
        import torch

        self.model = timm.create_model(backbone, num_classes=0).to(_select_device()).eval()
        self.centers, self.variances = torch.rand(2, 101, self.model.num_features).to(
            _select_device()
        )

    def compute_scores(self, images) -> np.ndarray:
        import torch

        with torch.inference_mode():
            squared_errors = (self.model(images.to(_select_device()))[:, None] - self.centers) ** 2
            distances = (squared_errors / self.variances + self.variances.log()).sum(2)
            return -distances.min(1).values.cpu().numpy() / 2

    def __call__(self, batch: dict) -> dict:
        import torch

        return {"llr": self.compute_scores(torch.tensor(batch["image"]))}


def score_augmentations(image_directory: str, image_count: int, backbone: str) -> None:
    """Augment, embed and score the first `image_count` images with a `DataLoader`."""
    scorer = _Scorer(backbone)
    for faces, _ in _iter_batches(
        _list_images(image_directory)[:image_count],
        _build_transform(224, should_augment=True),
        BATCH_SIZE,
    ):
        scorer.compute_scores(faces)


def _run_ray_batch_inference(
    paths: list[str], prepare_row: Callable, actor_class: type, actor_argument: str
) -> list[dict]:
    """Run `read_images`, `map`, then `map_batches` on an actor pool."""
    import ray.data
    import torch

    from agefair_ray.runtime.session import WORKER_ENVIRONMENT, start_local_ray

    gpu_count, batches = torch.cuda.device_count(), []
    with contextlib.ExitStack() as stack:
        # `start_local_ray` binds Ray to loopback. The baseline omits its worker tuning.
        stack.enter_context(mock.patch.dict(WORKER_ENVIRONMENT, clear=True))
        stack.enter_context(mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)))
        stack.enter_context(start_local_ray(CORE_COUNT, gpu_count))
        block_count = max(1, len(paths) // BATCH_SIZE)
        dataset = ray.data.read_images(
            paths, mode="RGB", include_paths=True, override_num_blocks=block_count
        )
        dataset = dataset.map(prepare_row).map_batches(
            actor_class,
            fn_constructor_args=(actor_argument,),
            batch_size=BATCH_SIZE,
            compute=ray.data.ActorPoolStrategy(size=gpu_count or CORE_COUNT),
            num_cpus=0.5,  # With 1 CPU per actor, no CPU would remain for reading.
            num_gpus=min(gpu_count, 1),
        )
        bar = stack.enter_context(tqdm(desc="Recipe"))
        # Iterate by block: `iter_batches` buffers one, which would inflate the rate of the last
        # round.
        for bundle in dataset.iter_internal_ref_bundles():
            batches += [block.to_pydict() for block in ray.get(bundle.block_refs)]
            bar.update(bundle.num_rows())
    return batches


def _augment_row(row: dict) -> dict:
    from PIL import Image

    return {
        "image": _build_transform(224, should_augment=True)(Image.fromarray(row["image"])).numpy()
    }


def score_on_ray(image_directory: str, image_count: int, backbone: str) -> None:
    """Augment, embed and score the first `image_count` images with Ray Data."""
    _run_ray_batch_inference(
        _list_images(image_directory)[:image_count], _augment_row, _Scorer, backbone
    )


class _Predictor:
    """insightface detection, then the saved model's alignment and weights in eager float32."""

    def __init__(self, model_directory: str) -> None:
        from agefair_ray.modeling.inference.saved_model import SavedModel
        from agefair_ray.modeling.network import load_age_network

        saved_model = SavedModel.from_directory(model_directory)
        self.network = load_age_network(
            saved_model.description.network, saved_model.weights.safetensors_bytes
        ).to(_select_device())

    def _extract_face(self, image: np.ndarray) -> np.ndarray:
        from agefair_ray.data.faces.alignment import align_face, resize_center_crop
        from agefair_ray.data.faces.image_pyramid import ImagePyramid

        spec = self.network.spec
        landmarks = _load_insightface_detector(os.environ["AGEFAIR_DETECTOR"]).detect(
            image[..., ::-1]
        )[1]
        if len(landmarks):
            image = align_face(
                ImagePyramid.from_array(image), landmarks[0], *dict(spec.alignment).values()
            )
        return resize_center_crop(image, spec.input_size)

    def __call__(self, batch: dict) -> dict:
        import torch

        from agefair_ray.modeling.readout import decode_age

        faces = torch.tensor(np.stack([self._extract_face(image) for image in batch["image"]]))
        with torch.inference_mode():
            probabilities = self.network.predict_probabilities(faces.to(_select_device()))
        ages = decode_age(probabilities, self.network.spec.readout)
        return {"path": batch["path"], "age": ages.cpu().numpy()}


def predict_on_ray(
    image_directory: str, image_count: int, model_directory: str
) -> dict[str, float]:
    """Return the predicted age by path for the first `image_count` images, using Ray Data."""
    batches = _run_ray_batch_inference(
        _list_images(image_directory)[:image_count], lambda row: row, _Predictor, model_directory
    )
    rows = (zip(batch["path"], batch["age"], strict=True) for batch in batches)
    return {str(path): age for batch in rows for path, age in batch}

"""Stages: plan and score augmentation candidates (Algorithm 1), and write selected ones."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from agefair_ray.config.schema import AugmentationSettings
from agefair_ray.config.stage_graph import get_stage_settings
from agefair_ray.data.augmentation.candidates import plan_candidates
from agefair_ray.data.augmentation.examples import compute_examples_hash
from agefair_ray.data.augmentation.image_loading import (
    IMAGE_LOADING_COLUMNS,
    iter_row_batches,
    load_faces,
)
from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.modeling.inference.saved_model import GAUSSIANS_FILE_NAME
from agefair_ray.runtime.data import collect_table, map_with_actor_pool
from agefair_ray.stages.batch_inference import InferenceRequest, create_inference_dataset
from agefair_ray.stages.context import StageContext
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageOutput
from agefair_ray.storage.tables import write_table

_SCORES_FILE_NAME = "scores.parquet"
_WRITE_BATCH_SIZE = 32


def compute_candidate_count(settings: AugmentationSettings, face_count: int) -> int:
    """Return the number of candidates that `settings` requests for `face_count` faces.

    Example:
        >>> compute_candidate_count(AugmentationSettings(candidates_per_face=1.5), 100)
        150
    """
    return max(1, round(settings.candidates_per_face * face_count))


def score_augmentations(
    context: StageContext,
    faces: pd.DataFrame,
    group_columns: Sequence[str],
    candidate_count: int,
    model: StageOutput,
    gaussians: StageOutput,
) -> pd.DataFrame:
    """Sample augmentation recipes, and render and score them in one stream.

    Args:
        context: The stage context.
        faces: The examples to augment.
        group_columns: With age, they define the cells. Smaller cells get more candidates per face.
        candidate_count: The number of recipes to sample.
        model: The stage output with the scoring model's weights.
        gaussians: The stage output with that model's class Gaussians.

    Returns:
        One row per candidate, with its recipe and its `llr`.
    """
    config, label = context.config, "Scoring augmentations"
    policy = config.augmentation.policy
    candidates = plan_candidates(faces, group_columns, candidate_count, config.seed, policy)

    def build_output(output: StageOutput) -> None:
        gaussians_path = gaussians.get_path(GAUSSIANS_FILE_NAME)
        request = InferenceRequest(model.directory, {"llr": "llr"}, gaussians_path)
        dataset = create_inference_dataset(context, candidates, [request])
        output.write_table(_SCORES_FILE_NAME, collect_table(dataset, label, len(candidates)))

    cache_inputs = [
        get_stage_settings("scoring", config),
        model.content_hash,
        gaussians.content_hash,
        compute_examples_hash(candidates),
    ]
    output = context.cache.run_stage("scores", label, cache_inputs, build_output)
    return candidates.assign(llr=output.read_table(_SCORES_FILE_NAME)["llr"])


def write_augmented_images(
    context: StageContext, candidates: pd.DataFrame, label_columns: Sequence[str], directory: str
) -> None:
    """Render candidates as JPEG files, and write their labels to `labels.csv`.

    Args:
        context: The stage context.
        candidates: Rows of `score_augmentations`. Their index names the files.
        label_columns: The columns to write in addition to `path` and `llr`.
        directory: The output directory.
    """
    file_names = [f"{index:07d}.jpg" for index in candidates.index]
    if file_names:
        context.session.start()
        dataset = map_with_actor_pool(
            candidates[IMAGE_LOADING_COLUMNS].assign(file_name=file_names),
            AugmentedImageWriter,
            {"directory": directory, "image_size": context.network_spec.alignment.size},
            context.resource_plan.preprocessing_pool,
        )
        collect_table(dataset, "Writing images", len(candidates))
    labels = candidates[[*label_columns, "llr"]].rename(columns={"path": "original"})
    labels.insert(0, "path", file_names)
    write_table(labels, filesystem.join_path(directory, "labels.csv"))


class AugmentedImageWriter:
    """A Ray Data operator that renders each recipe and writes it as a JPEG.

    Args:
        directory: The output directory.
        image_size: The width and height of the stored faces and of the images, in pixels.
    """

    def __init__(self, directory: str, image_size: int) -> None:
        self._directory, self._image_size = directory, image_size

    def __call__(self, candidates: pa.Table) -> pa.Table:
        """Write `candidates`, and return their file names."""
        for batch in iter_row_batches(candidates.to_pandas(), _WRITE_BATCH_SIZE):
            images = load_faces(batch, self._image_size, self._image_size)
            for file_name, image in zip(batch["file_name"], images, strict=True):
                path = filesystem.join_path(self._directory, file_name)
                filesystem.write_bytes(path, encode_face(image))
        return candidates.select(["file_name"])

"""The workflow of `agefair augment`: score and select augmentations under a saved model."""

import logging
from typing import TypedDict

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.augmentation.candidates import (
    SCORE_COLUMNS,
    count_candidates,
    select_candidates,
)
from agefair_ray.data.augmentation.examples import create_examples
from agefair_ray.data.augmentation.image_loading import IMAGE_LOADING_COLUMNS
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.manifest import (
    format_status_counts,
    get_labeled_columns,
    mark_excluded,
    select_rows_with_exact_age,
)
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.saved_model import GAUSSIANS_FILE_NAME, SavedModel
from agefair_ray.stages.augmentation import (
    compute_candidate_count,
    score_augmentations,
    write_augmented_images,
)
from agefair_ray.stages.preprocessing import preprocess_faces
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.storage.stage_cache import StageCache, StageOutput
from agefair_ray.storage.stage_timing import StageTiming
from agefair_ray.storage.tables import write_table
from agefair_ray.workflows.workspace import open_workspace

logger = logging.getLogger(__name__)

AUGMENTATION_FORMAT_VERSION = 1


class AugmentationMetrics(TypedDict):
    """The `metrics.json` of `agefair augment`. docs/augmenting.md describes the keys."""

    format_version: int
    policy: str
    faces: int
    statuses: dict[str, int]
    wanted: int
    candidates: int
    passed: int
    selected: int
    stages: list[StageTiming]


def augment_dataset(
    config: Config,
    model: SavedModel,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    output_directory: OutputDirectory,
    address: str | None,
    *,
    candidate_count: int | None,
    target_count: int | None,
    should_write_images: bool,
) -> AugmentationMetrics:
    """Score augmentations of a dataset, select some, and write their recipes.

    Args:
        config: The job's settings, with the alignment and `ood` settings of `model`.
        model: The model that scores the candidates.
        manifest: The scanned input images.
        detector_weights: The face detector, or `None` if every source is aligned.
        output_directory: Where the results are written.
        address: The address of a Ray cluster, or `None` for this machine.
        candidate_count: The number of candidates. `None` takes it from the settings.
        target_count: The number of candidates to select. `None` takes it from the settings.
        should_write_images: Whether the selected candidates are also written as images.

    Returns:
        The content of `metrics.json`.

    Raises:
        UserError: If no image has a face and an exact age.
    """
    settings = config.augmentation
    # Augmentations of published validation and test images would leak into training.
    mark_excluded(manifest, manifest["published_split"].isin(["validation", "test"]), "held_out")
    with open_workspace(config, output_directory, manifest, address) as workspace:
        context = workspace.create_stage_context(model.description.network)
        session, cache = workspace.session, workspace.cache
        manifest = preprocess_faces(manifest, config, detector_weights, session, cache)
        logger.info("Images: %s.", format_status_counts(manifest))
        label_columns = ["path", "face_id", "age"]
        label_columns += get_labeled_columns(manifest, config.label_columns)
        faces = _select_faces(manifest, label_columns)

        candidate_count = candidate_count or compute_candidate_count(settings, len(faces))
        if target_count is None:
            target_count = round(
                candidate_count * settings.kept_per_face / settings.candidates_per_face
            )
        model_output = _copy_model_to_cache(model, cache)
        group_columns = get_labeled_columns(manifest, config.curation_groups)
        candidates = score_augmentations(
            context, faces, group_columns, candidate_count, model_output, model_output
        )
        candidates = select_candidates(candidates, target_count, settings, config.seed)

        output_directory.prepare_result_write(workspace.serialize_config())
        image_directory = output_directory.get_path("selected_images")
        filesystem.remove_directory(image_directory)
        recipes = candidates[[*label_columns, *RECIPE_COLUMNS, *SCORE_COLUMNS]]
        write_table(recipes, output_directory.get_path("recipes.parquet"))
        if should_write_images:
            selected_candidates = candidates[candidates["selected"]]
            write_augmented_images(context, selected_candidates, label_columns, image_directory)
        counts = count_candidates(candidates)
        metrics = AugmentationMetrics(
            format_version=AUGMENTATION_FORMAT_VERSION,
            policy=settings.policy,
            faces=len(faces),
            statuses=manifest["status"].value_counts().to_dict(),
            wanted=target_count,
            candidates=counts["candidates"],
            passed=counts["passed"],
            selected=counts["selected"],
            stages=cache.stage_log,
        )
        filesystem.write_json(output_directory.get_path("metrics.json"), metrics)
        return metrics


def _select_faces(manifest: pd.DataFrame, label_columns: list[str]) -> pd.DataFrame:
    faces = create_examples(select_rows_with_exact_age(manifest)).drop_duplicates("face_id")
    if faces.empty:
        raise UserError(f"No image has a face and an exact age: {format_status_counts(manifest)}.")
    return faces[[*label_columns, *IMAGE_LOADING_COLUMNS, "store", "weight"]]


def _copy_model_to_cache(model: SavedModel, cache: StageCache) -> StageOutput:
    """Workers can access the cache, but possibly not the model's own directory."""

    def build_output(output: StageOutput) -> None:
        model.weights.write_files(output.directory)
        filesystem.write_bytes(output.get_path(GAUSSIANS_FILE_NAME), model.gaussians)

    inputs = model.description.model_dump(mode="json")
    return cache.run_stage("model", "Sharing the model", inputs, build_output)

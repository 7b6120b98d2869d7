"""Build the stage outputs of a run from a table of labels and predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.manifest import make_manifest
from agefair_ray.evaluation.model_selection import ModelSelection
from agefair_ray.evaluation.run_metrics import RunResults
from agefair_ray.modeling.inference.saved_model import SavedModel
from tests.helpers.builders import FORMAT_V1_DIRECTORY


def make_run_manifest(rows, external_rows=None):
    """Return a copy of `rows` in each of the three splits, then `external_rows` without a split."""
    splits = [rows.assign(split=split) for split in ("train", "validation", "test")]
    manifest = pd.concat([*splits, external_rows], ignore_index=True)
    row_ids = manifest.index.astype(str)
    return make_manifest(manifest, "photos", [], {}).assign(
        **manifest[["split", "predicted_age"]],
        calibration=False,
        face_id=row_ids,
        copy_set=row_ids,
        unit=row_ids,
    )


def make_run_results(rows, external_rows=None, age_range=(0, 90)):
    """Return the results of a run whose only model, `all_data`, predicts `predicted_age`."""
    manifest = make_run_manifest(rows, external_rows)
    saved_model = SavedModel.from_directory(str(FORMAT_V1_DIRECTORY / "model"))
    predictions = pd.DataFrame({"all_data": manifest.pop("predicted_age"), "llr": 0.0})
    is_external = manifest["split"].isna()
    return RunResults(
        config=Config(evaluation={"resamples": 100}),
        manifest=manifest[~is_external],
        duplicates=manifest[:0],
        external_manifest=manifest[is_external],
        curation=None,
        augmentation=None,
        corrected_attributes=[],
        training_image_counts={"all_data": len(rows)},
        training_histories={"all_data": []},
        predictions=predictions.assign(probabilities=[np.full(101, 1 / 101)] * len(manifest)),
        model_selection=ModelSelection("lowest_mae", "all_data", ""),
        saved_model=replace(
            saved_model,
            description=saved_model.description.model_copy(
                update={"age_range": age_range, "trained_on": "all_data"}
            ),
        ),
        backbone_license="",
        stage_log=[],
    )

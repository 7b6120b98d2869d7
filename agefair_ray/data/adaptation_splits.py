"""The splits of `agefair adapt`, which cross-validates instead of keeping a validation split."""

from collections.abc import Collection

import pandas as pd

from agefair_ray.data.manifest import (
    format_status_counts,
    mark_excluded,
    select_rows_with_exact_age,
)
from agefair_ray.errors import UserError

_MIN_TRAINING_IMAGE_COUNT = 30
_MIN_TRAINING_SUBJECT_COUNT = 3


def assign_adaptation_splits(
    manifest: pd.DataFrame, training_face_ids: Collection[str]
) -> pd.DataFrame:
    """Merge the validation split into the training split, and exclude what the model has seen.

    A model's errors on its own training faces are too small to fit, calibrate or test on. The
    status `seen_in_training` also applies to the other rows of such a face's split group.

    Args:
        manifest: The result of `assign_splits`, which is not modified.
        training_face_ids: The `face_id` of each file that the model was trained on.

    Returns:
        The manifest with the splits `train` and `test`.

    Raises:
        UserError: If too few rows with an exact age remain in either split.
    """
    manifest = manifest.assign(
        split=manifest["split"].replace("validation", "train"), calibration=False
    )
    seen_group_ids = manifest.loc[manifest["face_id"].isin(training_face_ids), "unit"].dropna()
    mark_excluded(manifest, manifest["unit"].isin(seen_group_ids), "seen_in_training")
    rows = select_rows_with_exact_age(manifest)
    training_rows = rows[rows["split"] == "train"]
    image_count, subject_count = len(training_rows), training_rows["unit"].nunique()
    if (
        image_count < _MIN_TRAINING_IMAGE_COUNT
        or subject_count < _MIN_TRAINING_SUBJECT_COUNT
        or image_count == len(rows)
    ):
        remedy = "Add faces that the model was not trained on"
        raise UserError(
            f"Too little data to adapt: {image_count} training images of {subject_count} subjects, "
            f"and {len(rows) - image_count} test images. The minimum is "
            f"{_MIN_TRAINING_IMAGE_COUNT} training images of {_MIN_TRAINING_SUBJECT_COUNT} "
            f"subjects, and 1 test image. The rows are: {format_status_counts(manifest)}. "
            f"{remedy if len(seen_group_ids) else 'Add faces, or change split.test'}."
        )
    return manifest

"""Example tables, in which each row has a stored face, a recipe and a loss weight."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from agefair_ray.data.augmentation.image_loading import SOURCE_SIZE_COLUMN
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS, assign_identity_recipe
from agefair_ray.data.manifest import select_valid_rows
from agefair_ray.storage.stage_cache import compute_table_hash

_MANIFEST_ONLY_COLUMNS = ["size", "modified_ns", "aligned", "copy_set", "subject"]
_GROUP_INDEX_PREFIX = "Group"  # Users' column names are lowercase, so they cannot collide.


def create_examples(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert manifest rows to examples with the identity recipe and a weight of 1.

    Args:
        rows: Rows of a preprocessed manifest.

    Returns:
        The valid rows, sorted by `face_id` so that file paths do not affect the order.
    """
    faces = select_valid_rows(rows.drop(columns=_MANIFEST_ONLY_COLUMNS, errors="ignore"))
    faces = faces.sort_values("face_id").astype({"offset": "int64", "length": "int64"})
    return assign_identity_recipe(faces).assign(weight=1.0)


@dataclass(frozen=True)
class DatasetSplits:
    """The examples of each split.

    Attributes:
        train: The training examples.
        validation: The examples for checkpoint and model selection, without `calibration`.
        calibration: The validation examples that are held out for conformal calibration.
        test: The held-out test examples.
    """

    train: pd.DataFrame
    validation: pd.DataFrame
    calibration: pd.DataFrame
    test: pd.DataFrame

    @classmethod
    def from_manifest(cls, manifest: pd.DataFrame) -> DatasetSplits:
        """Divide a manifest into the examples of each split.

        Args:
            manifest: A preprocessed manifest with the columns `split` and `calibration`.

        Returns:
            The four example tables.
        """
        split_labels = manifest["split"].mask(manifest["calibration"], "calibration")
        split_names = ("train", "validation", "calibration", "test")
        return cls(
            *(create_examples(manifest[split_labels == split_name]) for split_name in split_names)
        )


def compute_examples_hash(examples: pd.DataFrame) -> str:
    """Hash the faces, labels and recipes of `examples`, but not their storage locations.

    Args:
        examples: An example table.

    Returns:
        A content hash for stage cache keys.
    """
    label_columns = ["age", "weight", *get_group_index_columns(examples)]
    label_columns += examples.columns.intersection([SOURCE_SIZE_COLUMN]).tolist()
    return compute_table_hash(examples[["store", "face_id", *label_columns, *RECIPE_COLUMNS]])


def assign_group_indices(examples: pd.DataFrame, attributes: Sequence[str]) -> pd.DataFrame:
    """Add an integer group index column for each attribute.

    Args:
        examples: An example table.
        attributes: The group columns to encode.

    Returns:
        `examples` with indices that are unique across attributes, and -1 for a missing label.

    Example:
        >>> examples = pd.DataFrame({"gender": ["f", "m"], "ethnicity": ["a", None]})
        >>> get_group_indices(assign_group_indices(examples, ["gender", "ethnicity"])).tolist()
        [[0, 2], [1, -1]]
    """
    columns, index_offset = {}, 0
    for attribute_index, attribute in enumerate(attributes):
        codes, labels = pd.factorize(examples[attribute], sort=True)
        columns[f"{_GROUP_INDEX_PREFIX}{attribute_index}"] = np.where(
            codes < 0, -1, codes + index_offset
        )
        index_offset += len(labels)
    return examples.assign(**columns)


def get_group_index_columns(column_names: Iterable[str]) -> list[str]:
    """Return those of `column_names` that `assign_group_indices` added."""
    return [name for name in column_names if name.startswith(_GROUP_INDEX_PREFIX)]


def get_group_indices(examples: pd.DataFrame) -> np.ndarray:
    """Return the group index columns of `examples`, as an array of examples x attributes."""
    return examples[get_group_index_columns(examples)].to_numpy(np.int64)

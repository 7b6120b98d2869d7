"""Stage: mark near-duplicates, then assign training, validation and test splits."""

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.duplicates import mark_duplicates
from agefair_ray.data.external_test_sets import mark_external_overlap
from agefair_ray.data.manifest_schema import validate_manifest
from agefair_ray.data.splits import assign_splits, check_min_dataset_size
from agefair_ray.storage.stage_cache import StageCache, StageOutput, compute_table_hash

_INPUT_COLUMNS = ("path", "face_id", "store", "age", "subject", "status")


def split_dataset(
    manifest: pd.DataFrame, config: Config, cache: StageCache
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Deduplicate and split a preprocessed manifest.

    Args:
        manifest: The output of `preprocess_faces`.
        config: Supplies the `split` settings and the label columns.
        cache: The stage cache.

    Returns:
        `manifest` with its split columns, and the table of near-duplicates.

    Raises:
        UserError: If too few valid images or subjects remain.
    """
    label_columns = config.label_columns
    input_columns = [*_INPUT_COLUMNS, "published_split", *label_columns]
    output_columns = ["status", *label_columns, "copy_set", "unit", "split", "calibration"]

    def build_output(output: StageOutput) -> None:
        check_min_dataset_size(manifest)
        deduplicated_manifest, duplicates = mark_duplicates(manifest, label_columns, config.split)
        check_min_dataset_size(deduplicated_manifest)
        splits = assign_splits(deduplicated_manifest, config.split, config.split_seed)
        output.write_table("splits.parquet", splits[output_columns])
        output.write_table("copies.parquet", duplicates)

    settings = config.split.model_dump() | {"seed": config.split_seed}
    cache_inputs = [settings, label_columns, compute_table_hash(manifest[input_columns])]
    output = cache.run_stage("split", "Finding copies and splitting", cache_inputs, build_output)
    split_manifest = manifest.assign(**output.read_table("splits.parquet"))
    validate_manifest(split_manifest, "split")
    return split_manifest, output.read_table("copies.parquet")


def exclude_external_overlap(
    manifest: pd.DataFrame, config: Config, cache: StageCache
) -> pd.DataFrame:
    """Exclude the external test images that duplicate an image of a training source.

    Args:
        manifest: Preprocessed rows of all sources. `outside` marks the external test sets.
        config: Supplies the `split` settings and the label columns.
        cache: The stage cache.

    Returns:
        The external rows, with updated statuses.
    """
    external_rows = manifest[manifest["outside"]]
    if external_rows.empty:
        return external_rows

    def build_output(output: StageOutput) -> None:
        output.write_table("rows.parquet", mark_external_overlap(manifest, config))

    input_columns = [*_INPUT_COLUMNS, "source", "outside", *config.label_columns]
    cache_inputs = [config.split.model_dump(), compute_table_hash(manifest[input_columns])]
    label = "Finding test images that overlap the training sources"
    output = cache.run_stage("overlap", label, cache_inputs, build_output)
    return external_rows.assign(**output.read_table("rows.parquet").set_axis(external_rows.index))

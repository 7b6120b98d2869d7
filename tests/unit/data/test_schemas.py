"""Conformance of real manifests and summaries to their declared schemas."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

import agefair_ray
from agefair_ray.config.schema import DataSource, SplitSettings
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.duplicates import mark_duplicates
from agefair_ray.data.manifest import OPTIONAL_MANIFEST_COLUMNS
from agefair_ray.data.manifest_schema import (
    COLUMN_SPECS,
    RESERVED_COLUMN_NAMES,
    STATUS_SPECS,
    validate_manifest,
)
from agefair_ray.data.scanning import scan_sources
from agefair_ray.data.splits import assign_splits
from agefair_ray.data.summary import summarize_dataset
from agefair_ray.data.summary_schema import DatasetSummary
from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS
from tests.helpers.builders import create_face_store

STAGES = ["scan", "preprocess", "split"]


@pytest.fixture(scope="module")
def stage_outputs(tmp_path_factory):
    """The manifest after each stage, and the table of duplicates, for 21 synthetic images."""
    directory = tmp_path_factory.mktemp("dataset")
    labels_path = write_synthetic_dataset(str(directory), 20)
    labels = pd.read_csv(labels_path)
    labels = pd.concat([labels, labels[:1]], ignore_index=True)  # an exact duplicate
    labels.assign(split=np.resize(["train", "train", "test"], 21)).to_csv(labels_path, index=False)
    scanned = scan_sources([DataSource(path=labels_path)], [], {})

    store = create_face_store(scanned["path"].unique(), tmp_path_factory.mktemp("store"))
    locations = store.read_index().drop(columns=["size", "modified_ns", "status"])
    preprocessed = scanned.merge(locations, on="path").assign(store="store-id")

    deduplicated, duplicates = mark_duplicates(preprocessed, ["gender"], SplitSettings())
    return {
        "scan": scanned,
        "preprocess": preprocessed,
        "split": assign_splits(deduplicated, SplitSettings(), seed=0),
        "duplicates": duplicates,
    }


@pytest.mark.parametrize("stage", STAGES)
def test_stage_output_has_exactly_the_declared_columns(stage_outputs, stage):
    validate_manifest(stage_outputs[stage], stage)
    completed_stages = STAGES[: STAGES.index(stage) + 1]
    expected = {column.name for column in COLUMN_SPECS if column.stage in completed_stages}
    assert set(stage_outputs[stage]) == expected


@pytest.mark.parametrize("stage", STAGES)
def test_optional_columns_may_be_absent(stage_outputs, stage):
    validate_manifest(stage_outputs[stage].drop(columns=OPTIONAL_MANIFEST_COLUMNS), stage)


@pytest.mark.parametrize("column", ["size", "face_id", "calibration"])
def test_missing_column_raises_assertion_error(stage_outputs, column):
    with pytest.raises(AssertionError, match=f"no column '{column}'"):
        validate_manifest(stage_outputs["split"].drop(columns=column), "split")


@pytest.mark.parametrize(
    ("column", "value"),
    [("subject", 1), ("age", "30"), ("offset", 1.5), ("calibration", 1), ("age_band_low", "3")],
)
def test_wrong_dtype_raises_type_error(stage_outputs, column, value):
    with pytest.raises(TypeError, match=f"column '{column}' has dtype"):
        validate_manifest(stage_outputs["split"].assign(**{column: value}), "split")


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("status", ["misspelled", None])
def test_undeclared_status_raises_assertion_error(stage_outputs, stage, status):
    manifest = stage_outputs[stage].copy()
    manifest.loc[3, "status"] = status
    with pytest.raises(AssertionError, match="undeclared statuses"):
        validate_manifest(manifest, stage)


def test_scan_keeps_custom_status_of_imported_manifest(stage_outputs, tmp_path):
    manifest = stage_outputs["scan"].copy()
    manifest.loc[3, "status"] = "blurry"
    manifest.to_csv(tmp_path / "manifest.csv", index=False)
    assert agefair_ray.scan(tmp_path / "manifest.csv")["status"][3] == "blurry"


def test_custom_status_is_allowed_in_rows_that_were_not_preprocessed(stage_outputs):
    manifest = stage_outputs["split"].copy()
    manifest.loc[3, ["status", "store"]] = ["blurry", None]
    validate_manifest(manifest, "split")


def test_statuses_in_the_data_package_are_declared():
    statuses = set()
    for path in (Path(agefair_ray.__file__).parent / "data").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(
                    func=ast.Name("mark_excluded" | "RejectedImageError"),
                    args=[*_, ast.Constant(status)],
                ):
                    statuses.add(status)
    assert {"copy", "age_out_of_range", "empty_file"} <= statuses
    assert statuses <= {status.name for status in STATUS_SPECS}


def test_every_column_except_the_standard_groups_is_reserved(stage_outputs):
    columns = {*stage_outputs["split"], *RECIPE_COLUMNS, "weight", "outside", "llr"}
    assert columns - RESERVED_COLUMN_NAMES == set(STANDARD_GROUP_COLUMNS)


@pytest.mark.parametrize("has_published_splits", [True, False])
def test_dataset_summary_validates_strictly(stage_outputs, has_published_splits):
    manifest = stage_outputs["split"]
    if not has_published_splits:
        manifest = manifest.assign(published_split=None)
    summary = summarize_dataset(manifest, stage_outputs["duplicates"], ["gender"])
    assert summary["copies"]["sets"] == 1
    assert (summary["published_leaks"] is not None) == has_published_splits
    # Validation drops undeclared keys, so equality shows that there are none.
    assert TypeAdapter(DatasetSummary).validate_python(summary, strict=True) == summary

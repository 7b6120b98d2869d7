"""The face store's shards, and reuse of cached preprocessing."""

from pathlib import Path

import pandas as pd
import pytest

from agefair_ray.config.schema import FaceSettings
from agefair_ray.data.faces.extraction import extract_face
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageCache
from tests.helpers.builders import create_face_store


@pytest.fixture
def image_paths(synthetic_labels_path):
    return sorted(synthetic_labels_path.parent.glob("*.jpg"))[:40]


def test_index_offsets_locate_jpegs_in_parquet_shard(image_paths, tmp_path):
    index = create_face_store(image_paths, tmp_path).read_index()
    shard = pd.read_parquet(index["shard"][0]).set_index("face_id")["jpeg"]
    assert len(index) == len(shard) == 40
    for row in index.itertuples():
        assert filesystem.read_range(row.shard, row.offset, row.length) == shard[row.face_id]


@pytest.mark.parametrize("file_type", ["index", "faces"])
def test_store_ignores_truncated_shard(image_paths, tmp_path, file_type):
    create_face_store(image_paths[:10], tmp_path)
    (truncated_path,) = tmp_path.glob(f"*.{file_type}.parquet")
    truncated_path.write_bytes(truncated_path.read_bytes()[:-20])
    store = create_face_store(image_paths[10:], tmp_path)
    store.remove_corrupt_shards()
    index = store.read_index()
    assert index["path"].tolist() == list(map(str, image_paths[10:]))


def test_moved_file_reuses_stored_face(image_paths, tmp_path):
    store = create_face_store(image_paths[:1], tmp_path / "store")
    moved_path = tmp_path / "moved.jpg"
    moved_path.write_bytes(image_paths[0].read_bytes())
    row = extract_face(str(moved_path), FaceSettings(), None, set(store.read_index()["face_id"]))
    assert list(row) == ["face_id"]
    store.add_shard([row | {"path": str(moved_path), "size": 1, "modified_ns": 1}])
    index = store.read_index()
    assert index["status"].tolist() == ["ok", "ok"]
    assert index["shard"].nunique() == 1


def test_stage_reruns_only_for_changed_inputs_or_incomplete_output(tmp_path):
    stage_cache, built_outputs = StageCache(str(tmp_path)), []

    def build_output(output):
        built_outputs.append(output)
        filesystem.write_bytes(output.get_path("result"), b"42")
        if len(built_outputs) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stage_cache.run_stage("split", "Stage", [1], build_output)
    first_output = stage_cache.run_stage("split", "Stage", [1], build_output)
    assert stage_cache.run_stage("split", "Stage", [1], build_output) == first_output
    assert len(built_outputs) == 2
    stage_cache.run_stage("split", "Stage", [2], build_output)
    Path(first_output.get_path("result")).write_bytes(b"4")
    assert (
        stage_cache.run_stage("split", "Stage", [1], build_output).content_hash
        == first_output.content_hash
    )
    assert len(built_outputs) == 4

"""Reading and writing through a mock S3 server on the loopback interface."""

import pyarrow.fs as pafs
import pytest
from moto.server import ThreadedMotoServer

from agefair_ray import scan
from agefair_ray.storage import filesystem
from tests.helpers.builders import create_face_store


@pytest.fixture
def bucket_uri(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    options = {"access_key": "test", "secret_key": "test", "region": "us-east-1"}
    s3_file_system = pafs.S3FileSystem(
        endpoint_override=endpoint, allow_bucket_creation=True, **options
    )
    s3_file_system.create_dir("faces")
    local_file_system = filesystem.get_file_system("")
    monkeypatch.setattr(
        filesystem, "get_file_system", lambda root: s3_file_system if root else local_file_system
    )
    yield "s3://faces"
    server.stop()


def test_scan_and_face_store_support_s3(bucket_uri, synthetic_labels_path):
    face_bytes = (synthetic_labels_path.parent / "0000.jpg").read_bytes()
    filesystem.write_bytes(f"{bucket_uri}/fgnet/images/001A02.JPG", face_bytes)
    filesystem.write_bytes(f"{bucket_uri}/own/img/a b.jpg", face_bytes)
    filesystem.write_bytes(
        f"{bucket_uri}/own/labels.csv", b"path,age\nIMG\\a b.jpg,7\n./img/gone.jpg,8\n"
    )
    assert scan(f"{bucket_uri}/fgnet")[["age", "status"]].to_numpy().tolist() == [[2, "ok"]]
    manifest = scan(f"{bucket_uri}/own/", out=f"{bucket_uri}/manifest.parquet")
    assert manifest["path"].tolist() == [
        f"{bucket_uri}/own/img/a b.jpg",
        f"{bucket_uri}/own/img/gone.jpg",
    ]
    assert manifest["status"].tolist() == ["ok", "missing_file"]
    (row,) = (
        create_face_store(manifest["path"][:1], f"{bucket_uri}/store").read_index().itertuples()
    )
    (jpeg,) = filesystem.read_ranges([(row.shard, row.offset, row.length)])
    assert (jpeg[:2], jpeg[-2:]) == (b"\xff\xd8", b"\xff\xd9")

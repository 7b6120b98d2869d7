"""Atomic writes to local files."""

import pytest

from agefair_ray.storage import filesystem


@pytest.fixture
def private_file(tmp_path):
    path = tmp_path / "private"
    path.write_bytes(b"old")
    path.chmod(0o600)
    return path


def test_failed_write_preserves_content_and_removes_temporary_file(tmp_path, private_file):
    with pytest.raises(TypeError):
        filesystem.write_bytes(str(private_file), "not bytes")
    assert list(tmp_path.iterdir()) == [private_file]
    assert private_file.read_bytes() == b"old"


def test_write_preserves_permissions(private_file):
    filesystem.write_bytes(str(private_file), b"new")
    assert private_file.stat().st_mode & 0o777 == 0o600
    assert private_file.read_bytes() == b"new"

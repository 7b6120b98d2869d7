"""Conflict detection between successive and concurrent releases of the same images."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from agefair_ray import UserError, concepts
from agefair_ray.concepts.release import history
from benchmarks.simulators.annotations import make_image_rows, write_text_file

SKEWED_COUNTS = {("skier", "male"): 200, ("skier", "female"): 50, ("skier", "unsure"): 7}
LABELED_IMAGES = make_image_rows({("skier", "male"): 60, ("skier", "female"): 40})
BLOCK_BEFORE_WRITE_SCRIPT = """
import sys
import pandas as pd
from agefair_ray.concepts.release import history

def block_until_killed(*arguments):
    print("checked", flush=True)
    sys.stdin.read()

history.write_private_file = block_until_killed
rows = pd.DataFrame({"path": ["a.jpg"], "concept": "skier", "released": True})
history.record_release(rows, "gender", force=False)
"""


@pytest.fixture(autouse=True)
def agefair_home(tmp_path, monkeypatch):
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path))


def release_rows(table, attribute="gender", **options):
    images = concepts.balance(table, attribute=attribute, **options).images
    return table.set_index("path").loc[images["path"]]


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: table,
        lambda table: table.iloc[::-1].iloc[3:],
        lambda table: table.assign(path="/moved/" + table["path"]),
        lambda table: table.assign(concept="renamed"),
    ],
)
def test_conflicting_request_requires_force(transform, tmp_path):
    table = make_image_rows(SKEWED_COUNTS).assign(
        age=lambda rows: np.resize(["child", "adult"], len(rows))
    )
    release_rows(table)
    output_path = tmp_path / "second.csv"
    for request in [{"attribute": "age"}, {"attribute": "gender", "target": "f=0.4,m=0.6"}]:
        with pytest.raises(UserError, match="balanced before to gender female=0"):
            concepts.balance(transform(table), output_path, **request)
    assert not output_path.exists()
    assert len(release_rows(transform(table), "age", force=True))
    assert len(release_rows(transform(table), "age")) and len(release_rows(table))


def test_repeated_request_rejects_changed_selection(tmp_path):
    key_file = write_text_file(tmp_path / "other_key.txt", "0123456789abcdef" * 2)
    table = make_image_rows(SKEWED_COUNTS)
    release_rows(table)
    with pytest.raises(UserError, match="added to or removed from the release"):
        release_rows(table, key=key_file)
    # Images added to match the larger female category would be identifiable as male.
    extended_category = make_image_rows({**SKEWED_COUNTS, ("skier", "F"): 50})
    with pytest.raises(UserError, match="added to or removed from the release"):
        release_rows(extended_category)
    extended_concepts = make_image_rows(
        {**SKEWED_COUNTS, ("nurse", "male"): 10, ("nurse", "female"): 10}
    )
    assert len(release_rows(extended_concepts)) == 90 + 18


def test_corrupt_release_record_raises_user_error(tmp_path):
    release_rows(make_image_rows(SKEWED_COUNTS))
    next(tmp_path.rglob("release-*")).write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        release_rows(make_image_rows(SKEWED_COUNTS))


def test_only_one_of_two_concurrent_releases_succeeds(tmp_path, monkeypatch):
    barrier, write_private_file = threading.Barrier(2), history.write_private_file

    def write_after_both_checks(*arguments):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=0.5)
        write_private_file(*arguments)

    monkeypatch.setattr(history, "write_private_file", write_after_both_checks)
    with ThreadPoolExecutor(2) as executor:
        futures = [
            executor.submit(concepts.balance, LABELED_IMAGES, attribute="gender", target=target)
            for target in ["f=0.5,m=0.5", "f=0.3,m=0.7"]
        ]
    (error,) = [future.exception() for future in futures if future.exception() is not None]
    assert isinstance(error, UserError) and "balanced before" in str(error)
    assert len(list(tmp_path.rglob("release-*"))) == 1


def test_lock_blocks_other_processes_until_its_holder_is_killed():
    command = [sys.executable, "-c", BLOCK_BEFORE_WRITE_SCRIPT]
    with (
        ThreadPoolExecutor(1) as executor,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        assert process.stdout.readline() == b"checked\n"
        future = executor.submit(concepts.balance, LABELED_IMAGES, attribute="gender")
        with pytest.raises(TimeoutError):
            future.result(timeout=0.5)
        process.kill()
        assert len(future.result().images) == 72

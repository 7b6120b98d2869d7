import pandas as pd
import pytest

from agefair_ray.data.adaptation_splits import assign_adaptation_splits
from agefair_ray.errors import UserError


@pytest.fixture
def manifest():
    """Thirty subjects with two images each, in the three splits of a run."""
    return pd.DataFrame(
        {
            "face_id": [f"face {index}" for index in range(60)],
            "unit": [f"subject {index // 2}" for index in range(60)],
            "split": ["train"] * 40 + ["validation"] * 10 + ["test"] * 10,
            "age": 30.0,
            "status": "ok",
        }
    )


def test_validation_rows_join_the_training_split(manifest):
    actual = assign_adaptation_splits(manifest, [])
    assert actual["split"].value_counts().to_dict() == {"train": 50, "test": 10}


def test_a_training_face_of_the_model_excludes_its_whole_subject(manifest):
    actual = assign_adaptation_splits(manifest, ["face 0", "face 59"])
    assert actual.index[actual["status"] == "seen_in_training"].tolist() == [0, 1, 58, 59]
    assert (manifest["status"] == "ok").all()


@pytest.mark.parametrize("seen_rows", [slice(0, 22), slice(50, 60)], ids=["train", "test"])
def test_too_few_unseen_faces_raise_user_error(manifest, seen_rows):
    with pytest.raises(UserError, match=r"seen_in_training.*not trained on"):
        assign_adaptation_splits(manifest, manifest["face_id"][seen_rows].tolist())

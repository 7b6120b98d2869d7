"""The division of the training split between the network and the gap correction."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray.data.holdout import HELD_OUT_COLUMN, split_holdout


def make_faces(image_count, subject_count):
    subjects = np.random.default_rng(0).integers(subject_count, size=image_count)
    return pd.DataFrame({"unit": subjects.astype(str)})


def test_held_out_subjects_have_no_image_in_training():
    faces = make_faces(6000, 1000)
    holdout = split_holdout(faces, 0.2, seed=0)
    held_out_faces = holdout.embedded_faces.query(HELD_OUT_COLUMN)
    assert set(held_out_faces["unit"]).isdisjoint(holdout.network_faces["unit"])
    assert len(held_out_faces) + len(holdout.network_faces) == len(faces)
    assert len(held_out_faces) == pytest.approx(1200, rel=0.1)


@pytest.mark.parametrize(
    ("image_count", "expected_count"), [(300, 300), (6000, 4000), (30_000, 6000), (120_000, 20_000)]
)
def test_embedded_face_count_is_bounded(image_count, expected_count):
    holdout = split_holdout(make_faces(image_count, image_count), 0.2, seed=0)
    assert len(holdout.embedded_faces) == pytest.approx(expected_count, rel=0.03)


@pytest.mark.parametrize(("fraction", "subject_count"), [(0, 100), (0.2, 3)])
def test_empty_holdout_uses_the_training_faces(fraction, subject_count):
    holdout = split_holdout(make_faces(100, subject_count), fraction, seed=0)
    assert len(holdout.network_faces) == holdout.embedded_faces[HELD_OUT_COLUMN].sum() == 100

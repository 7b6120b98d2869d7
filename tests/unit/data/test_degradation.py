"""Degradations of training faces."""

import cv2
import numpy as np
import pytest

from agefair_ray.data.augmentation.degradation import FaceDegrader

FACE = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


@pytest.mark.parametrize("degraded_fraction", [0, 0.3, 1])
def test_degraded_fraction_is_the_fraction_of_changed_faces(degraded_fraction):
    degrader = FaceDegrader(degraded_fraction, alignment_jitter=0, margin=0.25)
    is_changed = [(degrader.degrade_face(FACE, seed) != FACE).any() for seed in range(1000)]
    assert np.mean(is_changed) == pytest.approx(degraded_fraction, abs=0.06)


@pytest.mark.parametrize("margin", [0, 0.25])
def test_seed_determines_the_result_and_the_input_is_unchanged(margin):
    degrader, face = FaceDegrader(1, 0.02, margin), FACE.copy()
    for seed in range(40):
        degraded_face = degrader.degrade_face(face, seed)
        assert (degraded_face.shape, degraded_face.dtype) == (FACE.shape, np.uint8)
        np.testing.assert_array_equal(degraded_face, degrader.degrade_face(face, seed))
    np.testing.assert_array_equal(face, FACE)


def test_degradations_preserve_the_channel_order():
    red_face = np.full((96, 96, 3), (200, 40, 10), np.uint8)
    for seed in range(40):
        red, green, blue = FaceDegrader(1, 0.02, 0.25).degrade_face(red_face, seed).mean((0, 1))
        assert red > 2 * max(green, blue)


def test_jitter_shifts_by_a_fraction_of_the_tight_crop():
    face = np.zeros((150, 150, 3), np.uint8)
    face[70:80, 70:80] = 255
    degrader = FaceDegrader(0, alignment_jitter=0.03, margin=0.25)
    moments = [cv2.moments(degrader.degrade_face(face, seed)[..., 0]) for seed in range(200)]
    centers = [moment["m10"] / moment["m00"] for moment in moments]
    assert np.mean(centers) == pytest.approx(74.5, abs=0.6)
    assert np.std(centers) == pytest.approx(3, rel=0.15)

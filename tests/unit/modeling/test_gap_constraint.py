"""The multipliers and logit offsets of `GapConstraint`."""

import copy

import numpy as np
import torch

from agefair_ray.config.schema import Config, FairnessSettings
from agefair_ray.data.augmentation.examples import assign_group_indices, get_group_indices
from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.devices import DeviceConfig
from agefair_ray.modeling.pretrained import create_network_spec
from agefair_ray.modeling.training.gap_constraint import GapConstraint
from agefair_ray.modeling.training.trainer import Trainer
from tests.helpers.builders import (
    MINIMAL_TRAINING_SETTINGS,
    STORED_FACE_SIZE,
    create_training_examples,
    make_confounded_dataset,
)


def write_confounded_faces(directory, face_count):
    """Store faces whose brightness is a noisy age, and whose top stripe encodes the gender."""
    rows = make_confounded_dataset(face_count)
    for index, (_, gender, apparent_age) in enumerate(rows.itertuples(index=False)):
        image = np.full((32, 32, 3), np.clip(3 * apparent_age, 0, 255), np.uint8)
        image[:8] = 255 if gender == "male" else 0
        (directory / f"{index}.jpg").write_bytes(encode_face(image))
    rows.assign(path=[f"{index}.jpg" for index in rows.index]).to_csv(directory / "labels.csv")
    examples = create_training_examples(directory / "labels.csv", directory / "store")
    return assign_group_indices(examples.assign(gender=rows["gender"]), ["gender"])


def create_trainer(training_examples, fairness, epochs=4):
    training = MINIMAL_TRAINING_SETTINGS | {
        "epochs": epochs,
        "batch_size": 64,
        "learning_rate": 0.01,
    }
    config = Config(training=training, faces={"size": STORED_FACE_SIZE})
    gap_constraint = GapConstraint(training_examples, FairnessSettings(**fairness), epochs)
    return Trainer(
        create_network_spec(config),
        config.training,
        0,
        DeviceConfig(),
        gap_constraint=gap_constraint,
    )


def test_resuming_restores_the_multipliers(tmp_path):
    faces = write_confounded_faces(tmp_path, 144)
    splits = faces[:128], faces[128:144]
    uninterrupted, resumed = create_trainer(splits[0], {}, 2), create_trainer(splits[0], {}, 2)
    checkpoints = [copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.fit(*splits)]
    resumed.load_state_dict(checkpoints[0])
    list(resumed.fit(*splits))
    assert uninterrupted.gap_constraint.multipliers.abs().max() > 0
    assert torch.equal(uninterrupted.gap_constraint.multipliers, resumed.gap_constraint.multipliers)


def make_labeled_rows(row_count=200):
    rows = make_confounded_dataset(row_count).assign(
        ethnicity=np.resize(["asian", "black", None, "white"], row_count)
    )
    return assign_group_indices(rows, ["gender", "ethnicity"])


def compute_multipliers(rows, row_slice, weights=None):
    gap_constraint, rows = (
        GapConstraint(make_labeled_rows(), FairnessSettings(), 4),
        rows[row_slice],
    )
    predicted_ages = rows["look"] + 3 * (rows["gender"] == "male")
    columns = (predicted_ages, rows["age"], np.ones(len(rows)) if weights is None else weights)
    predicted_ages, ages, weights = (torch.tensor(np.array(column)).float() for column in columns)
    for _ in range(3):
        gap_constraint.update_multipliers(
            predicted_ages, ages, torch.tensor(get_group_indices(rows)), weights, 0.5
        )
    return gap_constraint.multipliers


def test_zero_weight_rows_do_not_change_multipliers():
    rows = make_labeled_rows()
    padded_multipliers = compute_multipliers(rows, np.s_[:], weights=rows.index < 150)
    torch.testing.assert_close(padded_multipliers, compute_multipliers(rows, np.s_[:150]))


def test_unknown_group_has_no_multiplier_and_no_logit_offset():
    rows = make_labeled_rows()
    assert not compute_multipliers(rows, np.s_[:], weights=rows.index < 150)[-1].any()
    logits, unknown_indices = torch.zeros(1, 101), torch.tensor([[-1, -1]])
    assert (
        not GapConstraint(rows, FairnessSettings(), 4).adjust_logits(logits, unknown_indices).any()
    )

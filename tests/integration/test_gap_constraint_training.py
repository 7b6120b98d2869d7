"""`GapConstraint` in full trainings, and in a process group."""

import numpy as np
import torch
import torch.distributed as dist

from agefair_ray.data.augmentation.image_loading import load_faces
from agefair_ray.evaluation.age_group_table import AgeGroupTable, compute_gap
from agefair_ray.modeling.readout import decode_age
from tests.helpers.builders import (
    STORED_FACE_SIZE,
)
from tests.unit.modeling.test_gap_constraint import (
    compute_multipliers,
    create_trainer,
    make_labeled_rows,
    write_confounded_faces,
)


def measure_gap_after_training(faces, **fairness):
    trainer, held_out = create_trainer(faces[:1600], fairness), faces[1600:]
    list(trainer.fit(faces[:1600], held_out[:16]))
    pixels = torch.from_numpy(load_faces(held_out.to_records(), STORED_FACE_SIZE, 32))
    with torch.no_grad():
        ages = decode_age(trainer.network.predict_probabilities(pixels), "median").numpy()
    # a constant predictor has no gap, and an MAE of 10
    assert np.abs(ages - held_out["age"]).mean() < 7
    age_group_table = AgeGroupTable.from_labels(held_out["age"].to_numpy(), held_out["gender"])
    return compute_gap(
        age_group_table.ages, age_group_table.sum_by_cell(), age_group_table.sum_by_cell(ages)
    )


def test_priors_and_multipliers_each_halve_the_gap(tmp_path):
    faces = write_confounded_faces(tmp_path, 2400)
    baseline_gap = measure_gap_after_training(faces, prior_weight=0, constraint_rate=0)
    assert baseline_gap > 2
    assert measure_gap_after_training(faces, constraint_rate=0) < baseline_gap / 2
    assert measure_gap_after_training(faces, prior_weight=0) < baseline_gap / 2


def run_worker(rank, directory):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    torch.save(compute_multipliers(make_labeled_rows(), np.s_[rank::2]), directory / f"{rank}.pt")


def test_distributed_multipliers_match_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_worker, (tmp_path,), nprocs=2)
    expected = compute_multipliers(make_labeled_rows(), np.s_[:])
    assert expected[1, 2:6].mean() > 0 > expected[0, 2:6].mean()
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)

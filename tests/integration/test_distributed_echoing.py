"""Data echoing in a process group of two workers, without Ray."""

import torch
import torch.distributed as dist
import torch.multiprocessing

from tests.unit.modeling.test_training import create_trainer, has_equal_weights

SETTINGS = {"backbone": "test_vit", "frozen_share": 0.7, "echo_factor": 3, "epochs": 1}


def train_on_rank(rank, examples, output_directory):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{output_directory}/store", rank=rank, world_size=2)
    trainer = create_trainer(**SETTINGS)
    list(trainer.fit(examples[:37], examples[37:50]))
    torch.save(trainer.best_weights, output_directory / f"{rank}.pt")
    dist.destroy_process_group()


def test_workers_end_with_equal_trained_weights(training_examples, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on_rank, (training_examples, tmp_path), nprocs=2)
    first_weights, second_weights = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert has_equal_weights(first_weights, second_weights)
    assert not has_equal_weights(first_weights, create_trainer(**SETTINGS).network.state_dict())

"""The training loop, for one process or for each member of a torch process group."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from torch import nn

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.data.augmentation.degradation import FaceDegrader
from agefair_ray.data.augmentation.image_loading import iter_row_batches
from agefair_ray.devices import DeviceConfig, should_compile
from agefair_ray.errors import UserError
from agefair_ray.modeling.network import AgeNetwork
from agefair_ray.modeling.readout import decode_age
from agefair_ray.modeling.spec import NetworkSpec
from agefair_ray.modeling.training.data_loader import TrainingBatch, create_data_loader
from agefair_ray.modeling.training.echoing import TrainableLayers, echo_batches
from agefair_ray.modeling.training.gap_constraint import GapConstraint
from agefair_ray.modeling.training.losses import compute_age_loss
from agefair_ray.modeling.training.optimizer import create_lr_scheduler, create_optimizer
from agefair_ray.modeling.training.sampling import (
    build_epoch_table,
    compute_epoch_length,
    select_training_columns,
    shard_for_rank,
)
from agefair_ray.storage import filesystem

_SINGLE_EPOCH_VALIDATION_SIZE = 500


class Trainer:
    """Trains an `AgeNetwork` by epochs, and retains the weights with the lowest validation MAE.

    Args:
        spec: The network's architecture.
        settings: The training hyperparameters.
        seed: Determines the initialization, the order of examples and dropout.
        device_config: The device and precision.
        initial_weights: A state dict for all or part of the network.
        is_classification: Whether `age` holds class indices. The validation metric is then the
            error rate.
        gap_constraint: The fairness constraint to add to the loss.

    Attributes:
        network: The network being trained.
        optimizer: Its optimizer.
        rank: This worker's index in the process group, or 0 without one.
        world_size: The number of workers.
        batch_size: The batch size per worker.
        history: The `epoch`, `loss` and `validation_mae` of each completed epoch.
        best_weights: A CPU copy of the state dict of the epoch with the lowest `validation_mae`.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        settings: TrainingSettings,
        seed: int,
        device_config: DeviceConfig,
        initial_weights: dict[str, torch.Tensor] | None = None,
        *,
        is_classification: bool = False,
        gap_constraint: GapConstraint | None = None,
    ) -> None:
        self.is_classification = is_classification
        self.gap_constraint = gap_constraint.to(device_config.device) if gap_constraint else None
        self.settings, self.seed, self.device_config = settings, seed, device_config
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.world_size = dist.get_world_size() if dist.is_initialized() else 1
        self.batch_size = math.ceil(settings.batch_size / self.world_size)
        torch.manual_seed(seed)
        torch.backends.cudnn.deterministic = True
        self.network = AgeNetwork(spec)
        if initial_weights is not None:
            self.network.load_state_dict(self.network.state_dict() | initial_weights)
        self.network.move_to_device(device_config, training=True)
        self.optimizer = create_optimizer(self.network, settings)
        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, torch.Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        """Return the checkpoint from which training can resume after the last completed epoch."""
        return {
            "weights": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "correction": self.gap_constraint.state_dict() if self.gap_constraint else None,
            "history": self.history,
            "best_weights": self.best_weights,
        }

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        """Restore a checkpoint from `state_dict`, so that `fit` continues with the next epoch."""
        self.network.load_state_dict(checkpoint["weights"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        if self.gap_constraint:
            self.gap_constraint.load_state_dict(checkpoint["correction"])
        self.history, self.best_weights = checkpoint["history"], checkpoint["best_weights"]

    def fit(
        self,
        examples: pd.DataFrame,
        validation: pd.DataFrame,
        *,
        loader_process_count: int = 0,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> Iterator[dict[str, float]]:
        """Train for the remaining epochs.

        Args:
            examples: The training examples of all workers.
            validation: The validation examples of all workers. With one epoch, at most 500 count.
            loader_process_count: The number of data loader processes.
            on_progress: Called for each new batch, with the fraction of all batches loaded so far.

        Yields:
            Each epoch's entry of `history`, when the epoch ends.

        Raises:
            UserError: The loss or the validation error is not finite.
        """
        remaining_epochs = range(len(self.history), self.settings.epochs)
        examples = select_training_columns(examples)
        if self.settings.epochs == 1:  # no epoch is selected, so a sample suffices for the history
            validation = validation[:: math.ceil(len(validation) / _SINGLE_EPOCH_VALIDATION_SIZE)]
        validation = self._select_shard(select_training_columns(validation))
        epoch_length = compute_epoch_length(len(examples), self.settings)
        batches_per_epoch = math.ceil(epoch_length / (self.batch_size * self.world_size))
        steps_per_epoch = batches_per_epoch * self.settings.echo_factor
        scheduler = create_lr_scheduler(
            self.optimizer,
            self.settings,
            steps_per_epoch,
            first_step=remaining_epochs.start * steps_per_epoch,
        )

        def iter_all_batches() -> Iterator[np.recarray]:
            for epoch in remaining_epochs:
                table = build_epoch_table(examples, self.settings, self.seed, epoch)
                yield from iter_row_batches(self._select_shard(table), self.batch_size)
                yield from iter_row_batches(validation, self.batch_size)

        # One loader serves all epochs, so its processes never restart and prefetching never stalls.
        spec = self.network.spec
        degrader = FaceDegrader(
            self.settings.degraded_fraction, self.settings.alignment_jitter, spec.alignment.margin
        )
        data_loader = create_data_loader(
            iter_all_batches(),
            spec.alignment.size,
            spec.input_size,
            degrader,
            process_count=loader_process_count,
            pin_memory=self.device_config.is_gpu,
            is_remote=filesystem.is_remote(examples["shard"].iloc[0]),
        )
        layers = TrainableLayers(self.network, is_echoed=self.settings.echo_factor > 1)
        model = self._prepare_model(layers, len(remaining_epochs) * steps_per_epoch)

        def iter_encoded_batches(epoch: int) -> Iterator[TrainingBatch]:
            batches = map(self._to_device, islice(data_loader, batches_per_epoch))
            encoded_batches = layers.encode_batches(batches, self.device_config.thread_count)
            for batch_count, batch in enumerate(encoded_batches, start=1):
                yield batch
                on_progress((epoch + batch_count / batches_per_epoch) / self.settings.epochs)

        for epoch in remaining_epochs:
            self.network.train()
            torch.manual_seed(hash((self.seed, epoch, self.rank)))
            weighted_sums = torch.zeros(2, device=self.device_config.device)
            batches = echo_batches(iter_encoded_batches(epoch), self.settings.echo_factor)
            for step, batch in enumerate(batches, start=epoch * steps_per_epoch):
                progress_fraction = (step + 1) / (steps_per_epoch * self.settings.epochs)
                weighted_sums += self._train_step(model, batch, progress_fraction)
                scheduler.step()
            mae = self._compute_validation_error(
                islice(data_loader, len(validation) // self.batch_size)
            )
            yield self._end_epoch(self._reduce_weighted_mean(weighted_sums), mae)

    def _prepare_model(self, layers: TrainableLayers, step_count: int) -> nn.Module:
        if self.world_size > 1:
            return nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=True)
        if should_compile(step_count * self.batch_size, on_gpu=self.device_config.is_gpu):
            self.network.compile_for_training()
        return layers

    def _select_shard(self, table: pd.DataFrame) -> pd.DataFrame:
        return shard_for_rank(table, self.batch_size, self.rank, self.world_size)

    def _to_device(self, batch: TrainingBatch) -> TrainingBatch:
        return tuple(tensor.to(self.device_config.device, non_blocking=True) for tensor in batch)

    def _train_step(
        self, model: nn.Module, batch: TrainingBatch, progress_fraction: float
    ) -> torch.Tensor:
        inputs, ages, weights, group_indices = batch
        logits, penalties = model(inputs), torch.zeros_like(ages)
        if self.gap_constraint:
            probabilities = logits.softmax(1)
            penalties = self.gap_constraint.compute_penalty(
                decode_age(probabilities, "expected"), ages, group_indices
            )
            predicted_ages = decode_age(probabilities.detach(), self.settings.readout)
            self.gap_constraint.update_multipliers(
                predicted_ages, ages, group_indices, weights, progress_fraction
            )
            logits = self.gap_constraint.adjust_logits(logits, group_indices)
        losses = weights * compute_age_loss(logits, ages, self.settings)
        (losses + weights * penalties).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([losses.detach().sum(), weights.sum()])

    @torch.no_grad()
    def _compute_validation_error(self, batches: Iterator[TrainingBatch]) -> float:
        self.network.eval()
        if self.world_size > 1:  # every worker must validate with the buffers that rank 0 saves
            for buffer in self.network.buffers():
                dist.broadcast(buffer, 0)
        weighted_sums = torch.zeros(2, device=self.device_config.device)
        for batch in batches:
            faces, ages, weights, _ = self._to_device(batch)
            probabilities = self.network.predict_probabilities(faces)
            errors = (decode_age(probabilities, self.settings.readout) - ages).abs()
            errors = errors.clamp(max=1) if self.is_classification else errors
            weighted_sums += torch.stack([(weights * errors).sum(), weights.sum()])
        return self._reduce_weighted_mean(weighted_sums)

    def _reduce_weighted_mean(self, weighted_sums: torch.Tensor) -> float:
        if self.world_size > 1:
            dist.all_reduce(weighted_sums)
        return float(weighted_sums[0] / weighted_sums[1])

    def _end_epoch(self, loss: float, mae: float) -> dict[str, float]:
        epoch = len(self.history) + 1
        if not math.isfinite(loss + mae):
            raise UserError(f"Training diverged in epoch {epoch}. Lower training.learning_rate.")
        if all(mae < epoch_metrics["validation_mae"] for epoch_metrics in self.history):
            self.best_weights = {
                name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
                for name, tensor in self.network.state_dict().items()
            }
        self.history.append({"epoch": epoch, "loss": loss, "validation_mae": mae})
        return self.history[-1]

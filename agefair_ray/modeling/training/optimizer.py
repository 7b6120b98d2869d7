"""The optimizer, its learning rate schedule, and layer-wise learning rate decay."""

import math
from typing import Any

import torch
from timm.models import group_parameters
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from agefair_ray.config.schema import TrainingSettings
from agefair_ray.modeling.network import AgeNetwork

_WARMUP_FRACTION = 0.25
_STEP_DECAY_EPOCHS = 10
_LR_SCALE_KEY = "share"  # stored in checkpoints


def create_optimizer(network: AgeNetwork, settings: TrainingSettings) -> torch.optim.Optimizer:
    """Create a fused Adam or AdamW optimizer, and freeze the layers that are not trained.

    Args:
        network: The network, on its training device.
        settings: The optimizer, weight decay and per-layer settings.

    Returns:
        The optimizer. `create_lr_scheduler` sets its learning rates.
    """
    optimizer_class = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam}[settings.optimizer]
    return optimizer_class(
        build_parameter_groups(network, settings), weight_decay=settings.weight_decay, fused=True
    )


def create_lr_scheduler(
    optimizer: torch.optim.Optimizer,
    settings: TrainingSettings,
    steps_per_epoch: int,
    first_step: int,
) -> LambdaLR:
    """Create a scheduler that sets each group's rate to its scale times `compute_learning_rate`.

    The schedule depends only on the step index, so checkpoints need no scheduler state.

    Args:
        optimizer: An optimizer from `create_optimizer`, new or restored from a checkpoint.
        settings: The schedule and its peak `learning_rate`.
        steps_per_epoch: The number of optimizer steps in an epoch.
        first_step: The index of the next optimizer step: 0, unless training is resumed.

    Returns:
        The scheduler. Call its `step` after each optimizer step.
    """
    for group in optimizer.param_groups:
        group["initial_lr"] = group[_LR_SCALE_KEY]
    return LambdaLR(
        optimizer,
        lambda step: compute_learning_rate(step, steps_per_epoch, settings),
        last_epoch=first_step - 1,
    )


def compute_learning_rate(step: int, steps_per_epoch: int, settings: TrainingSettings) -> float:
    """Compute the head's learning rate at an optimizer step.

    Args:
        step: The index of the step, counted from the start of training.
        steps_per_epoch: The number of steps in an epoch.
        settings: With the `schedule` `step`, the rate is divided by 10 every 10 epochs. With
            `one_cycle`, a linear warm-up precedes cosine annealing.

    Returns:
        The learning rate, at most `settings.learning_rate`.

    Example:
        >>> settings = TrainingSettings(schedule="one_cycle", learning_rate=1, epochs=4)
        >>> [compute_learning_rate(step, 10, settings) for step in (0, 9, 40)]
        [0.1, 1.0, 0.0]
    """
    if settings.schedule == "step":
        return settings.learning_rate / 10 ** (step // steps_per_epoch // _STEP_DECAY_EPOCHS)
    total_step_count = steps_per_epoch * settings.epochs
    warmup_factor = (step + 1) / (_WARMUP_FRACTION * total_step_count)
    annealing_progress = max(0.0, step / total_step_count - _WARMUP_FRACTION) / (
        1 - _WARMUP_FRACTION
    )
    return settings.learning_rate * min(
        warmup_factor, (1 + math.cos(math.pi * annealing_progress)) / 2
    )


def group_parameters_by_layer(backbone: Any) -> list[list[nn.Parameter]]:
    """Group a backbone's parameters by timm's `group_matcher`.

    Args:
        backbone: The backbone. AlexNet has no `group_matcher`, and counts as one layer.

    Returns:
        The parameters of each layer, from the input to the output.
    """
    if not hasattr(backbone, "group_matcher"):
        return [list(backbone.parameters())]
    return list(group_parameters(backbone, backbone.group_matcher(), return_values=True).values())


def build_parameter_groups(network: AgeNetwork, settings: TrainingSettings) -> list[dict[str, Any]]:
    """Freeze the first layers, and group the other parameters by learning rate scale.

    In a pretrained backbone, the layers near the input need the smallest updates.

    `timm.optim.param_groups_layer_decay` is not equivalent. It freezes by a minimum scale, which
    cannot express `frozen_share` if `layer_decay` is 1, and it does not treat AlexNet as one
    layer. It also returns one group per layer, which the optimizer state of existing checkpoints
    does not match.

    Args:
        network: The network, whose frozen parameters get `requires_grad=False`.
        settings: Provides `frozen_share`, `backbone_rate` and `layer_decay`.

    Returns:
        One optimizer group per distinct scale, starting with the head's scale of 1.
    """
    layers = group_parameters_by_layer(network.backbone)
    frozen_layer_count = round(settings.frozen_share * len(layers))
    for layer in layers[:frozen_layer_count]:
        for parameter in layer:
            parameter.requires_grad_(False)
    parameters_by_scale = {1.0: list(network.head.parameters())}
    for depth, layer in enumerate(reversed(layers[frozen_layer_count:])):
        lr_scale = settings.backbone_rate * settings.layer_decay**depth
        parameters_by_scale.setdefault(lr_scale, []).extend(layer)
    return [
        {"params": parameters, _LR_SCALE_KEY: lr_scale}
        for lr_scale, parameters in parameters_by_scale.items()
    ]

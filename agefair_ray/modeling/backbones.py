"""Create backbones by name: any timm model, or torchvision's AlexNet, which timm lacks."""

import difflib
import functools
from typing import Any

import timm
import torchvision
from torch import nn

from agefair_ray.errors import UserError
from agefair_ray.modeling.optimizations import skip_unused_tokens

ALEXNET_NAME = "alexnet"
_ALEXNET_MIN_INPUT_SIZE = 63


def create_backbone(backbone_name: str, input_size: int, **options: Any) -> nn.Module:
    """Create a backbone without its classifier, so that it outputs its penultimate layer.

    Args:
        backbone_name: A timm model name, or `alexnet`.
        input_size: The width and height of the input, in pixels.
        **options: Arguments of `timm.create_model`. AlexNet uses only `pretrained`.

    Returns:
        A module that maps normalized images to embeddings.
    """
    if backbone_name == ALEXNET_NAME:
        network = torchvision.models.alexnet(
            weights="DEFAULT" if options.get("pretrained") else None
        )
        network.num_features = network.classifier[-1].in_features
        network.classifier[-1] = nn.Identity()
        return network
    config = timm.models.get_pretrained_cfg(backbone_name)
    if config is not None and config.fixed_input_size:
        options["img_size"] = input_size
    backbone = timm.create_model(backbone_name, num_classes=0, **options)
    skip_unused_tokens(backbone)
    return backbone


def get_embedding_dimension(backbone: Any) -> int:
    """Return the length of the embeddings of `backbone`."""
    return int(getattr(backbone, "head_hidden_size", None) or backbone.num_features)


def check_input_size(backbone_name: str, input_size: int) -> None:
    """Check that a backbone supports an input size.

    Args:
        backbone_name: A timm model name, or `alexnet`.
        input_size: The width and height of the input, in pixels.

    Raises:
        UserError: `input_size` is below the backbone's minimum.
    """
    if backbone_name == ALEXNET_NAME and input_size < _ALEXNET_MIN_INPUT_SIZE:
        raise UserError(
            f"AlexNet needs a training.input_size of {_ALEXNET_MIN_INPUT_SIZE} or more."
        )


@functools.cache
def get_pretrained_config(backbone_name: str) -> Any:
    """Return timm's record of a backbone's normalization, license and weights repository.

    Args:
        backbone_name: A timm model name, or `alexnet`.

    Returns:
        A `timm.models.PretrainedCfg`, with default values if timm has none for the backbone.

    Raises:
        UserError: `backbone_name` is unknown.
    """
    known_names = {ALEXNET_NAME, *timm.list_models(), *timm.list_models(include_tags=True)}
    if backbone_name not in known_names:
        close_matches = difflib.get_close_matches(backbone_name, known_names, n=1)
        hint = f"Did you mean {close_matches[0]}?" if close_matches else "See timm.list_models()."
        raise UserError(f"Setting training.backbone: timm has no model {backbone_name!r}. {hint}")
    return timm.models.get_pretrained_cfg(backbone_name) or timm.models.PretrainedCfg()

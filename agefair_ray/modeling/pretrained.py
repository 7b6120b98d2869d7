"""Look up and download a backbone's pretrained weights and their metadata."""

import logging

import huggingface_hub
import safetensors.torch

from agefair_ray.config.schema import Config, TrainingSettings
from agefair_ray.errors import UserError
from agefair_ray.modeling.backbones import (
    ALEXNET_NAME,
    check_input_size,
    create_backbone,
    get_pretrained_config,
)
from agefair_ray.modeling.spec import BackboneMetadata, NetworkSpec

logger = logging.getLogger(__name__)

# By default timm downloads these as pickles, which a rerun cannot find in the cache without a
# request to the Hub.
_FILE_NAME_OVERRIDES = {
    f"timm/vit_{variant}_clip_224.openai": "open_clip_model.safetensors"
    for variant in ("base_patch16", "base_patch32", "large_patch14")
}


def read_backbone_metadata(settings: TrainingSettings) -> BackboneMetadata:
    """Read a backbone's normalization and license from timm, without network access.

    Args:
        settings: Provides `backbone` and `input_size`.

    Returns:
        The backbone's metadata.

    Raises:
        UserError: The backbone is unknown, or does not support the input size.
    """
    pretrained_config = get_pretrained_config(settings.backbone)
    check_input_size(settings.backbone, settings.input_size)
    return BackboneMetadata(
        mean=pretrained_config.mean,
        std=pretrained_config.std,
        licence=pretrained_config.license or "not stated",
    )


def create_network_spec(config: Config) -> NetworkSpec:
    """Create the specification of the network that a config trains.

    Args:
        config: Provides the `training` and `faces` settings.

    Returns:
        The specification, with the backbone's own normalization.

    Raises:
        UserError: The backbone is unknown, or does not support the input size.
    """
    return read_backbone_metadata(config.training).build_network_spec(config)


def fetch_pretrained_weights(settings: TrainingSettings) -> bytes:
    """Load a backbone's pretrained weights from the cache, or else download them.

    Args:
        settings: Provides `backbone` and `input_size`.

    Returns:
        The weights as safetensors, with the key prefix `backbone.`.

    Raises:
        UserError: The weights are not cached and cannot be downloaded.
    """
    pretrained_config = get_pretrained_config(settings.backbone)
    repository = pretrained_config.hf_hub_id
    file_name = _FILE_NAME_OVERRIDES.get(repository, pretrained_config.hf_hub_filename)
    cached_path = None
    if repository:
        cached_path = huggingface_hub.try_to_load_from_cache(
            repository, file_name or "model.safetensors"
        )
    host = "download.pytorch.org" if settings.backbone == ALEXNET_NAME else "huggingface.co"
    if isinstance(cached_path, str):
        config_overlay = {"file": cached_path}
    else:
        config_overlay = {"hf_hub_filename": file_name}
        logger.info("Downloading the weights of %s from %s, once.", settings.backbone, host)
    try:
        backbone = create_backbone(
            settings.backbone,
            settings.input_size,
            pretrained=True,
            pretrained_cfg_overlay=config_overlay,
        )
    except Exception as error:  # huggingface_hub, timm and the HTTP client raise unrelated types
        raise UserError(
            f"The weights of {settings.backbone} could not be loaded ({type(error).__name__}). "
            f"Run once with access to {host}, copy its cache to HF_HOME (for AlexNet, "
            "TORCH_HOME), or start from random weights with training.pretrained=false."
        ) from error
    state_dict = backbone.state_dict(prefix="backbone.")
    return safetensors.torch.save(
        {name: tensor.contiguous() for name, tensor in state_dict.items()}
    )

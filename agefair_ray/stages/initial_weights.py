"""Stage: fetch the backbone's metadata and the weights that training starts from.

Only the driver downloads. timm takes seconds to import, so a rerun reads both from the cache.
"""

from dataclasses import dataclass, field

from agefair_ray.config.schema import Config
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.modeling.spec import WEIGHTS_FILE_NAME, BackboneMetadata
from agefair_ray.storage import filesystem
from agefair_ray.storage.stage_cache import StageCache, StageOutput

_LABEL = "Fetching the initial weights"
_METADATA_FILE_NAME = "backbone.json"


@dataclass(frozen=True)
class InitialWeights:
    """The weights that training starts from.

    Attributes:
        output: The stage output that holds them, or `None` for random initialization.
        training_face_ids: The faces whose ages these weights were trained on.
        source_names: The datasets of those faces.
    """

    output: StageOutput | None = None
    training_face_ids: list[str] = field(default_factory=list)
    source_names: list[str] = field(default_factory=list)


def fetch_backbone_metadata(config: Config, cache_directory: str) -> BackboneMetadata:
    """Return the published normalization and license of the backbone.

    Args:
        config: Supplies `training.backbone` and `training.input_size`.
        cache_directory: The directory of the stage cache.

    Raises:
        UserError: If the backbone is unknown, or does not accept the input size.
    """
    settings = config.training

    def build_output(output: StageOutput) -> None:
        from agefair_ray.modeling.pretrained import read_backbone_metadata

        metadata = read_backbone_metadata(settings)
        filesystem.write_json(output.get_path(_METADATA_FILE_NAME), metadata.model_dump())

    cache = StageCache(cache_directory, is_quiet=True)
    cache_inputs = [settings.backbone, settings.input_size]
    output = cache.run_stage(
        "backbone", "Reading the backbone's metadata", cache_inputs, build_output
    )
    return BackboneMetadata(**filesystem.read_json(output.get_path(_METADATA_FILE_NAME)))


def fetch_initial_weights(config: Config, cache: StageCache) -> InitialWeights:
    """Copy the weights of `training.start_from`, or else the pretrained ones, into the cache.

    Args:
        config: Supplies the `training` settings.
        cache: The stage cache, which every worker can read.

    Returns:
        The weights, with the faces and sources that they were trained on.

    Raises:
        UserError: If the weights cannot be downloaded, or belong to a different network.
    """
    if config.initial_model_path:
        return _copy_saved_weights(
            config, SavedModel.from_directory(config.initial_model_path), cache
        )
    settings = config.training
    if not settings.pretrained:
        return InitialWeights()

    def build_output(output: StageOutput) -> None:
        from agefair_ray.modeling.pretrained import fetch_pretrained_weights

        weights = fetch_pretrained_weights(settings)
        filesystem.write_bytes(output.get_path(WEIGHTS_FILE_NAME), weights)

    cache_inputs = [settings.backbone, settings.input_size]
    return InitialWeights(cache.run_stage("start", _LABEL, cache_inputs, build_output))


def _copy_saved_weights(config: Config, model: SavedModel, cache: StageCache) -> InitialWeights:
    _check_same_network(model, config)

    def build_output(output: StageOutput) -> None:
        filesystem.write_bytes(output.get_path(WEIGHTS_FILE_NAME), model.weights.safetensors_bytes)

    cache_inputs = [model.description.checksums[WEIGHTS_FILE_NAME]]
    output = cache.run_stage("start", _LABEL, cache_inputs, build_output)
    return InitialWeights(output, model.training_face_ids, model.description.sources)


def _check_same_network(model: SavedModel, config: Config) -> None:
    from agefair_ray.modeling.backbones import get_pretrained_config

    network, settings = model.description.network, config.training
    is_resized = network.input_size != settings.input_size
    if network.backbone != settings.backbone or (
        is_resized and get_pretrained_config(settings.backbone).fixed_input_size
    ):
        raise UserError(
            f"Setting training.start_from: {config.initial_model_path} is another network. Set "
            f"training.backbone={network.backbone} and training.input_size={network.input_size}."
        )

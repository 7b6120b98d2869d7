"""Resolve the unset settings that depend on the images or on the initial model."""

import pandas as pd

from agefair_ray.config.presets import get_margin_origin
from agefair_ray.config.schema import Config
from agefair_ray.data.faces.detection import FaceDetector
from agefair_ray.data.faces.margin import CONTEXT_MARGIN, measure_context_fraction
from agefair_ray.data.manifest import select_rows_with_exact_age
from agefair_ray.modeling.inference.saved_model import read_model_description

_SAMPLE_SIZE_PER_SOURCE = 24
_MIN_CONTEXT_FRACTION = 0.1


def resolve_margin(
    config: Config, manifest: pd.DataFrame, detector_weights: bytes | None
) -> Config:
    """Set `faces.margin` if `config` leaves it unset.

    A margin lowers the error on photos. A network that was trained on tight crops only would see
    hair and background for the first time in prediction, so such data gets no margin.

    Args:
        config: Settings as the user gave them.
        manifest: The scanned rows. Those that can only be tested on are ignored.
        detector_weights: The face detector, or `None` if every source is aligned.

    Returns:
        `config` with the margins of `training.start_from`, or else with `CONTEXT_MARGIN` for a
        pretrained transformer if a tenth of the images have room for it. Aligned images are then
        taken as tight crops.
    """
    if get_margin_origin(config) is None:
        return config
    if config.initial_model_path:
        alignment = read_model_description(config.initial_model_path).network.alignment
        margins = alignment.model_dump(exclude={"size"})
    elif detector_weights and _has_context(manifest, FaceDetector(detector_weights)):
        margins = {"margin": CONTEXT_MARGIN, "aligned_margin": 0.0}
    else:
        return config
    explicit_values = config.faces.model_dump(exclude_unset=True)
    faces = config.faces.model_validate(margins | explicit_values)
    return config.model_copy(update={"faces": faces})


def resolve_input_size(config: Config) -> Config:
    """Return `config` with the input size of `training.start_from`, unless it sets one."""
    if not config.initial_model_path or "input_size" in config.training.model_fields_set:
        return config
    network = read_model_description(config.initial_model_path).network
    if network.backbone != config.training.backbone:  # `fetch_initial_weights` reports this
        return config
    training = config.training.model_copy(update={"input_size": network.input_size})
    return config.model_copy(update={"training": training})


def _has_context(manifest: pd.DataFrame, detector: FaceDetector) -> bool:
    rows = manifest.query("not outside") if "outside" in manifest else manifest
    rows = select_rows_with_exact_age(rows)
    image_count = 0.0
    for _, paths in rows[~rows["aligned"]].groupby("source")["path"]:
        sample = paths.sort_values().iloc[:: max(1, len(paths) // _SAMPLE_SIZE_PER_SOURCE)]
        image_count += len(paths) * measure_context_fraction(sample.tolist(), detector)
    return image_count > _MIN_CONTEXT_FRACTION * len(rows)

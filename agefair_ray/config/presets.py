"""Defaults that depend on the backbone and the device. An explicit setting always overrides them.

The defaults in `schema.TrainingSettings` are those of a pretrained transformer on a CPU. `PRESETS`
holds what differs in the other three cases.
"""

import re
from typing import Any

from agefair_ray.config.schema import Config, FairnessSettings, TrainingSettings
from agefair_ray.errors import UserError

# `None` keeps the schema's default. "Other" is a CNN, or any backbone with random initial weights.
# fmt: off
_PRESET_NAMES =          ("transformer_gpu", "other_cpu",                     "other_gpu")
_PRESET_TABLE = {
    "backbone":          (None,              "mobilenetv3_large_100.ra_in1k", "resnet50.a1_in1k"),
    "input_size":        (224,               112,                             224),
    "epochs":            (None,              4,                               10),
    "min_epoch_images":  (None,              0,                               0),
    "batch_size":        (None,              64,                              128),
    "learning_rate":     (None,              1.5e-3,                          None),
    "backbone_rate":     (None,              1.0,                             1.0),
    "layer_decay":       (None,              1.0,                             1.0),
    "frozen_share":      (None,              0.0,                             0.0),
    "echo_factor":       (None,              1,                               1),
    "weight_decay":      (None,              0.2,                             0.2),
    "degraded_fraction": (None,              0.0,                             0.0),
    "alignment_jitter":  (None,              0.0,                             0.0),
    "source_weights":    (None,              {},                              {}),
    "teen_weight":       (None,              1.0,                             1.0),
    "mirror_averaging":  (True,              True,                            True),
}
# fmt: on
PRESETS: dict[str, dict[str, Any]] = {
    preset_name: {key: row[column] for key, row in _PRESET_TABLE.items() if row[column] is not None}
    for column, preset_name in enumerate(_PRESET_NAMES)
}
"""The `training` settings that differ from the schema's defaults, by preset name."""

_SETTINGS_BY_CORRECTION = {
    "head": {"holdout", "gap_weight", "overshoot"},
    "training": {"prior_weight", "constraint_rate"},
}


def apply_preset(config: Config, *, on_gpu: bool) -> Config:
    """Resolve the `training` and `fairness` settings that `config` leaves unset.

    Args:
        config: Settings as the user gave them.
        on_gpu: Whether training runs on a GPU.

    Returns:
        A copy of `config` with the values that a run uses.

    Raises:
        UserError: If settings contradict each other.

    Example:
        >>> config = apply_preset(Config(training={"backbone": "resnet18"}), on_gpu=False)
        >>> config.training.epochs, config.fairness.correction
        (4, 'head')
    """
    training = _resolve_training_settings(config.training, on_gpu)
    fairness = _resolve_fairness_settings(config.fairness)
    return config.model_copy(update={"training": training, "fairness": fairness})


def resolve_for_all_devices(config: Config) -> list[Config]:
    """Resolve `config` for each device, to compare configs before the hardware is known.

    Args:
        config: Settings as the user gave them.

    Returns:
        The results of `apply_preset` for a CPU and for a GPU, in that order.

    Raises:
        UserError: If settings contradict each other.

    Example:
        >>> [config.training.input_size for config in resolve_for_all_devices(Config())]
        [160, 224]
    """
    return [apply_preset(config, on_gpu=on_gpu) for on_gpu in (False, True)]


def get_margin_origin(config: Config) -> str | None:
    """Return what determines an unset `faces.margin`, which needs more than the config to resolve.

    Returns:
        The path of the initial model, or `"images"` for a pretrained transformer. None if the
        value in `config` is final.

    Example:
        >>> get_margin_origin(Config()), get_margin_origin(Config(faces={"margin": 0}))
        ('images', None)
    """
    if "margin" in config.faces.model_fields_set:
        return None
    if config.initial_model_path:
        return config.initial_model_path
    return "images" if _is_pretrained_transformer(config.training) else None


def _is_pretrained_transformer(settings: TrainingSettings) -> bool:
    has_initial_weights = bool(settings.pretrained or settings.start_from)
    return settings.backbone.startswith("vit_") and has_initial_weights


def _select_preset(settings: TrainingSettings, on_gpu: bool) -> dict[str, Any]:
    if _is_pretrained_transformer(settings):
        return PRESETS["transformer_gpu"] if on_gpu else {}
    return PRESETS["other_gpu" if on_gpu else "other_cpu"]


def _resolve_training_settings(settings: TrainingSettings, on_gpu: bool) -> TrainingSettings:
    explicit_values = settings.model_dump(exclude_unset=True)
    if "epochs" in explicit_values:  # An explicit epoch count fixes the length of training.
        explicit_values.setdefault("min_epoch_images", 0)
    if "frozen_share" in explicit_values:  # Echoing is cheap only if few layers are trained.
        explicit_values.setdefault("echo_factor", 1)
    # Every field of the result counts as set, so applying a second preset changes nothing.
    training = TrainingSettings.model_validate(
        settings.model_dump() | _select_preset(settings, on_gpu) | explicit_values
    )
    if training.frozen_share and not (training.pretrained or training.start_from):
        raise UserError(
            "training.frozen_share would freeze random weights. Set it to 0, and "
            "training.backbone_rate and training.layer_decay to 1."
        )
    patch_match = re.search(r"_patch(\d+)_", training.backbone)
    patch_size = int(patch_match[1]) if patch_match else 1
    rounded_size = patch_size * round(training.input_size / patch_size)
    if rounded_size != training.input_size and "input_size" in explicit_values:
        raise UserError(
            f"{training.backbone} reads patches of {patch_size} px, and would miss the edge of a "
            f"face of {training.input_size}. Set training.input_size={rounded_size}."
        )
    return training.model_copy(update={"input_size": rounded_size})


def _resolve_fairness_settings(settings: FairnessSettings) -> FairnessSettings:
    correction = _select_correction(settings)
    non_default_values = settings.model_dump(exclude_defaults=True, exclude={"correction"})
    unused_settings = sorted(non_default_values.keys() - _SETTINGS_BY_CORRECTION[correction])
    if unused_settings:
        raise UserError(
            f"fairness.{unused_settings[0]} has no effect with fairness.correction={correction}. "
            "Change one of them."
        )
    return settings.model_copy(update={"correction": correction})


def _select_correction(settings: FairnessSettings) -> str:
    if "correction" in settings.model_fields_set:
        return settings.correction
    for correction, setting_names in _SETTINGS_BY_CORRECTION.items():
        if setting_names & settings.model_fields_set:
            return correction
    return settings.correction

"""Resolve the paths in a config, and reject settings that a command or its models would ignore."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from agefair_ray.config.loader import flatten_settings
from agefair_ray.config.presets import resolve_for_all_devices
from agefair_ray.config.schema import MODELS_BY_SECTION, Config, DataSource
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem


def resolve_config_paths[AnyConfig: Config](config: AnyConfig) -> AnyConfig:
    """Make every path in `config` absolute, and fill in the default output directory.

    Args:
        config: Settings with paths relative to the working directory.

    Returns:
        A copy of `config` with absolute paths or URIs.

    Raises:
        UserError: If `data` is empty, or `cache` is not a persistent location.
    """
    if not config.data:
        raise UserError("There is no data. Give --data PATH, or `data` in a config.")
    sources = [resolve_source_paths(source, config) for source in config.data]
    start_from = config.training.start_from
    changes = {
        "data": sources,
        "out": filesystem.resolve_uri(config.out or f"runs/{PurePosixPath(sources[0].path).stem}"),
        "training": config.training.model_copy(
            update={"start_from": filesystem.resolve_uri(start_from)} if start_from else {}
        ),
    }
    if config.test_data:  # an updated field counts as set, which other commands reject
        changes["test_data"] = [resolve_source_paths(source, config) for source in config.test_data]
    if config.cache:
        changes["cache"] = filesystem.resolve_uri(config.cache)
        filesystem.check_persistent_path(str(changes["cache"]))
    return config.model_copy(update=changes)


def resolve_source_paths(source: DataSource, config: Config) -> DataSource:
    """Make the paths of one data source absolute.

    Args:
        source: The data source.
        config: Settings whose `aligned` flag applies to every source.

    Returns:
        A copy of `source` with absolute paths, and `aligned` set if `config.aligned` is.
    """
    changes = {
        "path": filesystem.resolve_uri(source.path),
        "annotations": source.annotations,
        "aligned": source.aligned or config.aligned,
    }
    if source.annotations:
        changes["annotations"] = filesystem.resolve_uri(source.annotations)
    return source.model_copy(update=changes)


def check_settings_used_by_models(models: Collection[str], keys: Iterable[str]) -> None:
    """Reject a setting, such as `curation.strategy`, that affects none of `models`.

    Args:
        models: Names of the models to train.
        keys: Section names, dotted keys or `KEY=VALUE` overrides.

    Raises:
        UserError: If a key belongs to a section that only other models use.

    Example:
        >>> check_settings_used_by_models(["curated"], ["curation.strategy", "seed=1"])
    """
    for key in keys:
        affected_models = MODELS_BY_SECTION.get(key.partition(".")[0].partition("=")[0].strip())
        if affected_models and set(affected_models).isdisjoint(models):
            raise UserError(
                f"{key} applies only to the model {' or '.join(affected_models)}, which would "
                f"not be trained. Add models={affected_models[0]}, or a list that holds it."
            )


def check_model_settings(config: Config) -> None:
    """Reject contradictory settings, and sections that the default models would ignore.

    If `models` is set explicitly, unused sections are allowed: one file may serve several runs.

    Args:
        config: Settings as the user gave them.

    Raises:
        UserError: If settings contradict each other, or a changed section has no effect.
    """
    resolve_for_all_devices(config)  # Raises for contradictory settings.
    if "models" not in config.model_fields_set:
        changed_sections = [
            name for name in MODELS_BY_SECTION if getattr(config, name) != getattr(Config(), name)
        ]
        check_settings_used_by_models(config.models, changed_sections)


_DATA_SETTINGS = ("format_version", "data", "groups", "vocabulary")
_SETTINGS_BY_COMMAND = {
    "scan": _DATA_SETTINGS,
    "audit": ("format_version", "groups", "vocabulary", "evaluation"),
    "augment": (
        *_DATA_SETTINGS,
        "aligned",
        "out",
        "cache",
        "seed",
        "augmentation",
        "curation.groups",
        "faces.detector",
        "faces.second_face_size",
        "resources",
    ),
    "adapt": (
        *_DATA_SETTINGS,
        "test_data",
        "aligned",
        "out",
        "seed",
        "evaluation",
        "faces.detector",
        "faces.second_face_size",
        "fairness.gap_weight",
        "fairness.overshoot",
        "split.test",
        "split.seed",
        "split.fold",
        "split.keep_published",
        "split.copy_similarity",
        "split.max_copy_age_spread_years",
        "resources.cpus",
        "resources.gpus",
        "resources.precision",
    ),
}


def check_settings_used_by_command(
    command: str, config: Config, model_settings: Mapping[str, Any] | None = None
) -> None:
    """Reject an explicit setting in `config` that `command` does not use.

    Args:
        command: `scan`, `audit`, `augment` or `adapt`.
        config: Settings as the user gave them.
        model_settings: The values that a saved model fixes, by dotted key. Repeating one of them
            is allowed.

    Raises:
        UserError: If a setting has no effect, or differs from `model_settings`.

    Example:
        >>> check_settings_used_by_command("audit", Config(evaluation={"resamples": 100}))
    """
    used_keys: Collection[str] = _SETTINGS_BY_COMMAND[command]
    for key, value in flatten_settings(config.model_dump(exclude_unset=True)).items():
        if model_settings and key in model_settings:
            if value != model_settings[key]:
                raise UserError(
                    f"Setting {key}={value} cannot apply: the model was trained with "
                    f"{key}={model_settings[key]}. Remove the setting, or train a model with it."
                )
        elif key not in used_keys and key.partition(".")[0] not in used_keys:
            key_list = ", ".join(name for name in used_keys if name != "format_version")
            raise UserError(f"Setting {key} has no effect on `{command}`, which uses: {key_list}.")

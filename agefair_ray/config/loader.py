"""Load settings from a YAML file and KEY=VALUE overrides, and serialize them to YAML."""

import copy
import difflib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast, get_args

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from agefair_ray.config.schema import Config, DataSource, Settings, ensure_list
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.input_limits import (
    MAX_CONFIG_BYTES,
    MAX_CONFIG_DEPTH,
    check_limit,
    check_yaml_limits,
)
from agefair_ray.storage.tables import read_text

_SECTION_NAMES = {
    name for name, field in Config.model_fields.items() if isinstance(field.default, Settings)
}
_SOURCE_LIST_KEYS = ("data", "test_data")
# OmegaConf parses nested `${...}` in a string recursively.
_YAML_ERRORS = (OmegaConfBaseException, yaml.YAMLError, RecursionError)


def load_config(
    file: filesystem.PathOrUri | None = None,
    overrides: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
) -> Config:
    """Read and validate the settings of a run.

    Args:
        file: A YAML config file, or `None` for the defaults.
        overrides: `KEY=VALUE` strings, which take precedence over `values`.
        values: Top-level settings, which take precedence over `file`.

    Returns:
        The validated settings. Presets are not yet applied.

    Raises:
        UserError: If the file cannot be read, or a setting is unknown or invalid.

    Example:
        >>> load_config(overrides=["training.epochs=8"]).training.epochs
        8
    """
    return parse_settings(Config, read_settings(file, overrides, values))


def read_settings(
    file: filesystem.PathOrUri | None,
    overrides: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Merge a config file, `values` and `overrides`, without validating the result.

    Args:
        file: A YAML config file, whose `extends` chain is followed, or `None`.
        overrides: `KEY=VALUE` strings, which take precedence over `values`.
        values: Top-level settings, which take precedence over `file`.

    Returns:
        The settings as nested dicts and lists.

    Raises:
        UserError: If the file cannot be read, or an override is malformed.

    Example:
        >>> read_settings(None, ["data.0.name=utk"], {"data": "UTKFace"})
        {'data': [{'path': 'UTKFace', 'name': 'utk'}]}
    """
    raw_settings = {} if file is None else _read_with_bases(filesystem.resolve_uri(file))
    raw_settings.update(values or {})
    # Expand bare paths, so that an override such as `data.0.name=...` applies.
    for source_key in _SOURCE_LIST_KEYS:
        if isinstance(sources := raw_settings.get(source_key), str | list):
            raw_settings[source_key] = [
                {"path": source} if isinstance(source, str) else source
                for source in ensure_list(sources)
            ]
    settings = OmegaConf.create(raw_settings)
    for override in overrides:
        if "=" not in override:
            raise UserError(f"Write {override!r} as KEY=VALUE, such as training.epochs=8.")
        key, _, value = override.partition("=")
        _check_key_depth(key)
        try:
            check_yaml_limits(f"The override of {key[:80]}", value)
            settings.merge_with_dotlist([override])
        except (*_YAML_ERRORS, ValueError, TypeError) as error:
            hint = ""
            if (section_name := override.partition(".")[0]) in _SOURCE_LIST_KEYS:
                hint = f" Add the source's index, as in {section_name}.0.name=..."
            raise UserError(f"Cannot apply {override[:200]!r}: {error}{hint}") from error
    return cast(dict[str, Any], OmegaConf.to_container(settings))


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each section with its settings under dotted keys.

    Args:
        settings: Nested settings. Mappings that are values, such as `vocabulary`, stay intact.

    Returns:
        The values by dotted key.

    Example:
        >>> flatten_settings({"seed": 1, "training": {"epochs": 8}})
        {'seed': 1, 'training.epochs': 8}
    """
    flat_settings: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and (key in _SECTION_NAMES or key == "sweep"):
            flat_settings |= {f"{key}.{name}": value[name] for name in value}
        else:
            flat_settings[key] = value
    return flat_settings


def apply_overrides(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the value of each setting that `changes` names, without merging mappings.

    `OmegaConf.update` is not equivalent: it parses `${...}` in values, and it replaces a scalar
    parent, as in `seed.x`, where this function reports the key.

    Args:
        settings: Nested settings, which are not modified.
        changes: New values, nested or by dotted key.

    Returns:
        An updated deep copy of `settings`.

    Raises:
        UserError: If a key is too deep, or passes through a scalar or an invalid list index.

    Example:
        >>> apply_overrides({"training": {"epochs": 8}}, {"training.batch_size": 16})
        {'training': {'epochs': 8, 'batch_size': 16}}
    """
    result = copy.deepcopy(dict(settings))
    for key, value in flatten_settings(changes).items():
        _check_key_depth(str(key))
        *parent_keys, leaf_key = str(key).split(".")
        node: Any = result
        try:
            for parent_key in parent_keys:
                if isinstance(node, list):
                    node = node[int(parent_key)]
                else:
                    node = node.setdefault(parent_key, {})
            node[leaf_key] = copy.deepcopy(value)
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise UserError(f"There is no setting {key}. See docs/settings.md.") from error
    return result


def parse_settings[Section: Settings](section: type[Section], values: object) -> Section:
    """Validate `values` against a settings class.

    Args:
        section: The settings class.
        values: The raw values, usually a dict.

    Returns:
        An instance of `section`.

    Raises:
        UserError: With one line for each invalid or unknown setting.

    Example:
        >>> parse_settings(Config, {"seed": "3"}).seed
        3
    """
    try:
        return section.model_validate(values)
    except ValidationError as error:
        messages = (_format_validation_error(details, section) for details in error.errors())
        raise UserError("\n".join(dict.fromkeys(messages))) from error


def serialize_config(config: Config, *, include_defaults: bool = True) -> str:
    """Serialize `config` to YAML that `load_config` can read.

    Args:
        config: The settings.
        include_defaults: Whether to include the settings that were not set explicitly.

    Returns:
        The YAML text, starting with `format_version`.

    Example:
        >>> print(serialize_config(Config(seed=3), include_defaults=False), end="")
        format_version: 1
        seed: 3
    """
    values = config.model_dump(mode="json", exclude_unset=not include_defaults)
    versioned_values = {"format_version": config.format_version} | values
    return str(yaml.safe_dump(versioned_values, sort_keys=False, allow_unicode=True))


def iter_setting_names(section: type[Settings] = Config, prefix: str = "") -> Iterator[str]:
    """Iterate over the dotted keys of a settings class and its sections, except those of sources.

    Args:
        section: The settings class.
        prefix: Prepended to each key.

    Yields:
        Each key. A section's key precedes those of its settings.

    Example:
        >>> list(iter_setting_names(DataSource, "data."))[:2]
        ['data.path', 'data.name']
    """
    for name, field in section.model_fields.items():
        yield prefix + name
        for field_type in (field.annotation, *get_args(field.annotation)):
            if (
                isinstance(field_type, type)
                and issubclass(field_type, Settings)
                and field_type is not DataSource
            ):
                yield from iter_setting_names(field_type, f"{prefix}{name}.")


def _check_key_depth(key: str) -> None:
    depth = 1 + key.count(".") + key.count("[")
    check_limit(f"The setting {key[:80]}", depth, MAX_CONFIG_DEPTH, "levels of nesting")


def _read_with_bases(file: str, extending_files: Sequence[str] = ()) -> dict[str, Any]:
    """Read `file` on top of its `extends` chain. `extending_files` detects cycles."""
    if file in extending_files:
        raise UserError(f"{file} extends itself. Remove one `extends`.")
    check_limit(file, len(extending_files), MAX_CONFIG_DEPTH, "levels of `extends`")
    settings = _read_yaml(file)
    if not (base_file := str(settings.pop("extends", None) or "")):
        return apply_overrides({}, settings)
    if not filesystem.is_remote(base_file):
        base_file = os.path.join(os.path.dirname(file), os.path.expanduser(base_file))
    return apply_overrides(
        _read_with_bases(filesystem.resolve_uri(base_file), [*extending_files, file]), settings
    )


def _read_yaml(file: str) -> dict[str, Any]:
    if filesystem.is_directory(file):
        raise UserError(f"{file} is a directory, not a config file. Give a dataset with --data.")
    try:
        text = read_text(file, MAX_CONFIG_BYTES)
        check_yaml_limits(file, text)
        # OmegaConf would parse a document that is one string as YAML again, without the limits.
        is_mapping = isinstance(yaml.compose(text, yaml.CSafeLoader), yaml.MappingNode)
        settings = OmegaConf.load(io.StringIO(text)) if is_mapping else None
    except (*_YAML_ERRORS, OSError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(settings, DictConfig) or not settings:
        raise UserError(f"{file} must hold `name: value` settings.")
    return cast(dict[str, Any], OmegaConf.to_container(settings))


def _format_validation_error(details: Mapping[str, Any], section: type[Settings]) -> str:
    """Format one pydantic error, with a suggestion if the key is unknown."""
    # For a union of types, pydantic also names each one that it tried.
    key = ".".join(part for part in details["loc"] if isinstance(part, str) and "[" not in part)
    if details["type"] != "extra_forbidden":
        input_suffix = "" if isinstance(details["input"], dict) else f" (got {details['input']!r})"
        return f"Setting {key}: {details['msg'].removeprefix('Value error, ')}{input_suffix}."
    if key == "sweep":
        return "This config describes a sweep. Give it to `agefair sweep`."
    root_section = section if issubclass(section, Config) else Config
    source_prefix = "test_data." if key.startswith("test_data.") else "data."
    setting_names = [
        *iter_setting_names(root_section),
        *iter_setting_names(DataSource, source_prefix),
    ]
    same_leaf_names = [
        setting_name
        for setting_name in setting_names
        if setting_name.split(".")[-1] == details["loc"][-1]
    ]
    suggestions = same_leaf_names or difflib.get_close_matches(key, setting_names, n=1)
    hint = f"Did you mean {' or '.join(suggestions)}?" if suggestions else "See docs/settings.md."
    return f"There is no setting {key[:80]}. {hint}"

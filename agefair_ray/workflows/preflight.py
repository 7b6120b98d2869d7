"""Validate a job's settings, data and detector in seconds, before Ray or torch is imported."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from agefair_ray.config.loader import flatten_settings, load_config, read_settings
from agefair_ray.config.schema import Config, DataSource
from agefair_ray.config.validation import check_settings_used_by_command, resolve_config_paths
from agefair_ray.data.curation.balanced import select_eligible_rows
from agefair_ray.data.curation.strategies import get_private_strategy_column
from agefair_ray.data.faces.detector_backends import load_detector_backend
from agefair_ray.data.faces.detector_weights import fetch_detector_weights
from agefair_ray.data.labels.groups import check_group_count
from agefair_ray.data.licenses import DATASET_LICENSES
from agefair_ray.data.manifest import (
    check_group_names,
    format_status_counts,
    get_labeled_columns,
    select_valid_rows,
)
from agefair_ray.data.manifest_schema import RESERVED_COLUMN_NAMES
from agefair_ray.data.scanning import scan_sources
from agefair_ray.data.splits import SPLIT_NAMES, check_min_dataset_size
from agefair_ray.errors import UserError
from agefair_ray.modeling.inference.preprocessing_checks import load_model_detector
from agefair_ray.modeling.inference.saved_model import (
    DESCRIPTION_FILE_NAME,
    SavedModel,
    list_model_files,
    resolve_model_directory,
)
from agefair_ray.storage import filesystem
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS
from agefair_ray.storage.output_directory import JobType, OutputDirectory
from agefair_ray.storage.staged_files import resolve_current_file

logger = logging.getLogger(__name__)


def load_job_config(
    config_path: filesystem.PathOrUri | None,
    overrides: Sequence[str],
    explicit_settings: Mapping[str, Any],
    job_type: JobType = "run",
) -> tuple[Config, OutputDirectory]:
    """Load a job's settings, and check that its output directory is safe to write to.

    Args:
        config_path: A YAML file, or `None` for the defaults.
        overrides: `KEY=VALUE` strings.
        explicit_settings: The `data`, `test_data` and `out` arguments that the caller passed.
        job_type: Determines which files the job writes.

    Returns:
        The settings with absolute paths, and the output directory.

    Raises:
        UserError: If a setting is invalid, or the job would overwrite other files or results.
    """
    config = resolve_config_paths(load_config(config_path, overrides, explicit_settings))
    output_directory = OutputDirectory(str(config.out), job_type)
    check_output_directory(output_directory, config, config_path, overrides, explicit_settings)
    return config, output_directory


def check_output_directory(
    output_directory: OutputDirectory,
    config: Config,
    config_path: filesystem.PathOrUri | None,
    overrides: Sequence[str],
    explicit_settings: Mapping[str, Any],
) -> None:
    """Raise `UserError` if a job would overwrite foreign files, or implicitly replace results.

    The results of other data may be replaced only if the caller chose the directory for this data.
    The other arguments are those from which `config` was loaded, as in `load_job_config`.
    """
    output_directory.check_safe_to_overwrite()
    if _is_output_explicit(config_path, overrides, explicit_settings):
        return
    if (stored_settings := read_result_settings(output_directory)) is None:
        return
    stored_paths = [source["path"] for source in stored_settings.get("data", [])]
    resolved_paths = {filesystem.resolve_symlinks(source.path) for source in config.data}
    if set(map(filesystem.resolve_symlinks, stored_paths)) != resolved_paths:
        location = output_directory.location
        raise UserError(
            f"{location} holds the results of other data ({', '.join(stored_paths)}). "
            f"Choose a new directory with --out, or replace them with --out {location}."
        )


def read_result_settings(output_directory: OutputDirectory) -> dict[str, Any] | None:
    """Return the settings of the results in `output_directory`, or `None` if it has none."""
    if not output_directory.has_results():
        return None
    return read_settings(output_directory.get_path("config.yaml"))


def load_manifest(config: Config, *, for_training: bool = True) -> pd.DataFrame:
    """Scan the sources of `config`, and check their labels against its settings.

    Args:
        config: The job's settings.
        for_training: Also require enough images and subjects to train on.

    Raises:
        UserError: If a source is unreadable or too small, or lacks a label that a setting names.
    """
    check_group_names(config.group_columns, RESERVED_COLUMN_NAMES)
    manifest = scan_sources(config.data, config.group_columns, config.vocabulary)
    if for_training:
        check_min_dataset_size(manifest)
    if config.split.keep_published:
        _check_published_splits(manifest["published_split"].dropna())
    for column in STANDARD_GROUP_COLUMNS:
        if column in config.group_columns and not get_labeled_columns(manifest, [column]):
            logger.warning("No source gives %s, so it is neither balanced nor measured.", column)
    check_configured_labels(manifest, config)
    logger.info(f"Found {len(manifest):,} images in {', '.join(manifest['source'].unique())}.")
    return manifest


def append_test_sets(
    manifest: pd.DataFrame,
    config: Config,
    test_sets: Sequence[DataSource],
    setting_key: str = "test_data",
) -> pd.DataFrame:
    """Scan external test sets, and append their rows to those of the training sources.

    Args:
        manifest: The result of `load_manifest(config)`.
        config: The job's settings.
        test_sets: The external test sets, with resolved paths.
        setting_key: The setting that lists `test_sets`, for error messages.

    Returns:
        The rows of `manifest`, followed by the external rows, in which `outside` is true.

    Raises:
        UserError: If a test set is unreadable, has no valid row or is a training source, or if its
            name is that of a training source or, unless both set `name`, of another test set.
    """
    manifests = [manifest.assign(outside=False)]
    sources_by_name: dict[str, DataSource] = {}
    training_names = set(manifest["source"].unique())
    for index, source in enumerate(test_sets):
        rows = scan_sources([source], config.group_columns, config.vocabulary)
        if (valid_rows := select_valid_rows(rows)).empty:
            raise UserError(
                f"The test set {source.path} has no usable image. Its rows are: "
                f"{format_status_counts(rows)}."
            )
        if valid_rows["path"].isin(select_valid_rows(manifest)["path"]).all():
            raise UserError(
                f"Every image of the test set {source.path} is also in `data`. Remove it from one "
                "of the two. Each source in `data` is tested on its part of the test split."
            )
        for column in config.group_columns:
            check_group_count(rows[column])
        source_names = rows["source"].unique()
        for name in source_names:
            previous_source = sources_by_name.setdefault(name, source)
            is_ambiguous = previous_source is not source and not (
                source.name and previous_source.name
            )
            if name in training_names or is_ambiguous:
                owner = (
                    f"the test set {previous_source.path}" if is_ambiguous else "a source in `data`"
                )
                raise UserError(
                    f"The test set {source.path} has the name {name!r}, as {owner} does. Give it "
                    f"another `name`, as in {setting_key}.{index}.name=NAME."
                )
        logger.info(f"Found {len(rows):,} test images in {', '.join(source_names)}.")
        manifests.append(rows.assign(outside=True))
    return pd.concat(manifests, ignore_index=True)


def check_configured_labels(manifest: pd.DataFrame, config: Config) -> None:
    """Raise `UserError` if `config` names a source, a group column or a label that no row has."""
    source_names = manifest["source"].unique().tolist()
    names_by_setting = {
        "curation.sources": set(config.curation.sources),
        "training.source_weights": set(config.training.source_weights) - set(DATASET_LICENSES),
    }
    for setting, names in names_by_setting.items():
        if unknown_names := names - set(source_names):
            raise UserError(
                f"Setting {setting}: there is no source {min(unknown_names)!r}. "
                f"The sources are: {', '.join(source_names)}."
            )
    if config.curation.strategy == "private":
        get_private_strategy_column(manifest, config)
    labeled_columns = get_labeled_columns(manifest, config.group_columns)
    for column in config.group_columns:
        if column not in labeled_columns and column not in STANDARD_GROUP_COLUMNS:
            raise UserError(f"No source has labels in a column {column!r}. Check `groups`.")
        check_group_count(manifest[column])
    for column, labels in config.curation.only.items():
        for label in labels:
            single_label_settings = config.curation.model_copy(update={"only": {column: [label]}})
            if select_eligible_rows(manifest, single_label_settings).empty:
                existing_labels = ", ".join(sorted(manifest[column].dropna().unique())) or "none"
                raise UserError(
                    f"Setting curation.only: no image has {column} {label!r}. "
                    f"The labels are: {existing_labels}."
                )


def load_detector_weights(config: Config, test_sets: Sequence[DataSource] = ()) -> bytes | None:
    """Return the weights of `faces.detector`, or `None` if `data` and `test_sets` are all aligned.

    Raises:
        UserError: If the weights are unavailable, or are not those of a supported detector.
    """
    if all(source.aligned for source in (*config.data, *test_sets)):
        return None
    weights = fetch_detector_weights(config.faces.detector)
    load_detector_backend(weights)  # an invalid file fails here, and not in a worker
    return weights


def load_augmentation_inputs(
    config: Config, model_path: filesystem.PathOrUri, output_directory: OutputDirectory
) -> tuple[Config, SavedModel, pd.DataFrame, bytes | None]:
    """Load the model and the data of `agefair augment`.

    Args:
        config: The job's settings.
        model_path: The directory of a saved model, or of its run.
        output_directory: The job's output directory, which must not replace the model's files.

    Returns:
        `config` with the model's alignment and `ood` settings, the model, the manifest, and the
        detector weights (`None` if every source is aligned).

    Raises:
        UserError: If the policy is `none`, or a setting contradicts the model's.
    """
    if config.augmentation.policy == "none":
        raise UserError("The policy none makes nothing. Use fine_grained, autoaugment or simclr.")
    config, model = _load_model(config, model_path, output_directory, "augment")
    manifest = load_manifest(config, for_training=False)
    return config, model, manifest, _load_model_detector_weights(config, model)


def load_adaptation_inputs(
    config: Config, model_path: filesystem.PathOrUri, output_directory: OutputDirectory
) -> tuple[Config, SavedModel, pd.DataFrame, bytes | None]:
    """Load the model and the data of `agefair adapt`.

    Args:
        config: The job's settings.
        model_path: The directory of a saved model, or of its run.
        output_directory: The job's output directory, which must not replace any input.

    Returns:
        The same values as `load_augmentation_inputs`. The manifest includes `test_data`.

    Raises:
        UserError: If a setting contradicts the model's, there is too little data, or the output
            would replace an input or hide a model.
    """
    location = output_directory.location
    # A directory's `model/` takes precedence over its own files when it is loaded.
    if filesystem.is_file(resolve_current_file(location, DESCRIPTION_FILE_NAME)):
        raise UserError(f"{location} is the directory of a saved model. Choose another --out.")
    config, model = _load_model(config, model_path, output_directory, "adapt")
    if model.description.synthetic:
        config = config.model_copy(update={"synthetic": True})
    manifest = append_test_sets(load_manifest(config), config, config.test_data)
    output_directory.check_inputs_not_overwritten(list_input_paths([config], manifest))
    return config, model, manifest, _load_model_detector_weights(config, model)


def list_input_paths(configs: Sequence[Config], manifest: pd.DataFrame) -> set[str | None]:
    """Return the label files and initial models, and one image for each image directory."""
    image_paths = manifest["path"].dropna()
    is_repeated_directory = image_paths.str.replace(r"[^/]*$", "", regex=True).duplicated()
    input_paths: set[str | None] = set(image_paths[~is_repeated_directory])
    for config in configs:
        for source in (*config.data, *config.test_data):
            input_paths |= {source.path, source.annotations}
        if config.initial_model_path:
            input_paths.add(resolve_model_directory(config.initial_model_path))
    return input_paths


def _load_model(
    config: Config,
    model_path: filesystem.PathOrUri,
    output_directory: OutputDirectory,
    command: str,
) -> tuple[Config, SavedModel]:
    """Return `config` with the alignment and `ood` settings of the model, and the model."""
    model_uri = filesystem.resolve_uri(model_path)
    model = SavedModel.from_directory(model_uri)
    output_directory.check_inputs_not_overwritten(list_model_files(model_uri))
    alignment, ood = model.description.network.alignment.model_dump(), model.description.ood
    model_settings = flatten_settings({"faces": alignment, "ood": ood.model_dump()})
    check_settings_used_by_command(command, config, model_settings)
    face_settings = config.faces.model_copy(update=alignment)
    return config.model_copy(update={"faces": face_settings, "ood": ood}), model


def _load_model_detector_weights(config: Config, model: SavedModel) -> bytes | None:
    if all(source.aligned for source in (*config.data, *config.test_data)):
        return None
    return load_model_detector(model, config.faces.detector)


def _is_output_explicit(
    config_path: filesystem.PathOrUri | None,
    overrides: Sequence[str],
    explicit_settings: Mapping[str, Any],
) -> bool:
    """Return whether the caller chose the output directory for this data.

    A config's `out` was chosen for the config's own data, and not for data that replaces it.
    """
    keys = {*explicit_settings, *(override.partition("=")[0].strip() for override in overrides)}
    if "out" in keys:
        return True
    is_data_replaced = any(key.partition(".")[0] == "data" for key in keys)
    return not is_data_replaced and bool(read_settings(config_path).get("out"))


def _check_published_splits(split_names: pd.Series) -> None:
    if split_names.empty:
        raise UserError(
            "split.keep_published is set, but no source gives splits. A table needs a `split` "
            "column of train, validation and test."
        )
    if unknown_names := set(split_names) - set(SPLIT_NAMES):
        unknown_name = min(unknown_names)
        raise UserError(
            f"The given split {unknown_name!r} is none of {', '.join(SPLIT_NAMES)}. Map it to one, "
            f"as in vocabulary.published_split.{unknown_name}=test."
        )

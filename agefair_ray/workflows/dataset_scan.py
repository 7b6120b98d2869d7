"""The workflow of `agefair scan`: list one dataset's images and labels as a manifest."""

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.config.validation import check_settings_used_by_command
from agefair_ray.data.manifest import (
    check_group_names,
    check_groups_labeled,
    drop_empty_optional_columns,
)
from agefair_ray.data.scanning import SCAN_ONLY_COLUMNS, scan_sources
from agefair_ray.storage import filesystem, tables
from agefair_ray.storage.output_checks import check_output_outside_inputs


def scan_dataset(config: Config, output_path: filesystem.PathOrUri | None) -> pd.DataFrame:
    """Return the manifest of the source of `config`, and write it to `output_path` if set.

    Raises:
        UserError: If the source is unreadable, lacks a group column, or contains `output_path`.
    """
    source = config.data[0]
    check_settings_used_by_command("scan", config)
    check_group_names(config.groups, SCAN_ONLY_COLUMNS)
    if output_path is not None:
        tables.check_table_output_path(filesystem.resolve_uri(output_path))
        input_paths = [path for item in config.data for path in (item.path, item.annotations)]
        check_output_outside_inputs(output_path, input_paths)
    manifest = scan_sources(config.data, config.groups, config.vocabulary)
    check_groups_labeled(manifest, config.groups, source.path)
    manifest = drop_empty_optional_columns(manifest.drop(columns=SCAN_ONLY_COLUMNS))
    if output_path is not None:
        tables.write_table(manifest, filesystem.resolve_uri(output_path))
    return manifest

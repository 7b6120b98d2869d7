"""Completion of missing group labels from the output of `agefair concepts demographics`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefair_ray.data.labels import column_aliases
from agefair_ray.data.labels.categories import parse_single_category
from agefair_ray.data.labels.groups import LabelVocabulary, normalize_group_labels
from agefair_ray.data.readers.source_files import get_parent_directory
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.path_matching import match_path_suffixes, normalize_path_separators
from agefair_ray.storage.paths import resolve_relative_paths
from agefair_ray.storage.tables import check_no_missing_values, deduplicate_rows, read_table


def fill_missing_group_labels(
    manifest: pd.DataFrame, annotations: str, columns: Sequence[str], vocabulary: LabelVocabulary
) -> pd.DataFrame:
    """Return a copy of `manifest` with its null group labels filled from an annotation table.

    Existing labels are never replaced. A cell with `unsure` or several categories stays null.

    Args:
        manifest: The manifest of one source.
        annotations: The path or URI of the table. A relative image path in it is resolved against
            the table's directory first, and then matched as a suffix of the manifest's paths.
        columns: The group columns to fill.
        vocabulary: The user's label renames, by column.

    Returns:
        The filled copy, on the same index.

    Raises:
        UserError: The table has none of `columns`, has a missing path or conflicting rows for one
            image, or matches no image.
    """
    location = filesystem.resolve_uri(annotations)
    aliases = {}
    for column in columns:
        canonical_name = column_aliases.normalize_attribute_name(column)
        aliases[column] = column_aliases.get_attribute_aliases([column])[canonical_name]
    rows = read_table(location, {"path": column_aliases.PATH_ALIASES}, aliases)
    if not (annotated_columns := [column for column in columns if column in rows]):
        raise UserError(
            f"{location} has no column for {' or '.join(columns) or 'a group'}. Name the "
            "attributes that it has under `groups`."
        )
    check_no_missing_values(location, rows["path"])
    rows = deduplicate_rows(
        location, rows.assign(path=normalize_path_separators(rows["path"])), "path"
    )
    annotation_indices = _match_annotation_rows(
        manifest["path"].fillna(""), rows["path"], get_parent_directory(location)
    )
    if (annotation_indices < 0).all():
        raise UserError(
            f"No path in {location} matches an image. It has {rows['path'].iloc[0]}, and the data "
            f"has {next(iter(manifest['path']), 'none')}. Give paths relative to the dataset's "
            "directory."
        )
    result = manifest.copy()
    for column in annotated_columns:
        labels = normalize_group_labels(
            column, parse_single_category(column, rows[column]), vocabulary
        )
        annotated_labels = (
            labels.reset_index(drop=True).reindex(annotation_indices).set_axis(manifest.index)
        )
        source_labels = manifest[column].astype("str") if column in manifest else annotated_labels
        result[column] = source_labels.where(source_labels.notna(), annotated_labels.array)
    return result


def _match_annotation_rows(
    image_paths: pd.Series, annotated_paths: pd.Series, directory: str
) -> np.ndarray:
    """Return the index in `annotated_paths` of each of `image_paths`, or -1 if it has none."""
    absolute_paths = resolve_relative_paths(annotated_paths, directory)
    is_exact_match = pd.Index(image_paths.unique()).get_indexer(absolute_paths) >= 0
    resolved_paths = absolute_paths.where(is_exact_match, annotated_paths)
    if len(repeated_paths := resolved_paths[resolved_paths.duplicated()]):
        raise UserError(f"The annotations have two rows for {repeated_paths.iloc[0]}. Keep one.")
    return match_path_suffixes(image_paths, resolved_paths)

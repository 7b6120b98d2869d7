"""Detection of each source's format, and construction of the manifest from all sources."""

import contextlib
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from agefair_ray.config.schema import DataSource
from agefair_ray.data.annotations import fill_missing_group_labels
from agefair_ray.data.labels.groups import LabelVocabulary
from agefair_ray.data.labels.spellings import find_hyphen_variants
from agefair_ray.data.manifest import make_manifest, mark_excluded
from agefair_ray.data.manifest_schema import validate_manifest
from agefair_ray.data.readers import label_files, matlab
from agefair_ray.data.readers.all_age_faces import ALL_AGE_FACES_FORMAT, read_all_age_faces
from agefair_ray.data.readers.filenames import CACD_FORMAT, UNAMBIGUOUS_FILENAME_FORMATS
from agefair_ray.data.readers.sidecar_tables import merge_sidecar_tables
from agefair_ray.data.readers.source_files import FileListing, get_parent_directory
from agefair_ray.data.readers.user_table import read_user_table
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS, is_manifest
from agefair_ray.storage.paths import get_filename_keys, resolve_path_case
from agefair_ray.storage.tables import TABLE_SUFFIXES, MissingColumnError, get_suffix

SCAN_ONLY_COLUMNS = ["size", "modified_ns", "aligned"]

# Each reader returns one table for each of its label files in the listing.
_LABEL_FILE_READERS = {
    "IMDB-WIKI": matlab.read_imdb_wiki,
    "CACD": matlab.read_cacd,
    "MORPH-2": label_files.read_morph,
    "APPA-REAL": label_files.read_appa_real,
    "MegaAge-Asian": label_files.read_megaage_asian,
    "FairFace": label_files.read_fairface,
}
_FILENAME_FORMAT_NAMES = [
    filename_format.name for filename_format in (*UNAMBIGUOUS_FILENAME_FORMATS, CACD_FORMAT)
]


def scan_sources(
    sources: Sequence[DataSource], groups: Sequence[str], vocabulary: LabelVocabulary
) -> pd.DataFrame:
    """Read every source into one manifest, without opening any image.

    Args:
        sources: The datasets or label tables to read.
        groups: The group columns to read in addition to the standard ones.
        vocabulary: The user's label renames, by column.

    Returns:
        A manifest with the `scan` columns of `manifest_schema` and a column for each group.

    Raises:
        UserError: A source cannot be read, lists no images, or lists only missing files although
            its directory contains images.
    """
    group_columns = list(dict.fromkeys([*STANDARD_GROUP_COLUMNS, *groups]))
    source_manifests = []
    imported_statuses: set[str] = set()
    for source in sources:
        source_name, rows = read_source(source, groups)
        if rows.empty:
            raise UserError(f"{source.path} lists no images.")
        is_imported_manifest = is_manifest(rows.columns)
        if is_imported_manifest:  # a user may exclude rows with any status
            imported_statuses.update(rows["status"].dropna().unique())
        source_manifest = make_manifest(rows, source_name, groups, vocabulary)
        source_manifest["aligned"] = source.aligned
        if source.annotations:
            source_manifest = fill_missing_group_labels(
                source_manifest, source.annotations, group_columns, vocabulary
            )
        source_manifest = _add_file_metadata(source_manifest)
        if (source_manifest["size"] < 0).all() and not is_imported_manifest:
            _check_for_misplaced_images(
                filesystem.resolve_uri(source.path), source_manifest["path"].dropna()
            )
        if source.name:
            source_manifest["source"] = source.name
        source_manifests.append(source_manifest)
    manifest = pd.concat(source_manifests, ignore_index=True)
    for column in group_columns:  # sources may hyphenate one label differently
        if variants := find_hyphen_variants(manifest[column].dropna().unique()):
            manifest[column] = manifest[column].replace(variants)
    validate_manifest(manifest, "scan", imported_statuses=imported_statuses)
    return manifest


def _add_file_metadata(manifest: pd.DataFrame) -> pd.DataFrame:
    """Add `size` and `modified_ns`, correct the case of paths, and exclude missing files."""
    metadata = _get_file_metadata(manifest["path"])
    if (is_missing := metadata["size"] < 0).any():
        manifest.loc[is_missing, "path"] = resolve_path_case(manifest.loc[is_missing, "path"])
        metadata[is_missing] = _get_file_metadata(manifest.loc[is_missing, "path"])
    manifest = manifest.join(metadata)
    mark_excluded(manifest, manifest["size"] < 0, "missing_file")
    return manifest


def _check_for_misplaced_images(source_uri: str, missing_paths: pd.Series) -> None:
    """Raise `UserError` if the source has images at other paths than the listed `missing_paths`.

    It is called when no listed image exists. A table's directory may contain unrelated images, so
    only listed file names count there.
    """
    is_table = filesystem.is_file(source_uri)
    directory = source_uri
    if is_table:
        directory = get_parent_directory(source_uri) or "/"
    image_paths = pd.Series([], dtype="str")
    with contextlib.suppress(PermissionError):
        image_paths = pd.Series(FileListing.from_path(directory).image_files, dtype="str")
    if image_paths.empty or missing_paths.empty:
        return
    matches = image_paths[get_filename_keys(image_paths).isin(get_filename_keys(missing_paths))]
    if matches.empty and is_table:
        return
    image_paths = image_paths if matches.empty else matches
    raise UserError(
        f"No image that {source_uri} lists exists, such as {missing_paths.iloc[0]}, but there are "
        f"images in {get_parent_directory(image_paths.iloc[0])}, such as {image_paths.iloc[0]}. "
        "Correct the paths, or build them from a column, as in --pattern 'DIRECTORY/{COLUMN}' "
        "(`path_pattern` in a config)."
    )


def _get_file_metadata(paths: pd.Series) -> pd.DataFrame:
    """Return the `size` and `modified_ns` of each of `paths`, or -1 for a missing file."""
    files = filesystem.list_sibling_file_metadata(paths.dropna())
    indices = pc.index_in(pa.array(paths, pa.large_string()), files["path"].cast(pa.large_string()))
    columns = {name: files[name].take(indices).fill_null(-1) for name in ("size", "modified_ns")}
    return pa.table(columns).to_pandas().set_axis(paths.index)


def read_source(source: DataSource, groups: Sequence[str]) -> tuple[str, pd.DataFrame]:
    """Detect the format of `source` and read its labels.

    The formats are tried in this order: a published dataset, a user's table, and the file names
    of CACD and All-Age-Faces. If `source.columns` or `source.path_pattern` is set, only a user's
    table is tried.

    Args:
        source: A dataset's directory, or a label table.
        groups: The group columns to read in addition to the standard ones.

    Returns:
        The source's name, and its rows as input for `make_manifest`.

    Raises:
        UserError: The path does not exist, matches no format, or contains several datasets or
            label tables.
    """
    location = filesystem.resolve_uri(source.path)
    is_file = filesystem.is_file(location)
    if not is_file and not filesystem.is_directory(location):
        raise UserError(f"There is no file or directory {location}.")
    listing = FileListing.from_path(location)
    has_table_options = bool(source.columns or source.path_pattern)
    if not has_table_options and (published_dataset := _read_published_dataset(location, listing)):
        source_name, rows = published_dataset
        if source_name in _FILENAME_FORMAT_NAMES:
            rows = merge_sidecar_tables(rows, listing, source, groups)
        return source_name, rows
    source_name = PurePosixPath(location).stem
    if is_file:
        if get_suffix(location) not in TABLE_SUFFIXES:
            raise UserError(
                f"{location} is not a table ({', '.join(TABLE_SUFFIXES)}). "
                "Give a table, or a dataset's extracted directory."
            )
        return source_name, read_user_table(location, source, groups)

    tables, errors = _read_user_tables(listing, source, groups)
    if len(tables) > 1:
        raise UserError(
            f"{location} has several tables of labels. Give one of: {', '.join(tables)}"
        )
    if tables:
        return source_name, tables.popitem()[1]
    if not has_table_options and (fallback_dataset := _read_fallback_formats(listing)):
        source_name, rows = fallback_dataset
        return source_name, merge_sidecar_tables(rows, listing, source, groups)
    if errors:
        raise errors[0]
    if not listing.image_files:
        raise UserError(f"The directory {location} has no images. Is the archive extracted?")
    format_names = [
        *_LABEL_FILE_READERS,
        *(filename_format.name for filename_format in UNAMBIGUOUS_FILENAME_FORMATS),
        ALL_AGE_FACES_FORMAT.name,
    ]
    raise UserError(
        f"The images in {location} have no labels: it has no table, and its format is none of "
        f"{', '.join(format_names)}. Give a table with `path` and `age` columns, or the parent "
        "directory if that has the dataset's label files."
    )


def _read_published_dataset(
    source_uri: str, listing: FileListing
) -> tuple[str, pd.DataFrame] | None:
    """Return the name and rows of the published dataset in `listing`, or None if there is none."""
    datasets = {
        name: pd.concat(tables)
        for name, read_labels in _LABEL_FILE_READERS.items()
        if (tables := read_labels(listing))
    }
    for filename_format in UNAMBIGUOUS_FILENAME_FORMATS:
        if filename_format.matches_paths(listing.image_files):
            datasets[filename_format.name] = filename_format.parse_labels(listing.image_files)
    dataset_names = list(datasets)
    if datasets and ALL_AGE_FACES_FORMAT.matches_paths(listing.image_files):
        dataset_names.append(ALL_AGE_FACES_FORMAT.name)
    if len(dataset_names) > 1:
        raise UserError(
            f"{source_uri} contains {' and '.join(dataset_names)}. Give each with its own --data."
        )
    return datasets.popitem() if datasets else None


def _read_fallback_formats(listing: FileListing) -> tuple[str, pd.DataFrame] | None:
    """Return the name and rows of a dataset over which a user's table takes precedence, or None."""
    if CACD_FORMAT.matches_paths(listing.image_files):
        return CACD_FORMAT.name, CACD_FORMAT.parse_labels(listing.image_files)
    if ALL_AGE_FACES_FORMAT.matches_paths(listing.image_files):
        return ALL_AGE_FACES_FORMAT.name, read_all_age_faces(listing)
    return None


def _read_user_tables(
    listing: FileListing, source: DataSource, groups: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], list[MissingColumnError]]:
    """Return the label tables in `listing` by path, and the errors of its other tables."""
    tables, errors = {}, []
    for file in listing.table_files:
        try:
            tables[file] = read_user_table(file, source, groups)
        except MissingColumnError as error:
            errors.append(error)
    return tables, errors

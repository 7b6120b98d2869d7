"""Reading of images and their concepts, from a list, a directory tree or a labeled table."""

from collections.abc import Sequence

import pandas as pd

from agefair_ray.concepts.readers.concept_lists import SYNSET_ID_PATTERN, canonicalize_names
from agefair_ray.concepts.readers.text_lists import ColumnAliases, read_table_or_text_list
from agefair_ray.data.faces.image_files import find_images
from agefair_ray.data.labels import column_aliases
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import IMAGE_EXTENSION_PATTERN
from agefair_ray.storage.path_matching import (
    get_file_names,
    get_parent_directories,
    normalize_path_separators,
)
from agefair_ray.storage.tables import (
    TableSource,
    check_no_missing_values,
    deduplicate_rows,
    get_table_name,
    read_table,
)

_EXTENSION_PATTERN = IMAGE_EXTENSION_PATTERN.removesuffix("$").replace("(", "(?i:")
# The field after the path is its concept, unless it is a class index or a URL.
_IMAGE_LINE_PATTERN = (
    rf"(?P<path>.+?{_EXTENSION_PATTERN}|{SYNSET_ID_PATTERN}_\d+)"
    r"(?:[\s,;|]+(?:\d+|\S+://.*|(?P<concept>[^,;|\t]+)))?"
)
_CONCEPT_COLUMN_ALIASES = {"concept": column_aliases.IMAGE_CONCEPT_ALIASES}


def read_image_list(
    source: TableSource, extra_columns: ColumnAliases | None = None
) -> pd.DataFrame:
    """Read image paths and their concepts.

    Args:
        source: A table, a headerless list, or a directory with one subdirectory per concept.
        extra_columns: The aliases of further optional columns, by canonical name.

    Returns:
        A table of `path`, `concept` and any `extra_columns`. `concept` is null if neither a column
        nor the path determines it. The paths in a directory are relative to it.

    Raises:
        UserError: If `source` cannot be parsed, or a row has no path.

    Example:
        >>> read_image_list(pd.DataFrame({"file": ["skier/1.jpg"]}))["concept"].tolist()
        ['skier']
    """
    if isinstance(source, str) and filesystem.is_directory(source):
        paths = pd.Series(find_images([source]), dtype="str").str[len(source.rstrip("/")) + 1 :]
        directory_names = paths.str.replace(r"/.*|^[^/]*$", "", regex=True)
        return pd.DataFrame({"path": paths, "concept": _infer_concepts(paths, directory_names)})
    optional_columns = {**_CONCEPT_COLUMN_ALIASES, **(extra_columns or {})}
    return assign_concepts(
        read_table_or_text_list(
            source, {"path": column_aliases.PATH_ALIASES}, optional_columns, _IMAGE_LINE_PATTERN
        )
    )


def read_labeled_images(table: TableSource, attributes: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table of images with their concepts and attribute labels.

    Args:
        table: A resolved path or a DataFrame.
        attributes: The required attributes. If empty, every known attribute in `table` is read.

    Returns:
        A row per image, with `path`, `concept` and the attributes.

    Raises:
        UserError: If `table` lacks a path, the attributes or any concept, or has conflicting rows
            for one image.
    """
    location, attribute_aliases = (
        get_table_name(table),
        column_aliases.get_attribute_aliases(attributes),
    )
    required_columns = {
        "path": column_aliases.PATH_ALIASES,
        **(attribute_aliases if attributes else {}),
    }
    rows = read_table(
        table,
        required_columns,
        {**_CONCEPT_COLUMN_ALIASES, **attribute_aliases},
        text_columns=["path"],
    )
    if rows.columns.intersection(list(attribute_aliases)).empty:
        raise UserError(
            f"{location} has no column for {', '.join(attribute_aliases)}. "
            "Specify another column with --attribute."
        )
    check_no_missing_values(location, rows["path"])
    rows = assign_concepts(rows)
    if not rows["concept"].count():
        raise UserError(
            f"{location} has no concept for any image. Add a column named concept, or use "
            "paths with one directory per concept."
        )
    return deduplicate_rows(location, rows, "path")


def assign_concepts(rows: pd.DataFrame) -> pd.DataFrame:
    """Normalize the paths, and infer each concept from its path if `rows` has no concept names.

    Args:
        rows: A table with `path`, and optionally `concept`.

    Returns:
        A copy of `rows` whose first columns are `path` and `concept`.

    Example:
        >>> assign_concepts(pd.DataFrame({"path": ["train/n00000001_7.jpg"]}))["concept"].tolist()
        ['n00000001']
    """
    paths = normalize_path_separators(rows["path"])
    has_concepts = "concept" in rows and rows["concept"].count() > 0
    # A synset ID in the path takes priority over a numeric class index.
    if has_concepts and not (
        rows["concept"].dropna().str.isdigit().all() and paths.str.contains(SYNSET_ID_PATTERN).all()
    ):
        concepts = canonicalize_names(rows["concept"])
    else:
        concepts = _infer_concepts(paths, get_file_names(get_parent_directories(paths)))
    rows = rows.assign(path=paths, concept=concepts)
    return rows[["path", "concept", *rows.columns.drop(["path", "concept"])]]


def _infer_concepts(paths: pd.Series, directory_names: pd.Series) -> pd.Series:
    """Return the last synset ID in each path, or else its entry in `directory_names`."""
    pattern = rf"^(?:.*/)?({SYNSET_ID_PATTERN})[/_].*"
    concepts = paths.str.replace(pattern, r"\1", regex=True)
    concepts = concepts.where(concepts != paths, directory_names)
    return canonicalize_names(concepts.mask(concepts == ""))

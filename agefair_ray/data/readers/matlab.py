"""Readers of IMDB-WIKI and CACD, whose labels are in MATLAB files."""

import io
from typing import Any

import numpy as np
import pandas as pd

from agefair_ray.data.readers.filenames import CACD_FORMAT, normalize_subject_ids
from agefair_ray.data.readers.source_files import FileListing, get_parent_directory
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

_MATLAB_EPOCH = np.datetime64("0000-01-01")


def read_imdb_wiki(listing: FileListing) -> list[pd.DataFrame]:
    """Read `imdb.mat` and `wiki.mat`, and exclude the rows that do not have exactly one face.

    Args:
        listing: The files of a source.

    Returns:
        One table for each label file, or an empty list if the source is not IMDB-WIKI.

    Raises:
        UserError: A label file is corrupt or lacks a field.
    """
    return [
        _read_imdb_wiki_file(match.string, match[1].lower())
        for match in listing.match_non_image_files(r"(imdb|wiki)\.mat")
    ]


def read_cacd(listing: FileListing) -> list[pd.DataFrame]:
    """Read CACD, if the source has its `celebrity2000.mat` or `celebrity2000_meta.mat`.

    The file names encode every label, so the label file is parsed only if the images are absent.

    Args:
        listing: The files of a source.

    Returns:
        A list of one table, or an empty list if the source has no CACD label file.

    Raises:
        UserError: The label file is corrupt or lacks a field.
    """
    matches = listing.match_non_image_files(r"celebrity2000(_meta)?\.mat")
    if not matches:
        return []
    if CACD_FORMAT.matches_paths(listing.image_files):
        return [CACD_FORMAT.parse_labels(listing.image_files)]
    label_file = matches[0].string
    file_names = _read_struct_fields(label_file, "celebrityImageData", ["name"])["name"]
    image_directory = f"{get_parent_directory(label_file)}/CACD2000"
    return [CACD_FORMAT.parse_labels([f"{image_directory}/{name}" for name in file_names])]


def _read_imdb_wiki_file(file: str, variable: str) -> pd.DataFrame:
    field_names = [
        "dob",
        "photo_taken",
        "full_path",
        "gender",
        "name",
        "face_score",
        "second_face_score",
    ]
    labels = _read_struct_fields(file, variable, field_names)
    birth_dates = _MATLAB_EPOCH + (labels["dob"].astype(np.int64) - 1).astype("timedelta64[D]")
    # Only the photo's year is known, so the age is computed for 1 July.
    birth_years = birth_dates.astype("datetime64[Y]")
    first_of_july = (birth_years + np.timedelta64(6, "M")).astype("datetime64[D]")
    ages = labels["photo_taken"].astype(np.int64) - (birth_years.astype(np.int64) + 1970)
    ages = np.where(birth_dates > first_of_july, ages - 1, ages)
    exclusion_masks = [np.isinf(labels["face_score"]), ~np.isnan(labels["second_face_score"])]
    subject_names = pd.Series([name if isinstance(name, str) else None for name in labels["name"]])
    return pd.DataFrame(
        {
            "path": [
                filesystem.join_path(get_parent_directory(file), path)
                for path in labels["full_path"]
            ],
            "age": ages,
            "gender": pd.Series(labels["gender"]).map({1: "male", 0: "female"}),
            "subject": normalize_subject_ids(subject_names),
            "status": np.select(exclusion_masks, ["no_face", "several_faces"], "ok"),
        }
    )


def _read_struct_fields(file: str, variable: str, field_names: list[str]) -> dict[str, Any]:
    from scipy.io import matlab  # slow to import, and most sources do not need it

    try:
        content = io.BytesIO(filesystem.read_bytes(file))
        fields = matlab.loadmat(content, variable_names=[variable], simplify_cells=True)[variable]
        return {name: np.atleast_1d(fields[name]) for name in field_names}
    except (matlab.MatReadError, NotImplementedError, ValueError, LookupError, OSError) as error:
        raise UserError(
            f"{file} is not the published label file ({error!r}). Download it again."
        ) from error

"""Readers of MORPH-2, APPA-REAL, MegaAge-Asian and FairFace, whose labels are in text files."""

import logging

import pandas as pd

from agefair_ray.data.labels.ages import parse_ages
from agefair_ray.data.readers.source_files import FileListing, get_parent_directory
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.tables import parse_numbers, read_table, read_text

logger = logging.getLogger(__name__)

_MORPH_RACES = {"w": "white", "b": "black", "a": "asian", "h": "hispanic", "o": "other"}
_MEGAAGE_ASIAN_TEST_ROW_COUNT = 3945
_APPA_REAL_CROP_SUFFIX = "_face.jpg"


def read_morph(listing: FileListing) -> list[pd.DataFrame]:
    """Read MORPH-2's `morph_2008_*.csv`, and locate its images by file name.

    Args:
        listing: The files of a source.

    Returns:
        One table for each label file, or an empty list if the source is not MORPH-2.

    Raises:
        UserError: A label file lacks a column or has an invalid age.
    """
    tables = []
    for match in listing.match_non_image_files(r"morph_2008_\w+\.csv"):
        rows = _read_label_table(
            match.string, path="photo", subject="id_num", ethnicity="race", gender="gender"
        )
        rows["ethnicity"] = rows["ethnicity"].str.lower().map(_MORPH_RACES)
        tables.append(rows.assign(path=listing.resolve_image_paths(rows["path"])))
    return tables


def read_fairface(listing: FileListing) -> list[pd.DataFrame]:
    """Read FairFace's `fairface_label_{train,val}.csv`, which have age bands and no exact ages.

    Args:
        listing: The files of a source.

    Returns:
        One table for each published split, or an empty list if the source is not FairFace.

    Raises:
        UserError: A label file lacks a column or has an invalid age.
    """
    return [
        _read_label_table(match.string, path="file", ethnicity="race", gender="gender").assign(
            published_split=match[1]
        )
        for match in listing.match_non_image_files(r"fairface_label_(train|val)\.csv")
    ]


def read_appa_real(listing: FileListing) -> list[pd.DataFrame]:
    """Read APPA-REAL's ages from `gt_avg_*.csv`, and its groups from `allcategories_*.csv`.

    Where the photo `X.jpg` is absent, its published crop `X.jpg_face.jpg` is read instead.

    Args:
        listing: The files of a source.

    Returns:
        One table for each published split, or an empty list if the source is not APPA-REAL.

    Raises:
        UserError: A label file lacks a column or has an invalid age.
    """
    age_files, group_files = (
        {
            match[1].lower(): match.string
            for match in listing.match_non_image_files(rf"{prefix}_(train|valid|test)\.csv")
        }
        for prefix in ("gt_avg", "allcategories")
    )
    tables = []
    for split in sorted(age_files.keys() | group_files.keys()):
        rows = pd.DataFrame({"path": []}, dtype="str")
        if split in age_files:
            rows = read_table(age_files[split], {"path": ["file_name"], "age": ["real_age"]})
            rows["age"] = parse_numbers(age_files[split], rows["age"])
        else:
            logger.warning(
                "APPA-REAL's gt_avg_%s.csv is missing, so that split has no ages.", split
            )
        if split in group_files:
            aliases = {"path": ["file"], "gender": ["gender"], "ethnicity": ["race"]}
            rows = rows.merge(read_table(group_files[split], aliases), on="path", how="outer")
        directory = get_parent_directory(age_files.get(split) or group_files[split])
        paths = _select_photos_or_crops(listing, f"{directory}/{split}", rows["path"])
        tables.append(rows.assign(path=paths, published_split=split))
    return tables


def _select_photos_or_crops(
    listing: FileListing, image_directory: str, filenames: pd.Series
) -> pd.Series:
    """Return each APPA-REAL photo's path, or its crop's if only that exists, in any letter case."""
    # The listing has no images if the source is one label file.
    if not listing.image_files and filesystem.is_directory(image_directory):
        listing = FileListing.from_path(image_directory)
    image_keys = {path.lower() for path in listing.image_files}
    photos = f"{image_directory}/" + filenames
    crops = photos + _APPA_REAL_CROP_SUFFIX
    has_only_crop = crops.str.lower().isin(image_keys) & ~photos.str.lower().isin(image_keys)
    return photos.mask(has_only_crop, crops)


def read_megaage_asian(listing: FileListing) -> list[pd.DataFrame]:
    """Read MegaAge's `list/*_name.txt` and `list/*_age.txt`, which are paired by line.

    The ethnicity is `asian` only if the directory name or the size of the test split identifies
    MegaAge-Asian.

    Args:
        listing: The files of a source.

    Returns:
        One table for each published split, or an empty list if the source is not MegaAge.

    Raises:
        UserError: The two lists of a split differ in length, or an age is invalid.
    """
    tables = []
    is_asian = False
    for match in listing.match_non_image_files(r"list/(train|test)_age\.txt"):
        split = match[1].lower()
        directory = get_parent_directory(get_parent_directory(match.string))
        names_file = filesystem.join_path(get_parent_directory(match.string), f"{split}_name.txt")
        if not filesystem.is_file(names_file):
            logger.warning("%s is missing, so the %s ages are not used.", names_file, split)
            continue
        names, ages = _read_lines(names_file), _read_lines(match.string)
        if len(names) != len(ages):
            raise UserError(
                f"{names_file} has {len(names):,} lines and {match.string} has {len(ages):,}, "
                "so they cannot be paired. Download them again."
            )
        paths = f"{directory}/{split}/" + names.to_numpy()
        ages = parse_numbers(match.string, ages.rename("age"))
        tables.append(pd.DataFrame({"path": paths, "age": ages, "published_split": split}))
        # The multi-ethnic MegaAge dataset has the same directory layout.
        is_asian |= "asian" in directory.rpartition("/")[2].lower()
        is_asian |= split == "test" and len(names) == _MEGAAGE_ASIAN_TEST_ROW_COUNT
    return [table.assign(ethnicity="asian" if is_asian else None) for table in tables]


def _read_label_table(file: str, **column_names: str) -> pd.DataFrame:
    """Read `age` and the columns in `column_names`, and resolve paths against the directory."""
    aliases = {canonical_name: [name] for canonical_name, name in column_names.items()}
    rows = read_table(file, {"age": ["age"]} | aliases)
    paths = f"{get_parent_directory(file)}/" + rows["path"].str.replace("\\", "/")
    return rows.assign(path=paths, **parse_ages(file, rows["age"]))


def _read_lines(file: str) -> pd.Series:
    """Return the non-empty lines of `file`, indexed by line number."""
    lines = pd.Series(dict(enumerate(read_text(file).splitlines(), start=1)), dtype="str")
    return lines.str.strip().loc[lambda text: text != ""]

"""Reader of All-Age-Faces, which has each photo twice: as an original and as an aligned crop."""

import logging
import re

import pandas as pd

from agefair_ray.data.readers.filenames import FilenameFormat
from agefair_ray.data.readers.source_files import FileListing
from agefair_ray.storage.tables import read_text

logger = logging.getLogger(__name__)

ALL_AGE_FACES_FORMAT = FilenameFormat(
    "All-Age-Faces", r"/(?P<serial>[0-9]{5})A(?P<age>[0-9]{2})\.\w+$"
)
# The published directory is spelled `aglined faces`.
_ALIGNED_PATH_PATTERN = r"/a(?:gli|lig)ned[ _-]?faces/[^/]+$"
_LIST_FILE_PATTERN = r"image[ _-]?sets/(train|val)\.txt"
_LIST_ENTRY = re.compile(r"([0-9]{5})A[0-9]{2}(?:\.\w+)?[\"\t ,;]*([01]\b)?", re.IGNORECASE)
_GENDERS_BY_CODE = {"0": "female", "1": "male"}
_LAST_FEMALE_SERIAL = 7380


def read_all_age_faces(listing: FileListing) -> pd.DataFrame:
    """Read the age and the gender from each file name, and the split from `image sets/*.txt`.

    The serial numbers are sorted by gender, so the lists are optional. A gender that a list
    contradicts is unknown. An aligned crop is read only if its original is absent.

    Args:
        listing: The files of a source whose images match `ALL_AGE_FACES_FORMAT`.

    Returns:
        One row for each photo, with the `status` that `FilenameFormat.parse_labels` sets.

    Example:
        >>> rows = read_all_age_faces(FileListing(["/data/original images/07381A02.jpg"]))
        >>> rows[["age", "gender"]].to_numpy().tolist()
        [[2.0, 'male']]
    """
    rows = ALL_AGE_FACES_FORMAT.parse_labels(listing.image_files)
    is_crop = rows["path"].str.contains(_ALIGNED_PATH_PATTERN, case=False)
    has_original = rows["serial"].isin(rows.loc[~is_crop, "serial"].dropna())
    rows = rows[~(is_crop & has_original)].reset_index(drop=True)

    serials = rows.pop("serial")
    is_female = serials.astype(float) <= _LAST_FEMALE_SERIAL
    genders = is_female.map({True: "female", False: "male"}).where(serials.notna())
    list_entries = _read_list_entries(listing).reindex(serials).set_axis(rows.index)
    is_contradicted = list_entries["gender"].notna() & (list_entries["gender"] != genders)
    if is_contradicted.any():
        logger.warning(
            "All-Age-Faces' lists (0 is female) contradict the gender of the serial number for "
            f"{is_contradicted.sum():,} of {len(rows):,} images, such as "
            f"{rows['path'][is_contradicted].iloc[0]}. Their gender is unknown."
        )
    return rows.assign(gender=genders.mask(is_contradicted), published_split=list_entries["split"])


def _read_list_entries(listing: FileListing) -> pd.DataFrame:
    """Return `split` and `gender` by serial number. An image in both lists belongs to `val`."""
    entries = {
        serial: (match[1].lower(), _GENDERS_BY_CODE.get(gender_code))
        for match in listing.match_non_image_files(_LIST_FILE_PATTERN)
        for serial, gender_code in _LIST_ENTRY.findall(read_text(match.string))
    }
    return pd.DataFrame(entries.values(), list(entries), ["split", "gender"], dtype="str")

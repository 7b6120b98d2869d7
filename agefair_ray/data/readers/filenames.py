"""Formats of the datasets whose file names encode their labels."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

_SAMPLE_PATH_COUNT = 1000


def normalize_subject_ids(names: pd.Series) -> pd.Series:
    """Reduce names to lower-case letters and digits, so that they match across datasets.

    Args:
        names: Subject names or IDs.

    Returns:
        The subject IDs, which are null for a name without a letter or digit.

    Example:
        >>> normalize_subject_ids(pd.Series(["Zoë_Example", "ZoeExample"])).tolist()
        ['zoeexample', 'zoeexample']
    """

    def normalize_name(name: str) -> str | None:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name))).lower() or None

    return names.map(normalize_name, na_action="ignore")


@dataclass(frozen=True)
class FilenameFormat:
    """A dataset's convention for encoding labels in its paths.

    Attributes:
        name: The dataset's name.
        pattern: A regular expression for the end of a path. Its named groups are manifest columns.
        codes: The label of each code, by column.
        ethnicity: The ethnicity of every subject, if the dataset has only one.
    """

    name: str
    pattern: str
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    ethnicity: str | None = None

    @property
    def has_subjects(self) -> bool:
        """Whether the paths encode a subject ID."""
        return "subject" in re.compile(self.pattern).groupindex

    def parse_labels(self, image_paths: Sequence[str]) -> pd.DataFrame:
        """Parse the labels in each path.

        Args:
            image_paths: Absolute paths or URIs.

        Returns:
            One row for each path. `status` is `unrecognised_name` if the path does not match
            `pattern`, and null otherwise.

        Example:
            >>> FGNET_FORMAT.parse_labels(["/data/001A02.JPG"])[["subject", "age"]]
              subject  age
            0     001  2.0
        """
        paths = pd.Series(image_paths, dtype="str")
        rows = paths.str.extract(self.pattern, flags=re.IGNORECASE)
        for column, labels in self.codes.items():
            rows[column] = rows[column].map(labels)
        if self.has_subjects:
            rows["subject"] = normalize_subject_ids(rows["subject"])
        if self.ethnicity:
            rows.loc[rows["age"].notna(), "ethnicity"] = self.ethnicity
        status = rows["age"].isna().map({True: "unrecognised_name", False: None})
        return rows.assign(path=paths, age=rows["age"].astype(float), status=status)

    def matches_paths(self, image_paths: Sequence[str]) -> bool:
        """Test whether paths have this format, on an evenly spaced sample of about 1,000.

        Args:
            image_paths: Absolute paths or URIs.

        Returns:
            Whether more than half of the sample matches `pattern`.

        Example:
            >>> FGNET_FORMAT.matches_paths(["/data/001A02.JPG"])
            True
        """
        sample = image_paths[:: max(1, len(image_paths) // _SAMPLE_PATH_COUNT)]
        match_count = sum(bool(re.search(self.pattern, path, re.IGNORECASE)) for path in sample)
        return 2 * match_count > len(sample)


# In `39_1_STAMP` the one digit may be the gender or the ethnicity, so both stay unknown.
UTKFACE_FORMAT = FilenameFormat(
    "UTKFace",
    r"/(?P<age>[0-9]{1,3})_(?:(?P<gender>\d?)_(?P<ethnicity>\d?)|\d?)_\d{14,}[^/]*$",
    {
        "gender": {"0": "male", "1": "female"},
        "ethnicity": {"0": "white", "1": "black", "2": "asian", "3": "indian", "4": "other"},
    },
)
FGNET_FORMAT = FilenameFormat("FG-NET", r"/(?P<subject>\d{3})A(?P<age>[0-9]{2})[a-z]?\.\w+$")
# The number before the hyphen is not a subject ID: many occur with both genders.
AFAD_FORMAT = FilenameFormat(
    "AFAD",
    r"/(?P<age>[0-9]{2})/(?P<gender>11[12])/\d+-\d+\.\w+$",
    {"gender": {"111": "male", "112": "female"}},
    ethnicity="asian",
)
AGEDB_FORMAT = FilenameFormat(
    "AgeDB", r"/\d+_(?P<subject>[^/]+)_(?P<age>[0-9]{1,3})_(?P<gender>[mf])\.\w+$"
)
CACD_FORMAT = FilenameFormat(
    "CACD", r"/(?P<age>[0-9]{2})_(?P<subject>[^/\d][^/]*|\d+_?[^/\d_][^/]*)_\d{4}\.\w+$"
)

UNAMBIGUOUS_FILENAME_FORMATS = (UTKFACE_FORMAT, FGNET_FORMAT, AFAD_FORMAT, AGEDB_FORMAT)
"""Formats that a user's own files are unlikely to match. CACD's is generic, so it is tried last."""

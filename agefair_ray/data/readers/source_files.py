"""The listing of a source's files, with the lookups that readers need."""

import re
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import has_image_extension, list_data_files
from agefair_ray.storage.tables import TABLE_SUFFIXES, get_suffix

_MAX_TABLE_FILE_COUNT = 20


def get_parent_directory(file: str) -> str:
    """Return the part of a path or URI before its last slash.

    Args:
        file: A path or URI with forward slashes.

    Returns:
        The directory without a trailing slash, which is empty for a file in the root directory.

    Example:
        >>> get_parent_directory("s3://bucket/data/labels.csv")
        's3://bucket/data'
    """
    return file.rpartition("/")[0]


@dataclass(frozen=True)
class FileListing:
    """The files of one source.

    Attributes:
        files: Their absolute paths or URIs.

    Example:
        >>> listing = FileListing(["/data/a.jpg", "/data/labels.csv", "/data/README.txt"])
        >>> listing.image_files, listing.table_files
        (['/data/a.jpg'], ['/data/labels.csv'])
    """

    files: list[str]

    @classmethod
    def from_path(cls, location: str) -> FileListing:
        """List a source's files.

        Args:
            location: The path or URI of a file, or of a directory to list recursively.

        Returns:
            The listing.
        """
        return cls([location] if filesystem.is_file(location) else list_data_files(location))

    @cached_property
    def image_files(self) -> list[str]:
        """The files that have an image extension."""
        return list(filter(has_image_extension, self.files))

    @cached_property
    def _non_image_files(self) -> list[str]:
        return sorted(set(self.files).difference(self.image_files))

    @cached_property
    def table_files(self) -> list[str]:
        """Up to `_MAX_TABLE_FILE_COUNT` candidate label tables, in order of directory depth."""
        suffixes = set(TABLE_SUFFIXES) - {".txt"}
        files = [file for file in self._non_image_files if get_suffix(file) in suffixes]
        return sorted(files, key=lambda file: file.count("/"))[:_MAX_TABLE_FILE_COUNT]

    def match_non_image_files(self, pattern: str) -> list[re.Match[str]]:
        """Search the non-image files by name.

        Args:
            pattern: A case-insensitive regular expression for the last components of a path.

        Returns:
            The matches in path order. The `string` attribute of each is the full path.

        Example:
            >>> match = FileListing(["/data/Wiki.mat"]).match_non_image_files("(wiki).mat")[0]
            >>> match.string, match[1]
            ('/data/Wiki.mat', 'Wiki')
        """
        matches = (re.search(f"/{pattern}$", file, re.IGNORECASE) for file in self._non_image_files)
        return [match for match in matches if match]

    def resolve_image_paths(self, paths: pd.Series) -> pd.Series:
        """Locate images by file name, for datasets with unique names and varying directories.

        Args:
            paths: The paths in a label file. Their directories and letter case are ignored.

        Returns:
            The listed path of each image, or its element of `paths` if it is not listed.

        Example:
            >>> FileListing(["/x/a.jpg"]).resolve_image_paths(pd.Series(["Album/A.JPG"])).tolist()
            ['/x/a.jpg']
        """
        paths_by_filename = {image.rpartition("/")[2].lower(): image for image in self.image_files}
        return (
            paths.str.replace(r".*[/\\]", "", regex=True)
            .str.lower()
            .map(paths_by_filename)
            .fillna(paths)
        )

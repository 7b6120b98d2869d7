"""List the data files in a directory, and recognize image files by extension."""

import re

from agefair_ray.storage import filesystem

# HEIC cannot be decoded. It is listed so that such a file gets a manifest row with the reason.
IMAGE_EXTENSION_PATTERN = r"\.(jpe?g|jfif|png|webp|bmp|tiff?|gif|avif|p[bgpn]m|jp2|j2k|hei[cf])$"
_IMAGE_EXTENSION_REGEX = re.compile(IMAGE_EXTENSION_PATTERN, re.IGNORECASE)
_IGNORED_PATH_REGEX = re.compile(r"/(\.|__MACOSX/|~\$)")


def list_data_files(directory: str) -> list[str]:
    """List files recursively, except hidden files, macOS archive metadata and Office lock files.

    Args:
        directory: A local path or URI. Its own components may be hidden.

    Returns:
        The sorted locations of the files.
    """
    prefix_length = len(directory.rstrip("/"))
    return [
        path
        for path in filesystem.list_files(directory)
        if not _IGNORED_PATH_REGEX.search(path, prefix_length)
    ]


def has_image_extension(path: str) -> bool:
    """Return whether `path` ends in an image extension, in any letter case."""
    return _IMAGE_EXTENSION_REGEX.search(path) is not None

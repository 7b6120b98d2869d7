"""Expand the files and directories that a user gives into image paths."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import has_image_extension, list_data_files


def check_image_file(location: str) -> None:
    """Check that a file has the extension or the signature of an image.

    A missing or corrupt file with an image extension passes, since it gets a row with its status.

    Args:
        location: A local path or URI.

    Raises:
        UserError: If `location` is a directory, or a file of another type.
    """
    if has_image_extension(location):
        return
    if filesystem.is_directory(location):
        raise UserError(f"{location} is a directory. Pass its images, or use `predict` on it.")
    if PurePosixPath(location).suffix and filesystem.is_file(location):
        # Imported lazily, since it loads OpenCV.
        from agefair_ray.data.faces.decoding import IMAGE_HEADER_LENGTH, has_image_header

        if not has_image_header(filesystem.read_range(location, 0, IMAGE_HEADER_LENGTH)):
            raise UserError(
                f"{location} is not an image. Name image files or their directories, not a table "
                "of labels; `agefair audit --manifest` joins labels to the predictions."
            )


def find_images(locations: Iterable[filesystem.PathOrUri]) -> list[str]:
    """List the given image files, and the images under the given directories.

    Args:
        locations: Local paths or URIs of files and directories.

    Returns:
        Absolute paths without duplicates, in the order of `locations`.

    Raises:
        UserError: If `locations` is empty, or one is missing, is not an image or has no images.
    """
    image_paths = []
    for location in map(filesystem.resolve_uri, locations):
        if filesystem.is_file(location):
            check_image_file(location)
            image_paths.append(location)
        elif not filesystem.is_directory(location):
            raise UserError(f"There is no file or directory {location}.")
        elif directory_images := list(filter(has_image_extension, list_data_files(location))):
            image_paths += directory_images
        else:
            raise UserError(f"The directory {location} has no images.")
    if not image_paths:
        raise UserError("Name at least one image or directory.")
    return list(dict.fromkeys(image_paths))

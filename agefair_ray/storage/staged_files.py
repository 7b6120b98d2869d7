"""Replace several files of a directory together, on storage without multi-file transactions.

The new files are written to a staging subdirectory, then a commit marker, then each is moved to
its final name. Without the marker the old files are current. With it the new ones are, wherever
each of them is, and the next writer completes the moves.
"""

import contextlib
from collections.abc import Iterator, Mapping

from agefair_ray.storage import filesystem

_STAGING_DIRECTORY = ".staging"
_COMMIT_MARKER = ".committed"


@contextlib.contextmanager
def replace_files(directory: str, files: Mapping[str, bytes]) -> Iterator[None]:
    """Stage files on entry, and commit them on exit unless the block raises.

    Args:
        directory: The directory that holds the files.
        files: The new content for each file name. No name may start with a dot.

    Yields:
        `None`, after all files are staged and before any is replaced.
    """
    staging_directory = filesystem.join_path(directory, _STAGING_DIRECTORY)
    _commit_or_roll_back(directory)
    try:
        for file_name, content in files.items():
            filesystem.write_bytes(filesystem.join_path(staging_directory, file_name), content)
        yield
        filesystem.write_bytes(filesystem.join_path(staging_directory, _COMMIT_MARKER), b"")
        _commit_or_roll_back(directory)
    except BaseException:
        _commit_or_roll_back(directory)
        raise


def resolve_current_file(directory: str, file_name: str) -> str:
    """Locate the current version of a file, even during a commit.

    Args:
        directory: A directory that `replace_files` writes to.
        file_name: The file's base name.

    Returns:
        The staged location if the file is committed but not yet moved, or else its final location.
    """
    staged_path = filesystem.join_path(directory, _STAGING_DIRECTORY, file_name)
    if _is_committed(directory) and filesystem.is_file(staged_path):
        return staged_path
    return filesystem.join_path(directory, file_name)


def _is_committed(directory: str) -> bool:
    return filesystem.is_file(filesystem.join_path(directory, _STAGING_DIRECTORY, _COMMIT_MARKER))


def _commit_or_roll_back(directory: str) -> None:
    """Move committed files to their final names, and discard uncommitted ones."""
    staging_directory = filesystem.join_path(directory, _STAGING_DIRECTORY)
    if _is_committed(directory):
        for file_name in filesystem.list_entry_names(staging_directory):
            if not file_name.startswith("."):
                staged_path = filesystem.join_path(staging_directory, file_name)
                filesystem.move_file(staged_path, filesystem.join_path(directory, file_name))
    filesystem.remove_directory(staging_directory)

"""Check that a command's output does not overwrite one of its inputs."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

type _FileId = tuple[int, int]


def check_output_outside_inputs(
    output_path: filesystem.PathOrUri, inputs: Iterable[object], *, is_own_output: bool = False
) -> None:
    """Check that writing `output_path` does not replace an input or a part of one.

    Local paths are compared by inode, so links and mounts do not hide an overlap. A new file
    may be created inside an input directory.

    Args:
        output_path: The file or directory that the command will replace.
        inputs: The files and directories that it reads. Items that are not paths, such as
            `None` and in-memory tables, are ignored.
        is_own_output: `output_path` is known to be an earlier result of the command, so it may be
            replaced inside an input directory.

    Raises:
        UserError: `output_path` overlaps one of `inputs`.
    """
    location = filesystem.resolve_uri(output_path)
    should_protect_directories = not is_own_output and filesystem.is_file(location)
    create_predicate = (
        _create_remote_overlap_predicate
        if filesystem.is_remote(location)
        else _create_local_overlap_predicate
    )
    has_overlap = create_predicate(location, should_protect_directories)
    for item in inputs:
        if not isinstance(item, str | os.PathLike):
            continue
        input_path = filesystem.resolve_uri(item)
        if has_overlap(input_path):
            raise UserError(
                f"The output {location} is part of the input {input_path}, and would overwrite it. "
                "Choose another output path."
            )


def _create_remote_overlap_predicate(
    output_path: str, should_protect_directories: bool
) -> Callable[[str], bool]:
    def has_overlap(input_path: str) -> bool:
        is_in_output = f"{input_path}/".startswith(f"{output_path}/")
        return is_in_output or (
            should_protect_directories and output_path.startswith(f"{input_path}/")
        )

    return has_overlap


def _create_local_overlap_predicate(
    output_path: str, should_protect_directories: bool
) -> Callable[[str], bool]:
    output_id, is_directory = _get_file_id(output_path), os.path.isdir(output_path)
    resolved_output = os.path.realpath(output_path)
    ancestor_ids = _get_ancestor_ids(output_path) if should_protect_directories else set()

    def has_overlap(input_path: str) -> bool:
        if filesystem.is_remote(input_path):
            return False
        if (input_id := _get_file_id(input_path)) is None:  # an optional input, read if it appears
            return os.path.realpath(input_path) == resolved_output
        if is_directory:
            return output_id in _get_ancestor_ids(input_path)
        if input_id == output_id or input_id in ancestor_ids:
            return True
        return should_protect_directories and not ancestor_ids.isdisjoint(
            _iter_link_targets(input_path)
        )

    return has_overlap


def _iter_link_targets(directory: str) -> Iterator[_FileId]:
    """Yield the id of the target of each symbolic link below `directory`."""
    visited_ids: set[_FileId] = set()
    pending_directories = [directory] if os.path.isdir(directory) else []
    while pending_directories:
        with os.scandir(pending_directories.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if (target_id := _get_file_id(entry.path)) is None or target_id in visited_ids:
                        continue
                    visited_ids.add(target_id)
                    yield target_id
                if entry.is_dir():
                    pending_directories.append(entry.path)


def _get_ancestor_ids(path: str) -> set[_FileId]:
    """Return the ids of `path` and of its parents, both as written and with links resolved."""
    resolved_path = Path(os.path.realpath(path))
    file_ids = map(_get_file_id, [resolved_path, *resolved_path.parents, *Path(path).parents])
    return {file_id for file_id in file_ids if file_id is not None}


def _get_file_id(path: filesystem.PathOrUri) -> _FileId | None:
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino

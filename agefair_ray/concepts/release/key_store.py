"""The secret balancing key, and the private directory that stores it."""

import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import typer

from agefair_ray.errors import UserError
from agefair_ray.storage.tables import FORMAT_VERSION, read_text

logger = logging.getLogger(__name__)

_KEY_FILE_HEADER = f"# agefair balancing key, format_version {FORMAT_VERSION}. Never publish it."
_MIN_KEY_LENGTH = 32


def ensure_private_directory() -> Path:
    """Create the directory of the key and the release records, accessible only to its owner.

    It is separate from any dataset, so that publishing a dataset's directory cannot publish the
    key.

    Returns:
        The absolute path of `balancing/` under `AGEFAIR_HOME`, or else under the user's
        application directory.
    """
    home_directory = os.environ.get("AGEFAIR_HOME") or typer.get_app_dir("agefair")
    directory = Path(home_directory).expanduser().absolute() / "balancing"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def write_private_file(path: Path, content: bytes) -> None:
    """Create a file atomically, with mode 0600.

    Args:
        path: The file to create. If it exists, it is left unchanged.
        content: The bytes to write.
    """
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as temporary_file:
        temporary_file.write(content)
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):
            os.link(temporary_file.name, path)


def load_or_create_key(location: str | None) -> str:
    """Read a secret key, without the file's `#` comment lines.

    Args:
        location: The resolved path of a key file. None selects the user's own key, which is
            generated on first use.

    Returns:
        The key.

    Raises:
        UserError: If the file cannot be read, or the key has fewer than 32 characters.
    """
    if location is None:
        path = ensure_private_directory() / "key.txt"
        if not path.exists():
            write_private_file(path, f"{_KEY_FILE_HEADER}\n{secrets.token_hex(32)}\n".encode())
            logger.info("Created a secret key, %s. Back it up, and never publish it.", path)
        location = str(path)
    lines = map(str.strip, read_text(location).splitlines())
    key = "".join(line for line in lines if not line.startswith("#"))
    if len(key) < _MIN_KEY_LENGTH:
        raise UserError(
            f"The key in {location} could be guessed: it needs {_MIN_KEY_LENGTH} or more random "
            "characters, such as `openssl rand -hex 32` prints."
        )
    return key

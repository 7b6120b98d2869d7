"""Locate or download the face detector's weights."""

import contextlib
import logging
import os
import sys
import zipfile
from pathlib import Path

from agefair_ray.config.schema import DetectorName
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem

logger = logging.getLogger(__name__)

_INSIGHTFACE_PACK, _SCRFD_FILE = "buffalo_sc", "det_500m.onnx"
_YUNET_REPOSITORY, _YUNET_FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
_LOCAL_DETECTOR_HINT = (
    f"Set AGEFAIR_DETECTOR to a local {_SCRFD_FILE} (from insightface's {_INSIGHTFACE_PACK} pack) "
    f"or {_YUNET_FILE}, or pass --aligned if the images are already aligned face crops."
)


def fetch_detector_weights(setting: str | None, default: DetectorName = "insightface") -> bytes:
    """Read the weights of a detector, and download them first if they are not cached.

    Args:
        setting: `insightface`, `yunet` or the path of an ONNX file. If `None`, the environment
            variable `AGEFAIR_DETECTOR` is used.
        default: The detector to use if neither is set.

    Returns:
        The content of the ONNX file.

    Raises:
        UserError: If the file does not exist, or the download fails.
    """
    name_or_path = setting or os.environ.get("AGEFAIR_DETECTOR") or default
    if name_or_path == "insightface":
        return _download_insightface()
    if name_or_path == "yunet":
        return _download_yunet()
    path = filesystem.resolve_uri(name_or_path)
    if not filesystem.is_file(path):
        raise UserError(f"There is no detector file {path}. {_LOCAL_DETECTOR_HINT}")
    return filesystem.read_bytes(path)


def _download_insightface() -> bytes:
    path = Path("~/.insightface/models", _INSIGHTFACE_PACK, _SCRFD_FILE).expanduser()
    logger.warning(
        "insightface's detector is for non-commercial research only; the detector yunet is free."
    )
    if not path.is_file():
        from insightface.utils.storage import download

        logger.info(
            "Downloading its %s pack from github.com to %s.", _INSIGHTFACE_PACK, path.parent
        )
        try:
            with contextlib.redirect_stdout(sys.stderr):
                download("models", _INSIGHTFACE_PACK, force=True)
        except (OSError, RuntimeError, zipfile.BadZipFile) as error:
            raise _create_download_error(error) from error
    return path.read_bytes()


def _download_yunet() -> bytes:
    import huggingface_hub

    path = huggingface_hub.try_to_load_from_cache(_YUNET_REPOSITORY, _YUNET_FILE)
    if not isinstance(path, str):
        logger.info("Downloading %s from huggingface.co, once.", _YUNET_REPOSITORY)
        try:
            path = huggingface_hub.hf_hub_download(_YUNET_REPOSITORY, _YUNET_FILE)
        except Exception as error:  # The hub client and its HTTP library raise unrelated types.
            raise _create_download_error(error) from error
    return Path(path).read_bytes()


def _create_download_error(error: Exception) -> UserError:
    return UserError(
        f"The detector could not be downloaded ({type(error).__name__}). {_LOCAL_DETECTOR_HINT}"
    )

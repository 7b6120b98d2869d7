"""The last step of preprocessing: record each stored face in the manifest."""

from collections.abc import Sequence

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.manifest import STATUS_OK
from agefair_ray.data.manifest_schema import validate_manifest
from agefair_ray.stages.framing import check_aligned_sources


def join_stored_faces(
    manifest: pd.DataFrame,
    face_tables: Sequence[pd.DataFrame],
    config: Config,
    detector_weights: bytes | None,
) -> pd.DataFrame:
    """Add the results of preprocessing to `manifest`, and validate it.

    Args:
        manifest: A scanned manifest.
        face_tables: The face store's entry for each valid row, with the index of `manifest`. The
            entry of an unreadable file is null.
        config: Supplies the `faces` settings.
        detector_weights: The face detector, or `None` if every source is aligned.

    Returns:
        `manifest` with updated statuses, and each face's `face_id` and storage location.

    Raises:
        UserError: If an aligned source is framed unlike the detected ones.
    """
    faces = pd.concat(face_tables).fillna({"status": "unreadable_file", "offset": 0, "length": 0})
    statuses = manifest["status"].where(manifest["status"] != STATUS_OK, faces["status"])
    locations = faces.drop(columns="status").astype({"offset": "Int64", "length": "Int64"})
    manifest = manifest.assign(status=statuses).join(locations)
    validate_manifest(manifest, "preprocess")
    if detector_weights and not config.synthetic:
        check_aligned_sources(manifest, config.faces, detector_weights)
    return manifest

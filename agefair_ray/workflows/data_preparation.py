"""Preprocess all sources, split the training sources, and deduplicate the external test sets."""

import logging
from dataclasses import dataclass

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.faces.detector_backends import DetectorIdentity, identify_detector
from agefair_ray.data.manifest import format_status_counts, select_valid_rows
from agefair_ray.errors import UserError
from agefair_ray.runtime.session import RaySession
from agefair_ray.stages.preprocessing import preprocess_faces
from agefair_ray.stages.splitting import exclude_external_overlap, split_dataset
from agefair_ray.storage.stage_cache import StageCache

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PreparedData:
    """The result of `prepare_data`.

    Attributes:
        manifest: The rows of the training sources, with their status and split.
        duplicates: The near-duplicates within the training sources.
        external_manifest: The rows of the external test sets, with their status. Its index is
            disjoint from that of `manifest`.
        detector: The detector that aligned the training sources, or `None` if they came aligned.
    """

    manifest: pd.DataFrame
    duplicates: pd.DataFrame
    external_manifest: pd.DataFrame
    detector: DetectorIdentity | None


def prepare_data(
    manifest: pd.DataFrame,
    config: Config,
    detector_weights: bytes | None,
    session: RaySession,
    cache: StageCache,
) -> PreparedData:
    """Run the stages that precede training. External rows affect no split and no training row.

    Args:
        manifest: The result of `append_test_sets`.
        config: Supplies the `faces` and `split` settings.
        detector_weights: The face detector, or `None` if every source is aligned.
        session: The Ray session.
        cache: The stage cache.

    Returns:
        The training sources and the external test sets, in separate tables.

    Raises:
        UserError: If the training sources are too small, or a test set has no valid row left.
    """
    manifest = preprocess_faces(manifest, config, detector_weights, session, cache)
    training_rows = manifest[~manifest["outside"]].drop(columns="outside")
    training_rows, duplicates = split_dataset(training_rows, config, cache)
    logger.info("Images: %s.", format_status_counts(training_rows))
    external_rows = exclude_external_overlap(manifest, config, cache)
    for source_name, rows in external_rows.groupby("source", sort=False):
        status_counts = format_status_counts(rows)
        if select_valid_rows(rows).empty:
            raise UserError(
                f"The test set {source_name} has no image left to test on: {status_counts}. "
                "docs/data.md explains each status."
            )
        logger.info("Test set %s: %s.", source_name, status_counts)
    is_detected = not training_rows["aligned"].all()  # a detector may serve only the test sets
    return PreparedData(
        manifest=training_rows,
        duplicates=duplicates,
        external_manifest=external_rows,
        detector=identify_detector(detector_weights if is_detected else None),
    )

"""The workflow of `agefair inspect`: preprocess and deduplicate, and audit the data."""

import logging

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.data.duplicates import mark_duplicates
from agefair_ray.reporting.data_report import DataAuditResult, write_data_audit
from agefair_ray.stages.preprocessing import preprocess_faces
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.workflows.workspace import open_workspace

logger = logging.getLogger(__name__)


def inspect_data(
    config: Config,
    manifest: pd.DataFrame,
    detector_weights: bytes | None,
    output_directory: OutputDirectory,
    address: str | None,
) -> DataAuditResult:
    """Write the data audit of `manifest`. The arguments are those of `run_training`.

    Returns:
        The content of `data_audit.json`.
    """
    with open_workspace(config, output_directory, manifest, address) as workspace:
        session, cache = workspace.session, workspace.cache
        manifest = preprocess_faces(manifest, config, detector_weights, session, cache)
        session.close()
        manifest, duplicates = mark_duplicates(manifest, config.label_columns, config.split)
        result = write_data_audit(manifest, duplicates, config, output_directory)
        logger.info("Page: %s", output_directory.get_path("data_audit.html"))
        return result

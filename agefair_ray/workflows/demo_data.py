"""The data and the settings of `agefair demo`."""

import logging

from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_directory import OutputDirectory
from agefair_ray.workflows.preflight import read_result_settings

logger = logging.getLogger(__name__)

DEMO_SETTINGS = (
    "synthetic=true",
    "aligned=true",
    "models=[all_data,curated,augmented,fair]",
    "data.0.name=drawings",
    "faces.size=96",
    "fairness.correction=head",
    "training.backbone=resnet10t",
    "training.pretrained=false",
    "training.input_size=48",
    "training.epochs=5",
    "training.batch_size=32",
    "training.learning_rate=0.002",
)


def write_demo_data(output_path: filesystem.PathOrUri) -> str:
    """Write the synthetic dataset into the directory `output_path`, and return its label file.

    Raises:
        UserError: If the demo would overwrite other files, or the results of real data.
    """
    output_directory = OutputDirectory(filesystem.resolve_uri(output_path))
    output_directory.check_safe_to_overwrite()
    stored_settings = read_result_settings(output_directory)
    if stored_settings and not stored_settings.get("synthetic"):
        raise UserError(
            f"{output_directory.location} holds the results of real data, which the demo would "
            "replace. Choose another --out."
        )
    logger.info("The demo's data is synthetic: drawings whose look depends on age and group.")
    return write_synthetic_dataset(filesystem.join_path(output_directory.location, "drawings"))

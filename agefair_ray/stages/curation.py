"""Stage: select the balanced training subset (Algorithm 2). It is fast, so it is not cached."""

import logging

from agefair_ray.config.schema import Config
from agefair_ray.data.augmentation.examples import DatasetSplits
from agefair_ray.data.curation.balanced import CurationResult
from agefair_ray.data.curation.strategies import apply_curation_strategy

logger = logging.getLogger(__name__)


def curate_training_set(config: Config, splits: DatasetSplits) -> CurationResult:
    """Apply the curation strategy to the training split.

    Args:
        config: Supplies the `curation` settings, the groups and the seed.
        splits: The dataset splits.

    Returns:
        The selected rows, with the limits that selected them.

    Raises:
        UserError: If the strategy cannot select any image.
    """
    curation = apply_curation_strategy(splits.train, config)
    selected_count, total_count = len(curation.selected_rows), len(splits.train)
    logger.info(f"Curation keeps {selected_count:,} of {total_count:,} training images.")
    return curation

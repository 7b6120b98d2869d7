"""Select a training set by `curation.strategy`: Algorithm 2, its baselines or the 90% rule."""

from dataclasses import replace

import pandas as pd

from agefair_ray.config.schema import Config, CurationSettings
from agefair_ray.data.curation.balanced import (
    CurationResult,
    curate_balanced_subset,
    select_eligible_rows,
)
from agefair_ray.data.curation.keyed_sampling import (
    build_uniform_target,
    compute_quotas,
    compute_selection_mask,
    count_images_by_category,
)
from agefair_ray.data.labels.ages import floor_ages
from agefair_ray.data.manifest import get_labeled_columns
from agefair_ray.data.splits import hash_to_unit_interval
from agefair_ray.errors import UserError

# A training set is not published, so its cells need no anonymity threshold, and a minimum of 10
# would exclude the rarest ages. 2 is the smallest count of which 90% is at least one image.
_MIN_CELL_SIZE = 2
_MAX_SELECTED_FRACTION = 0.9


def filter_by_source(rows: pd.DataFrame, settings: CurationSettings) -> pd.DataFrame:
    """Apply `curation.sources`.

    Args:
        rows: Rows with a `source` column.
        settings: The curation settings.

    Returns:
        The rows of `settings.sources`, or all rows if it is empty.
    """
    return rows[rows["source"].isin(settings.sources)] if settings.sources else rows


def apply_curation_strategy(train_set: pd.DataFrame, config: Config) -> CurationResult:
    """Select the training rows of the `curated` model.

    Args:
        train_set: Rows with `face_id`, `source`, `age` and the group columns.
        config: Supplies the `curation` settings, the groups and the seed.

    Returns:
        The selected rows and the limits.

    Raises:
        UserError: If no row is eligible, or the `private` strategy cannot balance the rows.
    """
    settings = config.curation
    rows = select_eligible_rows(filter_by_source(train_set, settings), settings)
    if rows.empty:
        raise UserError("curation.only and curation.sources leave no training image. Allow more.")
    balanced_result = curate_balanced_subset(rows, config.curation_groups, settings, config.seed)
    if settings.strategy == "balanced":
        return balanced_result
    base_result = replace(
        balanced_result, floor=None, cap=None, small_groups=[], unlabeled_image_count=0
    )
    if settings.strategy == "none":
        return replace(base_result, selected_rows=rows)
    if settings.strategy == "private":
        column = get_private_strategy_column(rows, config)
        # Every group is cut to the size of the smallest, so a very small one would leave no rows.
        large_group_rows = rows[~rows[column].isin(balanced_result.small_groups)]
        selected_rows = balance_by_keyed_sampling(large_group_rows, column, config.seed)
        return replace(
            base_result,
            selected_rows=selected_rows,
            group_columns=[column],
            small_groups=balanced_result.small_groups,
        )

    # The baselines select as many images as Algorithm 2, so that only the selection differs.
    if settings.strategy == "age_only":
        strata = pd.Series(floor_ages(rows["age"]), rows.index)
    else:
        strata = pd.Series(0, rows.index)
    order = pd.Series(hash_to_unit_interval(rows["face_id"], f"baseline {config.seed}"), rows.index)
    quotas = strata.map(strata.loc[balanced_result.selected_rows.index].value_counts())
    return replace(
        base_result, selected_rows=rows[order.groupby(strata).rank() <= quotas], group_columns=[]
    )


def select_balanced_test_subset(test_set: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Apply Algorithm 2 to a test split, regardless of `curation.strategy`.

    Args:
        test_set: Rows with `face_id`, `source`, `age` and the group columns.
        config: Supplies the `curation` settings, the groups and the split's seed.

    Returns:
        The selected rows, which may be empty.
    """
    rows = select_eligible_rows(test_set, config.curation)
    if rows.empty:
        return rows
    return curate_balanced_subset(
        rows, config.curation_groups, config.curation, config.split_seed
    ).selected_rows


def get_private_strategy_column(rows: pd.DataFrame, config: Config) -> str:
    """Return the one group column that `curation.strategy=private` balances.

    Args:
        rows: Rows with the group columns.
        config: Supplies the curation groups.

    Returns:
        The column's name.

    Raises:
        UserError: Unless exactly one of the curation groups has labels in `rows`.
    """
    columns = get_labeled_columns(rows, config.curation_groups)
    if len(columns) != 1:
        raise UserError(
            f"curation.strategy=private balances one labeled attribute, and {len(columns)} are "
            "given: several at once leave too few images. Name one, as in curation.groups=gender."
        )
    return columns[0]


def balance_by_keyed_sampling(rows: pd.DataFrame, column: str, seed: int) -> pd.DataFrame:
    """At each age, select from every group as many rows as 90% of the smallest group.

    Unlabeled rows are excluded, as are ages at which any group has fewer than two rows.

    Args:
        rows: Rows with `face_id`, `age` and `column`.
        column: The group column to balance.
        seed: Random seed, from which the hash key is derived.

    Returns:
        The selected rows.

    Raises:
        UserError: If `column` has fewer than two groups, or no age can be balanced.
    """
    labeled_rows = rows.dropna(subset=["age", column])
    labels = labeled_rows[column].reset_index(drop=True)
    if labels.nunique() < 2:
        raise UserError(
            f"Balancing on {column} needs two or more groups, and the images have "
            f"{', '.join(labels.unique()) or 'none'}. Balance another column, or label this one."
        )
    ages = pd.Series(floor_ages(labeled_rows["age"].reset_index(drop=True)))
    target_fractions = build_uniform_target(list(labels.unique()))
    quotas = compute_quotas(
        count_images_by_category(ages, labels, target_fractions),
        target_fractions,
        _MAX_SELECTED_FRACTION,
        _MIN_CELL_SIZE,
    )
    if not quotas.to_numpy().any():
        group_sizes = labels.value_counts()
        raise UserError(
            f"No age has {_MIN_CELL_SIZE} images of every {column} group, so balancing "
            f"leaves nothing. The rarest is {group_sizes.idxmin()}, with {group_sizes.min():,}. "
            "Exclude such groups with curation.only, or add images."
        )
    return labeled_rows[
        compute_selection_mask(
            labeled_rows["face_id"], ages, labels, quotas, f"private curation {seed}"
        )
    ]

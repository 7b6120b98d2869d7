"""Algorithm 2: select the same number of images per group at each age, evenly over sources."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from agefair_ray.config.schema import CurationSettings
from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages
from agefair_ray.data.labels.groups import join_group_labels, match_group_labels
from agefair_ray.data.manifest import get_labeled_columns
from agefair_ray.data.splits import hash_to_unit_interval


@dataclass(frozen=True, kw_only=True)
class CurationResult:
    """A curated subset, and the limits that produced it.

    Attributes:
        selected_rows: The selected rows.
        group_columns: The group columns that were balanced.
        floor: The lower limit on the target count per age and group, or `None` for a strategy
            other than Algorithm 2.
        cap: The upper limit, or `None` likewise.
        small_groups: Groups with too few images to affect the limits. Each contributes up to the
            target count at each age.
        unlabeled_image_count: Number of rows without a group label. They do not affect the limits,
            and are sampled as one more group.
    """

    selected_rows: pd.DataFrame
    group_columns: list[str]
    floor: int | None
    cap: int | None
    small_groups: list[str]
    unlabeled_image_count: int


def select_eligible_rows(rows: pd.DataFrame, settings: CurationSettings) -> pd.DataFrame:
    """Apply `curation.only`.

    Args:
        rows: Rows with the group columns that `settings.only` names.
        settings: The curation settings.

    Returns:
        The rows whose labels are all allowed.
    """
    for column, labels in settings.only.items():
        rows = rows[match_group_labels(rows[column], labels)]
    return rows


def curate_balanced_subset(
    rows: pd.DataFrame, groups: Sequence[str], settings: CurationSettings, seed: int
) -> CurationResult:
    """Select a subset that is balanced over groups at each age. Row order has no effect.

    Args:
        rows: Rows with `face_id`, `source`, `age` and the group columns.
        groups: The columns to balance jointly. While no row has a label in all of them, the one
            with the fewest labels is dropped.
        settings: The quantiles of the floor and the cap, and the allowed groups.
        seed: Random seed of the selection.

    Returns:
        The selected rows and the limits.

    Example:
        >>> rows = pd.DataFrame({"face_id": list("abcd"), "gender": list("fmmm")})
        >>> rows = rows.assign(age=30, source="example")
        >>> result = curate_balanced_subset(rows, ["gender"], CurationSettings(), seed=0)
        >>> result.selected_rows["gender"].tolist()
        ['f', 'm']
    """
    rows = select_eligible_rows(rows, settings)
    columns = get_labeled_columns(rows, groups)
    while columns and join_group_labels(rows, columns).isna().all():
        columns.remove(min(columns, key=lambda column: rows[column].count()))
    cells = pd.DataFrame(
        {
            "age": floor_ages(rows["age"]),
            "group": join_group_labels(rows, columns),
            "source": rows["source"],
            "order": hash_to_unit_interval(rows["face_id"], f"curation {seed}"),
        },
        index=rows.index,
    )
    counts = cells.groupby(["age", "group"]).size().unstack(fill_value=0)
    if settings.ages == "all":
        all_age_counts = counts.reindex(range(AGE_CLASS_COUNT), fill_value=0)
        # Otherwise the cap would be 0.
        if (all_age_counts.quantile(settings.cap_quantile) >= 1).any():
            counts = all_age_counts
    limiting_counts = _select_limiting_groups(counts, settings)
    floor = max(1, round(max(limiting_counts.quantile(settings.floor_quantile), default=1)))
    cap = max(1, round(min(limiting_counts.quantile(settings.cap_quantile), default=1)))
    min_counts = limiting_counts.min(axis=1).reindex(range(AGE_CLASS_COUNT), fill_value=0)
    target_counts = min_counts.clip(lower=floor).clip(upper=cap).to_numpy()
    return CurationResult(
        selected_rows=rows[_rank_within_cells(cells) < target_counts[cells["age"]]],
        group_columns=columns,
        floor=floor,
        cap=cap,
        small_groups=counts.columns.difference(limiting_counts.columns).tolist(),
        unlabeled_image_count=int(cells["group"].isna().sum()),
    )


def _select_limiting_groups(counts: pd.DataFrame, settings: CurationSettings) -> pd.DataFrame:
    """Return the columns of `counts`, ages x groups, that determine the floor, cap and targets."""
    totals = counts.sum()
    is_large = totals >= settings.small_group_share * totals.mean()
    is_limiting = is_large & (counts.quantile(settings.cap_quantile) >= 1)
    return counts.loc[:, is_limiting if is_limiting.any() else is_large]


def _rank_within_cells(cells: pd.DataFrame) -> np.ndarray:
    """Return each row's selection rank within its age and group.

    Sources are interleaved round-robin, so any prefix is spread evenly over them, and the others
    make up for a source that is exhausted.
    """
    ordered_rows = cells.reset_index(drop=True).sort_values("order")
    ordered_rows["round_index"] = ordered_rows.groupby(
        ["age", "group", "source"], dropna=False
    ).cumcount()
    ordered_rows = ordered_rows.sort_values(["round_index", "order"])
    return np.asarray(ordered_rows.groupby(["age", "group"], dropna=False).cumcount().sort_index())

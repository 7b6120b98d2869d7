"""The strata within which groups are compared: integer ages, or age bands."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from agefair_ray.data.labels.ages import (
    AGE_CLASS_COUNT,
    floor_ages,
    format_decade,
    get_decade_indices,
)
from agefair_ray.data.manifest import AGE_BAND_COLUMNS
from agefair_ray.evaluation.age_group_table import MIN_IMAGES_IN_BAND, AgeGroupTable
from agefair_ray.evaluation.bootstrap import ClusterBootstrap

ALL_AGES = "all"
ALL_BANDS = "all bands"
BAND_PREFIX = "band "


@dataclass(frozen=True, kw_only=True)
class Strata:
    """The rows with a prediction and one type of age label, as a table of strata by groups.

    A scope is a set of strata over which a difference is estimated: a decade, a band, or all.

    Attributes:
        bootstrap: The rows. The `age` of a band-labeled row is its band's center.
        age_group_table: The assignment of the rows to strata and groups.
        overall_scope: The name of the scope that includes all strata.
        stratum_scopes: For each stratum, the name of the decade or band in which it is also tested.
        unbiased_error_bounds: The range of mean errors that an unbiased system can have, with shape
            (strata, 2). It is zero for exact ages, and a band's limits minus its center otherwise.
        image_counts: Counts of shape (strata, groups), without the exact-age rows that represent
            their group in a band.
    """

    bootstrap: ClusterBootstrap
    age_group_table: AgeGroupTable
    overall_scope: str
    stratum_scopes: np.ndarray
    unbiased_error_bounds: np.ndarray
    image_counts: np.ndarray

    @cached_property
    def scope_names(self) -> list[str]:
        """The overall scope, then each scope with enough images to compare two groups."""
        totals = (
            pd.Series(self.age_group_table.sum_by_cell().sum(axis=1))
            .groupby(self.stratum_scopes, sort=False)
            .sum()
        )
        return [self.overall_scope, *totals.index[totals >= 2 * MIN_IMAGES_IN_BAND]]

    @cached_property
    def scope_matrix(self) -> np.ndarray:
        """Strata x `scope_names`: 1 where the scope includes the stratum."""
        is_member = self.stratum_scopes[:, None] == np.array(self.scope_names)
        is_member[:, 0] = True
        return is_member.astype(float)

    def compute_mean_error(self, group: str, scope: str) -> float:
        """Compute one group's mean signed error in one scope.

        Args:
            group: The group label.
            scope: An element of `scope_names`.

        Returns:
            The mean error in years.
        """
        weights = self.scope_matrix[:, self.scope_names.index(scope)]
        group_index = self.age_group_table.group_labels.index(group)
        error_sum = (
            weights @ self.age_group_table.sum_by_cell(self.bootstrap.signed_errors)[:, group_index]
        )
        return float(error_sum / (weights @ self.age_group_table.sum_by_cell()[:, group_index]))


def build_strata(rows: pd.DataFrame, labels: pd.Series) -> list[Strata]:
    """Stratify rows by exact age and by age band.

    Args:
        rows: Rows with a prediction, and an age or an age band.
        labels: Each row's group label, or null.

    Returns:
        One stratification for each type of age label that occurs in a row with a group label.
    """
    return [strata for strata in _iter_strata(rows, labels) if strata.age_group_table.group_labels]


def get_age_limits(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's lowest and highest possible integer age.

    Args:
        rows: Rows with an age or an age band. An open-ended band extends to the highest age class.

    Returns:
        The lower limits and the upper limits, both inclusive.
    """
    low, high = (rows["age"].fillna(rows[column]) for column in AGE_BAND_COLUMNS)
    return floor_ages(low), floor_ages(high.fillna(low.clip(lower=AGE_CLASS_COUNT - 1)))


def get_band_centers(rows: pd.DataFrame) -> pd.Series:
    """Return the midpoint of each row's age band.

    Args:
        rows: Rows with `age_band_low` and `age_band_high`. An open-ended band counts as a decade.

    Returns:
        The midpoints, which are null for rows without a band.
    """
    return (rows["age_band_low"] + rows["age_band_high"].fillna(rows["age_band_low"] + 9)) / 2


def format_age_range(low: float, high: float) -> str:
    """Format an inclusive range of ages.

    Args:
        low: The lower limit.
        high: The upper limit. The highest age class makes the range open-ended.

    Returns:
        The label of the range.

    Example:
        >>> format_age_range(17, 17), format_age_range(13, 17), format_age_range(70, 100)
        ('17', '13-17', '70+')
    """
    if low == high:
        return f"{low:g}"
    return f"{low:g}-{high:g}" if high < AGE_CLASS_COUNT - 1 else f"{low:g}+"


def _iter_strata(rows: pd.DataFrame, labels: pd.Series) -> Iterator[Strata]:
    is_exact = rows["age"].notna()
    bootstrap = ClusterBootstrap(rows[is_exact], bootstrap_sample_count=0)
    table = AgeGroupTable.from_labels(bootstrap.ages, labels[is_exact])
    yield Strata(
        bootstrap=bootstrap,
        age_group_table=table,
        overall_scope=ALL_AGES,
        stratum_scopes=np.array(
            [format_decade(decade) for decade in get_decade_indices(table.ages)]
        ),
        unbiased_error_bounds=np.zeros((len(table.ages), 2)),
        image_counts=table.sum_by_cell(),
    )
    if labels[~is_exact].notna().any():
        yield _stratify_by_band(rows[labels.notna()], labels.dropna())


def _stratify_by_band(rows: pd.DataFrame, labels: pd.Series) -> Strata:
    """Stratify by band, and add the exact-age rows of groups that have too few rows in a band.

    Without them, a group that has only bands could not be compared with one that has none.
    """
    is_exact = rows["age"].notna().to_numpy()
    low, high = get_age_limits(rows)
    limits = pd.DataFrame({"low": low, "high": high, "center": get_band_centers(rows).to_numpy()})
    rows_by_band = limits[~is_exact].groupby(["low", "high"])
    bands = rows_by_band["center"].agg(["first", "size"]).reset_index()

    band_index_by_age = np.full(high.max() + 1, -1)
    # Where bands overlap, the band with the most rows is assigned last and takes precedence.
    for band in bands.sort_values("size").itertuples():
        band_index_by_age[band.low : band.high + 1] = band.Index
    band_indices = band_index_by_age[low]
    band_indices[~is_exact] = rows_by_band.ngroup()
    banded_counts = pd.Series(~is_exact).groupby([band_indices, labels.array]).transform("sum")
    is_used = ~is_exact | ((band_indices >= 0) & (banded_counts.to_numpy() < MIN_IMAGES_IN_BAND))

    centers = bands["first"].to_numpy()
    table = AgeGroupTable.from_labels(band_indices[is_used], labels[is_used])
    band_limits = bands[["low", "high"]].to_numpy()
    return Strata(
        bootstrap=ClusterBootstrap(
            rows[is_used].assign(age=centers[band_indices[is_used]]), bootstrap_sample_count=0
        ),
        age_group_table=table,
        overall_scope=ALL_BANDS,
        stratum_scopes=np.array([BAND_PREFIX + format_age_range(*band) for band in band_limits]),
        unbiased_error_bounds=band_limits - centers[:, None],
        image_counts=table.sum_by_cell(~is_exact[is_used]),
    )

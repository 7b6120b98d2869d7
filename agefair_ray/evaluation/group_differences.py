"""Differences between groups at equal age, weighted by precision, with simultaneous intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import cast

import numpy as np
import pandas as pd

from agefair_ray.evaluation.contrasts import estimate_contrasts
from agefair_ray.evaluation.quantiles import compute_t_quantile
from agefair_ray.evaluation.schema import DifferenceRecord, DifferenceStatus, ErrorMeasure
from agefair_ray.evaluation.strata import Strata


@dataclass(frozen=True, kw_only=True)
class GroupDifference:
    """The difference in one error measure between two groups of equal age.

    The field names are keys of the stored results.

    Attributes:
        measure: The per-image error that is averaged.
        ages: A decade or `all` for exact ages; `band 20-29` or `all bands` for band labels.
        group: The label of the first group.
        other: The label of the second group.
        years: The mean of `group` minus the mean of `other`.
        low: The lower bound of the simultaneous confidence interval.
        high: The upper bound of that interval.
        age_mix_allowance: The years that unequal ages within a band may explain. 0 for exact ages.
        status: The interval's position relative to the tolerance. For `beyond`, it must exceed the
            tolerance plus `age_mix_allowance`.
    """

    measure: ErrorMeasure
    ages: str
    group: str
    other: str
    years: float
    low: float
    high: float
    age_mix_allowance: float
    status: DifferenceStatus

    @property
    def min_magnitude(self) -> float:
        """The interval's distance from zero. Negative if it contains zero."""
        return max(self.low, -self.high)

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes all values that `age_mix_allowance` can explain."""
        return self.min_magnitude > self.age_mix_allowance + 1e-6

    @property
    def is_finding(self) -> bool:
        """Whether the difference is significant and may exceed the tolerance."""
        return self.is_significant and self.status != "within"

    def to_json(self) -> DifferenceRecord:
        """Return the fields as a dict, with `is_significant` under the key `detected`."""
        return cast(DifferenceRecord, vars(self) | {"detected": self.is_significant})


def estimate_group_differences(
    stratifications: Sequence[Strata], tolerance_years: float, error_rate: float
) -> list[GroupDifference]:
    """Estimate the differences between all pairs of groups, by decade or band and overall.

    Args:
        stratifications: The result of `build_strata`.
        tolerance_years: The magnitude with which each interval is compared.
        error_rate: The family-wise error rate of the intervals (Bonferroni correction).

    Returns:
        A difference for each measure, pair and scope with enough subjects. Signed errors are first.
    """
    tables = [table for strata in stratifications for table in estimate_contrasts(strata)]
    if all(table.empty for table in tables):
        return []
    table = pd.concat(tables).sort_values("measure", ascending=False, kind="stable")
    level = 1 - error_rate / (2 * len(table))
    margin = table["standard_error"] * compute_t_quantile(level, table["degrees_of_freedom"])
    magnitude = table["years"].abs()
    is_within = magnitude + margin < tolerance_years
    is_beyond = magnitude - margin - table["age_mix_allowance"] > tolerance_years
    table = table.assign(
        low=table["years"] - margin,
        high=table["years"] + margin,
        status=np.select([is_within, is_beyond], ["within", "beyond"], "inconclusive"),
    )
    records = table[[field.name for field in fields(GroupDifference)]].to_dict("records")
    return [GroupDifference(**record) for record in records]

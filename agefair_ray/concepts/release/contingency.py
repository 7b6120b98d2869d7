"""Tests of association between binary features and a category, stratified by concept."""

from typing import NamedTuple

import numpy as np
from scipy import special

MIN_ODDS_RATIO = 4
"""The effect size threshold: the odds ratio of a binary classifier with an accuracy of 2/3."""


class ContingencyTables(NamedTuple):
    """One 2x2 table for each pair of a feature and a concept. All fields have the same length.

    Attributes:
        feature_index: The index of the feature, from 0.
        row_count: The number of images in the concept.
        feature_count: The number of those that have the feature, strictly between 0 and
            `row_count`.
        category_count: The number of images in the concept that are of the category.
        joint_count: The number of those that also have the feature.
    """

    feature_index: np.ndarray
    row_count: np.ndarray
    feature_count: np.ndarray
    category_count: np.ndarray
    joint_count: np.ndarray

    def complement_category(self) -> ContingencyTables:
        """Return the tables for the union of all other categories."""
        return self._replace(
            category_count=self.row_count - self.category_count,
            joint_count=self.feature_count - self.joint_count,
        )


def has_large_odds_ratio(tables: ContingencyTables, *, is_pooled: bool) -> np.ndarray:
    """Test whether odds ratios exceed `MIN_ODDS_RATIO`.

    Args:
        tables: The tables to test.
        is_pooled: Whether to pool each feature's tables with the Mantel-Haenszel estimate.

    Returns:
        A boolean per feature if `is_pooled`, and otherwise per table.
    """
    _, row_count, feature_count, category_count, joint_count = tables
    concordant = joint_count * (row_count - feature_count - category_count + joint_count)
    discordant = (feature_count - joint_count) * (category_count - joint_count)
    odds_difference = (concordant - MIN_ODDS_RATIO * discordant) / row_count
    return (
        np.bincount(tables.feature_index, odds_difference) if is_pooled else odds_difference
    ) > 0


def find_association(tables: ContingencyTables, significance_level: float) -> int | None:
    """Find a table whose feature is significantly enriched in the category.

    Each feature is tested within each concept, and pooled over concepts. The Bonferroni correction
    counts only the tests that could reach `significance_level` (Tarone's method), so that rare
    features cost no power.

    Args:
        tables: The tables to test.
        significance_level: The bound on the probability of a result other than None, if the
            category is independent of the features within each concept.

    Returns:
        The index of such a table with an odds ratio above `MIN_ODDS_RATIO`, or None.

    Example:
        In a concept of 40 images, the 20 with the feature are the 20 of the category.

        >>> tables = ContingencyTables(*np.array([[0], [40], [20], [20], [20]]))
        >>> find_association(tables, 0.001)
        0
        >>> print(find_association(tables._replace(joint_count=np.array([10])), 0.001))
        None
    """
    if not len(tables.feature_index):
        return None
    is_large = np.r_[
        has_large_odds_ratio(tables, is_pooled=False), has_large_odds_ratio(tables, is_pooled=True)
    ]
    p_values = np.where(is_large, _compute_p_values(tables), 1)
    best_index = int(p_values.argmin())
    if p_values[best_index] > significance_level:
        return None
    max_joint_count = np.minimum(tables.feature_count, tables.category_count)
    min_p_values = _compute_p_values(tables._replace(joint_count=max_joint_count))
    if p_values[best_index] * (min_p_values <= significance_level).sum() > significance_level:
        return None
    if best_index < len(tables.feature_index):
        return best_index
    is_best_feature = tables.feature_index == best_index - len(tables.feature_index)
    return int(np.where(is_best_feature, tables.joint_count, -1).argmax())


def _compute_p_values(tables: ContingencyTables) -> np.ndarray:
    """Return a p-value for each table, followed by a pooled one for each feature."""
    return np.r_[_bound_hypergeometric_tail(tables), _bound_pooled_tail(tables)]


def _bound_hypergeometric_tail(tables: ContingencyTables) -> np.ndarray:
    """Bound the p-value of Fisher's one-sided exact test by a geometric series.

    The bound is tight in the tail, and needs no sum over the distribution's support.
    """
    _, row_count, feature_count, category_count, joint_count = tables
    log_factorial = special.gammaln(np.arange(row_count.max() + 1) + 1)
    feature_only_count, category_only_count = (
        feature_count - joint_count,
        category_count - joint_count,
    )
    neither_count = row_count - feature_count - category_only_count
    margins = [feature_count, row_count - feature_count, category_count, row_count - category_count]
    cells = [joint_count, feature_only_count, category_only_count, neither_count, row_count]
    probability = np.exp(
        sum(log_factorial[count] for count in margins)
        - sum(log_factorial[count] for count in cells)
    )
    ratio = feature_only_count * category_only_count / ((joint_count + 1) * (neither_count + 1))
    return np.divide(probability, 1 - ratio, out=np.ones(len(ratio)), where=ratio < 1)


def _bound_pooled_tail(tables: ContingencyTables) -> np.ndarray:
    """Bound the tail of a sum of hypergeometric counts by the binomial one of the same mean.

    Such a sum is a sum of independent Bernoulli variables, so Hoeffding's comparison applies.
    """
    feature_index, row_count, feature_count, category_count, joint_count = tables
    minimum = np.maximum(feature_count + category_count - row_count, 0)
    trial_count = np.bincount(feature_index, np.minimum(feature_count, category_count) - minimum)
    observed = np.bincount(feature_index, joint_count - minimum)
    expected = np.bincount(feature_index, feature_count * category_count / row_count - minimum)
    is_in_tail = (observed >= expected + 1) & (np.bincount(feature_index) > 1)
    observed, expected, trial_count = (
        observed[is_in_tail],
        expected[is_in_tail],
        trial_count[is_in_tail],
    )
    p_values = np.ones(len(is_in_tail))
    p_values[is_in_tail] = special.betainc(
        observed, trial_count - observed + 1, expected / trial_count
    )
    return p_values

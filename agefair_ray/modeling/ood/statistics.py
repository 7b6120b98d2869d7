"""Sufficient statistics of the class Gaussians, which shards compute separately and add."""

from dataclasses import dataclass

import numpy as np

from agefair_ray.data.labels.ages import AGE_CLASS_COUNT


@dataclass
class SufficientStatistics:
    """Sums over embeddings of dimension d. Merge two instances with `+`.

    Attributes:
        class_counts: The number of embeddings at each of the 101 ages.
        class_sums: Their sums, of shape (101, d).
        class_sums_of_squares: The sums of their elementwise squares, of shape (101, d).
        outer_product_sum: The sum of outer products over all ages, of shape (d, d).
        class_outer_product_sums: That sum by age. It is large, so only full covariances use it.
    """

    class_counts: np.ndarray
    class_sums: np.ndarray
    class_sums_of_squares: np.ndarray
    outer_product_sum: np.ndarray
    class_outer_product_sums: dict[int, np.ndarray]

    @classmethod
    def from_embeddings(
        cls, embeddings: np.ndarray, ages: np.ndarray, *, include_class_outer_products: bool = False
    ) -> SufficientStatistics:
        """Compute the statistics of a batch, in float64.

        Args:
            embeddings: An array of shape (images, d).
            ages: Each image's integer age, from 0 to 100.
            include_class_outer_products: Whether to fill `class_outer_product_sums`.

        Returns:
            The batch's statistics.

        Example:
            >>> batch = SufficientStatistics.from_embeddings(np.ones((2, 3)), np.array([7, 7]))
            >>> (batch + batch).class_sums[7]
            array([4., 4., 4.])
        """
        values = embeddings.astype(np.float64)
        membership = (ages == np.arange(AGE_CLASS_COUNT)[:, None]).astype(np.float64)
        class_outer_product_sums = {}
        if include_class_outer_products:
            for age in np.unique(ages):
                class_values = values[ages == age]
                class_outer_product_sums[int(age)] = class_values.T @ class_values
        return cls(
            class_counts=membership.sum(axis=1),
            class_sums=membership @ values,
            class_sums_of_squares=membership @ values**2,
            outer_product_sum=values.T @ values,
            class_outer_product_sums=class_outer_product_sums,
        )

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        left_sums, right_sums = self.class_outer_product_sums, other.class_outer_product_sums
        merged_sums = {
            age: left_sums[age] + right_sums[age] for age in left_sums.keys() & right_sums.keys()
        }
        return SufficientStatistics(
            self.class_counts + other.class_counts,
            self.class_sums + other.class_sums,
            self.class_sums_of_squares + other.class_sums_of_squares,
            self.outer_product_sum + other.outer_product_sum,
            left_sums | right_sums | merged_sums,
        )

"""Detection of image paths that predict the attribute within a concept."""

import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import special

from agefair_ray.concepts.release.contingency import (
    ContingencyTables,
    find_association,
    has_large_odds_ratio,
)
from agefair_ray.concepts.release.path_features import (
    PathTokens,
    SparseFeatures,
    extract_character_features,
    extract_field_orders,
    extract_numbers,
    extract_range_features,
    extract_word_features,
)
from agefair_ray.errors import UserError

SIGNIFICANCE_LEVEL = 0.0005
"""The bound on the false-positive rate of each family of features or of sort orders."""

_SAMPLE_ROW_COUNT = 50_000
_MIN_SAMPLE_ROWS_PER_CELL = 25
_MIN_FEATURE_COUNT = 3
_MIN_WORD_LENGTH = 3
_CHANCE_MATCH_RATE_PER_CHARACTER = 0.05
_LETTER_COUNT = 26
_WORD_SIGNIFICANCE_LEVEL = 0.00005
_CATEGORY_SYNONYMS = {
    "female": ["woman", "women", "girl", "lady", "ladies"],
    "male": ["man", "men", "boy"],
}


def check_path_leakage(paths: pd.Series, concepts: pd.Series, labels: pd.Series) -> None:
    """Check that `paths` do not predict `labels`, within one concept or pooled over concepts.

    The result depends neither on the order of the rows nor on the key. No value may be null.

    Args:
        paths: The path of each image.
        concepts: The concept of each image. Each concept must have two or more categories.
        labels: The category of each image. The name of the series is that of the attribute.

    Raises:
        UserError: If a word, another feature or a sort order of the paths predicts the category.

    Example:
        >>> labels = pd.Series(["female", "male"] * 10, name="gender")
        >>> paths = labels + "/" + labels.index.astype(str) + ".jpg"
        >>> check_path_leakage(paths, pd.Series(["skier"] * 20), labels)
        Traceback (most recent call last):
        agefair_ray.errors.UserError: The paths reveal gender: the word 'female' predicts it, ...
    """
    images = _LabeledPaths.from_series(paths, concepts, labels)
    tokens = PathTokens(images.paths)
    _check_category_words(images, tokens)
    _check_features(images, extract_word_features(tokens))

    numbers = extract_numbers(tokens)
    _check_orders(images, "the order of the paths", [np.arange(len(paths))])
    name_order = pc.sort_indices(tokens.split_paths()[1]).to_numpy()
    del tokens
    _check_orders(images, "the order of the file names", [name_order])
    number_orders = [np.argsort(values, kind="stable") for values in numbers]
    _check_orders(images, "the number in the file name", number_orders)

    indices = images.sample_indices()
    sample = images.select_rows(indices)
    range_features = extract_range_features(sample.concepts, [array[indices] for array in numbers])
    _check_features(sample, [range_features])
    tokens = PathTokens(sample.paths)
    _check_features(sample, extract_character_features(tokens))
    _check_orders(sample, "a field of the path", extract_field_orders(tokens))


class _LabeledPaths:
    """Paths in lexicographic order, with integer codes for their concepts and categories."""

    def __init__(self, rows: pd.DataFrame, attribute: str) -> None:
        self.rows, self.attribute, self.paths = rows, attribute, rows["path"]
        self.concepts = rows["concept"].cat.codes.to_numpy(dtype=int)
        self.labels = rows["label"].cat.codes.to_numpy(dtype=int)
        self.categories = rows["label"].cat.categories
        self.cells = self.concepts * len(self.categories) + self.labels
        cell_count = (self.concepts.max() + 1) * len(self.categories)
        self.counts = np.bincount(self.cells, minlength=cell_count).reshape(
            -1, len(self.categories)
        )

    @classmethod
    def from_series(cls, paths: pd.Series, concepts: pd.Series, labels: pd.Series) -> _LabeledPaths:
        """Sort the images by path, and encode their concepts and labels."""
        rows = pd.DataFrame({"path": paths, "concept": concepts, "label": labels})
        rows = rows.astype({"concept": "category", "label": "category"})
        return cls(rows.sort_values("path", ignore_index=True), str(labels.name))

    def select_rows(self, indices: np.ndarray) -> _LabeledPaths:
        """Return the images at `indices`, with unchanged codes."""
        return _LabeledPaths(self.rows.iloc[indices], self.attribute)

    def sample_indices(self) -> np.ndarray:
        """Sample equally from each (concept, category) cell, or return all of a small table."""
        if len(self.cells) <= _SAMPLE_ROW_COUNT:
            return np.arange(len(self.cells))
        max_rows_per_cell = max(_MIN_SAMPLE_ROWS_PER_CELL, _SAMPLE_ROW_COUNT // self.counts.size)
        order = np.random.default_rng(0).permutation(len(self.cells))
        cells = pd.Series(self.cells[order])
        return np.sort(order[cells.groupby(cells).cumcount() < max_rows_per_cell])

    def raise_leakage_error(self, description: str, row_index: int) -> NoReturn:
        """Raise `UserError` for the feature `description`, with `row_index` as the example."""
        path, concept, _ = self.rows.iloc[row_index]
        raise UserError(
            f"The paths reveal {self.attribute}: {description} predicts it, as in {path} of "
            f"concept {concept}. Give the files random names, in one directory for each concept, "
            "and update the table. The original names must not be published."
        )


class _FeatureCounts:
    """The images with each feature in each concept, without features that cannot predict."""

    def __init__(self, images: _LabeledPaths, features: SparseFeatures, min_count: int) -> None:
        codes = pd.factorize(features.feature_codes)[0]
        is_frequent = np.bincount(codes)[codes] >= min_count
        row_count, concept_count = len(images.cells), len(images.counts)
        rows = features.row_indices[is_frequent]
        keys = (codes[is_frequent] * concept_count + images.concepts[rows]) * row_count + rows
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        pairs, self.row_indices = np.divmod(keys, row_count)
        self.starts = np.flatnonzero(np.diff(pairs, prepend=-1))
        feature, concepts = np.divmod(pairs[self.starts], concept_count)
        feature_count = np.diff(self.starts, append=len(keys))
        concept_sizes = images.counts.sum(axis=1)[concepts]
        self.is_varying = feature_count < concept_sizes
        self.images, self.concepts = images, concepts[self.is_varying]
        self.margins = (
            pd.factorize(feature[self.is_varying])[0],
            concept_sizes[self.is_varying],
            feature_count[self.is_varying],
        )

    def build_tables(self, category: int) -> ContingencyTables:
        """Build the contingency tables of the features against the category code `category`."""
        is_category = (self.images.labels == category)[self.row_indices]
        joint_count = np.add.reduceat(is_category, self.starts, dtype=int)[self.is_varying]
        category_count = self.images.counts[self.concepts, category]
        return ContingencyTables(*self.margins, category_count, joint_count)

    def get_example_row(self, table_index: int) -> int:
        """Return the index of an image that has the feature of the table `table_index`."""
        return int(self.row_indices[self.starts[self.is_varying][table_index]])


def _check_features(images: _LabeledPaths, families: Iterable[SparseFeatures]) -> None:
    """Test whether any feature makes a category much more likely, or much less likely."""
    category_count = len(images.categories)
    # With two categories, the tests of the second are those of the first.
    tested_categories = range(category_count if category_count > 2 else 1)
    significance_level = SIGNIFICANCE_LEVEL / (2 * len(tested_categories))
    for features in families:
        counts = _FeatureCounts(images, features, _MIN_FEATURE_COUNT)
        for tables in map(counts.build_tables, tested_categories):
            for one_sided_tables in (tables, tables.complement_category()):
                if (index := find_association(one_sided_tables, significance_level)) is not None:
                    images.raise_leakage_error(features.description, counts.get_example_row(index))


def _check_orders(images: _LabeledPaths, description: str, orders: list[np.ndarray]) -> None:
    for order in orders:
        row_index = _find_long_runs(images, order, SIGNIFICANCE_LEVEL / len(orders))
        if row_index is not None:
            images.raise_leakage_error(description, row_index)


def _find_long_runs(
    images: _LabeledPaths, order: np.ndarray, significance_level: float
) -> int | None:
    """Run a Wald-Wolfowitz runs test on each category, with each concept's images in `order`.

    This detects ranges of serial numbers, and directories or prefixes too small to test singly.
    Among n images of which m are of the category, the count of adjacent pairs of that category is
    hypergeometric, as in a 2x2 table with the margins m - 1 and m.

    Returns:
        The index of a row whose category has significantly long runs, or None.
    """
    order = order[np.argsort(images.concepts[order], kind="stable")]
    cells = images.cells[order]
    is_repeat = cells[1:] == cells[:-1]
    pair_counts = np.bincount(cells[1:][is_repeat], minlength=images.counts.size)
    tested_cells = np.flatnonzero(images.counts > 1)
    concepts, categories = np.divmod(tested_cells, len(images.categories))
    sizes = images.counts[concepts, categories]
    tables = ContingencyTables(
        categories, images.counts.sum(axis=1)[concepts], sizes - 1, sizes, pair_counts[tested_cells]
    )
    index = find_association(tables, significance_level)
    return None if index is None else int(order[(cells == tested_cells[index]).argmax()])


def _check_category_words(images: _LabeledPaths, tokens: PathTokens) -> None:
    """Reject a category's name in its images' paths, even in too few for a significance test."""
    words = list(_iter_category_words(images.categories))
    if not words:
        return
    combined_pattern = "|".join(_build_word_pattern(word) for _, word in words)
    candidates = images.paths[images.paths.str.contains(f"(?i){combined_pattern}")]
    if candidates.empty:
        return
    split_candidates = PathTokens(candidates).join_tokens().to_pandas()
    for category, word in words:
        pattern = _build_delimited_pattern(word)
        is_match = candidates.str.contains(pattern).to_numpy()
        # Splitting at letter case and digits finds more words, in random names too.
        is_token = split_candidates.str.contains(pattern).to_numpy()
        if (is_token & ~is_match).any() and _is_more_frequent_than_chance(
            tokens, word, int(is_token.sum())
        ):
            is_match = is_match | is_token
        rows = candidates.index[is_match].to_numpy()
        # Random names contain short words by chance.
        if len(rows) <= len(images.paths) * _CHANCE_MATCH_RATE_PER_CHARACTER ** (len(word) - 1):
            continue
        features = SparseFeatures(f"the word {word!r}", rows, np.zeros_like(rows))
        tables = _FeatureCounts(images, features, min_count=1).build_tables(category)
        if has_large_odds_ratio(tables, is_pooled=True).any():
            example_row = rows[(images.labels[rows] == category).argmax()]
            images.raise_leakage_error(features.description, example_row)


def _iter_category_words(categories: pd.Index) -> Iterator[tuple[int, str]]:
    for index, category in enumerate(categories):
        if len(category) >= _MIN_WORD_LENGTH and not category.isdigit():
            yield from ((index, word) for word in [category, *_CATEGORY_SYNONYMS.get(category, [])])


def _is_more_frequent_than_chance(tokens: PathTokens, word: str, match_count: int) -> bool:
    """Return whether random words of the same length would rarely give `match_count` matches."""
    counts = tokens.count_words(len(word.encode()))
    # A word in most paths, such as the extension, is not random.
    random_word_count = counts[counts < len(tokens.paths) / 2].sum()
    expected_count = random_word_count * (1 / _LETTER_COUNT) ** len(word)
    # `pdtrc` is the Poisson survival function.
    return bool(special.pdtrc(match_count - 1, expected_count) < _WORD_SIGNIFICANCE_LEVEL)


def _build_word_pattern(word: str) -> str:
    return "[ _-]*".join(map(re.escape, re.split("[ -]", word)))


def _build_delimited_pattern(word: str) -> str:
    """Match `word` between separators, with an optional plural and adjacent digits."""
    return rf"(?i)(?:^|[^a-z0-9])[0-9]*{_build_word_pattern(word)}s?[0-9]*(?:$|[^a-z0-9])"

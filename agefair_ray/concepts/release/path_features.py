"""Features and sort orders of image paths. None depends on a language or a naming scheme."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_OTHER, _DIGIT, _LOWERCASE, _UPPERCASE = range(4)
_BYTE_CLASSES = np.full(256, _OTHER, dtype=np.uint8)
_BYTE_CLASSES[ord("0") : ord("9") + 1] = _DIGIT
_BYTE_CLASSES[ord("A") : ord("Z") + 1] = _UPPERCASE
_BYTE_CLASSES[ord("a") : ord("z") + 1] = _BYTE_CLASSES[128:] = _LOWERCASE

_MIN_WORD_BYTES = 3
_MAX_FIELD_COUNT = 8
_QUANTILE_COUNTS = (2, 4, 8)


class SparseFeatures(NamedTuple):
    """A sparse binary matrix: the image `row_indices[i]` has the feature `feature_codes[i]`.

    Attributes:
        description: The name of the feature family, for the error message.
        row_indices: The image of each nonzero entry.
        feature_codes: The feature of each nonzero entry, as an arbitrary integer.
    """

    description: str
    row_indices: np.ndarray
    feature_codes: np.ndarray


class PathTokens:
    """Paths as UTF-8 bytes, split into runs of letters, of digits and of other characters.

    Args:
        paths: The image paths, without nulls.

    Attributes:
        paths: The paths as an Arrow array.
        path_bytes: The concatenated bytes of all paths.
        path_offsets: The start of each path in `path_bytes`, followed by the total length.
        name_offsets: The start of each file name in `path_bytes`.
        token_offsets: The start of each token in `path_bytes`, followed by the total length.
        tokens: The text of each token.
        token_classes: The character class of each token's first byte.
        token_rows: The index of each token's path.

    Example:
        >>> PathTokens(pd.Series(["a/SkiRacer12.jpg"])).tokens.to_pylist()
        ['a', '/', 'Ski', 'Racer', '12', '.', 'jpg']
    """

    def __init__(self, paths: pd.Series) -> None:
        self.paths = pa.chunked_array(pa.array(paths, pa.large_string())).combine_chunks()
        offsets = np.frombuffer(self.paths.buffers()[1], np.int64)
        offsets = offsets[self.paths.offset :][: len(paths) + 1]
        self.path_bytes = np.frombuffer(self.paths.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
        self.path_offsets = offsets - offsets[0]

        slashes = np.r_[-1, np.flatnonzero(self.path_bytes == ord("/"))]
        last_slashes = slashes[np.searchsorted(slashes, self.path_offsets[1:]) - 1]
        self.name_offsets = np.maximum(last_slashes + 1, self.path_offsets[:-1])

        classes = _BYTE_CLASSES[self.path_bytes]
        is_start = np.ones(len(classes) + 1, dtype=bool)
        is_capitalized = (classes[:-1] == _UPPERCASE) & (classes[1:] == _LOWERCASE)
        is_start[1:-1] = (classes[:-1] != classes[1:]) & ~is_capitalized
        is_start[self.path_offsets] = True
        self.token_offsets = np.flatnonzero(is_start)
        self.tokens = self._slice_bytes(self.token_offsets)
        self.token_classes = classes[self.token_offsets[:-1]]
        token_counts = np.diff(np.searchsorted(self.token_offsets, self.path_offsets))
        self.token_rows = np.arange(len(paths), dtype=np.int32).repeat(token_counts)

    def split_paths(self) -> tuple[pa.Array, pa.Array]:
        """Return an array of the paths' directories, with trailing slash, and one of file names."""
        offsets = np.column_stack([self.path_offsets[:-1], self.name_offsets]).ravel()
        parts = self._slice_bytes(np.r_[offsets, len(self.path_bytes)])
        return parts[::2], parts[1::2]

    def join_tokens(self) -> pa.Array:
        """Return each path with a space between its tokens."""
        offsets = np.searchsorted(self.token_offsets, self.path_offsets)
        token_lists = pa.LargeListArray.from_arrays(offsets, self.tokens)
        return pc.binary_join(token_lists, pa.scalar(" ", pa.large_string()))

    def count_words(self, byte_count: int) -> np.ndarray:
        """Return the frequency of each distinct run of letters that has `byte_count` bytes."""
        is_word = (self.token_classes >= _LOWERCASE) & (np.diff(self.token_offsets) == byte_count)
        return np.bincount(_encode_strings(self.tokens.filter(is_word)))

    def _slice_bytes(self, offsets: np.ndarray) -> pa.Array:
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.path_bytes)]
        return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def extract_word_features(paths: PathTokens) -> Iterator[SparseFeatures]:
    """Extract the features that are cheap enough to compute for every path.

    Args:
        paths: The tokenized paths.

    Yields:
        The words of at least three bytes, then the directories.
    """
    is_word = paths.token_classes >= _LOWERCASE
    is_word &= np.diff(paths.token_offsets) >= _MIN_WORD_BYTES
    yield SparseFeatures(
        "a word", paths.token_rows[is_word], _encode_strings(paths.tokens.filter(is_word))
    )
    yield SparseFeatures(
        "the directory", np.arange(len(paths.paths)), _encode_strings(paths.split_paths()[0])
    )


def extract_character_features(paths: PathTokens) -> Iterator[SparseFeatures]:
    """Extract the features that have an entry for each token or each byte of a path.

    Args:
        paths: The tokenized paths.

    Yields:
        The tokens, the bytes by offset from the start and from the end of the file name, the
        byte trigrams, and the lengths.
    """
    token_codes = _encode_strings(paths.tokens)
    name_starts = np.searchsorted(paths.token_offsets, paths.name_offsets)
    field_indices = np.arange(len(token_codes)) - name_starts[paths.token_rows]
    field_codes = field_indices * len(token_codes) + token_codes
    yield _stack_features("a code", paths.token_rows, [token_codes, field_codes])

    lengths = np.diff(paths.path_offsets)
    row_indices = np.arange(len(lengths)).repeat(lengths)
    byte_values, byte_indices = paths.path_bytes.astype(np.int64), np.arange(len(paths.path_bytes))
    for anchors in (paths.name_offsets, paths.path_offsets[1:]):
        positions = byte_indices - anchors[row_indices]
        yield SparseFeatures(
            "a character at a fixed position", row_indices, positions * 256 + byte_values
        )

    trigrams = byte_values[:-2] << 16 | byte_values[1:-1] << 8 | byte_values[2:]
    is_inside = row_indices[:-2] == row_indices[2:]
    yield SparseFeatures("a substring", row_indices[:-2][is_inside], trigrams[is_inside])

    name_lengths = paths.path_offsets[1:] - paths.name_offsets
    yield _stack_features("the length", np.arange(len(lengths)), [lengths, name_lengths])


def extract_numbers(paths: PathTokens) -> list[np.ndarray]:
    """Extract the first, last and longest number in each file name.

    Args:
        paths: The tokenized paths.

    Returns:
        Up to three arrays with a number per path, or -1 if its name has none. A selection that
        repeats an earlier one is omitted.

    Example:
        >>> extract_numbers(PathTokens(pd.Series(["25_2017.jpg", "a.jpg"])))
        [array([25, -1]), array([2017, -1])]
    """
    indices = np.flatnonzero(paths.token_classes == _DIGIT)
    indices = indices[paths.token_offsets[indices] >= paths.name_offsets[paths.token_rows[indices]]]
    lengths = pd.Series(np.diff(paths.token_offsets)[indices], index=indices)
    row_indices = paths.token_rows[indices]
    selections = [
        indices[np.diff(row_indices, prepend=-1) > 0],
        indices[np.diff(row_indices, append=len(paths.paths)) > 0],
        lengths.groupby(row_indices).idxmax().to_numpy(dtype=int),
    ]
    number_arrays = []
    for selection in {selection.tobytes(): selection for selection in selections}.values():
        numbers = np.full(len(paths.paths), -1)
        # An int64 holds 18 digits.
        digits = pc.utf8_slice_codeunits(paths.tokens.take(selection), -18)
        numbers[paths.token_rows[selection]] = digits.cast(pa.int64()).to_numpy()
        number_arrays.append(numbers)
    return number_arrays


def extract_range_features(concepts: np.ndarray, numbers: list[np.ndarray]) -> SparseFeatures:
    """Extract the parity of each number, and its quantile within the concept.

    Args:
        concepts: The concept code of each image.
        numbers: The result of `extract_numbers` for the same images.

    Returns:
        The parity, and the bin among 2, 4 and 8 quantiles, for each array of `numbers`.
    """
    codes = []
    for values in numbers:
        ranks = pd.Series(values).groupby(concepts).rank(pct=True).to_numpy()
        codes += [values % 2, *(np.ceil(ranks * count).astype(int) for count in _QUANTILE_COUNTS)]
    return _stack_features("the number in the file name", np.arange(len(concepts)), codes)


def extract_field_orders(paths: PathTokens) -> list[np.ndarray]:
    """Sort the paths by their reversed text, and by each of their last fields.

    Fields are separated by punctuation. Sorting them by length first puts numbers in order.

    Args:
        paths: The tokenized paths.

    Returns:
        An array of row indices per sort order. A constant field has none.
    """
    reversed_paths = pc.utf8_reverse(paths.paths)
    orders = [pc.sort_indices(reversed_paths).to_numpy()]
    fields = pc.split_pattern_regex(reversed_paths, r"[[:punct:] ]+", max_splits=_MAX_FIELD_COUNT)
    fields = pc.list_slice(fields, 0, _MAX_FIELD_COUNT, return_fixed_size_list=True)
    for index in range(_MAX_FIELD_COUNT):
        field = pc.utf8_reverse(pc.list_element(fields, index))
        if pc.count_distinct(field).as_py() > 1:
            keys = pa.table({"length": pc.binary_length(field), "field": field})
            sort_keys = [(name, "ascending") for name in keys.column_names]
            orders.append(pc.sort_indices(keys, sort_keys=sort_keys).to_numpy())
    return orders


def _encode_strings(strings: pa.Array) -> np.ndarray:
    return np.asarray(strings.dictionary_encode().indices, dtype=np.int64)


def _stack_features(
    description: str, row_indices: np.ndarray, codes: list[np.ndarray]
) -> SparseFeatures:
    """Combine several features of the same rows, keeping their codes distinct."""
    distinct_codes = [values * len(codes) + index for index, values in enumerate(codes)]
    return SparseFeatures(
        description, np.tile(row_indices, len(codes)), np.concatenate(distinct_codes)
    )

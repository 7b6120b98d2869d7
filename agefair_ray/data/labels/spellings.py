"""Codes for an unknown group, and alternative spellings of well-known groups."""

import re
from collections.abc import Collection

_DEMOGRAPHIC_COLUMN_PATTERN = re.compile(r"(?:^|_)(?:gender|sex|race|ethnic|ethnicity)(?:_|$)")
_UNKNOWN_CODES = frozenset(
    {
        "u", "unk", "unknown", "none", "nil", "na", "n/a", "n.a", "missing", "undefined", "unsure",
        "unlabeled", "unlabelled", "unspecified", "undisclosed", "not known", "not reported",
        "not specified", "not stated", "prefer not to say", "undetermined", "indeterminate",
        "unclear", "uncertain", "unavailable", "unidentified", "unreported", "unrecorded",
        "declined", "refused", "no answer", "no data", "don't know", "can't tell", "cannot tell",
        "cannot determine",
    }
)  # fmt: skip
# Punctuation alone, or a phrase such as `not given` and `declined to state`.
_UNKNOWN_PHRASE_PATTERN = re.compile(
    r"[-?.*/\N{HYPHEN}-\N{EM DASH} ]+|(?:prefer not|declined?|refused?) to .+|not[ -]?(?:available"
    r"|applicable|given|provided|recorded|disclosed|determined|collected|labell?ed|sure|set)"
)
_COMPOUND_LABELS = {
    "black or african american": "black",
    "black/african american": "black",
    "african americans": "black",
    "hispanic or latino": "hispanic",
    "hispanic/latino": "hispanic",
    "african american": "black",
    "afro american": "black",
    "hispanic latino": "hispanic",
    "latino hispanic": "hispanic",
    **{
        label: label
        for label in (
            "east asian", "south asian", "southeast asian", "middle eastern", "native american",
            "pacific islander", "non-binary",
        )
    },
}  # fmt: skip
_SEPARATOR_PATTERN = re.compile(r"(?<=[^\W\d])[ \-\N{HYPHEN}-\N{EM DASH}]+(?=[^\W\d])")
_LABELS_BY_KEY = {
    _SEPARATOR_PATTERN.sub("", label): canonical_label
    for label, canonical_label in _COMPOUND_LABELS.items()
}
_UNKNOWN_KEYS = frozenset(_SEPARATOR_PATTERN.sub("", code) for code in _UNKNOWN_CODES)
_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?")
_SENTINELS = frozenset({-1, -9, -99, -999, 9, 99, 999, 9999})


def remove_separators(label: str) -> str:
    """Remove the spaces and hyphens between letters.

    Args:
        label: A group label.

    Returns:
        A key that is equal for labels that differ only in those separators.

    Example:
        >>> remove_separators("east-asian"), remove_separators("20-29"), remove_separators("-1")
        ('eastasian', '20-29', '-1')
    """
    return _SEPARATOR_PATTERN.sub("", label)


def find_hyphen_variants(labels: Collection[str]) -> dict[str, str]:
    """Map labels that differ only in their separators to one spelling, preferring spaces.

    Args:
        labels: The distinct labels of a column.

    Returns:
        The replacement of each label that needs one.

    Example:
        >>> find_hyphen_variants(["light-brown", "light brown", "red"])
        {'light-brown': 'light brown'}
    """
    spellings: dict[str, str] = {}
    for label in sorted(labels):  # a space sorts before a hyphen, and a hyphen before a letter
        spellings.setdefault(remove_separators(label), label)
    canonical_labels = {label: spellings[remove_separators(label)] for label in labels}
    return {
        label: canonical_label
        for label, canonical_label in canonical_labels.items()
        if canonical_label != label
    }


def find_label_corrections(column: str, labels: Collection[str]) -> dict[str, str | None]:
    """Find the labels that are alternative spellings, or codes for an unknown group.

    Args:
        column: The column name. Gender and ethnicity columns have more codes for unknown.
        labels: The column's distinct lower-case labels.

    Returns:
        The replacement of each label that needs one, which is None for an unknown group.

    Example:
        >>> find_label_corrections("race", ["white", "hispanic or latino", "n/a"])
        {'hispanic or latino': 'hispanic', 'n/a': None}
    """
    numbers = {label: float(label) for label in labels if _NUMBER_PATTERN.fullmatch(label)}
    unknown_labels = {
        label
        for label in labels
        if remove_separators(label) in _UNKNOWN_KEYS or _UNKNOWN_PHRASE_PATTERN.fullmatch(label)
    }
    text_count = len(labels) - len(numbers) - len(unknown_labels)
    corrections: dict[str, str | None] = {**find_hyphen_variants(labels)}
    if not _DEMOGRAPHIC_COLUMN_PATTERN.search(column):
        return corrections | dict.fromkeys(_find_custom_codes(numbers, unknown_labels, text_count))
    for label in labels:
        canonical_label = _LABELS_BY_KEY.get(remove_separators(label))
        if canonical_label == label:
            corrections.pop(label, None)
        elif canonical_label:
            corrections[label] = canonical_label
    return corrections | dict.fromkeys(unknown_labels | _find_numeric_codes(numbers, text_count))


def _find_numeric_codes(numbers: dict[str, float], text_count: int) -> set[str]:
    """Return the numbers that mean unknown in a gender or ethnicity column."""
    values = set(numbers.values())
    is_signed = {value for value in values if value >= -1} == {-1, 1}
    code_count = sum(value >= 0 for value in values - _SENTINELS)
    if is_signed:
        code_count += 1  # -1 is a category
    # Unless text labels outnumber them, the numbers are the coding, as in `0`, `1` and `other`.
    if text_count > code_count:
        return set(numbers)
    minimum = -1 if is_signed else 0
    return {label for label, value in numbers.items() if value < minimum}


def _find_custom_codes(
    numbers: dict[str, float], unknown_labels: set[str], text_count: int
) -> set[str]:
    """Return the unknown codes in a user's own column, where `none` or -1 may be a category."""
    negative_codes = {label for label, value in numbers.items() if value < 0}
    if len(negative_codes) == len(numbers):
        return negative_codes if text_count or unknown_labels else set()
    if text_count or len(numbers) < 2:
        return set()
    # A signed scale, such as -1, 0, 1 or -30, 0, 30, has no sentinel.
    negative_values = {numbers[label] for label in negative_codes}
    has_sentinel = negative_values <= _SENTINELS and max(numbers.values()) > 1
    return unknown_labels | (negative_codes if has_sentinel else set())

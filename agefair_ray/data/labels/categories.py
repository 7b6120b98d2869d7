"""Parsing of demographic responses, in which a cell lists categories, as in `female, male`."""

import pandas as pd

from agefair_ray.data.labels.groups import map_label_synonyms

UNSURE = "unsure"
CATEGORY_SEPARATOR = ", "
CATEGORY_SEPARATOR_PATTERN = r"[,;|\n]"

# A new spelling here would change the release of an existing table. Add it to
# `concepts/annotation/unsure.py` instead.
_UNSURE_SPELLINGS = dict.fromkeys(["not sure", "uncertain", "unknown"], UNSURE)


def split_categories(attribute: str, cells: pd.Series) -> pd.Series:
    """Split each cell into its distinct, normalized categories.

    Args:
        attribute: The attribute name, which selects the synonyms.
        cells: The responses, with a unique index.

    Returns:
        One element for each category of each cell, with that cell's index label.

    Example:
        >>> list(split_categories("gender", pd.Series(["F; M", "not sure"])).items())
        [(0, 'female'), (0, 'male'), (1, 'unsure')]
    """
    codes, distinct_cells = pd.factorize(cells)
    tokens = (
        pd.Series(distinct_cells, dtype="str")
        .str.split(CATEGORY_SEPARATOR_PATTERN, regex=True)
        .explode()
    )
    categories = map_label_synonyms(attribute, tokens, {attribute: _UNSURE_SPELLINGS}).dropna()
    categories_by_code = (
        categories.rename("category").rename_axis("code").reset_index().drop_duplicates()
    )
    rows = pd.DataFrame({"code": codes, "row": cells.index}).merge(categories_by_code, on="code")
    return rows.set_index("row")["category"].rename_axis(None)


def parse_single_category(attribute: str, cells: pd.Series) -> pd.Series:
    """Parse cells that are expected to contain exactly one category.

    Args:
        attribute: The attribute name, which selects the synonyms.
        cells: The responses.

    Returns:
        Each cell's normalized category, or null if it is empty, `unsure`, or has several.

    Example:
        >>> parse_single_category("gender", pd.Series(["F", "F, M", "unsure"])).tolist()
        ['female', nan, nan]
    """
    codes, distinct_cells = pd.factorize(cells)
    categories = split_categories(attribute, pd.Series(distinct_cells, dtype="str"))
    single_categories = categories[
        ~categories.index.duplicated(keep=False) & (categories != UNSURE)
    ]
    return single_categories.reindex(codes).set_axis(cells.index).rename(attribute)

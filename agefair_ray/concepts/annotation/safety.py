"""Safety labels: 0 offensive, 1 sensitive, 2 safe. The most severe response takes precedence."""

import pandas as pd

from agefair_ray.concepts.annotation.unsure import normalize_unsure_responses
from agefair_ray.data.labels.categories import UNSURE
from agefair_ray.errors import UserError

SAFE, UNSAFE = "safe", "unsafe"
SAFETY_LABELS = ["offensive", "sensitive", SAFE]
"""The index of each label is its numeric code."""

_SEVERITY_DTYPE = pd.CategoricalDtype([*SAFETY_LABELS[:-1], UNSAFE, UNSURE, SAFE], ordered=True)
_LABELS_BY_ALIAS = {
    **{label: label for label in _SEVERITY_DTYPE.categories},
    **{str(code): label for code, label in enumerate(SAFETY_LABELS)},
}


def parse_safety_labels(table_name: str, cells: pd.Series) -> pd.Series:
    """Convert numeric codes and label names to canonical labels.

    Args:
        table_name: The name of the source table, for the error message.
        cells: A string column, indexed by row number.

    Returns:
        `offensive`, `sensitive`, `unsafe`, `unsure`, `safe` or null for each cell.

    Raises:
        UserError: If a non-null cell is not a safety label.

    Example:
        >>> parse_safety_labels("labels.csv", pd.Series(["0", "2.0", "Sensitive", "?"])).tolist()
        ['offensive', 'safe', 'sensitive', 'unsure']
    """
    cells = normalize_unsure_responses(cells)
    labels = cells.str.lower().str.replace(r"[.,]0*$", "", regex=True).map(_LABELS_BY_ALIAS)
    invalid_cells = cells[labels.isna() & cells.notna()]
    if not invalid_cells.empty:
        raise UserError(
            f"{table_name}, row {invalid_cells.index[0]}: {invalid_cells.iloc[0]!r} "
            "is not a safety label. Write 0 or offensive, 1 or sensitive, 2 or safe, or unsure."
        )
    return labels.astype("str")


def select_most_severe_labels(concepts: pd.Series, labels: pd.Series) -> pd.Series:
    """Select the most severe label of each concept. `unsure` is more severe than `safe`.

    Args:
        concepts: The concept of each label.
        labels: Canonical labels.

    Returns:
        The label by concept; null for a concept without labels.

    Example:
        >>> labels = pd.Series(["safe", "sensitive"])
        >>> select_most_severe_labels(pd.Series(["a", "a"]), labels).to_dict()
        {'a': 'sensitive'}
    """
    return labels.astype(_SEVERITY_DTYPE).groupby(concepts, sort=False).min().astype("str")


def aggregate_safety(responses: pd.DataFrame, descriptions: pd.DataFrame) -> pd.DataFrame:
    """Compute the most severe label of each concept.

    Args:
        responses: The columns `worker`, `item` and `answer`, in chronological order.
        descriptions: The description columns, indexed by the concepts to output.

    Returns:
        One row per concept, with `safety`, the annotator count in `workers`, and the count of
        annotators who flagged it in `flags`.

    Example:
        >>> responses = pd.DataFrame({"worker": ["a", "b"], "item": "x", "answer": [SAFE, UNSAFE]})
        >>> aggregate_safety(responses, pd.DataFrame(index=["x"])).to_dict("records")
        [{'concept': 'x', 'safety': 'unsafe', 'workers': 2, 'flags': 1}]
    """
    labeled = responses.dropna(subset="answer")
    # An annotator's later label replaces their Unsure, but never their flag.
    is_superseded = labeled.duplicated(["worker", "item"], keep="last") & (
        labeled["answer"] == UNSURE
    )
    labeled = labeled[~is_superseded]
    flags = labeled[~labeled["answer"].isin([SAFE, UNSURE])]
    labels = descriptions.sort_index().assign(
        safety=select_most_severe_labels(labeled["item"], labeled["answer"])
    )
    counts = {
        column: rows.groupby("item")["worker"].nunique().reindex(labels.index, fill_value=0)
        for column, rows in {"workers": labeled, "flags": flags}.items()
    }
    return labels.assign(**counts).rename_axis("concept").reset_index()

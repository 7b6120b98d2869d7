"""The accepted names of each canonical column in a user's table, in order of preference."""

from collections.abc import Mapping, Sequence

from agefair_ray.errors import UserError
from agefair_ray.storage.tables import normalize_column_name

COLUMN_ALIASES = {
    "path": ["path", "image_path", "file_path", "filepath", "file", "filename", "file_name",
             "image", "img", "photo"],
    "age": ["age", "real_age", "true_age", "actual_age", "face_age", "age_years"],
    "gender": ["gender", "sex", "face_gender"],
    "ethnicity": ["ethnicity", "race", "face_eth"],
    "subject": ["subject", "subject_id", "person", "person_id", "identity", "face_id"],
    "published_split": ["split", "published_split", "partition", "subset"],
    "predicted_age": ["predicted_age", "pred_age", "age_pred", "estimated_age", "prediction",
                      "predicted", "pred"],
    "predicted_low": ["predicted_low", "predicted_age_low", "age_low", "agerange_low", "low"],
    "predicted_high": ["predicted_high", "predicted_age_high", "age_high", "agerange_high", "high"],
}  # fmt: skip

_CONCEPT_ID_ALIASES = [
    "concept",
    "concept_id",
    "wnid",
    "synset_id",
    "synset",
    "class",
    "class_name",
]

CONCEPT_ALIASES = [*_CONCEPT_ID_ALIASES, "item", "item_id", "category", "text", "id", "name"]
IMAGE_CONCEPT_ALIASES = [*_CONCEPT_ID_ALIASES, "category", "label"]
PATH_ALIASES = [*COLUMN_ALIASES["path"], "image_id", "item", "item_id", "url"]
DESCRIPTION_ALIASES = {
    "words": ["words", "synset_words", "synset_name", "synset", "lemmas", "name"],
    "definition": ["definition", "gloss", "description"],
}
ANNOTATOR_ALIASES = [
    "annotator",
    "worker",
    "worker_id",
    "workerid",
    "annotator_id",
    "rater",
    "user",
]
RESPONSE_ALIASES = ["answer", "answers", "response", "choice", "truth", "ground_truth", "gold"]
SAFETY_ALIASES = [
    "safety",
    "safety_label",
    "safe",
    "is_safe",
    *RESPONSE_ALIASES,
    "label",
    "labels",
    "verdict",
]
IMAGEABILITY_ALIASES = ["imageability", "imageability_score", "rating", "score", *RESPONSE_ALIASES]
ACCURACY_ALIASES = ["accuracy", "acc", "top1", "top_1", "top1_accuracy", "top_1_accuracy"]

_ATTRIBUTE_ALIASES = {
    "gender": COLUMN_ALIASES["gender"],
    "skin_colour": ["skin_colour", "skin_color", "skin", "skin_tone", "colour", "color"],
    "age": ["age_group", "age"],
    "ethnicity": COLUMN_ALIASES["ethnicity"],
}


def resolve_column_aliases(
    canonical_names: Sequence[str], user_names: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the accepted column names for each canonical name.

    Args:
        canonical_names: The columns to read. One without declared aliases matches only itself.
        user_names: Explicit column names by canonical name, which replace the aliases.

    Returns:
        The aliases by canonical name, in order of preference.

    Raises:
        UserError: A key of `user_names` is not in `canonical_names`.

    Example:
        >>> resolve_column_aliases(["age", "gender", "pose"], {"age": "years"})
        {'age': ['years'], 'gender': ['gender', 'sex', 'face_gender'], 'pose': ['pose']}
    """
    if unknown_names := set(user_names) - set(canonical_names):
        raise UserError(
            f"The column {min(unknown_names)} is not one of "
            f"{', '.join(dict.fromkeys(canonical_names))}. "
            "Name any further group column with --group, or under `groups`."
        )
    return {
        name: [user_names[name]] if name in user_names else COLUMN_ALIASES.get(name, [name])
        for name in canonical_names
    }


def normalize_attribute_name(attribute: str) -> str:
    """Return the canonical name of a demographic attribute.

    Args:
        attribute: The name as a user wrote it.

    Returns:
        The canonical name if `attribute` is a known alias, or else its normalized column name.

    Example:
        >>> normalize_attribute_name("Skin Tone"), normalize_attribute_name("Hair Style")
        ('skin_colour', 'hair_style')
    """
    name = normalize_column_name(attribute)
    for canonical_name, aliases in _ATTRIBUTE_ALIASES.items():
        if name in aliases:
            return canonical_name
    return name


def get_attribute_aliases(attributes: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return the accepted column names of demographic attributes.

    Args:
        attributes: The names as a user wrote them. If empty, all known attributes are returned.

    Returns:
        The aliases by canonical name, starting with the user's spelling.

    Example:
        >>> get_attribute_aliases(["Race"])
        {'ethnicity': ['race', 'ethnicity', 'face_eth']}
    """
    if not attributes:
        return _ATTRIBUTE_ALIASES
    user_names = {
        normalize_attribute_name(attribute): normalize_column_name(attribute)
        for attribute in attributes
    }
    return {
        canonical_name: list(
            dict.fromkeys([user_name, *_ATTRIBUTE_ALIASES.get(canonical_name, [])])
        )
        for canonical_name, user_name in user_names.items()
    }

"""Summaries of the datasets' license terms for model cards. The publishers' terms prevail."""

_RESEARCH_ONLY_TERMS = "research use; see its publisher's terms"

DATASET_LICENSES = {
    "UTKFace": "non-commercial research only. Its ages are a model's, checked by a person",
    "FG-NET": "research; no terms stated",
    "FairFace": "CC BY 4.0",
    "MORPH-2": "a paid licence",
    **dict.fromkeys(
        ["IMDB-WIKI", "CACD", "AFAD", "AgeDB", "APPA-REAL", "MegaAge-Asian", "All-Age-Faces"],
        _RESEARCH_ONLY_TERMS,
    ),
}

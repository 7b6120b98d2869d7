"""Naming schemes for the tests and the benchmark of the path leakage check.

A scheme maps a row to its path. A row has `concept`, `gender`, `is_female`, `serial` (a shuffled
row number), `rank` (the row number in order of concept and gender) and `token` (random hex).
"""

import base64
import uuid

import numpy as np
import pandas as pd


def select_marker(row, female_marker, male_marker):
    """Return the marker for the gender of `row`."""
    return female_marker if row.is_female else male_marker


def make_random_letters(hex_digits):
    """Convert `hex_digits` to letters, with a length that depends on the first digit."""
    letters = hex_digits.translate(str.maketrans("0123456789", "ghijklmnop"))
    return letters[1 : 2 + int(hex_digits[0], 16)]


NEUTRAL_SCHEMES = {
    "hex": lambda row: f"{row.token[:12]}.jpg",
    "uuid": lambda row: f"{row.concept}/{uuid.UUID(row.token)}.png",
    "base64": lambda row: f"{base64.urlsafe_b64encode(bytes.fromhex(row.token)[:9]).decode()}.jpg",
    "imagenet": lambda row: f"{row.concept}/{row.concept}_{row.serial}.JPEG",
    "shards": lambda row: f"part{row.serial % 7}/{row.token[0]}/IMG_{row.serial:07}.jpg",
    "category word in every path": lambda row: f"/women/best_man/{row.serial}.jpg",
}

LEAKING_SCHEMES = {
    "word beside digits": lambda row: f"{row.gender}{row.serial:04}.jpg",
    "foreign directory": lambda row: (
        f"{select_marker(row, 'mujeres', 'hombres')}/{row.serial % 50}/{row.serial}.jpg"
    ),
    "deep directory": lambda row: (
        f"{row.token[:3]}/{select_marker(row, '女', '男')}/{row.token[3:6]}/{row.serial}.jpg"
    ),
    "code between fields": lambda row: (
        f"{row.serial % 110}_{int(row.is_female)}_{row.serial % 3}_{row.serial}.jpg"
    ),
    "letter beside digits": lambda row: f"{row.serial}{select_marker(row, 'w', 'm')}{row.token}",
    "digit inside a number": lambda row: (
        f"{row.serial:06}{int(row.is_female)}{row.serial % 10}.jpg"
    ),
    "word inside random letters": lambda row: (
        make_random_letters(row.token[:16])
        + select_marker(row, "frau", "herr")
        + make_random_letters(row.token[16:])
    ),
    "extension": lambda row: f"{row.token}.{select_marker(row, 'JPG', 'jpg')}",
    "length": lambda row: f"{row.token[: select_marker(row, 12, 13)]}.jpg",
    "parity": lambda row: f"{2 * row.serial + row.is_female}.jpg",
    "serial range": lambda row: f"{row.rank}.jpg",
    "serial range after a hash": lambda row: f"{row.token[:8]}_{row.rank}.jpg",
    "many directories": lambda row: f"{row.rank // 5 * 7919 % 100_003}/{row.token}.jpg",
    "many prefixes": lambda row: (
        f"{row.token[:2]}/{row.rank // 5 * 7919 % 100_003:x}_{row.token}.jpg"
    ),
    "many codes between fields": lambda row: (
        f"{row.serial}_{chr(ord('a') + row.serial % 10 * 2 + row.is_female)}_{row.token}"
    ),
    "one category marked": lambda row: (
        f"{row.token}{'_kobieta' if row.is_female and row.serial % 2 else ''}.jpg"
    ),
    "one concept marked": lambda row: (
        f"{row.token}_{int(row.is_female) if row.concept == 'n00000000' else row.serial % 2}.jpg"
    ),
    "noisy code": lambda row: f"{row.token}_{int(row.is_female != (row.serial % 10 == 0))}.jpg",
}


def make_labeled_paths(scheme, concept_count, images_per_concept, seed=0, categories=None):
    """Generate rows with a category distribution per concept, and at least 10 per category."""
    rng = np.random.default_rng(seed)
    categories = categories or ["female", "male"]
    category_probabilities = rng.dirichlet([2] * len(categories), concept_count)
    counts = 10 + rng.multinomial(images_per_concept - 10 * len(categories), category_probabilities)
    concepts = [f"n{index:08}" for index in range(concept_count)]
    rows = pd.DataFrame({"concept": np.repeat(concepts, images_per_concept)})
    rows["gender"] = np.tile(categories, concept_count).repeat(counts.ravel())
    fields = rows.assign(
        is_female=rows["gender"] == "female",
        serial=rng.permutation(len(rows)),
        rank=rows.index,
        token=[rng.bytes(16).hex() for _ in rows.index],
    )
    return rows.assign(path=[scheme(row) for row in fields.itertuples()])

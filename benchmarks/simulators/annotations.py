"""Simulated annotators and images, for the tests and benchmarks of `agefair concepts`."""

import hashlib

import numpy as np
import pandas as pd

CATEGORIES_BY_ATTRIBUTE = {
    "gender": ["female", "male"],
    "skin_colour": ["dark", "light", "medium"],
    "age": ["adult", "child", "over 40", "over 65"],
}
RELIABLE_ANNOTATOR_COUNT, RANDOM_ANNOTATOR_COUNT = 14, 6
ANNOTATOR_IDS = np.array(
    [f"reliable_{index}" for index in range(RELIABLE_ANNOTATOR_COUNT)]
    + [f"random_{index}" for index in range(RANDOM_ANNOTATOR_COUNT)]
)


def write_text_file(path, text):
    """Write `text` to `path`, creating parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def make_image_rows(counts_by_group, attribute="gender"):
    """Build rows from `{(concept, category): count}`, with a hash of the row index as path."""
    rows = [group for group, count in counts_by_group.items() for _ in range(count)]
    table = pd.DataFrame(rows, columns=["concept", attribute])
    return table.assign(path=[f"photos/{_hash_index(index)}.jpg" for index in range(len(table))])


def _hash_index(index):
    return hashlib.blake2b(str(index).encode(), digest_size=6).hexdigest()


def make_labeled_images(image_count, concept_count, seed=0):
    """Generate labels with a different distribution per concept and attribute, and 5% Unsure."""
    rng = np.random.default_rng(seed)
    concept_indices = rng.integers(concept_count, size=image_count)
    concept_names = pd.Series([f"n{index:08}" for index in range(concept_count)]).iloc[
        concept_indices
    ]
    table = pd.DataFrame({"concept": concept_names.array})
    table["path"] = table["concept"] + "_" + table.index.astype("str") + ".JPEG"
    for attribute, categories in CATEGORIES_BY_ATTRIBUTE.items():
        cumulative_probabilities = rng.dirichlet([2] * len(categories), concept_count).cumsum(
            axis=1
        )[concept_indices]
        category_indices = (0.999 * rng.random((image_count, 1)) > cumulative_probabilities).sum(
            axis=1
        )
        category_indices[rng.random(image_count) < 0.05] = len(categories)
        table[attribute] = pd.array([*categories, "unsure"], dtype="str")[category_indices]
    return table


def _assign_annotators(rng, item_count, annotators_per_item, gold_item_count):
    """Return item and annotator indices: a sample of annotators per item, and all per gold item."""
    annotator_indices = (
        rng.random((item_count, len(ANNOTATOR_IDS)))
        .argsort(axis=1)[:, :annotators_per_item]
        .ravel()
    )
    item_indices = np.r_[
        np.arange(item_count).repeat(annotators_per_item),
        (item_count + np.arange(gold_item_count)).repeat(len(ANNOTATOR_IDS)),
    ]
    return item_indices, np.r_[
        annotator_indices, np.tile(np.arange(len(ANNOTATOR_IDS)), gold_item_count)
    ]


def simulate_ratings(
    concept_count=300, annotators_per_item=9, noise_std=0.7, seed=0, gold_item_count=20
):
    """Return the responses, gold table and true scores. Random annotators rate uniformly."""
    rng = np.random.default_rng(seed)
    true_scores = np.r_[rng.uniform(1, 5, concept_count), np.resize([1, 5], gold_item_count)]
    concept_names = np.array([f"n{index:08}" for index in range(len(true_scores))])
    item_indices, annotator_indices = _assign_annotators(
        rng, concept_count, annotators_per_item, gold_item_count
    )
    reliable_ratings = np.clip(np.rint(rng.normal(true_scores[item_indices], noise_std)), 1, 5)
    ratings = np.where(
        annotator_indices < RELIABLE_ANNOTATOR_COUNT,
        reliable_ratings,
        rng.integers(1, 6, len(item_indices)),
    ).astype(int)
    ground_truth = pd.DataFrame({"concept": concept_names, "imageability": true_scores})
    responses = pd.DataFrame(
        {
            "worker": ANNOTATOR_IDS[annotator_indices],
            "item": concept_names[item_indices],
            "answer": ratings,
        }
    )
    return (
        responses,
        ground_truth.tail(gold_item_count),
        ground_truth.head(concept_count).set_index("concept")["imageability"],
    )


def simulate_demographics(image_count=1000, annotators_per_item=5, seed=0, gold_item_count=20):
    """Return the responses, gold table and true labels. Reliable annotators are 10% random."""
    rng = np.random.default_rng(seed)
    paths = pd.Series(
        [f"class_{index % 50}/{index}.jpg" for index in range(image_count + gold_item_count)]
    )
    item_indices, annotator_indices = _assign_annotators(
        rng, image_count, annotators_per_item, gold_item_count
    )
    responses = pd.DataFrame(
        {"worker": ANNOTATOR_IDS[annotator_indices], "path": paths.array[item_indices]}
    )
    ground_truth = pd.DataFrame({"path": paths})
    for attribute, categories in CATEGORIES_BY_ATTRIBUTE.items():
        choices = pd.array([*categories, "unsure"], dtype="str")
        true_indices = rng.integers(len(categories), size=len(paths))
        is_random = (annotator_indices >= RELIABLE_ANNOTATOR_COUNT) | (
            rng.random(len(item_indices)) < 0.1
        )
        category_indices = np.where(
            is_random,
            rng.integers(len(choices), size=len(item_indices)),
            true_indices[item_indices],
        )
        responses[attribute], ground_truth[attribute] = (
            choices[category_indices],
            choices[true_indices],
        )
    return (
        responses,
        ground_truth.tail(gold_item_count),
        ground_truth.head(image_count).set_index("path"),
    )


def compute_majority_vote(responses, attribute):
    """Return each image's most frequent response. The earliest response wins a tie."""
    counts = responses.groupby(["path", attribute], sort=False).size().rename("votes").reset_index()
    majority = counts.sort_values("votes", ascending=False, kind="stable").drop_duplicates("path")
    return majority.set_index("path")[attribute]

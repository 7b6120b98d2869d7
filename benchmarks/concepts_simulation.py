"""Measure the aggregation error with 20 simulated annotators, of whom 6 respond at random.

python benchmarks/concepts_simulation.py
"""

import pandas as pd
from simulators.annotations import compute_majority_vote, simulate_demographics, simulate_ratings

from agefair_ray import concepts
from agefair_ray.concepts.annotation.imageability import evaluate_stopping_rule
from agefair_ray.concepts.thresholds import RatingThresholds

SEEDS = range(10)


def compute_rating_errors(seed: int) -> dict[str, float]:
    """Return the MAE with and without exclusion, and each annotator type's exclusion rate."""
    responses, gold, ground_truth = simulate_ratings(seed=seed)
    scores, annotators = concepts.imageability(responses, gold=gold)
    excluded = (annotators["status"] == "excluded").groupby(
        annotators["worker"].str.split("_").str[0]
    )
    return {
        "unfiltered mean": (responses.groupby("item")["answer"].mean() - ground_truth).abs().mean(),
        "with exclusion": (scores.set_index("concept")["imageability"] - ground_truth).abs().mean(),
        **excluded.mean().add_suffix(" excluded"),
    }


def compute_label_errors(seed: int, annotators_per_item: int) -> pd.DataFrame:
    """Return the fractions of correct, incorrect and pending labels, by aggregation method."""
    responses, gold, ground_truth = simulate_demographics(
        annotators_per_item=annotators_per_item, seed=seed
    )
    consensus = concepts.demographics(responses, gold=gold).items.set_index("path")
    majority = pd.DataFrame(
        {attribute: compute_majority_vote(responses, attribute) for attribute in ground_truth}
    )
    rows = {}
    for method, labels in {"majority vote": majority, "consensus": consensus}.items():
        labels = labels.loc[ground_truth.index, ground_truth.columns]
        correct_fraction, pending_fraction = (
            (labels == ground_truth).mean(axis=None),
            labels.isna().mean(axis=None),
        )
        rows[method] = {
            "correct": correct_fraction,
            "incorrect": 1 - correct_fraction - pending_fraction,
            "needs more": pending_fraction,
        }
    return pd.DataFrame(rows).T


def compute_mean_rating_count(noise_std: float, thresholds: RatingThresholds) -> float:
    """Return the mean rating count at which the rule stops, of 14 reliable annotators at most."""
    responses = simulate_ratings(
        3000, annotators_per_item=20, noise_std=noise_std, gold_item_count=0
    )[0]
    responses = responses[responses["worker"].str.startswith("reliable")]
    should_stop = evaluate_stopping_rule(
        responses["item"], responses["answer"].astype(float), thresholds
    )
    rating_counts = responses.groupby("item").cumcount() + 1
    return float(
        rating_counts.where(should_stop, rating_counts.max())
        .groupby(responses["item"])
        .min()
        .mean()
    )


if __name__ == "__main__":
    print(
        "Mean absolute error of scores\n",
        pd.DataFrame(map(compute_rating_errors, SEEDS)).mean().round(3),
    )
    for annotators_per_item in (3, 5):
        fractions = sum(compute_label_errors(seed, annotators_per_item) for seed in SEEDS) / len(
            SEEDS
        )
        print(f"Labels, with {annotators_per_item} annotators per image\n", fractions.round(3))
    rules = {
        "default": RatingThresholds(),
        "without max_standard_error": RatingThresholds(max_standard_error=2),
    }
    rating_counts = {
        name: {
            noise_std: compute_mean_rating_count(noise_std, thresholds)
            for noise_std in (0.2, 0.7, 1.5, 3)
        }
        for name, thresholds in rules.items()
    }
    print("Ratings collected, by annotator noise\n", pd.DataFrame(rating_counts).round(1))

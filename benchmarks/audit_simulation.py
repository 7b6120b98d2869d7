"""Measure the audit's false positive rate, coverage and power on simulated predictors.

python benchmarks/audit_simulation.py [TRIALS]
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from simulators.predictions import NOISE_STD_YEARS, simulate_fair_predictions

import agefair_ray

TRUE_VALUES = {"mae_interval": NOISE_STD_YEARS * (2 / np.pi) ** 0.5, "signed_error_interval": 0}


def run_audit(rows: pd.DataFrame) -> dict[str, Any]:
    """Audit `rows` with 200 bootstrap resamples."""
    return agefair_ray.audit(rows, overrides=["evaluation.resamples=200"])


def evaluate_fair_predictor(row_count: int, images_per_subject: int, seed: int) -> dict[str, float]:
    """Return the false positives and the interval coverage of one trial."""
    result = run_audit(simulate_fair_predictions(row_count, seed, images_per_subject))
    attributes = result["attributes"].values()
    groups = [group for attribute in attributes for group in attribute["groups"].values()]
    return {
        "called unfair": result["verdict"]["status"] == "unfair",
        "called unfair or differs": result["verdict"]["status"] in ("unfair", "differs"),
        "gap p < 0.05": np.mean([attribute["gap_p_value"] < 0.05 for attribute in attributes]),
        **{
            f"{interval_name} covers": np.mean(
                [
                    group[interval_name][0] <= true_value <= group[interval_name][1]
                    for group in groups
                ]
            )
            for interval_name, true_value in TRUE_VALUES.items()
        },
    }


def evaluate_biased_predictors(seed: int) -> dict[str, bool]:
    """Return whether one trial detects an injected bias and a doubled error."""
    rows = simulate_fair_predictions(5000, seed)
    is_biased = (rows["gender"] == "female") & rows["age"].between(40, 59)
    biased_result = run_audit(rows.assign(predicted_age=rows["predicted_age"] - 2 * is_biased))
    differences = biased_result["attributes"]["gender"]["differences"]
    detected_bands = {
        difference["ages"] for difference in differences if difference["detected"]
    } - {"all"}
    extra_errors = (rows["predicted_age"] - rows["age"]) * (rows["ethnicity"] == "black")
    noisy_result = run_audit(rows.assign(predicted_age=rows["predicted_age"] + extra_errors))
    return {
        "2-year bias detected": bool(detected_bands & {"40-49", "50-59"}),
        "in both its decades": detected_bands >= {"40-49", "50-59"},
        "in another decade": bool(detected_bands - {"40-49", "50-59"}),
        "group named": any(
            "female is under-aged" in finding for finding in biased_result["verdict"]["findings"]
        ),
        "twice the error called unfair": noisy_result["verdict"]["status"] == "unfair",
    }


def iter_scenario_results(trial_count: int) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each scenario's title and the outcomes of its trials."""
    for row_count, images_per_subject in ((5000, 1), (4000, 40)):
        subject_count = row_count // images_per_subject
        title = f"Fair predictor, {subject_count} subjects, {row_count} images"
        yield (
            title,
            [
                evaluate_fair_predictor(row_count, images_per_subject, seed)
                for seed in range(trial_count)
            ],
        )
    yield (
        "Injected errors, 5000 rows",
        [evaluate_biased_predictors(seed) for seed in range(trial_count // 3)],
    )


if __name__ == "__main__":
    for title, outcomes in iter_scenario_results(int(sys.argv[1]) if len(sys.argv) > 1 else 300):
        rates = pd.DataFrame(outcomes).mean().map("{:.1%}".format)
        print(f"{title}, {len(outcomes)} trials\n{rates.to_string()}\n", flush=True)

"""Simulated test sets and predictors, for the audit's tests and its benchmark."""

import numpy as np
import pandas as pd

NOISE_STD_YEARS = 5.0


def simulate_fair_predictions(row_count, seed=0, images_per_subject=1):
    """Simulate unbiased predictions for groups whose age distributions differ, as real ones do.

    Half of the error variance is per subject, and half is per image.
    """
    rng = np.random.default_rng(seed)
    subject_count = row_count // images_per_subject
    subject_indices = np.repeat(np.arange(subject_count), images_per_subject)
    gender = rng.choice(["female", "male"], subject_count)
    ethnicity = rng.choice(["asian", "black", "white"], subject_count, p=[0.25, 0.25, 0.5])
    min_ages = rng.uniform(0, 1, subject_count) ** np.where(gender == "female", 1.2, 1) * 70
    ages = np.floor(min_ages[subject_indices] + rng.uniform(0, 10, row_count))
    errors = (
        (rng.normal(size=subject_count)[subject_indices] + rng.normal(size=row_count))
        * NOISE_STD_YEARS
        / 2**0.5
    )
    return pd.DataFrame(
        {
            "age": ages,
            "predicted_age": ages + errors,
            "gender": gender[subject_indices],
            "ethnicity": ethnicity[subject_indices],
            "subject": subject_indices,
        }
    )


def shift_age_distribution(rows, years, seed=0):
    """Make women younger than men within each decade, by 0 to 9 `years` on average.

    Every row keeps its error, so a fair system stays fair.
    """
    probabilities = 0.5 + np.where(rows["gender"] == "female", -years, years) / 18
    ages = rows["age"] // 10 * 10 + np.random.default_rng(seed).binomial(9, probabilities)
    return rows.assign(age=ages, predicted_age=rows["predicted_age"] - rows["age"] + ages)


def make_fair_rows(row_count=2000, seed=0, noise_years=2.0):
    """Simulate unbiased predictions for ages 10 to 49. The defaults give a `fair` verdict."""
    rng = np.random.default_rng(seed)
    ages = rng.integers(10, 50, row_count)
    return pd.DataFrame(
        {
            "path": [f"photos/{index}.jpg" for index in range(row_count)],
            "age": ages,
            "gender": rng.choice(["female", "male"], row_count),
            "predicted_age": ages + rng.normal(0, noise_years, row_count),
        }
    )


def add_bias(rows, is_biased, years):
    """Add `years` to the predictions of the rows that `is_biased` selects."""
    return rows.assign(predicted_age=rows["predicted_age"] + years * is_biased)


def convert_to_bands(rows, is_banded=True):
    """Replace the ages of the selected rows with their decades, such as `20-29`."""
    starts = rows["age"] // 10 * 10
    bands = starts.astype(str) + "-" + (starts + 9).astype(str)
    return rows.assign(age=np.where(is_banded, bands, rows["age"].astype(str)))

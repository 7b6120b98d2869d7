"""Error rates of NIST's Challenge-25 policy: anyone predicted under the challenge age shows ID."""

import numpy as np
import pandas as pd

from agefair_ray.config.schema import EvaluationSettings
from agefair_ray.evaluation.bootstrap import ClusterBootstrap, summarize_proportion
from agefair_ray.evaluation.schema import AgeVerificationRates, Proportion
from agefair_ray.evaluation.strata import format_age_range, get_age_limits

_YEARS_BELOW_LEGAL_AGE = 5
_YEARS_ABOVE_LEGAL_AGE = 10
_MIN_SUBJECTS_FOR_RATE = 30


def compute_age_verification_rates(
    rows: pd.DataFrame, settings: EvaluationSettings
) -> AgeVerificationRates:
    """Compute the false accept and false reject rates, overall and by year near the legal age.

    Only `oldest_minors_passed` uses band labels, and only bands that lie within its age range.

    Args:
        rows: Rows with an age or an age band, and a `predicted_age` that may be null.
        settings: The source of `legal_age` and `challenge_age`.

    Returns:
        The rates among the rows that have a prediction.
    """
    bootstrap = ClusterBootstrap(rows, bootstrap_sample_count=0)
    min_ages, max_ages = get_age_limits(rows)
    legal_age = settings.legal_age
    has_prediction = ~np.isnan(bootstrap.predicted_ages)
    is_scorable = has_prediction & ~np.isnan(bootstrap.ages)
    is_minor = min_ages < legal_age
    is_misclassified = is_minor == (bootstrap.predicted_ages >= settings.challenge_age)

    def compute_error_rate(mask: np.ndarray) -> Proportion:
        return summarize_proportion(is_misclassified[mask], bootstrap.subject_indices[mask])

    def compute_error_rates_by_age(ages: range) -> dict[str, Proportion]:
        return {str(age): compute_error_rate(is_scorable & (min_ages == age)) for age in ages}

    first_age = max(legal_age - _YEARS_BELOW_LEGAL_AGE, 0)
    is_oldest_minor = (min_ages >= first_age) & (max_ages < legal_age)
    subject_count = len(pd.unique(bootstrap.subject_indices[is_oldest_minor & has_prediction]))
    return {
        "minors_passed": compute_error_rate(is_scorable & is_minor),
        "oldest_minors_passed": {
            **compute_error_rate(is_oldest_minor & has_prediction),
            "ages": format_age_range(first_age, legal_age - 1),
            "unanswered": int((is_oldest_minor & ~has_prediction).sum()),
            "too_few": subject_count < _MIN_SUBJECTS_FOR_RATE,
        },
        "adults_challenged": compute_error_rate(is_scorable & ~is_minor),
        "minors_passed_by_age": compute_error_rates_by_age(range(first_age, legal_age)),
        "adults_challenged_by_age": compute_error_rates_by_age(
            range(legal_age, legal_age + _YEARS_ABOVE_LEGAL_AGE)
        ),
    }

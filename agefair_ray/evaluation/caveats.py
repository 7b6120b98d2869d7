"""Sentences about the limitations of a result, for the terminal, reports and model card."""

from agefair_ray.data.labels.ages import format_age_ranges
from agefair_ray.data.summary_schema import DatasetSummary
from agefair_ray.evaluation.formatting import format_percent
from agefair_ray.evaluation.schema import OldestMinorPassRate, SystemAudit


def format_oldest_minor_pass_rates(audit: SystemAudit) -> list[str]:
    """Format the false accept rate of age verification just below the legal age.

    The rate among all minors is far lower if most of them are young children.

    Args:
        audit: The audit of one system.

    Returns:
        A sentence with the overall rate, followed by a line for each group.
    """
    rate = audit["age_checks"]["oldest_minors_passed"]
    age_range = f"aged {rate['ages']}"
    outcome = f"passed as {audit['settings']['challenge_age']:g} or over"
    if not rate["n"]:
        return [
            f"No image of a person known to be {age_range} has a prediction, so it is not known "
            f"how often minors near the legal age are {outcome}."
        ]
    return [
        f"Minors {age_range} {outcome}: {_format_rate(rate)}.",
        *(
            f"{column}: {label}: {_format_rate(group['age_checks']['oldest_minors_passed'])}"
            for column, attribute in audit["attributes"].items()
            for label, group in attribute["groups"].items()
        ),
    ]


def format_age_coverage(covered_ages: list[int], legal_age: int) -> str:
    """Format the ages for which an adapted model was fitted and calibrated.

    Args:
        covered_ages: The ages around which its training split has enough faces.
        legal_age: The age below which a subject is a minor.

    Returns:
        Sentences, which include a warning if fewer than half of the ages of minors are covered.

    Example:
        >>> format_age_coverage(list(range(60)), 18)
        'The adaptation data covers the ages 0-59. At other ages, ... may not hold.'
    """
    text = (
        f"The adaptation data covers the ages {format_age_ranges(covered_ages)}. At other ages, "
        "estimates can shift toward these, and the intervals may not hold."
        if covered_ages
        else "The adaptation data has few faces at every age, so the intervals may not hold."
    )
    if 2 * sum(age < legal_age for age in covered_ages) < legal_age:
        text += (
            " It has few or no children, so the adapted model may estimate minors older than the "
            "original does. Test it on minors before using it for age checks."
        )
    return text


def format_split_isolation(dataset_summary: DatasetSummary) -> str:
    """Format which kinds of leakage between splits are ruled out.

    Args:
        dataset_summary: The result of `summarize_dataset`.

    Returns:
        A sentence, followed by the subject caveat if there is one.
    """
    has_all_subject_ids = not dataset_summary["subjects"]["images_without_subject"]
    scope = "subject or copy" if has_all_subject_ids else "copy of an image"
    if dataset_summary["subjects"]["known"] and not has_all_subject_ids:
        scope += ", and no known subject,"
    text = f"No {scope} is in two splits."
    if caveat := format_subject_caveat(dataset_summary):
        text += f" {caveat} That would make the test results too optimistic."
    return text


def format_subject_caveat(dataset_summary: DatasetSummary) -> str:
    """Format the reasons why a subject may be in two splits undetected.

    Args:
        dataset_summary: The result of `summarize_dataset`.

    Returns:
        A sentence, or an empty string if the subject IDs rule that out.
    """
    subjects = dataset_summary["subjects"]
    causes = []
    if counts := subjects["images_without_subject_by_source"]:
        sources = ", ".join(f"{count:,} in {source}" for source, count in counts.items())
        missing_subjects_cause = f"Some usable images have no subject ({sources})"
        causes.append(missing_subjects_cause if subjects["known"] else "The data names no subjects")
    if subjects["sources_with_subjects"] > 1:
        causes.append("sources may have different ids for one person")
    if not causes:
        return ""
    cause = ", and ".join(causes)
    return f"{cause[0].upper()}{cause[1:]}, so the same person may be in two splits."


def _format_rate(rate: OldestMinorPassRate) -> str:
    text = "no answered images"
    if rate["n"]:
        bound = f"95% upper bound {format_percent(rate['upper_bound'])}"
        text = f"{format_percent(rate['share'])} of {rate['n']:,} images ({bound})"
        if rate["too_few"]:
            text += ", too few people for a reliable rate"
    if rate["unanswered"]:
        text += f"; {rate['unanswered']:,} unanswered"
    return text

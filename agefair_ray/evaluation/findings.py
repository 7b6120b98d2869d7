"""Formatting of differences between groups as sentences."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from agefair_ray.evaluation.group_differences import GroupDifference
from agefair_ray.evaluation.strata import ALL_AGES, ALL_BANDS, BAND_PREFIX, Strata


def format_findings(
    attribute_name: str,
    stratifications: Sequence[Strata],
    differences: Sequence[GroupDifference],
    max_count: int,
) -> list[tuple[bool, str]]:
    """Format the strongest findings, with one sentence per measure, pair and direction.

    Args:
        attribute_name: The prefix of each sentence.
        stratifications: The strata from which `differences` were estimated.
        differences: All differences of the attribute, significant or not.
        max_count: The maximum number of findings. One more sentence counts any others.

    Returns:
        Pairs of whether a finding is beyond the tolerance, and its sentence.
    """
    differences_by_pair = group_differences(
        [difference for difference in differences if difference.is_finding]
    )
    findings = []
    for pair_differences in differences_by_pair[:max_count]:
        if not _is_first_group_deviant(pair_differences[0], differences, stratifications):
            pair_differences = [_swap_groups(difference) for difference in pair_differences]
        is_beyond_tolerance = pair_differences[0].status == "beyond"
        findings.append((is_beyond_tolerance, format_finding(attribute_name, pair_differences)))
    omitted_count = len(differences_by_pair) - max_count
    if omitted_count > 0:
        notice = f"{attribute_name}: {omitted_count} smaller differences are in the JSON."
        findings.append((False, notice))
    return findings


def group_differences(differences: Sequence[GroupDifference]) -> list[list[GroupDifference]]:
    """Group differences by measure, pair and direction.

    Args:
        differences: The differences of one attribute.

    Returns:
        The lists, each sorted by descending `min_magnitude - age_mix_allowance`. The list with the
        highest value comes first.
    """
    differences_by_key: dict[tuple[str, str, str, bool], list[GroupDifference]] = defaultdict(list)
    for difference in sorted(
        differences, key=lambda difference: difference.age_mix_allowance - difference.min_magnitude
    ):
        key = (difference.measure, difference.group, difference.other, difference.years > 0)
        differences_by_key[key].append(difference)
    return list(differences_by_key.values())


def format_finding(attribute_name: str, differences: Sequence[GroupDifference]) -> str:
    """Format differences that have the same measure, pair and direction.

    Args:
        attribute_name: The prefix of the sentence.
        differences: One element of the result of `group_differences`.

    Returns:
        One sentence.
    """
    strongest = differences[0]
    if strongest.measure == "signed_error":
        relation = f"is {'over' if strongest.years > 0 else 'under'}-aged against"
    else:
        relation = f"has {'larger' if strongest.years > 0 else 'smaller'} errors than"
    magnitudes = "; ".join(
        map(_format_magnitude, sorted(differences, key=lambda difference: difference.ages))
    )
    stratum_kind = (
        "age band" if all(difference.age_mix_allowance for difference in differences) else "age"
    )
    comparison = f"{strongest.group} {relation} {strongest.other}"
    return f"{attribute_name}: {comparison} of the same {stratum_kind}, by {magnitudes}."


def _format_magnitude(difference: GroupDifference) -> str:
    low, high = sorted([abs(difference.low), abs(difference.high)])
    if difference.ages == ALL_AGES:
        scope = "over all ages"
    elif difference.ages == ALL_BANDS:
        scope = "over all bands"
    elif difference.ages.startswith(BAND_PREFIX):
        scope = f"in {difference.ages}"
    else:
        scope = f"at ages {difference.ages}"
    text = f"{abs(difference.years):.1f} years ({low:.1f} to {high:.1f}) {scope}"
    if difference.age_mix_allowance:
        text += f" (age mix may explain {difference.age_mix_allowance:.1f})"
    if difference.status == "beyond":
        text += ", beyond the tolerance"
    return text


def _is_first_group_deviant(
    difference: GroupDifference,
    differences: Sequence[GroupDifference],
    stratifications: Sequence[Strata],
) -> bool:
    """Return whether `difference.group` is less accurate or more biased than `difference.other`.

    Bias is measured against the other groups, and ties are broken by the mean signed error.
    """
    if difference.measure == "absolute_error":
        return difference.years > 0
    strata = next(strata for strata in stratifications if difference.ages in strata.scope_names)
    scope_differences = [
        contrast
        for contrast in differences
        if (contrast.measure, contrast.ages) == (difference.measure, difference.ages)
    ]

    def compute_deviation(group: str) -> tuple[float, float]:
        contrast_sum = sum(
            contrast.years if contrast.group == group else -contrast.years
            for contrast in scope_differences
            if group in (contrast.group, contrast.other)
        )
        return abs(contrast_sum), abs(strata.compute_mean_error(group, difference.ages))

    return compute_deviation(difference.group) >= compute_deviation(difference.other)


def _swap_groups(difference: GroupDifference) -> GroupDifference:
    return replace(
        difference,
        group=difference.other,
        other=difference.group,
        years=-difference.years,
        low=-difference.high,
        high=-difference.low,
    )

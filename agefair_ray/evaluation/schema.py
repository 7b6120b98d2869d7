"""The schemas of an audit's result and of a run's `metrics.json`.

Results are plain dicts at run time, and their keys are a stored format. A metric is None where
the data leaves it undefined. Errors and gaps are in years, and a `share` is a fraction from 0 to 1.
This module imports no numerical library.
"""

from typing import Literal, TypedDict

from agefair_ray.data.summary_schema import DatasetSummary
from agefair_ray.storage.stage_timing import StageTiming

type Interval = list[float]
"""The lower and the upper bound. The confidence level is 95% unless stated otherwise."""

ErrorMeasure = Literal["signed_error", "absolute_error"]
DifferenceStatus = Literal["within", "beyond", "inconclusive"]
VerdictStatus = Literal["unfair", "differs", "inconclusive", "fair"]
CheckStatus = Literal["passed", "broken", "cannot_tell"]
RiskKind = Literal["missing_labels", "missing_ages", "unaudited_column"]


class Proportion(TypedDict):
    """A fraction of `n` images, with its Clopper-Pearson interval and one-sided upper bound."""

    n: int
    share: float | None
    interval: Interval | None
    upper_bound: float | None


class AccuracyMetrics(TypedDict):
    """Error metrics of `n` images with an exact age and a prediction.

    Attributes:
        signed_error: The mean of predicted minus true age.
        balanced_mae: The unweighted mean of the decades' MAEs.
        within_5_years: The fraction of images with an absolute error of at most 5 years.
    """

    n: int
    subjects: int
    mae: float | None
    mae_interval: Interval | None
    signed_error: float | None
    signed_error_interval: Interval | None
    balanced_mae: float | None
    balanced_mae_interval: Interval | None
    within_5_years: float | None
    within_5_years_interval: Interval | None


class OverallAccuracy(AccuracyMetrics):
    """The accuracy on all images, with the MAE of always predicting the median age."""

    constant_guess_mae: float | None


class GroupAccuracy(AccuracyMetrics):
    """One group's accuracy, with its MAE reweighted to the age distribution of all images."""

    same_age_mix_mae: float | None
    same_age_mix_mae_interval: Interval | None


class FairnessMetrics(TypedDict):
    """The fairness score and the gap of one attribute.

    Each `_chance` value is the metric's mean under the null hypothesis of no group differences.

    Attributes:
        fairness_score: The percentage of `ages_counted` that are in `ages_passed`.
        ages_counted: The number of ages at which every group has an image.
        gap: The range of the group effects at equal age, averaged over decades.
        unknown: The number of images without a group label.
    """

    fairness_score: float | None
    fairness_score_chance: float | None
    fairness_score_interval: Interval | None
    fairness_score_p_value: float | None
    ages_counted: int
    ages_passed: list[int]
    ages_failed: list[int]
    gap: float | None
    gap_chance: float | None
    gap_interval: Interval | None
    gap_p_value: float | None
    unknown: int


class AttributeMetrics(FairnessMetrics):
    """The fairness metrics of one attribute, with the accuracy by group label."""

    groups: dict[str, GroupAccuracy]


class SplitMetrics(OverallAccuracy):
    """One model's accuracy on one split, with the fairness metrics by group column."""

    attributes: dict[str, AttributeMetrics]


class OldestMinorPassRate(Proportion):
    """The false accept rate in the 5 years below the legal age.

    Attributes:
        ages: The formatted age range, such as `13-17`.
        unanswered: The number of images in that range without a prediction.
        too_few: Whether there are too few subjects for a reliable rate.
    """

    ages: str
    unanswered: int
    too_few: bool


class AgeVerificationRates(TypedDict):
    """The rates of minors predicted at or over the challenge age, and of adults under it."""

    minors_passed: Proportion
    oldest_minors_passed: OldestMinorPassRate
    adults_challenged: Proportion
    minors_passed_by_age: dict[str, Proportion]
    adults_challenged_by_age: dict[str, Proportion]


class MissingPredictionCounts(TypedDict):
    """The number and the fraction of age-labeled images without a prediction."""

    unanswered: int
    unanswered_share: float


class MissingPredictionRange(TypedDict):
    """The age range and group in which the fraction of missing predictions is highest.

    Attributes:
        group: `column: label`, or None for all groups.
        lower_bound: The simultaneous lower confidence bound of `share`.
    """

    ages: str
    group: str | None
    n: int
    share: float
    lower_bound: float


class GroupAudit(GroupAccuracy, MissingPredictionCounts):
    """One group's accuracy, missing predictions and age verification rates."""

    age_checks: AgeVerificationRates


class DifferenceRecord(TypedDict):
    """The fields of a `GroupDifference`, and whether it is significant (`detected`)."""

    measure: ErrorMeasure
    ages: str
    group: str
    other: str
    years: float
    low: float
    high: float
    age_mix_allowance: float
    status: DifferenceStatus
    detected: bool


class WindowBias(TypedDict):
    """The signed error of `group` minus that of the other groups, in the age window `ages`."""

    ages: str
    group: str
    years: float
    magnitude_interval: Interval


class GroupingAudit(FairnessMetrics):
    """The audit of one partition into groups: an attribute, or the intersection of all of them."""

    groups: dict[str, GroupAudit]
    verdict: VerdictStatus
    differences: list[DifferenceRecord]


class AttributeAudit(GroupingAudit):
    """The audit of one group column, which is also screened for bias in sliding age windows."""

    largest_window_bias: WindowBias | None


class UnauditedRisk(TypedDict):
    """A possible bias that the audited groups cannot show."""

    kind: RiskKind
    column: str
    message: str


class BandHitRate(Proportion):
    """The fraction of band-labeled images predicted within their band; by column and label."""

    groups: dict[str, dict[str, Proportion]]


class BandAccuracy(BandHitRate):
    """The hit rate, with MAEs over both band-labeled and exactly labeled images.

    Attributes:
        center_mae: The MAE if each true age is its band's center.
        mae_bounds: From the mean distance to the bands up to `center_mae`, with sampling error.
    """

    center_mae: float | None
    constant_guess_center_mae: float | None
    mae_bounds: Interval | None
    group_mae_bounds: dict[str, dict[str, Interval | None]]


class AuditSettings(TypedDict):
    """The `evaluation` settings that an audit used."""

    threshold_years: float
    resamples: int
    legal_age: int
    challenge_age: float


class AuditMetrics(OverallAccuracy, MissingPredictionCounts):
    """The measurements of one system on one test set.

    Attributes:
        seen_in_training: The number of test images that the system was trained on.
        unlabelled: The number of images with neither an age nor an age band.
        intersections: The combination of all group columns, unless it has too many groups.
        age_bands: None if every image has an exact age.
    """

    known_subjects: int
    images_without_subject: int
    most_unanswered_ages: MissingPredictionRange | None
    seen_in_training: int
    unlabelled: int
    attributes: dict[str, AttributeAudit]
    intersections: dict[str, GroupingAudit]
    unaudited_risks: list[UnauditedRisk]
    age_checks: AgeVerificationRates
    age_bands: BandAccuracy | None
    settings: AuditSettings


class Verdict(TypedDict):
    """The conclusion of an audit.

    Attributes:
        findings: The detected differences, starting with those beyond the tolerance.
        doubts: The reasons other than `findings` that prevent the status `fair`.
        assumptions: The premises that the data cannot confirm.
    """

    status: VerdictStatus
    headline: str
    findings: list[str]
    doubts: list[str]
    assumptions: list[str]


class SystemAudit(AuditMetrics):
    """The measurements of one system, with their verdict."""

    verdict: Verdict


class GateCheck(TypedDict):
    """One limit, compared with the confidence interval of its metric."""

    name: str
    limit: float | None
    interval: Interval | None
    status: CheckStatus


class GateResult(TypedDict):
    """The checks of a gate, which passes only if all of them do."""

    passed: bool
    checks: list[GateCheck]


class GatedSystemAudit(SystemAudit):
    """The audit of one system, with its gate result, which is None if no limit is set."""

    gate: GateResult | None


class PairedDifference(TypedDict):
    """The first system's metric minus the second's, with a paired bootstrap interval."""

    difference: float | None
    interval: Interval | None


class FairnessComparison(TypedDict):
    """The paired differences in one attribute's fairness metrics."""

    gap: PairedDifference
    fairness_score: PairedDifference


class SystemComparison(TypedDict):
    """Two systems, compared on the `n` images for which both have a prediction."""

    first: str
    second: str
    n: int
    mae: PairedDifference
    attributes: dict[str, FairnessComparison]


class AuditResult(GatedSystemAudit):
    """The result of `agefair audit`. The inherited keys describe the first system.

    Attributes:
        passed: Whether every system passed the gate. None if no limit is set.
        system: The name of the first system.
    """

    format_version: int
    passed: bool | None
    system: str
    other_systems: dict[str, GatedSystemAudit]
    comparisons: list[SystemComparison]


class Coverage(TypedDict):
    """The fraction of `n` prediction intervals that contain the true age, and their mean width."""

    n: int
    coverage: float | None
    width_years: float | None


class IntervalCoverage(Coverage):
    """The overall coverage, and `by` predicted decade, true decade and each group column."""

    by: dict[str, dict[str, Coverage]]


class ReliabilityBin(TypedDict):
    """The mean predicted probability and the observed frequency in one probability bin."""

    n: int
    predicted: float | None
    actual: float | None


class ProbabilityReliability(TypedDict):
    """The calibration of the predicted probability of being at or over an age threshold."""

    brier_score: float | None
    bins: list[ReliabilityBin]


class UncertaintyMetrics(IntervalCoverage):
    """The saved model's intervals and probabilities on the test split.

    Attributes:
        unlike_training: The fraction of test images flagged as out of distribution.
    """

    nominal_coverage: float
    calibration_images: int
    over_legal_age: ProbabilityReliability | None
    unlike_training: float


class ModelMetrics(TypedDict):
    """One trained model's metrics on each split, and its training history by epoch."""

    training_images: int
    validation: SplitMetrics
    test: SplitMetrics
    balanced_test: SplitMetrics
    history: list[dict[str, float]]


class SourceIntervals(IntervalCoverage):
    """The saved model's intervals on one source. `minors` are the rows under the legal age."""

    nominal_coverage: float
    minors: Coverage


class SourceMetrics(SystemAudit):
    """The saved model's audit on one source, with each trained model's metrics on the same rows.

    Attributes:
        groups_too_small_to_compare: By column, the labels that `models` and `comparisons` omit.
    """

    intervals: SourceIntervals
    models: dict[str, SplitMetrics]
    groups_too_small_to_compare: dict[str, list[str]]
    comparisons: list[SystemComparison]


class ExternalTestMetrics(SourceMetrics):
    """The metrics of an external test set, with the number of `excluded` rows by status."""

    excluded: dict[str, int]


class SelectionRecord(TypedDict):
    """The fields of a `ModelSelection`."""

    rule: str
    model: str
    reason: str


class RunCaveats(TypedDict):
    """The caveat sentences that the terminal, the report and the model card share."""

    oldest_minors: list[str]
    split_isolation: str


class RunDatasetSummary(DatasetSummary):
    """The dataset summary, with the number of valid images in each split."""

    splits: dict[str, int]


class CurationSummary(TypedDict):
    """A `CurationResult`, in which `kept` of the `images` in the training split were selected."""

    strategy: str
    images: int
    kept: int
    columns: list[str]
    floor: int | None
    cap: int | None
    small_groups: list[str]
    unknown_images: int


class AugmentationCounts(TypedDict):
    """The numbers of augmented images that were generated, passed the filter and were selected."""

    candidates: int
    passed: int
    selected: int


class AdaptationSummary(TypedDict):
    """What `agefair adapt` fitted, and the original model's uncertainty on the test split.

    Attributes:
        ridge_penalty: None if refitting the output layer did not lower the cross-validated MAE.
        covered_ages: The integer ages around which the training split has enough faces.
    """

    ridge_penalty: float | None
    covered_ages: list[int]
    original_intervals: UncertaintyMetrics


class RunMetrics(TypedDict):
    """The content of a run's `metrics.json`.

    Attributes:
        test: The audit of the saved model on the test split.
        test_by_source: The metrics of each source that has rows in the test split.
        external_tests: The metrics of each source of `test_data`.
        groups_too_small_to_compare: By column, the labels that `models` and `comparisons` omit.
        curation: None if no trained model uses curation.
        augmentation: None if no trained model uses augmentation.
        adaptation: None unless `agefair adapt` wrote the file.
    """

    format_version: int
    synthetic: bool
    selection: SelectionRecord
    test: SystemAudit
    test_by_source: dict[str, SourceMetrics]
    external_tests: dict[str, ExternalTestMetrics]
    caveats: RunCaveats
    test_images_seen_in_pretraining: int
    intervals: UncertaintyMetrics
    models: dict[str, ModelMetrics]
    groups_too_small_to_compare: dict[str, list[str]]
    comparisons: list[SystemComparison]
    data: RunDatasetSummary
    curation: CurationSummary | None
    augmentation: AugmentationCounts | None
    adaptation: AdaptationSummary | None
    stages: list[StageTiming]

"""The types of a dataset summary. Their keys are stored in `metrics.json` and `data_audit.json`."""

from typing import TypedDict


class DuplicateSummary(TypedDict):
    """Counts of the near-duplicate clusters that have two or more rows.

    Attributes:
        sets: The number of clusters.
        images: The number of rows in those clusters.
        sets_of_identical_files: The number of file contents that occur in more than one row.
        sets_that_disagree: For `age` and each group column, the number of clusters whose rows
            have different labels.
    """

    sets: int
    images: int
    sets_of_identical_files: int
    sets_that_disagree: dict[str, int]


class SubjectSummary(TypedDict):
    """Counts of subject IDs among the valid rows.

    Attributes:
        known: The number of distinct subject IDs.
        images_without_subject: The number of rows with a null `subject`.
        images_without_subject_by_source: The same count by source name.
        sources_with_subjects: The number of sources that have any subject ID.
    """

    known: int
    images_without_subject: int
    images_without_subject_by_source: dict[str, int]
    sources_with_subjects: int


class SplitLeakageSummary(TypedDict):
    """Counts of the rows of one published split that leak into another.

    Attributes:
        images: The number of rows in the split.
        with_a_copy_elsewhere: The number of rows with a near-duplicate in another split.
        with_a_copy_or_subject_elsewhere: The number of rows that are linked to another split by
            near-duplicates or subject IDs.
    """

    images: int
    with_a_copy_elsewhere: int
    with_a_copy_or_subject_elsewhere: int


class DatasetSummary(TypedDict):
    """The statistics that `summarize_dataset` computes from a manifest.

    Attributes:
        images: The number of manifest rows, valid or excluded.
        statuses: Row counts by status.
        statuses_by: Row counts by column (`source` and each group column), label and status.
        ages_by: Counts of valid rows with an exact age, by column, label and decade.
        unknown: For each group column, the number of valid rows with a null label.
        age_band_only: The number of valid rows that have an age band and no exact age.
        empty_cells: For each joint group, the ages within the dataset's range that have no image.
        copies: Near-duplicate counts.
        subjects: Subject ID counts.
        published_leaks: Leakage counts by published split, or None if no row has one.
    """

    images: int
    statuses: dict[str, int]
    statuses_by: dict[str, dict[str, dict[str, int]]]
    ages_by: dict[str, dict[str, dict[str, int]]]
    unknown: dict[str, int]
    age_band_only: int
    empty_cells: dict[str, list[int]]
    copies: DuplicateSummary
    subjects: SubjectSummary
    published_leaks: dict[str, SplitLeakageSummary] | None

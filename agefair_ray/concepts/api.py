"""The `agefair concepts` commands as functions.

A table argument is a path, a URI or a DataFrame; `docs/concepts.md` lists its columns. Additional
keyword arguments override the thresholds in `thresholds.py`. Each function imports its
dependencies when it is called, so that `agefair --help` starts quickly.
"""

# Without this import, `inspect.signature` fails on the names under TYPE_CHECKING.
from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from agefair_ray.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from agefair_ray.concepts.annotation.quality import AggregationResult
    from agefair_ray.concepts.filtering import FilterResult
    from agefair_ray.concepts.release.builder import BalancedRelease
    from agefair_ray.storage.tables import TableSource

type PathOrUri = str | os.PathLike[str]
type TableInput = PathOrUri | pd.DataFrame
type TableInputs = TableInput | Sequence[TableInput]


def filter(
    safe: TableInput,
    imageability: TableInput,
    out: PathOrUri | None = None,
    *,
    unsafe: TableInput | None = None,
    **thresholds: Any,
) -> FilterResult:
    """Keep the concepts that are both safe and imageable.

    Args:
        safe: The safe concepts, or a table of `concept` and `safety` as `safety` returns it.
        imageability: A table of `concept` and its `imageability` score, from 1 to 5.
        out: A .csv or .parquet path for the kept concepts. The removed concepts are written to a
            sibling file: `kept.removed.csv` for `kept.csv`. None writes no file.
        unsafe: Concepts to remove, even if `safe` lists them.
        **thresholds: `min_imageability`, the lowest score that is kept (default 4).

    Returns:
        A named tuple of two tables, `kept` and `removed`. Both have `concept` and `imageability`,
        and `removed` also has `reason`. Each concept of the inputs is in exactly one of them.

    Raises:
        UserError: If a table or threshold is invalid, no concept of `safe` has a score, or `out`
            would overwrite an input.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> safe = pd.DataFrame({"concept": ["skier", "cotter"]})
        >>> scores = safe.assign(imageability=[4.5, 1.7])
        >>> kept, removed = concepts.filter(safe, scores)
        >>> kept["concept"].tolist()
        ['skier']
        >>> removed
          concept  imageability         reason
        0  cotter           1.7  not_imageable
    """
    from agefair_ray.concepts.filtering import filter_concepts
    from agefair_ray.concepts.outputs import resolve_output_paths, write_outputs
    from agefair_ray.concepts.readers.concept_lists import (
        read_concepts,
        read_imageability_scores,
        read_safety_labels,
    )
    from agefair_ray.concepts.thresholds import FilterThresholds, parse_thresholds

    settings = parse_thresholds(FilterThresholds, thresholds)
    output_paths = resolve_output_paths(out, [safe, imageability, unsafe], "removed")
    unsafe_concepts = None if unsafe is None else read_concepts(_resolve_table(unsafe))
    scores = read_imageability_scores(_resolve_table(imageability))
    result = filter_concepts(
        read_safety_labels(_resolve_table(safe)), scores, unsafe_concepts, settings
    )
    write_outputs(output_paths, result)
    return result


def apply(kept: TableInput, images: TableInput, out: PathOrUri | None = None) -> FilterResult:
    """List the images of the kept concepts. No image file is changed or deleted.

    Args:
        kept: The `kept` table of `filter`, or any list of concepts.
        images: A table with `path` and optionally `concept`, or a directory with one subdirectory
            per concept. Without a `concept` column, the synset ID or the parent directory in
            each path is its concept.
        out: A .csv or .parquet path for the kept images. The other images are written to a
            sibling file: `list.removed.csv` for `list.csv`. None writes no file.

    Returns:
        A named tuple of two tables, `kept` and `removed`, with `path` and `concept`. `removed`
        also has `reason`: `concept_not_kept` or `no_concept`.

    Raises:
        UserError: If a table is invalid, `kept` contains removed or unsafe concepts, no image
            belongs to a kept concept, or `out` would overwrite an input.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> images = pd.DataFrame({"path": ["skier/1.jpg", "cotter/2.jpg"]})
        >>> concepts.apply(pd.DataFrame({"concept": ["skier"]}), images).kept
                  path concept
        0  skier/1.jpg   skier
    """
    from agefair_ray.concepts.filtering import filter_images
    from agefair_ray.concepts.outputs import resolve_output_paths, write_outputs
    from agefair_ray.concepts.readers.image_lists import read_image_list

    output_paths = resolve_output_paths(out, [kept, images], "removed")
    concepts = _load_kept_concepts(kept)["concept"]
    result = filter_images(read_image_list(_resolve_table(images)), concepts)
    write_outputs(output_paths, result)
    return result


def sheets(
    task: str,
    items: TableInput,
    out: PathOrUri,
    *,
    workers: int | Sequence[str],
    gold: TableInput | None = None,
    per_item: int | None = None,
    gold_per_sheet: int | None = None,
    attributes: Sequence[str] = (),
    answered: TableInputs = (),
) -> dict[str, pd.DataFrame]:
    """Write an annotation sheet for each annotator, with instructions and a Label Studio project.

    Args:
        task: `safety`, `imageability` or `demographics`.
        items: The concepts to annotate, or the images for `demographics`. From the result of an
            earlier round, only the items that need more responses are used.
        out: The output directory, which must be new or empty.
        workers: The number of annotators, or their names.
        gold: Gold questions with their correct responses, to mix into each sheet.
        per_item: The number of annotators per item. The default is 3, or 5 for `imageability`.
        gold_per_sheet: The number of gold questions per sheet. The default is 10% of the sheet,
            and at least 10.
        attributes: The attributes of the `demographics` task. The default is `gender`,
            `skin_colour` and `age`.
        answered: The responses of earlier rounds. No annotator is assigned an item that they
            have already answered.

    Returns:
        Each annotator's sheet, by annotator name.

    Raises:
        UserError: If an argument or table is invalid, `out` is not empty, or annotators could
            distinguish the gold questions from the other items.

    Example:
        >>> import tempfile
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> items = pd.DataFrame({"concept": ["skier", "cashier"]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     result = concepts.sheets("safety", items, directory, workers=["ann", "bob"])
        >>> sorted(result["ann"]["concept"])
        ['cashier', 'skier']
    """
    from agefair_ray.concepts.annotation.sheets import write_sheets
    from agefair_ray.storage import filesystem
    from agefair_ray.storage.output_checks import check_output_outside_inputs

    check_output_outside_inputs(out, [items, gold, *_resolve_tables(answered)])
    return write_sheets(
        task,
        _resolve_table(items),
        filesystem.resolve_uri(out),
        annotators=workers,
        gold_table=_resolve_table(gold),
        annotators_per_item=per_item,
        gold_items_per_sheet=gold_per_sheet,
        attributes=_split_attribute_names(attributes),
        previous_response_tables=_resolve_tables(answered),
    )


def safety(
    answers: TableInputs, out: PathOrUri | None = None, *, concepts: TableInput | None = None
) -> pd.DataFrame:
    """Aggregate safety responses: each concept gets the most severe label of any annotator.

    Args:
        answers: One or more tables of `worker`, `concept` and `answer` (0 offensive, 1 sensitive,
            2 safe, or unsure), filled sheets, directories of them, or Label Studio exports.
        out: A .csv or .parquet path for the result. None writes no file.
        concepts: The concepts that were to be annotated. It supplies their descriptions, and
            adds those without a response to the result.

    Returns:
        A table of `concept`, any `words` and `definition`, `safety`, and the counts `workers` and
        `flags`. It is valid as the `safe` argument of `filter`.

    Raises:
        UserError: If a table or response is invalid, or `out` would overwrite an input or is
            inside a directory of `answers`.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> answers = pd.DataFrame({"worker": ["ann", "bob"], "concept": "skier", "answer": [2, 1]})
        >>> concepts.safety(answers)
          concept     safety  workers  flags
        0   skier  sensitive        2      1
    """
    from agefair_ray.concepts.annotation.responses import SAFETY_SCHEMA, read_responses
    from agefair_ray.concepts.annotation.safety import aggregate_safety
    from agefair_ray.concepts.outputs import write_outputs
    from agefair_ray.concepts.readers.concept_lists import (
        canonicalize_names,
        merge_response_descriptions,
        read_concepts,
    )

    output_paths = _resolve_aggregation_outputs(out, answers, [concepts], None)
    responses = read_responses(_resolve_tables(answers), SAFETY_SCHEMA)
    concept_list = None if concepts is None else read_concepts(_resolve_table(concepts))
    if concept_list is not None:
        responses["item"] = canonicalize_names(responses["item"], concept_list["concept"])
    labels = aggregate_safety(responses, merge_response_descriptions(responses, concept_list))
    write_outputs(output_paths, [labels])
    return labels


def imageability(
    answers: TableInputs,
    out: PathOrUri | None = None,
    *,
    gold: TableInput | None = None,
    concepts: TableInput | None = None,
    **thresholds: Any,
) -> AggregationResult:
    """Average each concept's ratings, excluding the annotators who fail the gold questions.

    Args:
        answers: One or more tables of `worker`, `concept` and `answer` (1 to 5, or unsure),
            filled sheets, directories of them, or Label Studio exports. The stopping rule takes
            the ratings in the order of the tables and their rows.
        out: A .csv or .parquet path for the scores. The annotators are written to a sibling
            file: `scores.workers.csv` for `scores.csv`. None writes no file.
        gold: A table of `concept` and its correct `imageability`. None excludes no annotator.
        concepts: The concepts to score. The default is every concept in `answers`, except the
            gold questions.
        **thresholds: The fields of `RatingThresholds`: `max_error`, `likely_in_a_row`,
            `likely_deviations` and `max_standard_error`.

    Returns:
        A named tuple of two tables. `items` has `concept`, `imageability`, `deviation`, `ratings`
        and `needs_more`, which is true until the stopping rule is met. `workers` has each
        annotator's `gold_error` and `status`.

    Raises:
        UserError: If a table, rating or threshold is invalid, no gold question was answered,
            every annotator is excluded, or `out` would overwrite an input.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> answers = pd.DataFrame({"worker": ["ann", "bob"], "concept": "skier", "answer": [4, 5]})
        >>> concepts.imageability(answers).items
          concept  imageability  deviation  ratings  needs_more
        0   skier           4.5   0.707107        2        True
    """
    from agefair_ray.concepts.annotation.imageability import aggregate_ratings
    from agefair_ray.concepts.annotation.responses import IMAGEABILITY_SCHEMA, read_responses
    from agefair_ray.concepts.outputs import write_outputs
    from agefair_ray.concepts.readers.concept_lists import read_concepts, read_imageability_scores
    from agefair_ray.concepts.thresholds import RatingThresholds, parse_thresholds

    settings = parse_thresholds(RatingThresholds, thresholds)
    output_paths = _resolve_aggregation_outputs(out, answers, [gold, concepts], "workers")
    result = aggregate_ratings(
        read_responses(_resolve_tables(answers), IMAGEABILITY_SCHEMA),
        None if gold is None else read_imageability_scores(_resolve_table(gold)),
        None if concepts is None else read_concepts(_resolve_table(concepts)),
        settings,
    )
    write_outputs(output_paths, result)
    return result


def demographics(
    answers: TableInputs,
    out: PathOrUri | None = None,
    *,
    gold: TableInput | None = None,
    images: TableInput | None = None,
    attributes: Sequence[str] = (),
    **thresholds: Any,
) -> AggregationResult:
    """Find each image's consensus categories, excluding annotators who fail the gold questions.

    The result must not be published with a balanced release.

    Args:
        answers: One or more tables of `worker`, `path` and a column per attribute, filled
            sheets, directories of them, or Label Studio exports.
        out: A .csv or .parquet path for the labels. The annotators are written to a sibling
            file: `labels.workers.csv` for `labels.csv`. None writes no file.
        gold: A table of `path` and the correct categories. None excludes no annotator.
        images: The images to label, with their concepts. The default is every image in
            `answers`, except the gold questions.
        attributes: The attributes to read. The default is every known attribute in `answers`.
        **thresholds: The fields of `ConsensusThresholds`: `min_iou`, `min_votes` and
            `min_vote_share`.

    Returns:
        A named tuple of two tables. `items` has `path`, `concept`, a column per attribute (null
        without a consensus) and `needs_more`. `workers` has each annotator's `gold_iou` and
        `status`.

    Raises:
        UserError: If a table or threshold is invalid, no gold question was answered, every
            annotator is excluded, or `out` would overwrite an input.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> answers = pd.DataFrame(
        ...     {"worker": ["ann", "bob", "cy"], "path": "skier/1.jpg", "gender": ["f", "f", "m"]}
        ... )
        >>> concepts.demographics(answers).items
                  path concept  gender  needs_more
        0  skier/1.jpg   skier  female       False
    """
    from agefair_ray.concepts.annotation.demographics import aggregate_demographics
    from agefair_ray.concepts.annotation.responses import (
        build_demographics_schema,
        read_response_table,
        read_responses,
    )
    from agefair_ray.concepts.outputs import write_outputs
    from agefair_ray.concepts.readers.image_lists import read_image_list
    from agefair_ray.concepts.thresholds import ConsensusThresholds, parse_thresholds

    settings = parse_thresholds(ConsensusThresholds, thresholds)
    output_paths = _resolve_aggregation_outputs(out, answers, [gold, images], "workers")
    schema = build_demographics_schema(_split_attribute_names(attributes))
    result = aggregate_demographics(
        read_responses(_resolve_tables(answers), schema),
        None if gold is None else read_response_table(_resolve_table(gold), schema),
        None if images is None else read_image_list(_resolve_table(images)),
        settings,
    )
    write_outputs(output_paths, result)
    return result


def analyse(
    labels: TableInput | None = None,
    out: PathOrUri | None = None,
    *,
    attributes: Sequence[str] = (),
    concepts: TableInput | None = None,
    imageability: TableInput | None = None,
    accuracy: TableInput | None = None,
    **thresholds: Any,
) -> dict[str, Any]:
    """Compute each concept's demographics, and the correlation of accuracy with imageability.

    Args:
        labels: A table of `path`, `concept` and attributes, as `demographics` returns it.
        out: An .html path for the report. None writes no file.
        attributes: The columns of `labels` to analyze. The default is every known attribute.
        concepts: The `kept` table of `filter`. Only the images of these concepts are analyzed.
        imageability: A table of `concept` and `imageability`. Required if `labels` is None.
        accuracy: A table of `concept` and a model's `accuracy`, as fractions or percentages.
            Requires `imageability`.
        **thresholds: The fields of `AnalysisThresholds`: `min_images`, `min_imageability`,
            `min_category` and `max_released`.

    Returns:
        A JSON-serializable dict with `format_version`, `settings`, `concepts`, `too_few_images`,
        `attributes`, `imageability` and `accuracy`. The last two are None without their tables.

    Raises:
        UserError: If a required table is missing, a table or threshold is invalid, no concept has
            `min_images` images, or `out` would overwrite an input.

    Example:
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> labels = pd.DataFrame({"path": [f"skier/{index}.jpg" for index in range(100)]})
        >>> labels["gender"] = ["female", "male", "male", "male"] * 25
        >>> concepts.analyse(labels)["attributes"]["gender"]["concepts"]["skier"]
        {'answered': 100, 'skew': 0.5, 'balanced_images': 44,
         'shares': {'female': 0.25, 'male': 0.75, 'unsure': 0.0}}
    """
    from agefair_ray.concepts.analysis import analyze_concepts
    from agefair_ray.concepts.readers.concept_lists import read_accuracies, read_imageability_scores
    from agefair_ray.concepts.thresholds import AnalysisThresholds, parse_thresholds
    from agefair_ray.storage import filesystem
    from agefair_ray.storage.output_checks import check_output_outside_inputs

    settings = parse_thresholds(AnalysisThresholds, thresholds)
    if imageability is None and (labels is None or accuracy is not None):
        raise UserError(
            "--imageability is required with --accuracy, or without a table of labeled images."
        )
    filesystem.check_html_suffix(out)
    if out is not None:
        check_output_outside_inputs(out, [labels, concepts, imageability, accuracy])
    kept_concepts = None if concepts is None else _load_kept_concepts(concepts)
    scores = (
        None if imageability is None else read_imageability_scores(_resolve_table(imageability))
    )
    result = analyze_concepts(
        None
        if labels is None
        else _load_labeled_images(labels, _split_attribute_names(attributes), kept_concepts),
        scores,
        None if accuracy is None else read_accuracies(_resolve_table(accuracy)),
        [rows for rows in (kept_concepts, scores) if rows is not None],
        settings,
    )
    if out is not None:
        from agefair_ray.concepts.report import render_concepts_report

        filesystem.write_bytes(filesystem.resolve_uri(out), render_concepts_report(result))
    return result


def balance(
    labels: TableInput,
    out: PathOrUri | None = None,
    *,
    attribute: str | Sequence[str],
    target: str | Sequence[str] | Mapping[str, float] | None = None,
    concepts: TableInput | None = None,
    key: PathOrUri | None = None,
    force: bool = False,
    **thresholds: Any,
) -> BalancedRelease:
    """Select images so that one attribute meets `target` in each concept, without revealing it.

    Every release is recorded in the private directory under `AGEFAIR_HOME`, even if `out` is None,
    because comparing two different releases of the same images reveals their categories.

    Args:
        labels: A table of `path`, `concept` and the attribute, as `demographics` returns it.
        out: A .csv or .parquet path for the selected images. None writes no image list.
        attribute: The one attribute to balance, such as `gender`.
        target: A fraction per category, as a mapping or as `"female=0.6,male=0.4"`, or the
            categories to balance equally. The default is uniform over all categories.
        concepts: The `kept` table of `filter`. Only the images of these concepts are selected.
        key: A file with a secret of at least 32 characters, which determines the selection. The
            default is the user's own key, which is created on first use.
        force: Whether to allow a release that conflicts with a recorded one.
        **thresholds: The fields of `BalanceThresholds`: `max_released`, `min_category` and
            `min_target_share`.

    Returns:
        A named tuple of two tables. `images` has `path` and `concept`, and may be published.
        `refused` lists the concepts with too few images in a category, and must not be.

    Raises:
        UserError: If an argument or table is invalid, no concept can be balanced, the paths
            predict the attribute, or the release conflicts with a recorded one and `force` is
            false.

    Example:
        A temporary `AGEFAIR_HOME` keeps this example out of the user's release history.

        >>> import os, tempfile, uuid
        >>> from unittest import mock
        >>> import pandas as pd
        >>> from agefair_ray import concepts
        >>> names = [uuid.uuid5(uuid.NAMESPACE_URL, str(index)).hex for index in range(100)]
        >>> labels = pd.DataFrame({"path": [f"skier/{name}.jpg" for name in names]})
        >>> labels["gender"] = ["female"] * 20 + ["male"] * 80
        >>> with tempfile.TemporaryDirectory() as home:
        ...     with mock.patch.dict(os.environ, AGEFAIR_HOME=home):
        ...         images, refused = concepts.balance(labels, attribute="gender")
        >>> images.merge(labels).groupby("gender").size().to_dict()
        {'female': 18, 'male': 18}
    """
    from agefair_ray.concepts.outputs import resolve_output_paths, write_outputs
    from agefair_ray.concepts.release.builder import create_release, parse_single_attribute
    from agefair_ray.concepts.release.key_store import ensure_private_directory
    from agefair_ray.concepts.thresholds import BalanceThresholds, parse_thresholds
    from agefair_ray.data.labels.column_aliases import normalize_attribute_name
    from agefair_ray.storage import filesystem

    settings = parse_thresholds(BalanceThresholds, thresholds)
    column = parse_single_attribute(attribute)
    output_paths = resolve_output_paths(
        out, [labels, concepts, key, *ensure_private_directory().iterdir()]
    )
    rows = _load_labeled_images(
        labels, [column], None if concepts is None else _load_kept_concepts(concepts)
    )
    key_file = None if key is None else filesystem.resolve_uri(key)
    attribute_name = normalize_attribute_name(column)
    release = create_release(rows, attribute_name, target, settings, key_file=key_file, force=force)
    write_outputs(output_paths, [release.images])
    return release


def _load_kept_concepts(kept: TableInput) -> pd.DataFrame:
    from agefair_ray.concepts.readers.concept_lists import read_kept_concepts

    return read_kept_concepts(_resolve_table(kept))


def _load_labeled_images(
    labels: TableInput, attributes: Sequence[str], kept_concepts: pd.DataFrame | None
) -> pd.DataFrame:
    from agefair_ray.concepts.filtering import filter_images
    from agefair_ray.concepts.readers.image_lists import read_labeled_images

    rows = read_labeled_images(_resolve_table(labels), attributes)
    return rows if kept_concepts is None else filter_images(rows, kept_concepts["concept"]).kept


def _resolve_aggregation_outputs(
    out: PathOrUri | None,
    responses: TableInputs,
    other_inputs: Sequence[TableInput | None],
    sibling_name: str | None,
) -> list[str]:
    from agefair_ray.concepts.annotation.responses import list_response_files
    from agefair_ray.concepts.outputs import (
        check_outside_response_directories,
        resolve_output_paths,
    )

    if out is None:
        return []
    sources = _resolve_tables(responses)
    check_outside_response_directories(out, sources)
    return resolve_output_paths(
        out, [*sources, *list_response_files(sources), *other_inputs], sibling_name
    )


@overload
def _resolve_table(source: None) -> None: ...
@overload
def _resolve_table(source: TableInput) -> TableSource: ...
def _resolve_table(source: TableInput | None) -> TableSource | None:
    from agefair_ray.storage import filesystem

    return filesystem.resolve_uri(source) if isinstance(source, str | os.PathLike) else source


def _resolve_tables(sources: TableInputs) -> list[TableSource]:
    source_list = sources if isinstance(sources, list | tuple) else [sources]
    return [_resolve_table(source) for source in source_list]


def _split_attribute_names(names: Sequence[str]) -> list[str]:
    text = names if isinstance(names, str) else ",".join(names)
    return [name for name in text.split(",") if name.strip()]

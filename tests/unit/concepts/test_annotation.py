"""Annotation sheets and the aggregation of responses from simulated annotators."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from benchmarks.simulators.annotations import (
    compute_majority_vote,
    simulate_demographics,
    simulate_ratings,
    write_text_file,
)

GOLD_RATINGS = pd.DataFrame({"concept": ["bride", "optimist"], "imageability": [5, 1]})


def make_response_table(*rows):
    return pd.DataFrame(rows, columns=["worker", "item", "answer"])


def make_responses(**responses_by_item):
    return make_response_table(
        *(
            (f"w{index}", item, response)
            for item, responses in responses_by_item.items()
            for index, response in enumerate(responses)
        )
    )


def get_column_by_item(table, column):
    return table.set_index(table.columns[0])[column].fillna("").to_dict()


def test_safety_outputs_most_severe_label_for_filter(tmp_path):
    responses = make_responses(skier=[2, 2], flagged=[2, 1, 2], slur=[1, 0], skipped=[None])
    labels = concepts.safety(responses, tmp_path / "safety.csv")
    expected = {"skier": "safe", "flagged": "sensitive", "slur": "offensive", "skipped": ""}
    assert get_column_by_item(labels, "safety") == expected
    scores = pd.DataFrame({"concept": list(expected), "score": 5})
    assert concepts.filter(tmp_path / "safety.csv", scores).kept["concept"].tolist() == ["skier"]


def test_annotator_is_excluded_at_gold_error_of_two():
    responses = make_responses(bride=[3, 4, 5, None], optimist=[3, 2, 4, None], skier=[1, 5, 1, 4])
    scores, annotators = concepts.imageability(responses, gold=GOLD_RATINGS)
    assert annotators["status"].tolist() == ["excluded", "passed", "excluded", "unchecked"]
    assert annotators["gold_error"].head(3).tolist() == pytest.approx([2, 1, 4.5**0.5])
    assert get_column_by_item(scores, "imageability") == {"skier": 4.5}


def test_stopping_rule_matches_manual_calculation():
    responses = make_responses(
        unanimous=[5, 5, 5, 5, 5],
        too_few=[5, 5, 5, 5],
        low_variance=[4, 5, 4, 5, 4],
        outlier=[4, 5, 4, 2, 4],
        late_outlier=[4, 4, 4, 4, 4, 1],
        bimodal=[1, 5, 1, 5, 1],
    )
    scores = concepts.imageability(responses).items
    assert set(scores.loc[scores["needs_more"], "concept"]) == {"too_few", "outlier", "bimodal"}
    scores_without_error_limit = concepts.imageability(responses, max_standard_error=2).items
    assert not get_column_by_item(scores_without_error_limit, "needs_more")["bimodal"]


def test_only_latest_response_of_annotator_counts():
    responses = make_response_table(("W1", "skier", 1), ("w1", "Skier", 5), ("w2", "skier", 4))
    assert concepts.imageability(responses).items["imageability"].tolist() == [4.5]


def test_annotator_exclusion_reduces_rating_error():
    responses, gold, ground_truth = simulate_ratings()
    scores, annotators = concepts.imageability(responses, gold=gold)
    actual_error = (scores.set_index("concept")["imageability"] - ground_truth).abs().mean()
    baseline_error = (responses.groupby("item")["answer"].mean() - ground_truth).abs().mean()
    assert actual_error < 0.8 * baseline_error
    assert annotators.query("status == 'excluded'")["worker"].str.startswith("random").all()


def test_rating_noise_increases_needs_more_fraction():
    def compute_needs_more_fraction(noise_std):
        responses = simulate_ratings(noise_std=noise_std)[0].query(
            "worker.str.startswith('reliable')"
        )
        return concepts.imageability(responses).items["needs_more"].mean()

    assert compute_needs_more_fraction(0.2) + 0.2 < compute_needs_more_fraction(1.5)


def test_consensus_has_fewer_errors_than_majority_vote():
    responses, gold, ground_truth = simulate_demographics()
    labels = concepts.demographics(responses, gold=gold).items.set_index("path")
    assert set(labels.index) == set(ground_truth.index)
    baseline = pd.DataFrame(
        {attribute: compute_majority_vote(responses, attribute) for attribute in ground_truth}
    )
    actual, baseline = (
        table.loc[ground_truth.index, ground_truth.columns] for table in (labels, baseline)
    )
    assert ((actual != ground_truth) & actual.notna()).sum(axis=None) < (
        baseline != ground_truth
    ).sum(axis=None) / 2
    assert (actual == ground_truth).mean(axis=None) > 0.9


def test_iou_and_consensus_match_manual_calculation():
    responses = make_responses(
        **{
            "gold.jpg": ["female; male", "F", "male|unsure", "female,male", "male"],
            "pair.jpg": ["male, female", "Male", "unsure", "female", None],
            "lone.jpg": ["male", "female", "male"],
            "hidden.jpg": ["not sure", "Unsure", "male"],
        }
    )
    gold = pd.DataFrame({"path": ["gold.jpg"], "gender": ["male, female"]})
    labels, annotators = concepts.demographics(responses, gold=gold, attributes=["gender"])
    assert annotators["gold_iou"].tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1, 1 / 2])
    assert annotators.query("status == 'excluded'")["worker"].tolist() == ["w2"]
    expected = {"pair.jpg": "female, male", "lone.jpg": "", "hidden.jpg": "unsure"}
    assert get_column_by_item(labels, "gender") == expected
    assert labels.query("needs_more")["path"].tolist() == ["lone.jpg"]


def test_consensus_requires_half_of_votes():
    responses = make_responses(a=["dark", "dark", "light", "medium", "unsure"]).assign(
        attribute="Skin color"
    )
    assert concepts.demographics(responses).items["skin_colour"].isna().all()


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (make_responses(skier=[6]), "not between 1 and 5"),
        (make_responses(skier=[None]), "contains no responses"),
        (make_responses(skier=[4]), "No response matches a gold question"),
        (make_responses(bride=[1]), "Every worker fails"),
        (make_responses(bride=[5, 4]).drop(columns="worker"), "no annotator names"),
        (
            make_response_table(("w", "bride", 5), (None, "optimist", 1)),
            "row 2: the worker is missing",
        ),
    ],
)
def test_invalid_responses_raise_user_error(responses, message):
    with pytest.raises(UserError, match=message):
        concepts.imageability(responses, gold=GOLD_RATINGS)


def make_concept_table(concept_count, prefix="c"):
    names = [f"{prefix}{index}" for index in range(concept_count)]
    return pd.DataFrame({"concept": names, "words": [f"=words of {name}" for name in names]})


@pytest.fixture(scope="module")
def completed_round(tmp_path_factory):
    """Six sheets of 60 concepts and 10 gold questions. Only the first annotator rates wrongly."""
    directory = tmp_path_factory.mktemp("round") / "sheets"
    gold = make_concept_table(10, "g").assign(imageability=5)
    sheets = concepts.sheets(
        "imageability", make_concept_table(60), directory, workers=6, gold=gold
    )
    blank_sheets = [pd.read_csv(directory / f"{annotator}.csv") for annotator in sheets]
    for annotator, sheet in zip(sheets, blank_sheets, strict=True):
        rating = 1 if annotator == "worker_1" else 5
        sheet.assign(imageability=rating).to_csv(directory / f"{annotator}.csv", index=False)
    scores_path = directory.parent / "scores.csv"
    return SimpleNamespace(
        directory=directory,
        gold=gold,
        sheets=sheets,
        blank_sheets=blank_sheets,
        scores_path=scores_path,
        result=concepts.imageability(directory, scores_path, gold=gold),
    )


def test_sheets_have_empty_response_column_and_escaped_formulas(completed_round):
    for sheet in completed_round.blank_sheets:
        assert list(sheet) == ["worker", "concept", "words", "imageability"]
        assert sheet["words"].str.startswith("'=").all()
        assert sheet["imageability"].count() == 0


def test_gold_questions_are_distributed_across_sheet_rows(completed_round):
    gold_indices = []
    for sheet in completed_round.blank_sheets:
        is_gold = sheet["concept"].isin(completed_round.gold["concept"])
        gold_indices += np.flatnonzero(is_gold).tolist()
    assert len(gold_indices) == 60
    assert 20 < np.mean(gold_indices) < 40
    assert len(set(gold_indices)) > 25


def test_imageability_aggregates_directory_of_completed_sheets(completed_round):
    scores, annotators = completed_round.result
    assert annotators["status"].tolist() == ["excluded"] + ["passed"] * 5
    assert scores["imageability"].tolist() == [5] * 60
    assert scores["needs_more"].sum() == 50  # The items of the excluded annotator.


def test_second_round_assigns_pending_items_to_other_annotators(completed_round, tmp_path):
    options = {"workers": 6, "answered": completed_round.directory, "gold": completed_round.gold}
    sheets = concepts.sheets("imageability", completed_round.scores_path, tmp_path, **options)
    assert sum(map(len, sheets.values())) == 50
    for annotator, sheet in sheets.items():
        assert sheet["words"].str.startswith("=words of").all()
        assert not sheet["concept"].isin(completed_round.sheets[annotator]["concept"]).any()


def test_completed_sheets_are_not_overwritten(completed_round):
    directory = completed_round.directory
    expected = (directory / "worker_1.csv").read_text()
    with pytest.raises(UserError, match="may contain completed sheets"):
        concepts.sheets("safety", make_concept_table(60), directory, workers=6)
    with pytest.raises(UserError, match=r"annotators' (answers|responses)"):
        concepts.imageability(directory / "worker_2.csv", directory / "worker_1.csv")
    with pytest.raises(UserError, match="outside"):
        concepts.imageability(directory, directory / "scores.csv")
    assert (directory / "worker_1.csv").read_text() == expected


def test_sheet_content_is_independent_of_gold_selection(tmp_path):
    rows = make_concept_table(30).assign(imageability=5)
    for directory_name, gold in {"first": rows.head(10), "last": rows.tail(10)}.items():
        concepts.sheets(
            "imageability", rows.drop(gold.index), tmp_path / directory_name, workers=1, gold=gold
        )
    for file_name in ["worker_1.csv", "label_studio/tasks.json"]:
        assert (tmp_path / "first" / file_name).read_text() == (
            tmp_path / "last" / file_name
        ).read_text()


def test_sheets_reject_gold_items_without_descriptions(tmp_path):
    with pytest.raises(UserError, match="has no words"):
        concepts.sheets(
            "imageability", make_concept_table(5), tmp_path, workers=2, gold=GOLD_RATINGS
        )


def test_sheets_reject_gold_images_in_separate_directory(tmp_path):
    images = pd.DataFrame({"path": ["all/1.jpg", "all/2.jpg"]})
    gold = pd.DataFrame({"path": ["gold/1.jpg"], "gender": ["male"]})
    with pytest.raises(UserError, match="are in separate directories"):
        concepts.sheets("demographics", images, tmp_path, workers=2, gold=gold)


def test_sheets_reject_annotator_name_with_path_separator(tmp_path):
    with pytest.raises(UserError, match="used as a file name"):
        concepts.sheets("safety", make_concept_table(5), tmp_path, workers=["../up"])


def test_demographics_sheets_and_project_round_trip(tmp_path):
    images = pd.DataFrame({"path": ["skier/a b.jpg", "skier/c.jpg"]})
    gold = pd.DataFrame({"path": ["skier/d.jpg"], "gender": ["male"]})
    sheets = concepts.sheets("demographics", images, tmp_path, workers="a,b", gold=gold)
    assert list(sheets["a"]) == ["worker", "path", "gender", "skin_colour", "age"]
    tasks = json.loads((tmp_path / "label_studio/tasks.json").read_text())
    assert "/data/local-files/?d=skier/a%20b.jpg" in [task["data"]["url"] for task in tasks]
    gender_choices = ElementTree.parse(tmp_path / "label_studio/interface.xml").find("Choices")
    assert [choice.get("value") for choice in gender_choices] == ["female", "male", "unsure"]
    for annotator, sheet in sheets.items():
        sheet.assign(gender="m").to_csv(tmp_path / f"{annotator}.csv", index=False)
    labels = concepts.demographics(tmp_path, gold=gold).items
    assert labels[["concept", "gender"]].to_numpy().tolist() == [["skier", "male"]] * 2


def make_annotation(annotator, control_name, control_type, value, **extra_fields):
    result = {
        "from_name": control_name,
        "to_name": "shown",
        "type": control_type,
        "value": {control_type: value},
    }
    return {"completed_by": annotator, "result": [result], **extra_fields}


def test_imageability_reads_label_studio_exports(tmp_path):
    annotations = [
        make_annotation(1, "rating", "rating", 4),
        make_annotation({"id": 2, "email": "2@example.org"}, "rating", "rating", 5),
        make_annotation(3, "rating", "rating", 1, was_cancelled=True),
    ]
    json_export = [{"id": 7, "data": {"concept": "skier", "score": 1}, "annotations": annotations}]
    json_min_export = [
        {"concept": "skier", "id": 7, "annotator": annotator, "rating": [{"rating": rating}]}
        for annotator, rating in [(1, 4), (2, 5)]
    ]
    csv_export = (
        pd.DataFrame(json_min_export)
        .assign(rating=lambda table: table["rating"].map(json.dumps))
        .to_csv()
    )
    for file_name, text in {
        "a.json": json.dumps(json_export),
        "b.json": json.dumps(json_min_export),
        "c.csv": csv_export,
    }.items():
        scores = concepts.imageability(write_text_file(tmp_path / file_name, text)).items
        assert get_column_by_item(scores, "imageability") == {"skier": 4.5}


def test_other_json_file_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="not a Label Studio export"):
        concepts.imageability(write_text_file(tmp_path / "d.json", '{"a": 1}'))


@pytest.mark.parametrize(
    "url", ["/data/upload/3/cb044c20-a_1.jpg", "/data/local-files/?d=skier%2Fa_1.jpg"]
)
def test_demographics_reads_label_studio_exports(tmp_path, url):
    categories = ["Female", "Male"]
    annotations = [
        make_annotation(annotator, "gender", "choices", categories) for annotator in (1, 2)
    ]
    json_export = [{"data": {"image": url}, "annotations": annotations}]
    json_min_export = [
        {"image": url, "annotator": annotator, "gender": {"choices": categories}}
        for annotator in (1, 2)
    ]
    images = pd.DataFrame({"path": ["skier/a_1.jpg", "skier/b.jpg"]})
    for export in (json_export, json_min_export):
        export_path = write_text_file(tmp_path / "export.json", json.dumps(export))
        labels = concepts.demographics(export_path, images=images).items
        assert get_column_by_item(labels, "gender") == {
            "skier/a_1.jpg": "female, male",
            "skier/b.jpg": "",
        }

"""Responses and identifiers that resemble missing values."""

import json

import pandas as pd
import pytest

from agefair_ray import concepts
from benchmarks.simulators.annotations import make_image_rows, write_text_file

UNSURE_SPELLINGS = ["unknown", "?", "N/A", "NA", "-", "Don't know", "can't tell", "Unknown."]


def make_responses(**responses_by_item):
    rows = [
        (f"w{index}", item, response)
        for item, responses in responses_by_item.items()
        for index, response in enumerate(responses)
    ]
    return pd.DataFrame(rows, columns=["worker", "item", "answer"])


def write_responses(rows, layout, directory):
    if layout == "long table":
        return write_text_file(
            directory / "long.csv", rows.assign(attribute="gender").to_csv(index=False)
        )
    rows = rows.rename(columns={"item": "path", "answer": "gender"})
    if layout == "sheets":
        for annotator, sheet in rows.groupby("worker"):
            write_text_file(
                directory / f"{annotator}.csv", sheet.drop(columns="worker").to_csv(index=False)
            )
        return directory
    tasks = rows.to_dict("records")
    if layout == "JSON":
        tasks = [
            make_label_studio_task(task["worker"], task["path"], task["gender"]) for task in tasks
        ]
    return write_text_file(directory / "export.json", json.dumps(tasks))


def make_label_studio_task(annotator, path, gender):
    result = {"from_name": "gender", "type": "choices", "value": {"choices": [gender]}}
    return {
        "data": {"path": path},
        "annotations": [{"completed_by": annotator, "result": [result]}],
    }


@pytest.mark.parametrize("layout", ["long table", "sheets", "JSON", "JSON-MIN"])
def test_unknown_counts_as_unsure(layout, tmp_path):
    responses = {
        f"{index}.jpg": ["male", "male", spelling, spelling, "unsure"]
        for index, spelling in enumerate(UNSURE_SPELLINGS)
    }
    responses["blank.jpg"] = ["male", "male", "", "NaN", "null"]
    source = write_responses(make_responses(**responses), layout, tmp_path)
    actual = concepts.demographics(source).items["gender"].tolist()
    assert actual == ["unsure"] * len(UNSURE_SPELLINGS) + ["male"]


def test_unknown_is_scored_on_gold_questions():
    responses = make_responses(clear=["male", "?"], hidden=["N/A", "male"], other=["male"] * 2)
    gold = pd.DataFrame({"path": ["clear", "hidden"], "gender": ["male", "unknown"]})
    annotators = concepts.demographics(responses, gold=gold, attributes=["gender"]).workers
    assert annotators["gold_iou"].tolist() == [1, 0]


def test_unsure_concept_is_not_safe(tmp_path):
    responses = make_responses(ambiguous=[2, 2, "unknown"], flagged=[1, "?"], revised=[2, "?"])
    responses.loc[len(responses)] = ["w1", "revised", 2]
    labels = concepts.safety(responses, tmp_path / "safety.csv")
    assert labels["safety"].tolist() == ["unsure", "sensitive", "safe"]
    assert labels["flags"].tolist() == [0, 1, 0]
    scores = labels[["concept"]].assign(score=5)
    assert concepts.filter(tmp_path / "safety.csv", scores).kept["concept"].tolist() == ["revised"]
    assert "ambiguous" not in concepts.filter(responses, scores).kept["concept"].tolist()


def test_mostly_unsure_concept_has_no_imageability_score():
    responses = make_responses(ambiguous=[5] * 5 + ["unknown"] * 6, rated=[4] * 5 + ["?"])
    scores = concepts.imageability(responses).items
    assert scores["imageability"].fillna(-1).tolist() == [-1, 4]
    assert scores["needs_more"].tolist() == [True, False]
    assert concepts.imageability(make_responses(ambiguous=["?"])).items["needs_more"].all()


def test_unsure_gold_rating_is_scored_as_midpoint():
    gold = pd.DataFrame({"concept": ["easy"], "imageability": [5]})
    annotators = concepts.imageability(
        make_responses(easy=[5, "?"], skier=[4, 1]), gold=gold
    ).workers
    assert annotators["status"].tolist() == ["passed", "excluded"]


def test_identifiers_that_resemble_null_are_preserved(tmp_path, monkeypatch):
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path))
    identifiers = ["Na", "Nan", "null"]
    responses = pd.DataFrame({"worker": identifiers}).merge(
        pd.DataFrame({"item": identifiers}), how="cross"
    )
    labels, annotators = concepts.demographics(responses.assign(gender="male"))
    assert labels["path"].tolist() == annotators["worker"].tolist() == identifiers
    concepts.safety(responses.assign(answer=2), tmp_path / "safe.csv")
    concepts.imageability(responses.assign(answer=5), tmp_path / "scores.csv")
    selected_concepts = concepts.filter(tmp_path / "safe.csv", tmp_path / "scores.csv").kept
    table = make_image_rows(
        {(identifier, gender): 10 for identifier in identifiers for gender in "fm"}
    )
    images = concepts.balance(table, attribute="gender", concepts=selected_concepts).images
    assert images["concept"].unique().tolist() == identifiers

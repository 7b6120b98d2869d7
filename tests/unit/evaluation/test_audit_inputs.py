"""Reading an audit's predictions, and joining them to labels."""

import json

import pandas as pd
import pytest

from agefair_ray import UserError, audit
from benchmarks.simulators.predictions import simulate_fair_predictions


@pytest.fixture
def labels_path(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("path,age,gender\nx/a.jpg,20,m\nx/b.jpg,30,f\ny/b.jpg,40,f\n")
    return path


def get_error_and_missing_counts(result):
    return (
        result["signed_error"],
        result["n"],
        result["attributes"]["gender"]["groups"]["female"]["unanswered"],
    )


def test_predicted_range_is_converted_to_midpoint():
    assert audit(pd.DataFrame({"age": [20], "Prediction": ["21-28"]}))["mae"] == 4.5
    assert (
        audit(pd.DataFrame({"age": [20], "AgeRange.Low": [21], "AgeRange.High": [28]}))["mae"]
        == 4.5
    )


def test_predictions_join_to_labels_by_path_suffix(labels_path):
    paths = ["C:\\data\\X\\a.jpg", "C:\\data\\X\\a.jpg", "C:\\data\\y\\b.jpg"]
    rows = pd.DataFrame({"path": paths, "face_index": [0, 1, 0], "predicted_age": [21, 90, 43]})
    assert get_error_and_missing_counts(audit(rows, manifest=labels_path)) == (2, 2, 1)


def test_duplicate_prediction_paths_raise_user_error(labels_path):
    rows = pd.DataFrame({"path": ["x/a.jpg", "x/a.jpg"], "predicted_age": [21, 90]})
    with pytest.raises(UserError, match="several rows"):
        audit(rows, manifest=labels_path)


def test_ambiguous_file_name_raises_user_error(labels_path):
    rows = pd.DataFrame({"path": ["b.jpg"], "predicted_age": [21]})
    with pytest.raises(UserError, match="matches exactly one"):
        audit(rows, manifest=labels_path)


def make_aws_response(*faces):
    face_details = [
        {
            "BoundingBox": {"Width": box_size, "Height": box_size},
            "AgeRange": {"Low": low, "High": high},
        }
        for box_size, low, high in faces
    ]
    return {"FaceDetails": face_details, "ResponseMetadata": {"HTTPStatusCode": 200}}


def make_azure_response(*faces):
    return [
        {"faceRectangle": {"width": box_size, "height": box_size}, "faceAttributes": {"age": age}}
        for box_size, age in faces
    ]


def test_audit_reads_aws_and_azure_responses(labels_path, tmp_path):
    responses = {
        "x/a": make_aws_response((0.1, 60, 70), (0.5, 20, 24)),
        "x/b": make_aws_response(),
        "y/b": make_aws_response((0.3, 40, 48)),
    }
    for image, response in responses.items():
        path = tmp_path / "aws" / f"{image}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(response))
    error_response = {"error": {"code": "InvalidImage", "message": "Decoding error."}}
    responses_by_image = {
        "x/a.jpg": make_azure_response((90, 19.0), (20, 5.0)),
        "x/b.jpg": error_response,
        "y/b.jpg": make_azure_response(),
    }
    (tmp_path / "azure.json").write_text(json.dumps(responses_by_image), encoding="utf-16")
    result = audit([tmp_path / "aws", tmp_path / "azure.json"], manifest=labels_path)
    assert get_error_and_missing_counts(result) == (3, 2, 1)
    assert get_error_and_missing_counts(result["other_systems"]["azure"]) == (-1, 1, 2)
    assert (result["comparisons"][0]["n"], result["comparisons"][0]["mae"]["difference"]) == (1, 1)
    with pytest.raises(UserError, match="--manifest"):
        audit(tmp_path / "aws")


def test_age_bands_are_scored_separately_from_exact_ages():
    rows = pd.DataFrame({"age": ["3-9", "3-9", "more than 70"], "predicted_age": [9.4, 9.6, 95]})
    result = audit(rows.assign(gender=["m", "m", "f"]))
    assert (result["n"], result["mae"]) == (0, None)
    fractions = {
        label: group["share"] for label, group in result["age_bands"]["groups"]["gender"].items()
    }
    assert fractions == {"female": 1, "male": 0.5}


def test_unknown_group_column_raises_user_error():
    with pytest.raises(UserError, match="no labels in a column 'skin'"):
        audit(simulate_fair_predictions(10), groups=["skin"])


def test_prediction_column_named_age_is_not_used_as_label():
    assert audit(pd.DataFrame({"age": [25], "true_age": [20]}), predicted=["age"])["mae"] == 5


def test_paths_with_different_directories_are_not_joined():
    label_table = pd.DataFrame({"path": ["a/1.jpg", "a/2.jpg"], "age": [20, 30]})
    result = audit(
        pd.DataFrame({"path": ["a/1.jpg", "b/2.jpg"], "pred": [21, 90]}), manifest=label_table
    )
    assert (result["mae"], result["unanswered"]) == (1, 1)


def test_requested_standard_group_must_have_labels():
    rows = simulate_fair_predictions(10).drop(columns="ethnicity")
    assert list(audit(rows, groups=["gender", "Gender"])["attributes"]) == ["gender"]
    with pytest.raises(UserError, match="'ethnicity'"):
        audit(rows, groups=["gender", "ethnicity"])


def test_faces_with_distinct_ages_are_counted_and_duplicates_are_not():
    rows = pd.DataFrame({"path": "a.jpg", "face_index": [1, 2, 3], "age": [20, 30, 20], "pred": 25})
    assert audit(rows)["n"] == 2
    assert audit(rows.drop(columns="face_index").assign(status=["ok", "ok", "copy"]))["n"] == 2


def test_training_overlap_is_reported_in_verdict(labels_path):
    rows = pd.DataFrame(
        {"path": ["x/a.jpg", "x/b.jpg"], "pred": 25, "seen_in_training": [True, False]}
    )
    assert "trained on 1 of these" in " ".join(
        audit(rows, manifest=labels_path)["verdict"]["doubts"]
    )

"""Failure codes, duplicate rows and invalid subject ids in an audit's input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agefair_ray import UserError
from benchmarks.simulators.predictions import add_bias, make_fair_rows
from tests.helpers.audits import run_audit

FAIR_ROWS = make_fair_rows(200)


@pytest.mark.parametrize("code", [-1, 0, 999, -99.9, 9999.9])
def test_failure_codes_count_as_unanswered(code):
    rows = FAIR_ROWS.assign(
        predicted_age=FAIR_ROWS["predicted_age"].mask(FAIR_ROWS.index < 20, code)
    )
    assert run_audit(rows)["unanswered"] == 20


def test_predictions_near_zero_for_infants_are_valid():
    result = run_audit(pd.DataFrame({"age": [0, 1, 0], "predicted_age": [-0.4, 0, 0]}))
    assert (result["n"], result["unanswered"]) == (3, 0)


def test_conflicting_predictions_for_one_path_raise_user_error():
    conflicting_row = add_bias(FAIR_ROWS[:1], True, 1).assign(path=".\\photos\\0.jpg")
    with pytest.raises(UserError, match=r"0\.jpg has several rows"):
        run_audit(pd.concat([FAIR_ROWS, conflicting_row]))


def test_face_counter_is_not_a_subject():
    rows = add_bias(FAIR_ROWS, FAIR_ROWS["gender"] == "female", 8)
    result = run_audit(rows.assign(person=np.random.default_rng(0).poisson(0.4, len(rows))))
    assert (result["verdict"]["status"], result["known_subjects"]) == ("unfair", 0)


@pytest.mark.parametrize(("group", "row_count"), [("skin_tone", 200), ("gender", 50)])
def test_evenly_distributed_face_counter_is_not_a_subject(group, row_count):
    rows = FAIR_ROWS.assign(person_id=FAIR_ROWS.index % 3).rename(columns={"gender": group})
    assert run_audit(rows[:row_count], groups=[group])["subjects"] == row_count


def test_group_named_unit_is_not_used_as_resampling_id():
    rows = FAIR_ROWS.rename(columns={"gender": "unit"})
    assert run_audit(rows, groups=["unit"])["subjects"] == len(rows)


def test_only_placeholder_subject_is_masked():
    subjects = (FAIR_ROWS["gender"] + (FAIR_ROWS.index % 5).astype(str)).mask(
        FAIR_ROWS.index < 40, "0"
    )
    result = run_audit(FAIR_ROWS.assign(subject=subjects))
    assert (result["known_subjects"], result["images_without_subject"]) == (10, 40)


def test_smaller_face_does_not_replace_the_largest():
    predictions = pd.DataFrame(
        [
            ("photos/0.jpg", 1, 40, "ok"),
            ("photos/0.jpg", 0, None, "face_too_small"),
            ("photos/1.jpg", 1, 40, "ok"),  # the row of face 0 was filtered out
            ("photos/2.jpg", 0, 40, "ok"),
        ],
        columns=["path", "face_index", "predicted_age", "status"],
    )
    result = run_audit(predictions, manifest=FAIR_ROWS[:3])
    assert (result["n"], result["unanswered"]) == (1, 2)


def test_error_lists_every_missing_group_column():
    with pytest.raises(UserError, match="'ethnicity' or 'skin'"):
        run_audit(FAIR_ROWS, groups=["gender", "ethnicity", "skin"])


def test_deeply_nested_vendor_json_raises_user_error(tmp_path):
    (tmp_path / "responses.json").write_text("[" * 1_000_000 + "]" * 1_000_000)
    with pytest.raises(UserError, match="levels of JSON nesting"):
        run_audit(tmp_path / "responses.json", manifest=FAIR_ROWS)


def test_format_version_1_predictions_have_no_unaudited_risks():
    result = run_audit(Path(__file__).parents[2] / "formats/version_1/predictions.parquet")
    assert result["n"] > 0
    assert result["unaudited_risks"] == []

"""A run's results by source and on external test sets, without Ray."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import agefair_ray
from agefair_ray.evaluation import source_metrics
from agefair_ray.evaluation.run_metrics import compute_run_metrics
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.reporting import run_report
from agefair_ray.reporting.run_outputs import write_run_results
from agefair_ray.reporting.run_summary import format_run_summary
from agefair_ray.storage.output_directory import OutputDirectory
from tests.helpers.builders import validate_metrics_file
from tests.helpers.run_results import make_run_results

MARKUP_NAME = "<b>|kiosk"


def make_rows(source, male_error, **columns):
    """Return 80 rows: 20 for each gender at the ages 15 and 40. Only males have an error."""
    rows = pd.DataFrame({"age": [15.0, 15, 40, 40] * 20, "gender": ["female", "male"] * 40})
    predicted_ages = rows["age"] + male_error * (rows["gender"] == "male")
    return rows.assign(source=source, predicted_age=predicted_ages, **columns)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    external_rows = [
        make_rows(MARKUP_NAME, 6, gender=None, status=["ok"] * 76 + ["copy_in_pool"] * 4),
        make_rows("bands", 0, age=np.nan, age_band_low=10, age_band_high=19),
    ]
    results = make_run_results(
        pd.concat([make_rows("studio", 2), make_rows("web", 12)]), pd.concat(external_rows)
    )
    external_face_ids = results.external_manifest["face_id"][:3].tolist()
    results = replace(
        results,
        predictions=results.predictions.assign(fair=results.predictions["all_data"] + 1),
        training_histories={"all_data": [], "fair": []},
        training_image_counts={"all_data": 160, "fair": 160},
        saved_model=replace(results.saved_model, training_face_ids=external_face_ids),
    )
    directory = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("plot_age_histograms", "plot_bar_chart", "plot_training_curves"):
            monkeypatch.setattr(run_report, name, lambda *_: "")
        monkeypatch.setattr(run_report, "render_audit_plots", lambda *_: None)
        write_run_results(results, OutputDirectory(str(directory)))
    return directory


@pytest.fixture
def metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def test_metrics_match_schema(run_directory):
    validate_metrics_file(run_directory, RunMetrics)


def test_each_source_is_measured_on_its_own_test_rows(metrics):
    assert (metrics["test"]["n"], metrics["test"]["mae"]) == (160, 3.5)
    for name, expected_gap, expected_pass_rate in (("studio", 2, 0), ("web", 12, 0.5)):
        source = metrics["test_by_source"][name]
        assert (source["n"], source["mae"]) == (80, expected_gap / 2)
        assert source["attributes"]["gender"]["gap"] == pytest.approx(expected_gap)
        assert source["age_checks"]["oldest_minors_passed"]["share"] == expected_pass_rate
        assert source["models"]["fair"]["mae"] == source["mae"] + 1
        assert source["comparisons"][0]["mae"]["difference"] == -1


def test_external_set_without_groups_omits_excluded_rows(metrics):
    test_set = metrics["external_tests"][MARKUP_NAME]
    assert (test_set["n"], test_set["mae"], test_set["attributes"]) == (76, 3, {})
    assert (test_set["excluded"], test_set["seen_in_training"]) == ({"copy_in_pool": 4}, 3)
    assert test_set["intervals"]["minors"]["n"] == 38


def test_external_set_with_only_bands_has_hit_rate_and_no_mae(metrics):
    test_set = metrics["external_tests"]["bands"]
    assert (test_set["mae"], test_set["intervals"]["coverage"]) == (None, None)
    assert (test_set["age_bands"]["n"], test_set["age_bands"]["share"]) == (80, 0.5)


def test_coverage_of_minors_uses_only_rows_under_legal_age():
    rows = make_rows("studio", 0, age_low=14, age_high=20, status="ok", subject=None)
    results = make_run_results(rows)
    metrics = source_metrics.compute_source_metrics(
        rows.assign(age_band_low=np.nan, age_band_high=np.nan),
        {},
        results.groups,
        results.config.evaluation,
    )
    assert metrics["intervals"]["coverage"] == 0.5
    assert metrics["intervals"]["minors"] == {"n": 40, "coverage": 1, "width_years": 6}


def test_external_predictions_are_in_a_separate_file(run_directory):
    test_rows = pd.read_parquet(run_directory / "predictions.parquet")
    assert set(test_rows["source"]) == {"studio", "web"}
    external_rows = pd.read_parquet(run_directory / "external_predictions.parquet")
    assert external_rows["source"].value_counts().to_dict() == {"bands": 80, MARKUP_NAME: 76}
    audit = agefair_ray.audit(
        run_directory / "external_predictions.parquet", overrides=["evaluation.resamples=100"]
    )
    assert (audit["n"], audit["mae"]) == (76, 3)


def test_all_outputs_show_gaps_with_chance_level_and_exclusions(run_directory, metrics):
    report = (run_directory / "report.html").read_text()
    model_card = (run_directory / "model" / "README.md").read_text()
    summary = format_run_summary(metrics, OutputDirectory(str(run_directory)))
    chance_level = metrics["test_by_source"]["web"]["attributes"]["gender"]["gap_chance"]
    for text in (report, model_card, summary):
        assert f"12.00 ({chance_level:.2f})" in text
        assert "kiosk: 4 copy_in_pool." in text
        assert "has seen 3 images of" in text
    assert "<th>&lt;b&gt;|kiosk</th>" in report
    assert (
        "| Metric | \\<b\\>\\|kiosk | bands |\n|---|---|---|\n| Images | 76 | 80 |\n" in model_card
    )


def test_single_source_is_audited_once(monkeypatch):
    audit_system, audited_row_counts = source_metrics.audit_system, []

    def record_audit(rows, *arguments):
        audited_row_counts.append(len(rows))
        return audit_system(rows, *arguments)

    monkeypatch.setattr(source_metrics, "audit_system", record_audit)
    metrics = compute_run_metrics(make_run_results(make_rows("studio", 2)))
    assert audited_row_counts == [80]
    assert metrics["test"].items() <= metrics["test_by_source"]["studio"].items()
    assert "by source" not in format_run_summary(metrics, OutputDirectory("/run"))

"""Test the statements in the reports, the model card and the terminal text, without Ray."""

import numpy as np
import pandas as pd
import pytest

from agefair_ray.data.summary import summarize_dataset
from agefair_ray.evaluation.run_metrics import compute_run_metrics
from agefair_ray.reporting import audit_report, run_report
from agefair_ray.reporting.audit_text import format_audit_summary
from agefair_ray.reporting.data_report import format_data_audit
from agefair_ray.reporting.run_summary import format_run_summary
from agefair_ray.reporting.templating import render_template
from agefair_ray.storage.output_directory import OutputDirectory
from benchmarks.simulators.predictions import add_bias, make_fair_rows
from tests.helpers.audits import run_audit
from tests.helpers.run_results import make_run_manifest, make_run_results

SUBJECT_ASSUMPTION = "assumes one image per person"


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    """Skip Matplotlib, which is slow and contributes no text that these tests check."""
    for function_name in ("plot_age_histograms", "plot_bar_chart", "plot_training_curves"):
        monkeypatch.setattr(run_report, function_name, lambda *_: "")
    for module in (audit_report, run_report):
        monkeypatch.setattr(module, "render_audit_plots", lambda *_: None)


def make_age_check_rows():
    """Return 500 rows with 400 minors, of whom 20 pass: half of the 40 females aged 13 to 17."""
    ages = np.repeat([5, 13, 17, 15, 40], [350, 20, 20, 10, 100])
    rows = pd.DataFrame({"age": ages, "predicted_age": ages})
    rows["gender"] = np.where(np.isin(ages, [13, 17]), "female", "male")
    return add_bias(rows, ages == 17, 10)


def render_run_outputs(rows, age_range=(0, 90)):
    """Return a run's metrics, report and model card."""
    results = make_run_results(rows, age_range=age_range)
    metrics = compute_run_metrics(results)
    report = run_report.render_run_report(results, metrics)
    model_card = run_report.render_model_card(results, metrics)
    return metrics, report.decode(), model_card.decode()


def assert_contains_oldest_minor_pass_rates(text):
    assert "aged 13-17 passed as 25 or over: 40.0% of 50 images (95% upper bound 52.6%)" in text
    assert "gender: female: 50.0% of 40 images (95% upper bound 63.9%)" in text
    assert "gender: male: 0.0% of 10 images (95% upper bound 25.9%), too few people" in text


def test_audit_reports_pass_rate_of_oldest_minors(tmp_path):
    result = run_audit(make_age_check_rows(), tmp_path / "audit.html")
    assert result["age_checks"]["minors_passed"]["share"] == 0.05
    for text in (format_audit_summary(result), (tmp_path / "audit.html").read_text()):
        assert_contains_oldest_minor_pass_rates(text)
        assert SUBJECT_ASSUMPTION in text
        assert "500 subjects" not in text


def test_run_without_subjects_reports_minor_pass_rate_and_subject_caveats(tmp_path):
    metrics, report, model_card = render_run_outputs(make_age_check_rows())
    assert "500 subjects" not in report
    assert "no subject or copy" not in report.lower()
    for text in (report, model_card, format_run_summary(metrics, OutputDirectory(str(tmp_path)))):
        assert_contains_oldest_minor_pass_rates(text)
        assert SUBJECT_ASSUMPTION in text
        assert "the same person may be in two splits" in text
    assert "Brier score" in report


def test_adult_only_run_reports_unavailable_metrics_and_known_subjects():
    rows = make_fair_rows(200).query("age >= 21")
    metrics, report, model_card = render_run_outputs(
        rows.assign(subject=rows["path"]), age_range=(21, 49)
    )
    assert metrics["intervals"]["over_legal_age"] is None
    assert "gives no probability of being 18 or over" in report
    assert "Brier score" not in report
    assert "No image of a person known to be aged 13-17" in model_card
    assert f"images of {len(rows)} subjects" in report
    assert "No subject or copy is in two splits." in report
    assert SUBJECT_ASSUMPTION not in report + model_card


def test_subject_assumption_counts_only_images_without_subject():
    rows = make_fair_rows(100)
    result = run_audit(rows.assign(subject=rows["path"].mask(rows.index < 30)))
    assert f"{SUBJECT_ASSUMPTION} for the 30 images without a subject" in format_audit_summary(
        result
    )


@pytest.mark.parametrize(
    ("subject", "expected_caveat"),
    [(None, "names no subjects"), ("a", "have no subject (27 in photos)")],
)
def test_data_audit_mentions_subject_leakage_only_for_known_subjects(subject, expected_caveat):
    manifest = make_run_manifest(make_fair_rows(10).assign(subject=[subject] + [None] * 9))
    summary = summarize_dataset(
        manifest.assign(published_split=manifest["split"]), manifest[:0], []
    )
    text = format_data_audit(summary)
    assert expected_caveat in text
    page = render_template(
        "data_audit.html", summary=summary, age_histograms={}, label_conflicts=[], subject_caveat=""
    ).decode()
    assert ("known subject" in text) == ("known subject" in page) == bool(subject)

"""The concept analysis and its HTML report."""

import json
import statistics

import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from benchmarks.simulators.annotations import make_image_rows

MARKUP = "<script>alert(1)</script>"
SCORES = pd.DataFrame(
    {"concept": ["a", "b", "c", "d", "e", "f"], "score": [1.0, 2.5, 3.0, 4.0, 4.5, 5.0]}
)
ACCURACIES = [0.3, 0.6, 0.3, 0.8, 0.55, 0.75]


def test_distributions_match_manual_calculation(tmp_path):
    table = make_image_rows(
        {
            ("even", "female"): 40,
            ("even", "male"): 40,
            ("even", "unsure"): 20,
            (MARKUP, "male"): 90,
            (MARKUP, "female, male"): 10,
            (MARKUP, None): 25,
            ("blank", None): 100,
            ("small", "male"): 99,
        }
    )
    result = concepts.analyse(table, tmp_path / "page.html")
    json.dumps(result, allow_nan=False)
    gender = result["attributes"]["gender"]
    assert result["too_few_images"] == {"small": 99}
    assert gender["concepts"]["even"] == {
        "answered": 100,
        "skew": 0,
        "balanced_images": 72,
        "shares": {"female": 0.4, "male": 0.4, "unsure": 0.2},
    }
    assert gender["concepts"][MARKUP]["shares"] == {"female": 0.05, "male": 0.95, "unsure": 0}
    assert gender["concepts"][MARKUP]["skew"] == pytest.approx(0.9)
    assert gender["mean_shares"] == pytest.approx({"female": 0.225, "male": 0.675, "unsure": 0.1})
    assert (gender["most_skewed"], gender["can_be_balanced"]) == ([MARKUP, "even"], ["even"])
    report_html = (tmp_path / "page.html").read_text()
    assert (
        "<script" not in report_html
        and "&lt;script&gt;" in report_html
        and report_html.count("<img") == 1
    )


@pytest.mark.parametrize("category", ["male", "unsure"])
def test_single_category_cannot_be_balanced(tmp_path, category):
    result = concepts.analyse(make_image_rows({("a", category): 100}), tmp_path / "page.html")
    assert result["attributes"]["gender"]["mean_shares"][category] == 1
    assert result["attributes"]["gender"]["can_be_balanced"] == []


@pytest.mark.parametrize(
    "format_accuracy",
    [float, lambda value: 100 * value, lambda value: f"{100 * value}%"],
    ids=["fraction", "percentage", "percent sign"],
)
def test_correlation_matches_closed_form(format_accuracy):
    accuracies = SCORES[["concept"]].assign(accuracy=list(map(format_accuracy, ACCURACIES)))
    actual = concepts.analyse(imageability=SCORES, accuracy=accuracies.iloc[::-1])["accuracy"]
    expected_r = statistics.correlation(SCORES["score"].tolist(), ACCURACIES)
    # For six independent normal pairs, r has the density 3 (1 - r^2) / 4 on [-1, 1].
    expected_p_value = 1 - (3 * abs(expected_r) - abs(expected_r) ** 3) / 2
    assert actual["pearson_r"] == pytest.approx(expected_r)
    assert actual["p_value"] == pytest.approx(expected_p_value)
    assert actual["mean_imageable"] == pytest.approx(0.7)
    assert actual["mean_not_imageable"] == pytest.approx(0.4)


def test_correlation_is_null_for_constant_accuracy(tmp_path):
    report_path = tmp_path / "page.html"
    accuracies = SCORES.assign(accuracy=0.5)
    result = concepts.analyse(out=report_path, imageability=SCORES, accuracy=accuracies)
    assert result["accuracy"]["pearson_r"] is None
    assert report_path.read_text().count("<img") == 2


def test_correlation_requires_three_concepts():
    with pytest.raises(UserError, match="Only 2 concepts"):
        concepts.analyse(imageability=SCORES, accuracy=SCORES.assign(accuracy=0.5).head(2))


def test_error_for_small_concepts_suggests_min_images():
    with pytest.raises(UserError, match="min_images=12"):
        concepts.analyse(make_image_rows({("a", "male"): 12}))

"""Rendering of the concept analysis as an HTML report."""

from collections.abc import Mapping
from typing import Any

from agefair_ray.concepts import plots
from agefair_ray.concepts.summary import format_concept_name
from agefair_ray.reporting.templating import render_template


def render_concepts_report(result: Mapping[str, Any]) -> bytes:
    """Render the report as one self-contained HTML file.

    Args:
        result: The result of `analyze_concepts`.

    Returns:
        The UTF-8 encoded HTML, with its plots embedded.
    """
    min_imageability = result["settings"]["min_imageability"]
    scores, accuracy = result["imageability"], result["accuracy"]
    score_plot = accuracy_plot = None
    if scores:
        score_plot = plots.plot_imageability_histogram(scores["scores"], min_imageability)
    if accuracy:
        accuracy_plot = plots.plot_accuracy_vs_imageability(accuracy, min_imageability)
    return render_template(
        "concepts.html",
        **result,
        display_names={
            concept: format_concept_name(result, concept) for concept in result["concepts"]
        },
        distribution_plots={
            name: plots.plot_category_distributions(attribute)
            for name, attribute in result["attributes"].items()
        },
        score_plot=score_plot,
        accuracy_plot=accuracy_plot,
    )

"""Plots of the concept analysis, after those in Yang et al."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from agefair_ray.concepts.thresholds import MAX_RATING, MIN_RATING
from agefair_ray.data.labels.categories import UNSURE
from agefair_ray.reporting.plotting import (
    NEUTRAL_COLOR,
    add_legend,
    create_subplots,
    get_series_color,
    render_as_svg_data_uri,
)

_BINS_PER_RATING = 5
_THRESHOLD_LINE_STYLE: Any = {"color": "black", "linewidth": 0.8, "linestyle": "dashed"}


@render_as_svg_data_uri
def plot_category_distributions(attribute: Mapping[str, Any]) -> Figure:
    """Plot a stacked bar per concept, sorted by the fraction of the most frequent category.

    Args:
        attribute: One value of `attributes` in the result of `analyze_concepts`.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1)
    rows = [concept["shares"] for concept in attribute["concepts"].values()]
    fractions = pd.DataFrame(rows, columns=attribute["categories"], dtype=float).dropna()
    category_order = [*fractions.mean().drop(UNSURE).sort_values(ascending=False).index, UNSURE]
    cumulative_fractions = (
        fractions[category_order].sort_values(category_order, ascending=False).cumsum(axis=1)
    )
    # Repeat the last row, which gives the last step its right edge.
    cumulative_fractions = pd.concat([cumulative_fractions, cumulative_fractions.tail(1)])
    legend_handles, bottom = {}, np.zeros(len(cumulative_fractions))
    for index, category in enumerate(category_order):
        color = NEUTRAL_COLOR if category == UNSURE else get_series_color(index)
        legend_handles[category] = axes.fill_between(
            range(len(cumulative_fractions)),
            bottom,
            cumulative_fractions[category],
            step="post",
            color=color,
            linewidth=0,
        )
        bottom = cumulative_fractions[category].to_numpy()
    axes.set(xlabel="Concepts", ylabel="Share of images", xlim=(0, len(fractions)), ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, dict(reversed(legend_handles.items())))
    return figure


@render_as_svg_data_uri
def plot_imageability_histogram(scores: Mapping[str, float], min_imageability: float) -> Figure:
    """Plot a histogram of imageability scores.

    Args:
        scores: The score of each concept.
        min_imageability: The threshold, which is drawn as a vertical line.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1)
    edges = np.arange(MIN_RATING * _BINS_PER_RATING, MAX_RATING * _BINS_PER_RATING + 1)
    axes.hist(
        list(scores.values()),
        edges / _BINS_PER_RATING,
        color=get_series_color(0),
        edgecolor="white",
    )
    axes.set(xlabel="Imageability", ylabel="Concepts")
    add_legend(
        figure, {"Imageable from here": axes.axvline(min_imageability, **_THRESHOLD_LINE_STYLE)}
    )
    return figure


@render_as_svg_data_uri
def plot_accuracy_vs_imageability(accuracy: Mapping[str, Any], min_imageability: float) -> Figure:
    """Plot each concept's accuracy against its imageability, with the least-squares line.

    Args:
        accuracy: The `accuracy` entry of the result of `analyze_concepts`.
        min_imageability: The threshold, which is drawn as a vertical line.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1, height=3.4)
    pairs = pd.DataFrame(accuracy["concepts"].values())
    scores, accuracies = pairs["imageability"], pairs["accuracy"]
    legend_handles = {
        "A concept": axes.plot(scores, accuracies, ".", color=get_series_color(0), alpha=0.6)[0]
    }
    if accuracy["pearson_r"] is not None:
        score_range = [scores.min(), scores.max()]
        fitted_accuracies = np.polyval(np.polyfit(scores, accuracies, 1), score_range)
        legend_handles["Least squares"] = axes.plot(
            score_range, fitted_accuracies, color=get_series_color(1)
        )[0]
    legend_handles["Imageable from here"] = axes.axvline(min_imageability, **_THRESHOLD_LINE_STYLE)
    axes.set(xlabel="Imageability", ylabel="Accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(figure, legend_handles)
    return figure

"""Plot a run's data, augmentation scores and training history."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from agefair_ray.data.labels.ages import AGE_CLASS_COUNT, floor_ages
from agefair_ray.reporting.plotting import (
    NEUTRAL_COLOR,
    add_legend,
    create_subplots,
    get_line_style,
    get_series_color,
    render_as_svg_data_uri,
)

_SCORE_BIN_COUNT = 80


@render_as_svg_data_uri
def plot_age_histograms(rows_by_title: Mapping[str, pd.DataFrame], group_column: str) -> Figure:
    """Plot the image count at each age, stacked by group (the paper's Figure 4).

    Args:
        rows_by_title: One table per subplot, each with `age` and `group_column`.
        group_column: The column whose values are stacked.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, subplots = create_subplots(len(rows_by_title))
    all_labels = pd.concat([rows[group_column] for rows in rows_by_title.values()])
    group_labels = sorted(all_labels.dropna().unique())
    handles = {}
    for axes, (title, rows) in zip(subplots, rows_by_title.items(), strict=True):
        layers = [
            (label, rows[group_column] == label, get_series_color(group_index))
            for group_index, label in enumerate(group_labels)
        ]
        is_unlabeled = rows[group_column].isna()
        if is_unlabeled.any():
            layers.append(("unlabeled", is_unlabeled, NEUTRAL_COLOR))
        bottom = np.zeros(AGE_CLASS_COUNT)
        for label, is_in_group, color in layers:
            counts = np.bincount(floor_ages(rows["age"][is_in_group]), minlength=AGE_CLASS_COUNT)
            handles[label] = axes.stairs(bottom + counts, baseline=bottom, fill=True, color=color)
            bottom = bottom + counts
        axes.set(title=f"{title}: {len(rows):,} images", xlabel="Age", ylabel="Images")
    add_legend(figure, handles)
    return figure


@render_as_svg_data_uri
def plot_score_histograms(scores_by_label: Mapping[str, pd.Series]) -> Figure:
    """Plot overlaid histograms of the log-likelihood ratio (the paper's Figure 5).

    Args:
        scores_by_label: The `llr` values of each set of images. The lowest 1% of all values are
            counted in the first bin.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1)
    lower_limit, upper_limit = pd.concat(scores_by_label.values()).quantile([0.01, 1])
    bin_edges = np.histogram_bin_edges([lower_limit, upper_limit], _SCORE_BIN_COUNT)
    handles = {}
    for series_index, (label, scores) in enumerate(scores_by_label.items()):
        counts, _ = np.histogram(scores.clip(lower=lower_limit), bin_edges)
        handles[label] = axes.stairs(
            counts, bin_edges, fill=True, alpha=0.6, color=get_series_color(series_index)
        )
    axes.set(xlabel="LLR (higher is closer to the training data)", ylabel="Images")
    add_legend(figure, handles)
    return figure


@render_as_svg_data_uri
def plot_training_curves(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> Figure:
    """Plot each model's training loss and validation MAE by epoch.

    Args:
        histories: By model name, each epoch's `epoch`, `loss` and `validation_mae`.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, subplots = create_subplots(2)
    handles = {}
    y_labels = {"loss": "Training loss", "validation_mae": "Validation MAE, years"}
    for axes, (metric_name, y_label) in zip(subplots, y_labels.items(), strict=True):
        for model_index, (model_name, history) in enumerate(histories.items()):
            epochs = pd.DataFrame(history)
            (handles[model_name],) = axes.plot(
                epochs["epoch"], epochs[metric_name], marker=".", **get_line_style(model_index)
            )
        axes.set(xlabel="Epoch", ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, handles)
    return figure


@render_as_svg_data_uri
def plot_bar_chart(values_by_label: Mapping[str, float], x_label: str) -> Figure:
    """Plot horizontal bars, each annotated with its rounded value.

    Args:
        values_by_label: The bars' lengths, from top to bottom.
        x_label: The label of the value axis.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1, height=0.7 + 0.26 * len(values_by_label))
    bars = axes.barh(
        list(values_by_label), list(values_by_label.values()), color=get_series_color(0)
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.set(xlabel=x_label)
    axes.margins(x=0.08)
    return figure

"""Plot one system's predictions, for the audit report and the run report."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from agefair_ray.evaluation.error_curves import compute_challenge_rates, compute_error_curves
from agefair_ray.evaluation.schema import AttributeAudit, AuditSettings, SystemAudit
from agefair_ray.reporting.plotting import (
    NEUTRAL_COLOR,
    add_legend,
    create_subplots,
    get_line_style,
    get_series_color,
    render_as_svg_data_uri,
)

_MIN_CHALLENGE_AGE_COUNT = 16


@dataclass(frozen=True)
class AuditPlots:
    """One system's plots, each as an SVG data URI.

    Attributes:
        predicted_vs_true_age: The distribution of predictions at each true age.
        fairness_by_age: The ages that pass and fail. None if no attribute has labels.
        error_by_age: The error curves of each attribute's groups, by attribute.
        age_check_tradeoff: The age check's error rates, by attribute.
    """

    predicted_vs_true_age: str
    fairness_by_age: str | None
    error_by_age: dict[str, str]
    age_check_tradeoff: dict[str, str]


def render_audit_plots(rows: pd.DataFrame, audit: SystemAudit) -> AuditPlots | None:
    """Render every plot of one system.

    Args:
        rows: The audited rows, with `age`, `predicted_age`, `subject` and the group columns.
        audit: The system's audit of those rows.

    Returns:
        The plots, or None if no row has both `age` and `predicted_age`.
    """
    rows = rows.dropna(subset=["age", "predicted_age"])
    if rows.empty:
        return None
    attributes = {
        column: attribute
        for column, attribute in audit["attributes"].items()
        if rows[column].notna().any()
    }
    return AuditPlots(
        predicted_vs_true_age=plot_predicted_vs_true_age(rows),
        fairness_by_age=plot_fairness_by_age(attributes) if attributes else None,
        error_by_age={column: plot_error_by_age(rows, column) for column in attributes},
        age_check_tradeoff={
            column: plot_age_check_tradeoff(rows, column, audit["settings"])
            for column in attributes
        },
    )


@render_as_svg_data_uri
def plot_predicted_vs_true_age(rows: pd.DataFrame) -> Figure:
    """Plot the median and the central 80% of predictions by true age (the paper's Figure 1).

    Args:
        rows: Rows with `age` and `predicted_age`.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1, height=3.4)
    predictions_by_age = rows["predicted_age"].groupby(rows["age"] // 1)
    lower, median, upper = (predictions_by_age.quantile(level) for level in (0.1, 0.5, 0.9))
    age_limits = median.index[[0, -1]]
    color = get_series_color(0)
    band = axes.fill_between(lower.index, lower, upper, color=color, alpha=0.25, linewidth=0)
    (median_line,) = axes.plot(median, marker=".", color=color)
    (identity_line,) = axes.plot(
        age_limits, age_limits, color="black", linewidth=0.8, linestyle="dashed"
    )
    axes.set(xlabel="True age", ylabel="Predicted age")
    add_legend(figure, {"Middle 80%": band, "Median": median_line, "Perfect": identity_line})
    return figure


@render_as_svg_data_uri
def plot_error_by_age(rows: pd.DataFrame, group_column: str) -> Figure:
    """Plot each group's signed and absolute error by true age, with confidence bands.

    Age bins with fewer than `MIN_SUBJECTS_FOR_INTERVAL` subjects are omitted.

    Args:
        rows: Rows that `ClusterBootstrap` accepts, with `group_column`.
        group_column: The attribute whose groups are compared.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, subplots = create_subplots(2, height=3)
    handles = {}
    for group_index, (label, curves) in enumerate(compute_error_curves(rows, group_column).items()):
        for axes, (error_type, bins) in zip(subplots, curves.items(), strict=True):
            axes.fill_between(
                bins.index,
                bins["mean"] - bins["margin"],
                bins["mean"] + bins["margin"],
                color=get_series_color(group_index),
                alpha=0.15,
                linewidth=0,
            )
            (handles[label],) = axes.plot(bins["mean"], marker=".", **get_line_style(group_index))
            axes.set(xlabel="True age", ylabel=f"{error_type.capitalize()} error, years")
    subplots[0].axhline(0, color=NEUTRAL_COLOR, linewidth=0.8, zorder=0)
    add_legend(figure, handles)
    return figure


@render_as_svg_data_uri
def plot_fairness_by_age(attributes: Mapping[str, AttributeAudit]) -> Figure:
    """Plot the ages that pass and fail the fairness score's test, in one row per attribute.

    Args:
        attributes: The audit of each attribute, by column name.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (axes,) = create_subplots(1, height=0.8 + 0.35 * len(attributes))
    handles = {}
    for row_index, attribute in enumerate(attributes.values()):
        for label, ages, marker, color in (
            ("Passes", attribute["ages_passed"], "o", get_series_color(0)),
            ("Fails", attribute["ages_failed"], "x", get_series_color(5)),
        ):
            handles[label] = axes.scatter(
                ages, [row_index] * len(ages), s=14, c=color, marker=marker
            )
    axes.set_yticks(range(len(attributes)), list(attributes))
    axes.set(xlabel="True age", ylim=(len(attributes) - 0.5, -0.5))
    add_legend(figure, handles)
    return figure


@render_as_svg_data_uri
def plot_age_check_tradeoff(
    rows: pd.DataFrame, group_column: str, settings: AuditSettings
) -> Figure:
    """Plot each group's rates of minors passed and adults challenged, by challenge age.

    Args:
        rows: Rows with `age`, `predicted_age` and `group_column`.
        group_column: The attribute whose groups are compared.
        settings: The audit's `legal_age`, and its `challenge_age`, which a vertical line marks.

    Returns:
        The figure, which the decorator converts to an SVG data URI.
    """
    figure, (minor_axes, adult_axes) = create_subplots(2)
    legal_age = settings["legal_age"]
    challenge_ages = np.arange(
        legal_age, max(legal_age + _MIN_CHALLENGE_AGE_COUNT, settings["challenge_age"] + 2)
    )
    handles = {}
    for group_index, (label, group_rows) in enumerate(rows.groupby(group_column)):
        is_minor = group_rows["age"] < legal_age
        predicted_ages = group_rows["predicted_age"]
        minor_pass_rates = 1 - compute_challenge_rates(predicted_ages[is_minor], challenge_ages)
        adult_challenge_rates = compute_challenge_rates(predicted_ages[~is_minor], challenge_ages)
        style = get_line_style(group_index)
        minor_axes.plot(challenge_ages, 100 * minor_pass_rates, **style)
        (handles[label],) = adult_axes.plot(challenge_ages, 100 * adult_challenge_rates, **style)
    for axes, y_label in ((minor_axes, "Minors passed, %"), (adult_axes, "Adults challenged, %")):
        axes.axvline(settings["challenge_age"], color=NEUTRAL_COLOR, linewidth=0.8, zorder=0)
        axes.set(xlabel="Challenge age", ylabel=y_label)
    add_legend(figure, handles)
    return figure

"""The shared style of all plots, and their conversion to SVG data URIs for `img` elements."""

import base64
import functools
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

NEUTRAL_COLOR = "#BBBBBB"
# The Okabe-Ito palette, which readers with color blindness can distinguish.
_SERIES_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
_DASH_PATTERNS = ("solid", "dashed", "dashdot", "dotted")
_FIGURE_WIDTH_INCHES = 9
_TRUNCATED_LABEL_LENGTH = 30
_RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "agefair",
    "text.parse_math": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def get_series_color(series_index: int) -> str:
    """Return the hexadecimal color of the series at `series_index`, cycling through the palette."""
    return _SERIES_COLORS[series_index % len(_SERIES_COLORS)]


def get_line_style(series_index: int) -> dict[str, Any]:
    """Return a color and a dash pattern, so that lines also differ in a grayscale print.

    Args:
        series_index: The zero-based index of the series.

    Returns:
        Keyword arguments for `Axes.plot`.

    Example:
        >>> get_line_style(1)
        {'color': '#E69F00', 'linestyle': 'dashed'}
    """
    return {
        "color": get_series_color(series_index),
        "linestyle": _DASH_PATTERNS[series_index % len(_DASH_PATTERNS)],
    }


def create_subplots(subplot_count: int, height: float = 2.8) -> tuple[Figure, Any]:
    """Create a figure with one row of subplots, without pyplot's global state.

    Args:
        subplot_count: The number of subplots.
        height: The figure's height in inches.

    Returns:
        The figure, and a one-dimensional array of its axes.
    """
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(1, subplot_count, squeeze=False)[0]


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Add a legend to the right of the subplots.

    Args:
        figure: The figure to modify.
        handles: The artists by label. Long labels are truncated.
    """
    labels = [_truncate_label(label) for label in handles]
    figure.legend(list(handles.values()), labels, loc="outside right center")


def render_as_svg_data_uri[**Parameters](
    create_figure: Callable[Parameters, Figure],
) -> Callable[Parameters, str]:
    """Decorate a plot function so that it uses the shared style and returns an SVG data URI.

    Args:
        create_figure: A function that returns a figure.

    Returns:
        A function with the same parameters. Its output has no timestamp, so it is reproducible.

    Example:
        >>> render_as_svg_data_uri(Figure)()
        'data:image/svg+xml;base64,...'
    """

    @functools.wraps(create_figure)
    def render_figure(*args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        svg_buffer = io.BytesIO()
        # Matplotlib warns about glyphs that its font lacks, but the browser renders the text.
        with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(action="ignore"):
            figure = create_figure(*args, **kwargs)
            figure.savefig(svg_buffer, format="svg", metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg_buffer.getvalue()).decode()

    return render_figure


def _truncate_label(label: str) -> str:
    if len(label) < _TRUNCATED_LABEL_LENGTH:
        return label
    return label[: _TRUNCATED_LABEL_LENGTH - len("...")] + "..."

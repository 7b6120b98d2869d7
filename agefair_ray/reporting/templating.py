"""Render Jinja templates. Values are escaped in both HTML and Markdown templates."""

import re
from collections.abc import Sequence
from typing import Any

import jinja2

from agefair_ray.data.labels.ages import format_age_ranges
from agefair_ray.evaluation.formatting import format_percent
from agefair_ray.log import escape_control_characters

# An underscore inside a word has no meaning in Markdown, so it is not escaped.
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*\[\]<>|&!#~$]|\b_|_\b)")


def format_number(value: float | None, digits: int = 2) -> str:
    """Format a number with thousands separators.

    Args:
        value: The number, or None if it is undefined.
        digits: The number of decimal places.

    Returns:
        The formatted number, or `n/a` for None.

    Example:
        >>> format_number(1234.5), format_number(None)
        ('1,234.50', 'n/a')
    """
    return "n/a" if value is None else f"{value:,.{digits}f}"


def format_with_chance_level(
    value: float | None, chance_level: float | None, decimal_places: int
) -> str:
    """Format a metric, followed by its chance level in parentheses.

    Example:
        >>> format_with_chance_level(1.234, 0.5, decimal_places=2)
        '1.23 (0.50)'
    """
    return f"{format_number(value, decimal_places)} ({format_number(chance_level, decimal_places)})"


def format_interval(bounds: Sequence[float] | None, digits: int = 2, scale: float = 1) -> str:
    """Format an interval as `LOWER to UPPER`.

    Args:
        bounds: The lower and upper bound, or None if the interval is undefined.
        digits: The number of decimal places.
        scale: A factor for both bounds, such as 100 for percentages.

    Returns:
        The formatted interval, or `n/a` for None.

    Example:
        >>> format_interval([0.25, 0.5], digits=0, scale=100)
        '25 to 50'
    """
    if bounds is None:
        return "n/a"
    return " to ".join(format_number(scale * bound, digits) for bound in bounds)


def escape_markdown(value: object) -> str:
    r"""Convert `value` to one line of text that Markdown displays literally.

    Args:
        value: Any object, which is converted with `str`.

    Returns:
        The text with special characters escaped and whitespace collapsed.

    Example:
        >>> print(escape_markdown("*all_data*\n| b"))
        \*all_data\* \| b
    """
    single_line = " ".join(str(value).split())
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", single_line)


def render_template(template_name: str, **variables: Any) -> bytes:
    """Render a template of `agefair_ray/reporting/templates`.

    Args:
        template_name: The file name. Values are escaped as HTML if it ends in `.html`, and
            otherwise as Markdown.
        **variables: The template's variables.

    Returns:
        The rendered text with control characters escaped, encoded as UTF-8.

    Raises:
        jinja2.UndefinedError: If the template reads an undefined variable or attribute.
    """
    is_html = template_name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("agefair_ray.reporting"),
        autoescape=is_html,
        finalize=None if is_html else escape_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        number=format_number,
        percent=format_percent,
        interval=format_interval,
        age_ranges=format_age_ranges,
        count="{:,}".format,
    )
    text = environment.get_template(template_name).render(**variables)
    return escape_control_characters(text).encode()

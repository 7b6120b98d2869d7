"""Number formats for both verdict sentences and reports."""


def format_percent(value: float | None, digits: int = 1) -> str:
    """Format a fraction as a percentage.

    Args:
        value: The fraction, or None if it is undefined.
        digits: The number of decimal places.

    Returns:
        The percentage, or `n/a`.

    Example:
        >>> format_percent(0.1234), format_percent(None)
        ('12.3%', 'n/a')
    """
    return "n/a" if value is None else f"{value:.{digits}%}"

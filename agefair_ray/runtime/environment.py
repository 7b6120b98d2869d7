"""Temporary changes to the process's environment variables."""

import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`, and restore the whole environment on exit, including what Ray set.

    Example:
        >>> with override_environment({"AGEFAIR_EXAMPLE": "1"}):
        ...     os.environ["AGEFAIR_EXAMPLE"]
        '1'
        >>> "AGEFAIR_EXAMPLE" in os.environ
        False
    """
    original_variables = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_variables.keys():
            del os.environ[name]
        os.environ.update(original_variables)

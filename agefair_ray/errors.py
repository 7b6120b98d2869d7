"""The package's exceptions."""


class UserError(Exception):
    """Invalid input or set-up. The message names the cause and the remedy.

    Example:
        >>> import agefair_ray
        >>> agefair_ray.export("runs/demo/model", "model.txt")
        Traceback (most recent call last):
        agefair_ray.errors.UserError: Cannot write the model to model.txt: ...
    """


class StageError(RuntimeError):
    """A stage failed on Ray's workers, for a reason other than invalid input.

    The workers' tracebacks are logged at level DEBUG, and so written to the job's `run.log`.
    """


def format_error_message(error: BaseException) -> str:
    """Return the message to show for `error`. A `MemoryError` often has none of its own.

    Example:
        >>> format_error_message(MemoryError())
        'Out of memory. Free some, or use a larger machine, and run again.'
    """
    if isinstance(error, MemoryError):
        return f"Out of memory. Free some, or use a larger machine, and run again. {error}".strip()
    return str(error)

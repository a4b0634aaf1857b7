"""Turn an exception from user code into a structured error."""

from __future__ import annotations

from jido_actors.errors import ActionExecutionError, JidoError
from jido_actors.errors._base import class_name


def from_exception(exception: BaseException, cls: type[JidoError] = ActionExecutionError) -> JidoError:
    """A `JidoError` stays as it is. Any other exception becomes the cause of a new `cls`."""
    if isinstance(exception, JidoError):
        return exception
    name = type(exception).__name__
    try:
        text = str(exception)
    except Exception:
        text = ""
    error = cls(f"{name}: {text}" if text else name, {"exception": name})
    error._lineage = tuple(class_name(base) for base in type(exception).__mro__[:-1])
    error.__cause__ = exception
    return error

"""The errors for what goes wrong in a worker outside of the Action itself."""

from __future__ import annotations

import sys
import traceback

from jido_actors._action.results import Err, Ok, Outcome
from jido_actors._call.outcomes import cannot_cross
from jido_actors._wire.code import PackError
from jido_actors._wire.code.loader import LoadError
from jido_actors.errors import ActionExecutionError, ConfigurationError, InvalidInputError, JidoError
from jido_actors.errors._foreign import explained


def start_failure(what: str, failure: BaseException) -> JidoError:
    return explained(ConfigurationError, f"a worker cannot start, since {what} failed", failure)


def cannot_follow(failure: BaseException) -> JidoError:
    return explained(ConfigurationError, "the worker cannot take on the host's settings", failure)


def cannot_enforce(failure: BaseException) -> JidoError:
    return explained(ConfigurationError, "the sandbox cannot be enforced", failure, option="sandbox")


def load_failure(failure: BaseException) -> JidoError:
    role = "target"
    if isinstance(failure, LoadError) and failure.__cause__ is not None:
        role, failure = failure.role, failure.__cause__
    cls = InvalidInputError if role in ("input", "context") else ConfigurationError
    if isinstance(failure, PackError):  # The host left a global out, and the initializer did not set it.
        return cannot_cross(failure, cls)
    return explained(cls, f"the worker cannot load the {role}", failure)


def too_large(role: str, size: int, limit: int) -> JidoError:
    return ActionExecutionError(
        f"the {role} takes {size} bytes, over max_message_size ({limit})",
        {"reason": "protocol", "size": size, "max_message_size": limit, "retry": False},
    )


def report_in_fork(outcome: Outcome, is_function: bool) -> int:
    """A fork has left the Action or handler that made it. Print what Python would, and give its status."""
    exception: BaseException | None = None
    if isinstance(outcome, Err):
        exception = outcome.error.__cause__ or outcome.error
    elif is_function and isinstance(outcome, Ok):
        exception = outcome.extras
    if exception is None:
        return 0
    if not isinstance(exception, SystemExit):
        traceback.print_exception(exception)
    elif exception.code is None or isinstance(exception.code, int):
        return (exception.code or 0) & 0xFF
    else:
        print(exception.code, file=sys.stderr)
    return 1

"""Which of a user's functions can be handed the state's own values, because they cannot change them.

The answer only saves a copy: any function that is not plainly harmless gets copies. It matters for a guard
such as `len(state["log"]) < 500`, which would otherwise copy the whole log at each step.
"""

from __future__ import annotations

import builtins
import dis
import operator
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from jido_actors.workflow._control import Send

_NAMES = (
    "all",
    "any",
    "bool",
    "dict",
    "enumerate",
    "isinstance",
    "len",
    "list",
    "max",
    "min",
    "range",
    "sum",
)
_FUNCTIONS = (
    *(getattr(builtins, name) for name in _NAMES),
    operator.add,
    operator.concat,
    operator.or_,
    Send,
)
_METHODS = frozenset({"endswith", "get", "items", "keys", "startswith", "values"})
_WRITES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF", "DELETE_", "IMPORT_")


def only_reads(function: Callable[..., Any]) -> bool:
    if not isinstance(function, FunctionType):
        return _is_harmless(function)
    try:
        outer = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that is not yet set.
        return False
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return all(map(_is_harmless, outer + defaults)) and _code_only_reads(
        function.__code__, function.__globals__
    )


def _code_only_reads(code: CodeType, names: dict[str, Any]) -> bool:
    for each in dis.get_instructions(code):
        if each.opname.startswith(_WRITES) or (each.opname == "BINARY_OP" and each.argrepr.endswith("=")):
            return False
        if each.opname == "LOAD_GLOBAL":
            if not _is_harmless(names.get(each.argval, getattr(builtins, each.argval, None))):
                return False
        elif each.opcode in dis.hasname and each.argval not in _METHODS:
            return False
    return all(_code_only_reads(inner, names) for inner in code.co_consts if isinstance(inner, CodeType))


def _is_harmless(value: object) -> bool:
    return type(value) in (bool, int, float, str) or any(value is each for each in _FUNCTIONS)

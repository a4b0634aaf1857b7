"""Collect the faults of a definition, each with the path to it."""

from __future__ import annotations

import difflib
import json
import reprlib
from collections.abc import Iterable
from typing import Any

from jido_actors.errors import InvalidDefinitionError

# A chain of (parent, key) pairs that ends in None. It costs nothing to extend, and few are ever shown.
Path = tuple[Any, Any] | None

_FAULTS_IN_MESSAGE = 100
_FAULTS_WITH_SUGGESTIONS = 20  # Each suggestion reads every name.
_LONGEST_NAME = 80

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = _LONGEST_NAME
_brief.maxlevel = 2


def brief(value: object) -> str:
    """A short `repr`, which escapes control characters."""
    try:
        return _brief.repr(value)
    except ValueError:  # An integer with too many digits.
        return f"<{type(value).__name__}>"


def json_path(path: Path) -> str:
    steps = []
    while path is not None:
        path, key = path
        if not isinstance(key, str):
            steps.append(f"[{brief(key)}]")
        elif len(key) <= _LONGEST_NAME and key.removeprefix("$").isidentifier():
            steps.append(f".{key}")
        else:
            steps.append(f"[{json.dumps(key[:_LONGEST_NAME])}]")
    return "$" + "".join(reversed(steps))


def suggestion(name: object, known: Iterable[object]) -> str:
    if not isinstance(name, str):
        return ""
    names = {each.lower(): each for each in known if isinstance(each, str) and len(each) <= _LONGEST_NAME}
    close = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), names, n=1)
    return f"; did you mean {names[close[0]]!r}?" if close else ""


class Faults:
    def __init__(self) -> None:
        self._found: list[tuple[Path, str]] = []
        self._unreadable: set[Path] = set()

    def add(self, path: Path, message: str) -> None:
        if path not in self._unreadable:
            self._found.append((path, message))

    def add_unreadable(self, path: Path, message: str) -> None:
        """The value at `path` could not be read, so what stands in for it is not at fault."""
        self.add(path, message)
        self._unreadable.add(path)

    def suggestion(self, name: object, known: Iterable[object]) -> str:
        return suggestion(name, known) if len(self._found) < _FAULTS_WITH_SUGGESTIONS else ""

    def __len__(self) -> int:
        return len(self._found)

    def raise_any(self, subject: str) -> None:
        if not self._found:
            return
        faults = [{"path": json_path(path), "message": message} for path, message in self._found]
        lines = [f"{subject} has {len(faults)} fault{'s' * (len(faults) > 1)}:"]
        lines += [f"  {fault['path']}: {fault['message']}" for fault in faults[:_FAULTS_IN_MESSAGE]]
        if len(faults) > _FAULTS_IN_MESSAGE:
            lines.append(f"  and {len(faults) - _FAULTS_IN_MESSAGE} more, in details['faults']")
        raise InvalidDefinitionError("\n".join(lines), {"faults": faults})

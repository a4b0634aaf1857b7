"""How encoding and decoding fail."""

from __future__ import annotations

from typing import Any

REGISTER = "Use plain data in its place, or call jido.register_type(cls, encode, decode)"


class CodecError(ValueError):
    """A value cannot cross a boundary, or bytes do not hold one."""

    def __init__(self, message: str, path: str | None = None, type_name: str | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.type_name = type_name


class Refusal(Exception):
    """Why some value cannot be written, and the fix. The audit finds the path to it."""

    def __init__(self, reason: str, fix: str = REGISTER) -> None:
        super().__init__(f"{reason}. {fix}")


class Uneven(Exception):
    """The values of a column must be written in groups. `keys` says which group each is in."""

    def __init__(self, keys: list[Any]) -> None:
        self.keys = keys


class Unavailable(CodecError):
    """The data is sound, but this process lacks what it takes to rebuild a value."""

    def __init__(self, type_name: str, reason: str) -> None:
        super().__init__(f"cannot rebuild {type_name[:200]}: {reason}", type_name=type_name[:200])


def require(condition: object, fault: str) -> None:
    if not condition:
        raise CodecError(f"malformed data: {fault}")


def type_name(cls: type) -> str:
    module = getattr(cls, "__module__", "builtins")  # A call of `type` under a bare `exec` sets none.
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"


def described(exception: BaseException) -> str:
    try:
        text = str(exception)[:200]
    except Exception:
        text = ""
    return f"{type(exception).__name__}: {text}" if text else type(exception).__name__

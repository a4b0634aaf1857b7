"""Guards that run before pydantic converts a number or a time, and refuse it if digits would be lost.

Each passes on what it does not understand, so that pydantic gives its own error for that.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic_core import PydanticCustomError, PydanticKnownError

from jido_actors._action.numeral import Numeral, float_holds

_SAFE = 2**53  # A float holds every integer up to this.
_NUMBER = re.compile(r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_BELOW_A_MICROSECOND = re.compile(r":\d\d[.,]\d{6}0*[1-9]|[.,]\d{6}0*[1-9]\d*S", re.IGNORECASE)


def _for_float(value: Any) -> Any:
    cls = type(value)
    if cls is float or (cls is int and -_SAFE <= value <= _SAFE) or _float_keeps(_unboxed(value)):
        return float(value) if cls is Numeral else value  # One that is left counts as having no type.
    raise PydanticCustomError("digits_lost", "Input has more digits than a float can hold")


def _float_keeps(value: Any) -> bool:
    match value:
        case Numeral():  # It may be rounded, but not to infinity or to nothing.
            return 0 < abs(value) < math.inf or float_holds(str(value))
        case float():
            return True
        case int() | Decimal():
            return float_holds(value)
        case str() | bytes() | bytearray():
            text = _text(value).replace("_", "").strip()
            return _NUMBER.fullmatch(text.lstrip("+-")) is None or float_holds(text)
        case complex():
            return not value.imag
    if (ratio := _ratio(value)) is None:
        return True
    try:
        nearest = float(ratio)
    except OverflowError:
        return False
    return ratio in (nearest, Fraction(repr(nearest)))


def _for_complex(value: Any) -> Any:
    if isinstance(value, str):
        for part in _NUMBER.findall(value.replace("_", "")):
            _for_float(part)
    elif not isinstance(_unboxed(value), complex):
        _for_float(value)
    return value


def _for_int(value: Any) -> Any:
    if type(value) is int:
        return value
    if type(value) is Numeral:
        return Decimal(str(value)) if math.isfinite(value) else value
    if isinstance(value, int | float | str | Decimal | Fraction):
        return value
    # pydantic would read any other number, such as NumPy's, by way of a float.
    number = _unboxed(value)
    if isinstance(number, complex) and number.imag:
        raise PydanticKnownError("int_type")
    if (ratio := _ratio(number)) is not None and ratio.denominator != 1:
        raise PydanticKnownError("int_from_float")
    return value if ratio is None or abs(ratio) <= _SAFE else ratio.numerator


def _for_fraction(value: Any) -> Any:
    # Beyond a float's range, a few typed characters could stand for a billion digits.
    return str(value) if type(value) is Numeral and 0 < abs(value) < math.inf else value


def _for_time(value: Any) -> Any:
    if isinstance(value, str | bytes) and _BELOW_A_MICROSECOND.search(_text(value)):
        raise PydanticCustomError("digits_lost", "Input has digits below a microsecond, which would be lost")
    return value


def for_json(value: Any, kinds: Iterable[str] = ()) -> Any:
    """pydantic reads each number with a fraction or an exponent as a float, whatever its field's type.

    It also keeps only the last value of a repeated key. The guards of `kinds` look at the whole text.
    """
    fractions: list[str] = []
    objects: list[list[tuple[str, Any]]] = []
    if isinstance(value, str | bytes | bytearray):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(value, parse_float=fractions.append, parse_int=len, object_pairs_hook=objects.append)
        for kind in kinds:
            GUARDS[kind](_text(value))
    if any(len(dict(pairs)) < len(pairs) for pairs in objects):
        raise PydanticCustomError("keys_collide", "Input repeats a key of a JSON object")
    for text in fractions:
        _for_float(text)
    return value


def _text(value: str | bytes | bytearray) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")


def _unboxed(value: Any) -> Any:
    """Python's own number for a NumPy scalar, or for an array with no dimensions."""
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", 1) == 0 else value


def _ratio(value: Any) -> Fraction | None:
    try:
        return Fraction(*value.as_integer_ratio())
    except (AttributeError, OverflowError, TypeError, ValueError):  # Not a finite number.
        return None


GUARDS: dict[str, Callable[[Any], Any]] = {
    "int": _for_int,
    "float": _for_float,
    "complex": _for_complex,
    "fraction": _for_fraction,
    **dict.fromkeys(("date", "datetime", "time", "timedelta"), _for_time),
}

"""References and expressions: descriptions of values that a Flow has only when it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

MAX_DEPTH = 100
# Values that hold nothing and cannot change.
ATOMS = frozenset({type(None), bool, int, float, str, bytes})

SOURCES = ("input", "context", "result", "item", "index", "accumulator", "state", "body")

# These take two operands or more, and group from the left.
CHAINED = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
    "and": "&",
    "or": "|",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
# None stands for two or more.
OPERAND_COUNTS = dict.fromkeys(CHAINED) | dict.fromkeys([*COMPARISONS, "in", "get"], 2) | {"not": 1}


def is_key(key: object) -> bool:
    """Whether `key` can be part of a reference's own path. Any other is looked up by an operation."""
    return isinstance(key, str | int) and not isinstance(key, bool)


def _operator(name: str) -> Callable[[Expression, Any], Expression]:
    return lambda self, other: Operation(name, (self, other))


def _reflected(name: str) -> Callable[[Expression, Any], Expression]:
    return lambda self, other: Operation(name, (other, self))


class Expression:
    """A value that is worked out when the Flow runs. Operators on it make new expressions."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # So that NumPy leaves `array + expression` to us.

    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __lt__, __le__ = _operator("lt"), _operator("lte")
    __gt__, __ge__ = _operator("gt"), _operator("gte")
    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __and__, __rand__ = _operator("and"), _reflected("and")
    __or__, __ror__ = _operator("or"), _reflected("or")

    def is_in(self, collection: Any) -> Expression:
        """Whether this value is in `collection`, which may be a reference or hold some."""
        return Operation("in", (self, collection))

    def __invert__(self) -> Expression:
        return Operation("not", (self,))

    def __neg__(self) -> Expression:
        return Operation("mul", (-1, self))

    def __getitem__(self, key: Any) -> Expression:
        return Operation("get", (self, key))

    def __bool__(self) -> NoReturn:
        self._refuse(
            "write &, | and ~ for `and`, `or` and `not`, with each comparison in parentheses, "
            "as in (a < b) & (b < c), and .is_in() for `in`"
        )

    def __contains__(self, item: object) -> NoReturn:
        self._refuse("write item.is_in(collection) for `item in collection`")

    def __iter__(self) -> NoReturn:
        self._refuse("go through its items with a Map or a Reduce")

    def __format__(self, spec: str) -> NoReturn:
        self._refuse("join strings with +, or format them in a Step")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            # Our own attributes are private, so that a slip such as `ref.item.source` ends here too.
            raise AttributeError(f"an expression has no attribute {name!r}; go into it with [{name!r}]")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an expression cannot be changed")

    def _refuse(self, hint: str) -> NoReturn:
        raise TypeError(f"{self!r} has no value until the Flow runs; {hint}")


class Reference(Expression):
    """One of the `SOURCES`, and the keys that lead into it."""

    __slots__ = ("_keys", "_source")
    _source: str
    _keys: tuple[Any, ...]

    def __init__(self, source: str, keys: tuple[Any, ...] = ()) -> None:
        object.__setattr__(self, "_source", source)
        object.__setattr__(self, "_keys", keys)

    def __getitem__(self, key: Any) -> Expression:
        if is_key(key):
            return Reference(self._source, (*self._keys, key))
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self._source, self._keys)

    def __repr__(self) -> str:
        return f"ref.{self._source}" + "".join(f"[{key!r}]" for key in self._keys)


class Operation(Expression):
    __slots__ = ("_operands", "_operator")
    _operator: str
    _operands: tuple[Any, ...]

    def __init__(self, operator: str, operands: tuple[Any, ...]) -> None:
        object.__setattr__(self, "_operator", operator)
        object.__setattr__(self, "_operands", operands)

    def _chain(self) -> list[Any]:
        """The operands, with `(a + b) + c` read as `a + b + c`, so that a long sum is not a deep one."""
        backwards: list[Any] = []
        left: Any = self
        while isinstance(left, Operation) and left._operator == self._operator and left._operator in CHAINED:
            backwards += left._operands[:0:-1]
            left = left._operands[0]
        return [left, *reversed(backwards)] if backwards else list(self._operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self._operator, tuple(self._chain()))

    def __repr__(self) -> str:
        operands = self._chain()
        shown = [f"({each!r})" if isinstance(each, Operation) else repr(each) for each in operands]
        match self._operator:
            case "not":
                return f"~{shown[0]}"
            case "in":
                return f"{shown[0]}.is_in({operands[1]!r})"
            case "get":
                return f"{shown[0]}[{operands[1]!r}]"
        return f" {(CHAINED | COMPARISONS)[self._operator]} ".join(shown)


class References:
    """Where a Flow's values come from. Go into mappings, sequences and model fields with `[...]`.

    Anywhere: `input`, `context` and `result[name]`. In a Map or a Reduce: `item` and `index`. In a Reduce:
    `accumulator`. In an Iterate: `state`, `index` and `body`.
    """

    __slots__ = ()

    input = Reference("input")
    context = Reference("context")
    result = Reference("result")
    item = Reference("item")
    index = Reference("index")
    accumulator = Reference("accumulator")
    state = Reference("state")
    body = Reference("body")

    def __repr__(self) -> str:
        return "ref"


ref = References()

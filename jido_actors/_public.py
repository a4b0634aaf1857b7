"""Gives classes the paths that users know them by, for reprs, `help` and error messages."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make a package the `__module__` of the classes that it exports from its private modules.

    A class with fields keeps its own, since that is where pydantic and `typing` resolve their annotations,
    and the name that checkpoints store.
    """
    for name in namespace["__all__"]:
        cls = namespace[name]
        if isinstance(cls, type) and "._" in cls.__module__ and not _has_fields(cls):
            cls.__module__ = namespace["__name__"]


def _has_fields(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__") or _is_annotated(cls)


def _is_annotated(cls: type) -> bool:
    """From Python 3.14 a class may hold a function that makes its annotations, which need not work yet."""
    return "__annotations__" in vars(cls) or getattr(cls, "__annotate__", None) is not None

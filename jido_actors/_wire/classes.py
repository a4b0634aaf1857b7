"""Names for classes that mean the same class on both sides of a process boundary."""

from __future__ import annotations

import weakref

from jido_actors._action.context import new_id

# A class that travels by value has no import name to be found by, so it gets a token.
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def assign_token(cls: type, token: str | None = None) -> str:
    """The token of `cls`. The host makes one up; a worker records the one that came with the class."""
    token = _tokens.setdefault(cls, token or new_id(8))
    _classes[token] = cls
    return token


def token_of(cls: type) -> str | None:
    return _tokens.get(cls)


def class_with_token(token: str) -> type | None:
    return _classes.get(token)

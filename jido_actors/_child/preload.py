"""Importing `preload` in the template, and noting what its modules hand down to each worker."""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

from jido_actors._child.failures import start_failure
from jido_actors._child.warmup import share_pages
from jido_actors._platform.descriptors import open_descriptors
from jido_actors._wire.ambient import active_filters
from jido_actors.errors import JidoError


class Preloaded:
    def __init__(self, names: list[str]) -> None:
        descriptors, filters = open_descriptors(), active_filters().copy()
        self.failure = _import_all(names)
        self.descriptors = open_descriptors() - descriptors
        self.warning_filters = [each for each in active_filters() if each not in filters]
        self._generators = _find_generators() if names else []

    def add(self, names: list[str]) -> None:
        """Modules of this library that the host has loaded since, so that no worker has to."""
        if missing := [name for name in names if name not in sys.modules]:
            _import_all(missing)  # If that fails, the call that needs one will say why.
            share_pages()

    def reseed(self) -> None:
        """In a new worker, which would otherwise draw the same numbers as every other."""
        for generator in self._generators:
            if isinstance(generator, random.Random):
                generator.seed(int.from_bytes(os.urandom(32)))  # A subclass may insist on an argument.
            elif hasattr(generator, "manual_seed"):  # PyTorch's.
                generator.seed()
            elif hasattr(generator, "random_raw"):  # NumPy's source of bits, which each `Generator` has.
                generator.__init__()
            elif hasattr(generator, "n_children_spawned"):  # A `SeedSequence`. Only what it spawns changes.
                generator.__init__(**{**generator.state, "n_children_spawned": _random_count()})
            else:  # A `RandomState` makes normal numbers in pairs, and may have kept one.
                generator.set_state({**generator.get_state(legacy=False), "has_gauss": 0})


def _random_count() -> int:
    return int.from_bytes(os.urandom(4)) >> 1  # NumPy counts in 32 bits, and needs room to go on.


def _import_all(names: list[str]) -> JidoError | None:
    for name in names:
        try:
            importlib.import_module(name)
        except BaseException as failure:
            return start_failure(f"preload of {name!r}", failure)
    return None


def _find_generators() -> list[Any]:
    kinds: tuple[type, ...] = (random.Random,)
    if numpy := sys.modules.get("numpy.random"):
        kinds += (numpy.BitGenerator, numpy.RandomState, numpy.SeedSequence)
    gc.unfreeze()  # A module may have frozen its objects, which hides them.
    objects = gc.get_objects()
    # Not `isinstance`, which would wake a lazy proxy by asking for its `__class__`.
    found = [each for each in objects if issubclass(type(each), kinds)]
    if kind := getattr(sys.modules.get("torch"), "Generator", None):
        found += {
            id(each): each for each in _with_untracked(objects) if issubclass(type(each), kind)
        }.values()
    return found


def _with_untracked(objects: list[Any]) -> Iterator[Any]:
    """The collector lists no generator of PyTorch's, nor a dict or tuple that holds only such things."""
    yield from objects
    while objects:  # Such a dict or tuple is in no cycle.
        untracked = list(itertools.filterfalse(gc.is_tracked, gc.get_referents(*objects)))
        yield from untracked
        objects = [each for each in untracked if type(each) is dict or type(each) is tuple]

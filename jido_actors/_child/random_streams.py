"""Keeping what one call did to the generators behind `numpy.random.rand` and `torch.rand` from the next call.

Their methods are in C, so nothing tells a seed from a draw. Each is seeded anew after any call that changed
it. The seeds follow from the state that the initializer left, so a seed set there still fixes all numbers.
"""

from __future__ import annotations

import ctypes
import pickle
import random
import sys
import types
from typing import Any

from jido_actors._wire.code.importable import is_being_imported

_TWISTER_SIZE = 624 * 4 + 4  # The state of an `MT19937` in C: its key, and a position.


def _imported(name: str) -> Any:
    """`None` also for a mock, for a lazy module, and while a thread is still importing it."""
    module = sys.modules.get(name)
    if type(module) is types.ModuleType and "seed" in vars(module) and not is_being_imported(module):
        return module
    return None


class NumpyStream:
    def __init__(self) -> None:
        module = _imported("numpy.random")
        self._bits = module and _bits_of(module)
        self._state = module and self._read(module)
        self._seeds = random.Random(module and pickle.dumps(self._bits.state))

    def renew_if_used(self) -> None:
        if (module := _imported("numpy.random")) is None:
            return
        bits = _bits_of(module)
        if self._bits is None:  # A call imported it.
            self._bits = bits if type(bits) is module.MT19937 else module.MT19937()
        if bits is not self._bits:
            module.set_bit_generator(self._bits)
        elif self._read(module) == self._state:
            return
        module.seed([self._seeds.getrandbits(32) for _ in range(4)])
        self._state = self._read(module)

    def _read(self, module: Any) -> bytes:
        if type(self._bits) is module.MT19937:  # Its `state` takes a third as long as a whole call.
            return ctypes.string_at(self._bits.ctypes.state_address, _TWISTER_SIZE)
        return pickle.dumps(self._bits.state)


def _bits_of(module: Any) -> Any:
    return module.mtrand._rand._bit_generator  # `get_bit_generator` came only with NumPy 1.24.


class TorchStream:
    def __init__(self) -> None:
        torch = _imported("torch")
        self._state = torch and self._read(torch)
        self._seeds = random.Random(self._state)

    def renew_if_used(self) -> None:
        if (torch := _imported("torch")) is not None and self._read(torch) != self._state:
            torch.manual_seed(self._seeds.getrandbits(63))
            self._state = self._read(torch)

    def _read(self, torch: Any) -> bytes:
        state = torch.default_generator.get_state()
        return ctypes.string_at(state.data_ptr(), state.numel())

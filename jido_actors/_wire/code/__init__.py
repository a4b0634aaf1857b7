"""How code, input and context travel down to a worker.

Code that a worker can import goes by name. Any other function, class, Action, cache wrapper or module goes
by value, in three parts that change at different rates:

    part       holds                                    in the worker
    shell      identity: an empty function or class     made once, then found by its key
    body       signature, methods, validators           a `Definition`, applied when it changes
    bindings   globals, cells and data attributes       put back before every call

A constant binding is checked by identity and pickled when it changes. Any other is pickled for every call.
"""

from jido_actors._wire.code.faults import PackError
from jido_actors._wire.code.isolation import isolate
from jido_actors._wire.code.library import Library
from jido_actors._wire.code.packer import Packer
from jido_actors._wire.code.packing import pack, pack_target, seal
from jido_actors._wire.code.parcels import Definition, Packed

__all__ = ["Definition", "Library", "PackError", "Packed", "Packer", "isolate", "pack", "pack_target", "seal"]

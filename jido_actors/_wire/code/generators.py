"""Random generators. A plain copy would give every call the same numbers.

So one that code reaches gives each call a stream of its own, whose seed is drawn from the host's generator.
A program that seeds its generator therefore still gets the same results each time that it runs.
"""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable
from typing import Any

from jido_actors._wire.code.importable import imported
from jido_actors._wire.code.scope import scope
from jido_actors._wire.code.session import Deferred, Reduction, Session
from jido_actors._wire.code.singletons import reduce_if_owned


def reducer_for(cls: type) -> Callable[[Session, Any], Reduction] | None:
    if issubclass(cls, random.SystemRandom):
        return _reduce_system_random
    if issubclass(cls, random.Random):
        return _reduce_random
    numpy: Any = sys.modules.get("numpy.random")
    if numpy is not None and issubclass(cls, getattr(numpy, "RandomState", ())):
        return _reduce_random_state
    if numpy is not None and issubclass(cls, getattr(numpy, "BitGenerator", ())):  # A `Generator` holds one.
        return _reduce_bit_generator
    if numpy is not None and issubclass(cls, getattr(numpy, "SeedSequence", ())):
        return _reduce_seed_sequence
    if issubclass(cls, getattr(sys.modules.get("torch"), "Generator", ())):
        return _reduce_torch_generator
    return None


def _reduce_system_random(session: Session, generator: random.SystemRandom) -> Reduction:
    return type(generator), ()  # It has no state, and for that reason refuses to be pickled.


def _reduce_random(session: Session, generator: random.Random) -> Reduction:
    hidden = reduce_if_owned(generator, "random")  # The one behind `random.randint`.
    if hidden is not NotImplemented or not session.within_code:
        return hidden
    copy = Deferred(type(generator))
    copy.reduction = generator.__reduce_ex__(5)  # A subclass may hold more than the stream.
    return _reseeded, (copy, generator.getrandbits(128))


def _reduce_random_state(session: Session, generator: Any) -> Reduction:
    hidden = reduce_if_owned(generator, "numpy.random.mtrand")  # The one behind `numpy.random.rand`.
    if hidden is not NotImplemented or not session.within_code:
        return hidden
    return type(generator), (generator._bit_generator,)


def _reduce_bit_generator(session: Session, bits: Any) -> Reduction:
    return (_seeded, (type(bits), bits.random_raw(4).tolist())) if session.within_code else NotImplemented


def _reduce_torch_generator(session: Session, generator: Any) -> Reduction:
    hidden = reduce_if_owned(generator, "torch")  # The one behind `torch.rand`.
    if hidden is not NotImplemented or not session.within_code:
        return hidden
    seed = imported("torch").randint(2**62, (2,), generator=generator, device=generator.device).tolist()
    return _torch_generator, (type(generator), generator.device, seed)


def _reduce_seed_sequence(session: Session, seeds: Any) -> Reduction:
    """It is a seed, and must stay that very seed. Only its `spawn` gives something new each time."""
    if not session.within_code:
        return NotImplemented
    return _seed_sequence, (seeds.state, seeds.spawn(1)[0].generate_state(4).tolist())


def _seed_sequence(state: dict[str, Any], seed: list[int]) -> Any:
    seeds = _seed_sequence_class()(**state)
    seeds.spawn = _seeded(type(seeds).__base__, seed).spawn  # type: ignore[arg-type]
    return seeds


@functools.cache
def _seed_sequence_class() -> Any:
    """NumPy's own takes no attributes. This one is pickled as NumPy's, as for `multiprocessing`."""
    base = imported("numpy.random", "SeedSequence")
    return type(
        base.__name__, (base,), {"__reduce__": lambda seeds: (functools.partial(base, **seeds.state), ())}
    )


def _reseeded(generator: random.Random, seed: int) -> random.Random:
    generator.seed(int.from_bytes(repr((seed, *scope.stream)).encode()))
    return generator


def _torch_generator(cls: Any, device: object, seed: list[int]) -> Any:
    return cls(device).manual_seed(random.Random(repr((seed, scope.stream))).getrandbits(63))


def _seeded(cls: Callable[[list[int]], Any], seed: list[int]) -> Any:
    return cls([*seed, *scope.stream])

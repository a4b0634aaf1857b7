"""What a driver and its nodes tell each other: tuples of plain data, whose first item is one of these kinds.

No message holds a reading of a clock. A time is always a number of seconds from its sending.
"""

from __future__ import annotations

from queue import Empty, SimpleQueue
from typing import Any, Final, NamedTuple

from jido_actors._wire.frames import Blob, Frame

# To a node.
RUN: Final = "run"  # number, parcel
KILL: Final = "kill"  # number, whether it has timed out
WITHDRAW: Final = "withdraw"  # number
ACK: Final = "ack"  # ack_id
CLOSE: Final = "close"
LAUNCH: Final = "launch"  # an actor's life, parcel, concurrency
LETTERS: Final = "letters"  # life, rows
REST: Final = "rest"  # life
END_LIFE: Final = "end life"  # life, whether its stack is wanted
REPLY: Final = "reply"  # relay, bytes to write
OFFENCE: Final = "offence"  # relay, what its process did wrong
# From a node. One with an `ack_id` gets an ACK once it is passed on. A worker that is far ahead waits.
STARTED: Final = "started"  # number
CUT: Final = "cut"  # number, how many inputs of the batch may still have started
PROGRESS: Final = "progress"  # number, payload, ack_id
LOG: Final = "log"  # payload, ack_id, and the number of the job that logged it, or None
WORKER: Final = "worker"  # the fields of a `Milestone`, with its error as bytes
PRINTED: Final = "printed"  # 0 for stdout or 1 for stderr, bytes, ack_id
ENDED: Final = "ended"  # number, and the fields of an `Ending`
CLOSED: Final = "closed"
UNFIT: Final = "unfit"  # why it cannot enforce the options; in place of the greeting
REQUEST: Final = "request"  # relay, its life if it is an actor's, frame, ack_id
HUNG_UP: Final = "hung up"  # relay
LIFE: Final = "life"  # life, and one of these three:
FRAME: Final = "frame"  # frame, ack_id or None
SIZE: Final = "size"  # pid, memory
OVER: Final = "over"  # how many letters it began, and how it died, or the frame of what it raised

Message = tuple[Any, ...]


class Ending(NamedTuple):
    """An `Ended`, as it travels."""

    replies: list[Any]  # The fields of frames, with bytes for their blobs.
    failure: bytes | None
    was_killed: bool  # At the driver's request. The driver knows why.
    has_started: bool
    has_logged: bool
    in_doubt: bool
    hint: str
    stack: str
    age: float | None  # Seconds since a worker took it up.
    is_group_stopped: bool


def plain_frame(frame: Frame) -> tuple[Any, ...]:
    return *frame[:-1], [blob.getvalue() for blob in frame.blobs]


def as_frame(plain: tuple[Any, ...]) -> Frame:
    return Frame._make((*plain[:-1], tuple(map(Blob, plain[-1]))))


def take_all(queue: SimpleQueue[Any], timeout: float | None = None) -> list[Any]:
    """Wait for one item, and take the rest with it. So a batch grows for as long as the last one travels."""
    try:
        first = queue.get(timeout=timeout)
    except Empty:
        return []
    return [first, *(queue.get() for _ in range(queue.qsize()))]

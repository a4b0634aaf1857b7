"""What passes between the engine and a saver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DEFAULT_QUEUE = "default"
# The name of the signal by which a parent hears of its child. No user's signal can have it.
FROM_CHILD = ""

Cancel = Literal["undo", "keep"]  # What a cancel asks to be done with the run's effects.
LeftFor = Literal["runner", "recover"]  # Who goes on with a running run that its holder gave up.


@dataclass(slots=True)
class Record:
    """One entry of a run's journal. A saver gives each field back as it got it.

    Attributes:
        seq: Counts from 0, with no gaps.
        kind: What happened, such as a node's end or a pause.
        branch: The branch that it happened in.
        next: The node that comes after it, if that is known.
        created_at: Unix time.
        data: The rest, encoded.
    """

    seq: int
    kind: str
    branch: str
    next: str | None
    created_at: float
    data: bytes


@dataclass(slots=True, frozen=True)
class Snapshot:
    """What the records up to `seq` add up to, encoded as `data`, so that they need not be read."""

    seq: int
    data: bytes


@dataclass(slots=True, frozen=True)
class Summary:
    """What the engine says of a run, so that it can be listed and woken without being read.

    `graph`, `version`, `status`, `updated_at`, `failed_undos`, `node` and `wake_at` are as in `RunInfo`, and
    `pending` is too, but encoded. `awaits` names the signals that wake the run.
    """

    graph: str
    version: str  # JSON text.
    status: str
    pending: bytes
    updated_at: float
    failed_undos: int = 0  # Those that failed for good, and have not succeeded since.
    node: str | None = None  # Where it is. A saver fills in a missing one, from the records.
    wake_at: float | None = None  # A paused run's first deadline, or a delay's end, on the store's clock.
    awaits: tuple[str, ...] = ()  # The names of the signals that wake a paused run.


@dataclass(slots=True, frozen=True)
class RunPlacement:
    """What is settled when a run is made."""

    queue: str = DEFAULT_QUEUE
    labels: Mapping[str, str] = field(default_factory=dict)
    parent: str | None = None


@dataclass(slots=True, frozen=True)
class Standing:
    """What the store knows of a run, beside what the engine has written."""

    placement: RunPlacement = field(default_factory=RunPlacement)
    holder: str | None = None  # "host:pid", while a live process holds the run.
    due_at: float | None = None  # From when a Runner may take a queued or paused run.
    cancel: Cancel | None = None  # Set from a cancel until the run has failed.
    left_for: LeftFor | None = None
    stuck: str | None = None  # Why nothing is moving the run on, failed undos aside.


@dataclass(slots=True, frozen=True)
class Signal:
    """A signal that its run has not received. `number` rises in the order of sending."""

    number: int
    name: str
    sent_at: float  # On the store's clock.
    data: bytes  # The value, from the codec's `encode`. With the name `FROM_CHILD`, the child's run id.


@dataclass(slots=True)
class Write:
    """What to store, all or nothing. With none of its parts, it only checks that the claim still holds.

    `records` are added to the journal, and any `summary` or `snapshot` replaces the last. `placement`,
    `received`, `tells_parent`, `leave_for`, `is_undoing`, `cancels` and `needs_slot` serve queues, signals
    and children, which only the library's own savers have.
    """

    records: list[Record]
    summary: Summary | None = None
    snapshot: Snapshot | None = None
    placement: RunPlacement | None = None  # Only in a run's first write.
    received: tuple[int, ...] = ()  # The numbers of the signals that `records` account for.
    tells_parent: bool = False  # Sends it `FROM_CHILD`. A run's end does so unasked.
    leave_for: LeftFor | None = None  # Ends the claim, though the run is still running.
    is_undoing: bool = False  # With `leave_for`: the run already does what a cancel that undoes would ask.
    cancels: str | None = None  # The id of a child that is to be cancelled and undone.
    needs_slot: bool = False  # In a claim's first write: refuse it, unless the run's queue has a free slot.

    @property
    def status(self) -> str:
        """The run's status once this is stored."""
        return "running" if self.summary is None else self.summary.status

    @property
    def ends_claim(self) -> bool:
        """Whether the run is free once this is stored."""
        return self.leave_for is not None or self.status != "running"


@dataclass(slots=True, frozen=True)
class StoredRun:
    """The run `run_id` as a saver holds it: its `summary`, and the `records` that follow `snapshot`, or all.

    `standing` is what the store itself knows of it, such as its queue. A saver of your own leaves that out.
    """

    run_id: str
    summary: Summary
    snapshot: Snapshot | None
    records: list[Record]
    standing: Standing = field(default_factory=Standing)

    @property
    def length(self) -> int:
        """The `seq` of the record that comes next."""
        return len(self.records) + (0 if self.snapshot is None else self.snapshot.seq + 1)

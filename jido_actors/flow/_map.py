"""A running Map. An item costs a byte and a place in a list until it is admitted.

Items start as single calls. Once most prove quick they go in batches, which grow while they come
back whole and shrink when they do not. Items that a batch did not start are put back, to be admitted again.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from typing import Any

from jido_actors._action.results import Ok, Outcome
from jido_actors._machine import Answer, Batch, ItemSpans, Series
from jido_actors.errors import JidoError
from jido_actors.flow._units import FlowRun, Unit, error_of

QUICK_BEFORE_BATCHING = 32
SLOW_WEIGHT = 3  # One slow call undoes so many quick ones. Now and then a worker is merely preempted.
FIRST_BATCH = 32
LARGEST_BATCH = 256


class MapUnit(Unit):
    __slots__ = (
        "_batch_size",
        "_collects",
        "_cuts",
        "_first",
        "_items",
        "_left",
        "_quick",
        "_results",
        "_series",
        "_waiting",
    )
    first_role = "fan_out"

    def begin(self, run: FlowRun) -> None:
        if self.role == "fan_in":
            run.complete(self, self._results)
            return
        self._items = self.node.over(self.frame)
        self._collects = self.node.component.on_error == "collect_errors"
        self._left: int = len(self._items)  # Items with no result.
        self._results: list[Any] = [None] * self._left
        self._waiting = bytearray(b"\1") * self._left  # 1 for each item that is yet to be admitted.
        self._first = 0  # The index of the first such item, or -1.
        self._quick = 0  # How many single calls were quick, less what slow ones have undone.
        self._batch_size = 1
        self._series = Series()
        self._cuts: dict[Batch, int] = {}  # For a batch that has given items back, how many it kept.
        self.role = "map_item" if self._left else "fan_in"
        run.ready[self] = None

    def ready_items(self) -> Iterable[int | None]:
        if self.role != "map_item":
            return (None,)
        return itertools.compress(itertools.count(self._first), self._waiting[self._first :])

    def first_item(self) -> int | None:
        return self._first if self.role == "map_item" else None

    def stops_on_error(self) -> bool:
        return not self._collects

    def admit(self, run: FlowRun, item: int | None) -> None:
        if item is None:
            super().admit(run, item)
        elif not (self._batch_size > 1 and run.may_batch and self._admit_batch(run, item)):
            self._admit_item(run, item)

    def on_outcome(self, run: FlowRun, answer: Answer) -> None:
        self._quick = max(self._quick + (1 if answer.was_quick else -SLOW_WEIGHT), 0)
        if self._quick == QUICK_BEFORE_BATCHING:
            self._batch_size = FIRST_BATCH
        super().on_outcome(run, answer)

    def on_batch(self, run: FlowRun, batch: Batch, outcomes: list[Outcome]) -> None:
        start = batch.key[1]
        sent = self._cuts.pop(batch, len(batch.input))
        if sent and not outcomes:  # Only a failure, here or in a worker, stops a batch before it starts.
            run.expect_failure()
        self._resize(len(batch.input), outcomes)
        self._put_back(run, start + len(outcomes), start + sent)
        for item, outcome in enumerate(outcomes, start):
            if isinstance(outcome, Ok):
                self.on_value(run, outcome.value, item)
            else:
                self.on_error(run, error_of(outcome), item)

    def on_cut(self, run: FlowRun, batch: Batch, kept: int) -> None:
        start, sent = batch.key[1], self._cuts.get(batch, len(batch.input))
        self._cuts[batch] = min(kept, sent)
        self._put_back(run, start + kept, start + sent)
        self._batch_size, self._quick = 1, 0

    def on_value(self, run: FlowRun, value: Any, item: Any) -> None:
        self._store(run, {"status": "ok", "value": value} if self._collects else value, item)

    def on_error(self, run: FlowRun, error: JidoError, item: int | None) -> None:
        if item is not None and self._collects:
            self._store(run, {"status": "error", "error": error.to_dict()}, item)
        else:
            run.fail(self, error, item)

    def _store(self, run: FlowRun, result: Any, item: int) -> None:
        self._results[item] = result
        self._left -= 1
        if not self._left:
            self.role = "fan_in"
            run.ready[self] = None

    def _admit_item(self, run: FlowRun, item: int) -> None:
        self._take(run, item, item + 1)
        self.frame.item, self.frame.index = self._items[item], item
        call = self.call(run, self.node.target, item, item_index=item, item_count=len(self._items))
        call.series, call.position = self._series, item

    def _admit_batch(self, run: FlowRun, start: int) -> bool:
        # Towards the end, batches shrink, so that every slot has a share of what is left.
        stop = start + min(self._batch_size, self._left // run.max_concurrency)
        taken = self._waiting.find(0, start, stop)
        inputs = self._inputs(start, stop if taken < 0 else taken)
        if len(inputs) < 2:
            return False
        self._take(run, start, start + len(inputs))
        target = self.node.target
        batch = Batch(target.action, inputs, run.context_of(target), (self, start))
        batch.series, batch.position, batch.supervisor = self._series, start, target.supervisor
        if run.tracing:
            labels = {"target": target.name, "item_index": start, "item_count": len(self._items)}
            batch.span = run.open_span("jido.flow.map.item", self.span, self.labels() | labels, ItemSpans)
        run.issue(batch)
        return True

    def _inputs(self, start: int, stop: int) -> list[Any]:
        frame, resolve = self.frame, self.node.target.input
        inputs = []
        # An item that cannot be resolved ends the batch, and fails when its own turn comes.
        with contextlib.suppress(Exception):
            for frame.index, frame.item in enumerate(self._items[start:stop], start):
                inputs.append(resolve(frame))
        return inputs

    def _take(self, run: FlowRun, start: int, stop: int) -> None:
        self._waiting[start:stop] = bytes(stop - start)
        if start == self._first:
            self._first = self._waiting.find(1, stop)
            if self._first < 0:
                del run.ready[self]

    def _put_back(self, run: FlowRun, start: int, stop: int) -> None:
        if start < stop:
            self._waiting[start:stop] = b"\1" * (stop - start)
            self._first = start if self._first < 0 else min(self._first, start)
            run.ready[self] = None

    def _resize(self, sent: int, outcomes: list[Outcome]) -> None:
        if len(outcomes) == sent:
            self._batch_size = min(LARGEST_BATCH, max(self._batch_size, 4 * sent))
        else:
            self._batch_size = max(1, self._batch_size // 2, len(outcomes))
            self._quick = 0

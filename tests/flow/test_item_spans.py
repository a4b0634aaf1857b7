"""A quick Map goes in batches with a handler attached too, and each item that starts has its own span."""

import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Map, ref
from jido_actors.flow import _map as map_module
from tests.seams import expire
from tests.support import PATIENCE, eventually, pause

SIZE, ODD_ONE = 600, 400


@pytest.fixture(autouse=True)
def _batches_whatever_the_load(monkeypatch):
    on_outcome = map_module.MapUnit.on_outcome
    monkeypatch.setattr(
        map_module.MapUnit,
        "on_outcome",
        lambda unit, run, answer: on_outcome(unit, run, answer._replace(was_quick=True)),
    )


def item(n, ledger, context: jido.Context, fails=False, path=None):
    with open(ledger, "a") as file:
        print(n, context.span_id, file=file)
    if n == ODD_ONE and fails:
        raise ValueError("odd")
    if n == ODD_ONE and path:
        pause(path)


def mapped(ledger, on_error="fail_fast", **params):
    params = {"n": ref.item, "ledger": str(ledger), **params}
    return Flow("f", [Map("m", item, over=list(range(SIZE)), params=params, on_error=on_error)], output=None)


def ran(ledger):
    return sorted((int(n), span_id) for n, span_id in map(str.split, ledger.read_text().splitlines()))


def spans(events, *verbs):
    names = {f"jido.flow.map.item.{verb}" for verb in verbs}
    return sorted((e.metadata["item_index"], e.metadata["span_id"]) for e in events if e.name in names)


@pytest.mark.parametrize("on_error", ["fail_fast", "collect_errors"])
def test_the_spans_are_those_of_the_items_that_ran(processes, events, tmp_path, on_error):
    jido.run(mapped(tmp_path / "ledger", on_error, fails=True), supervisor=processes)
    assert spans(events, "start") == spans(events, "stop", "error") == ran(tmp_path / "ledger")
    assert [n for n, _ in spans(events, "error")] == [ODD_ONE]
    ends = [e.measurements for e in events if "item_index" in e.metadata and "duration" in e.measurements]
    assert all(0 <= end["queue_wait"] <= end["duration"] for end in ends)
    starts = {e.measurements["monotonic_time"] for e in events if e.name == "jido.flow.map.item.start"}
    assert len(starts) < len(ends) / 2, "it made no batches"


def test_a_timeout_closes_the_span_of_the_item_that_hangs(processes, events, tmp_path, gate):
    handle = jido.run_async(mapped(tmp_path / "ledger", path=gate.path), supervisor=processes)
    gate.arrival()
    eventually(lambda: len(ran(tmp_path / "ledger")) == SIZE and processes.stats().busy == 1)
    expire(handle)
    assert jido.wait(handle, PATIENCE).error.type == "flow_timeout"
    assert spans(events, "start") == spans(events, "stop", "error") == ran(tmp_path / "ledger")
    assert ODD_ONE in dict(spans(events, "error"))

"""The thread that looks at a store for those who wait on it."""

import threading

from jido_actors.workflow.savers import _waiting
from jido_actors.workflow.savers._watching import Lookout, RunWatch, Watcher
from tests import seams
from tests.support import PATIENCE, eventually


class Restless(Lookout):
    def __init__(self):
        self.closed = threading.Event()

    def interval(self, for_steps):
        return 0.01

    def may_have_changed(self):
        return True

    def close(self):
        self.closed.set()


def test_it_stops_calling_a_lost_store_once_nobody_waits():
    watcher, lookout, is_calling = Watcher(), Restless(), threading.Event()

    def look(run_ids):
        while True:
            is_calling.set()
            _waiting.pause(0.01)

    watch = RunWatch(watcher, "run", lambda glance: None, False)
    watcher.add(watch, look, lambda: lookout)
    assert is_calling.wait(PATIENCE)
    watch.close()
    watcher.close()
    assert lookout.closed.wait(PATIENCE)


def test_close_waits_for_a_look_that_has_begun(monkeypatch):
    seams.outwait_last_looks(monkeypatch)
    watcher, is_looking, order = Watcher(), threading.Event(), []

    def look(run_ids):
        is_looking.set()
        eventually(lambda: seams.is_stopped(watcher))
        order.append("look")
        return {}

    watch = RunWatch(watcher, "run", lambda glance: None, False)
    watcher.add(watch, look, Restless)
    assert is_looking.wait(PATIENCE)
    watch.close()
    watcher.close()
    assert order == ["look"]

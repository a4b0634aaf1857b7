"""A worker watches the futures and threads of a call only while they can act."""

import _thread
import concurrent.futures
import contextlib
import os
import weakref

import jido_actors as jido


class OwnCallbacks(concurrent.futures.Future):
    """As loky's, and so joblib's."""

    def _invoke_callbacks(self):
        for callback in self._done_callbacks:
            callback(self)


def test_a_finished_future_is_not_kept_until_the_calls_end(processes):
    def is_kept():
        (future := OwnCallbacks()).set_result(1)
        reference = weakref.ref(future)
        del future
        return reference() is not None

    assert jido.run(is_kept, supervisor=processes) == jido.Ok(False)


def test_a_finished_future_or_a_thread_that_never_began_costs_no_worker():
    def fails():
        OwnCallbacks().set_result(1)
        with contextlib.suppress(TypeError):
            _thread.start_new_thread(print, "no tuple")
        raise ValueError

    with jido.Supervisor(1) as supervisor, supervisor.as_default():
        worker = jido.run(os.getpid)
        assert jido.run(fails).error.details["exception"] == "ValueError"
        assert jido.run(os.getpid) == worker

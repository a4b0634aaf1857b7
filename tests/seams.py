"""Every reach of the tests into the library's private names, so that a refactoring changes only this file.

Each is for a state that nothing public shows, or a race that nothing public can force. Workers import this
module too, so it imports the library only inside functions, and never pytest.
"""

import array
import contextlib
import fcntl
import gc
import sys
import termios
import threading
import types

# Executions.


def execution_of(handle):
    """The `ExecutionActor` of the call."""
    return handle._execution


def expire(handle):
    """End the call as its deadline would, at a moment that the test chooses."""
    from jido_actors._exec.messages import Expire

    handle._execution.tell(Expire(1.0))


def pass_run_timeout(handle, seconds):
    """Ring the alarm of a run's time limit now, as if that many seconds had passed."""
    handle._execution._driver._pass_deadline(seconds)


def has_executions(supervisor):
    """Whether it counts any as under way, so that a drain would wait."""
    return bool(supervisor._executions)


def is_driving_a_machine(supervisor):
    """Whether any thread is in the middle of a turn of one of its executions."""
    return any(each._driver._turn is not None for each in supervisor._executions.copy())


def wrap_telling_of_reply_to(wrapper):
    """For good. `wrapper(tell, actor, message)` is called for each message to an actor that is `reply_to`."""
    from jido_actors._exec import mailbox

    tell = mailbox._tell
    mailbox._tell = lambda actor, message: wrapper(tell, actor, message)


# Telemetry and streams.


def events_queued(handle):
    """How many of the call's events wait for a handler, apart from one that is being handled."""
    return len(handle._execution.audience.tracker.delivery._queue)


def has_closed_its_spans(handle):
    """Whether the call's last event has been made, though handlers may not have had it."""
    tracker = handle._execution.audience.tracker
    return tracker._is_over and not tracker._started


def stuck_calls(subscription):
    """How many calls of the handler have been given up, and have not returned."""
    return subscription._stuck_calls


def is_a_windows_alarm(callback):
    """Whether this callback of the `Loop` ends the handlers' time."""
    from jido_actors._exec.audience import _Window

    return getattr(callback, "__func__", None) is _Window._on_alarm


@contextlib.contextmanager
def no_thread_for_handlers():
    """Within the block, events wait as they do when every thread for them is in use."""
    from jido_actors.telemetry._delivery import _threads

    _threads.widen(-1000)
    try:
        yield
    finally:
        _threads.widen(1000)


def limit_bytes_queued_for_a_handler(monkeypatch, most):
    """Beyond that, its events are dropped."""
    monkeypatch.setattr("jido_actors.telemetry._delivery._MOST_QUEUED_BYTES", most)


def is_held_back(stream):
    """Whether the run waits for the stream's reader."""
    return stream._feed._writer is not None


def unread_bytes(stream):
    """By the stream's own count."""
    return stream._feed._bytes


def unread_items(stream):
    """How many the stream holds."""
    return len(stream._feed._items)


# Pools.


def queue_of(supervisor):
    """Its `JobQueue`. `stats()` does not tell its two lines from the calls that wait inside a worker."""
    return supervisor._backend.queue


def pool_of(supervisor):
    """Its `Backend`. Holding that does not keep the supervisor alive."""
    return supervisor._backend


def workers_of(supervisor):
    """Each `Worker`, with those on their way out, which `stats()` does not count."""
    return supervisor._backend._fleet.workers


def idle_workers_of(supervisor):
    """The last is the next to be given a call."""
    return supervisor._backend._fleet.idle


def is_metering_memory(supervisor):
    """Whether the host is watching the memory of any of its workers."""
    return any(record.is_metered for record in supervisor._backend._fleet._records.values())


def max_queued_of(executor):
    """A supervisor's own default is too large for a test to reach."""
    return executor._supervisor._options.max_queued


def is_with_a_worker(future):
    """Whether an executor's call has been sent, begun or not."""
    return future._job.place is not None


def watch_threads_of(executor):
    """A function that says whether the executor still has a thread. It does not keep the executor alive."""
    lanes = executor._handler.results, executor._handler.callbacks
    return lambda: any(lane._thread for lane in lanes)


def least_top_up():
    """With fewer calls waiting, none is added to a worker's bunch."""
    from jido_actors._pool import pool

    return pool._LEAST_TOP_UP


def take_the_queue_to_be_moving(monkeypatch):
    """However long quick calls wait, that is no reason for more workers than cores."""
    monkeypatch.setattr("jido_actors._pool.pool._PATIENCE", 1000.0)


def has_lent_a_worker(supervisor):
    """Whether the next caller could use a worker's connection itself."""
    return supervisor._backend._lender.has_loan


def lend_no_worker(monkeypatch):
    """Every call goes through the queue."""
    monkeypatch.setattr("jido_actors._pool.pool.Pool._lend", lambda *_: None)


def before_the_next_borrower_sends(monkeypatch, supervisor, act):
    """Call `act` once, on a caller's thread, when it has found the queue empty and taken the lent worker."""
    lender = supervisor._backend._lender
    output = lender._output

    def act_first():
        monkeypatch.setattr(lender, "_output", output)
        act()
        return output()

    monkeypatch.setattr(lender, "_output", act_first)


def has_a_process_on_standby(supervisor):
    """Whether one is ready for the next actor."""
    from jido_actors._process.states import IDLE

    kept = supervisor._backend._standby._kept
    return kept is not None and kept.process.state is IDLE


# Processes, from the host's side.


def make_borrowers_wait(monkeypatch, seconds):
    """A caller with a lent connection waits that long for an answer, in place of a millisecond."""
    from jido_actors._process.connection import Connection

    monkeypatch.setattr(Connection, "wait", lambda self, *_: self._arrivals.poll(seconds * 1000))


def tickets_left(worker):
    """How many the worker has not taken. They stay in the pipe."""
    size = array.array("i", [0])
    fcntl.ioctl(worker.process.connection._tickets, termios.FIONREAD, size)
    return size[0] // 8


def shrink_ticket_pipe(worker):
    """To one page."""
    fcntl.fcntl(worker.process.connection._ticket_inlet, fcntl.F_SETPIPE_SZ, 4096)


def hear_no_greeting(monkeypatch):
    """As when a process dies before the host has read that it is ready."""
    monkeypatch.setattr("jido_actors._process.process.Process._become_ready", lambda _: None)


def give_no_credit_back(monkeypatch):
    """As when a log handler is stuck."""
    monkeypatch.setattr("jido_actors._process.credits.Credits._give_back", lambda *_: None)


def prod_in_one_instant(monkeypatch, refs):
    """On the reactor: prod each actor's process, with their template's clock stopped long after the last."""
    children = [ref._address._lives.life._child for ref in refs]
    with monkeypatch.context() as patch:
        patch.setattr(children[0].spawner, "_loop", types.SimpleNamespace(now=lambda: 1e12))
        for child in children:
            child.prod()
    children[0].spawner._last_prod = 0.0


def selector_descriptor(reactor):
    """The one on which it waits for all the others."""
    return reactor._selector.fileno()


def buffer_of_large_frame(reader):
    """The `BytesIO` into which a `FrameReader` is reading one."""
    return reader._large[1]


def restore_registrations(before):
    """Go back to what `registrations()` gave. Nothing public forgets a registered type."""
    from jido_actors._wire.codec import _registry

    if _registry.registrations() is not before:
        _registry._registered.clear()
        _registry._registered.update({entry[0]: entry for entry in before})
        _registry._snapshot[0] = before


# Inside a worker.


def _this_worker():
    from jido_actors._child.worker import WorkerMain

    return next(each for each in gc.get_objects() if type(each) is WorkerMain)


def _running_locals():
    frame = sys._getframe()
    while not ("number" in frame.f_locals and hasattr(frame.f_locals.get("call"), "stops_group")):
        frame = frame.f_back
    return frame.f_locals


def running_number():
    """In an Action: the number that the frame with its answer must have."""
    return _running_locals()["number"]


def running_group():
    """In an Action: the group of its call."""
    return _running_locals()["call"].group


def host_connection():
    """This worker's `HostConnection`, as a faulty Action might come upon it."""
    return _this_worker()._connection


def host_socket():
    """This worker's socket to the host."""
    return host_connection()._socket


def is_group_stopped(group):
    """Whether this worker would refuse to start a call of that group."""
    return _this_worker()._stopped_groups.has(group)


def start_a_thread_that_stays_starting():
    """Its `start` returns, but `threading` never comes to count it as active."""
    thread = threading.Thread(daemon=True)
    let_start_return = thread._started.set
    thread._started.set = lambda: let_start_return() or threading.Event().wait()
    thread.start()


def is_any_group_stopped():
    """In the memory that this worker shares with the others."""
    return any(_this_worker()._stopped_groups._slots)


def seats_of(groups):
    """The `Seats` of a `StoppedGroups`."""
    return groups._seats


def report_free_space(monkeypatch, amounts):
    """Each time that a sandbox's meter asks the file system, the first is taken off this list."""
    monkeypatch.setattr("jido_actors._child.sandbox.disk._free_space", lambda _: amounts.pop(0))


# Actors.


def has_opened(ref):
    """Whether the host has finished with the actor's start, which is just after `start` returns."""
    return ref._address._lives.has_opened


def loan_of(ref):
    """The loan of the actor's connection to its callers, or `None` if there is none that is in force."""
    loan = ref._address._post_office.loan
    return None if loan is None or loan._is_over else loan


def monitors_of(ref):
    """Those who would hear of its end."""
    return list(ref._address._monitors)


def age_the_message_in_hand(ref, seconds):
    """Take that much from its `call_timeout`, and from that of no other message."""

    def act():
        next(iter(post.mailbox.sent.values())).since -= seconds
        post._alarm.cancel()

    post = ref._address._post_office
    ref._address._at_home(act)


def set_start_timeout_of_actors(supervisor, seconds):
    """For those that start from now on. It must have started one."""
    supervisor._place.start_timeout = seconds


def begin_to_stop(tree):
    """Returns a future. Whatever is sent afterwards comes after the stop."""
    return tree._running.request("stop", None)


def is_waiting_for_an_answer(ref):
    """As far as the search for deadlocks knows."""
    from jido_actors._actors.deadlocks import waits

    return ref.actor_urn in waits._by_waiter


def is_any_wait_remembered():
    """By the search for deadlocks."""
    from jido_actors._actors.deadlocks import waits

    return bool(waits._by_waiter or waits._to_review or waits._inquiries)


def seconds_between_deadlock_reviews():
    """A wait is searched for a cycle at this interval."""
    from jido_actors._actors import deadlocks

    return deadlocks._INTERVAL


def before_a_failure_is_reported(monkeypatch, act):
    """Call `act` on the thread that reads a failed message's error, before its future is settled."""
    from jido_actors._actors.post import PostOffice

    _before(monkeypatch, PostOffice, "_report_failure", act)


def step_that_settles_a_future():
    """A class and the name of its method, in which to plant an error."""
    from jido_actors._actors.post import PostOffice

    return PostOffice, "_settle"


def step_that_ends_an_empty_tree():
    """A class and the name of its method, in which to plant an error."""
    from jido_actors._actors.branch import TreeBranch

    return TreeBranch, "_on_down"


def pass_for(ref):
    """The list in which this ref travels to or from a sandbox."""
    from jido_actors._actors import travel

    return travel._tokens.pass_for(ref)


# Ray.


def definitions_known_to_nodes(supervisor):
    """How many pieces of code the driver takes its nodes to have, in all."""
    return sum(len(node.channel._writer._inventory) for node in supervisor._backend._nodes.values())


def counts_on_node(supervisor, node_id):
    """Whether it still has that node as one that has served."""
    node = supervisor._backend._nodes.get(node_id)
    return node is not None and node.has_served


# Flows and the workflow engine.


def components_in(flow):
    """With those of its Subflows, as they count towards the limit."""
    return flow._size


def launcher_of(workflow):
    """Its `Launcher`, which makes the machines that a test can drive by hand."""
    return workflow._launcher


def caches_its_value(link):
    """Whether this `Shared` holds the whole of a channel's value, and not just its own part."""
    return link._whole is not None


def snapshot_often(monkeypatch):
    """At each record after which a snapshot pays."""
    monkeypatch.setattr("jido_actors.workflow._runs.journal._RECORDS_BETWEEN_SNAPSHOTS", 1)


def snapshot_always(monkeypatch):
    """At each record after which one is possible."""
    snapshot_often(monkeypatch)
    monkeypatch.setattr("jido_actors.workflow._runs.journal._COST_OF_A_RECORD", 10**9)


def set_least_wait_for_the_store(monkeypatch, seconds):
    """What the store is given by a call whose time is over."""
    monkeypatch.setattr("jido_actors.workflow._engine.limits._LEAST_WAIT", seconds)


def set_least_wait_for_a_result(monkeypatch, seconds):
    """The same, for one who awaits a run that is worked elsewhere."""
    monkeypatch.setattr("jido_actors.workflow._awaiting._LEAST_WAIT", seconds)


def whenever_a_run_waits_for_the_store(monkeypatch, act):
    """Call `act` each time that it asks whether to wait on."""
    from jido_actors.workflow._engine.limits import StoreWaits

    _before(monkeypatch, StoreWaits, "_is_over", act)


def before_each_replay_or_advance(monkeypatch, act):
    """Call `act("replay")` for each record that is replayed, and `act("advance")` for a parent's branch."""
    from jido_actors.workflow._engine.parent_walker import ParentWalker
    from jido_actors.workflow._runs import journal

    _before(monkeypatch, journal, "_replay", lambda: act("replay"))
    _before(monkeypatch, ParentWalker, "_advance", lambda: act("advance"))


def keep_news_from_held_runs(monkeypatch):
    """A run that is being worked does not act on what the watcher sees, such as a cancel."""
    monkeypatch.setattr("jido_actors.workflow._engine.holding.Holding._on_glance", lambda *_: None)


def wait_for_no_held_child(monkeypatch):
    """A parent gives up at once on a child that somebody else is working."""
    monkeypatch.setattr("jido_actors.workflow._engine.children._SECONDS_FOR_A_HELD_CHILD", 0.0)


# Runners.


def is_stopping(runner):
    """Whether it will take no more runs. Its `repr` says so a moment earlier."""
    return runner._loop._is_stopping


def has_killed_its_runs(runner):
    """Whether a stop has reached each run that it holds."""
    return all(job._is_killed for job in runner._loop._jobs)


def set_longest_wait_of_runners(monkeypatch, seconds):
    """After it, one asks the store though nothing woke it."""
    monkeypatch.setattr("jido_actors.workflow._runner.loop._LONGEST_WAIT", seconds)


def retry_runs_at_once(monkeypatch):
    """A Runner does not pause before it tries again to open a run."""
    monkeypatch.setattr("jido_actors.workflow._runner.dispatcher._FIRST_PAUSE", 0.0)


# Savers.


def transact(saver, mode, work):
    """Give `work` a `Transaction` of that mode."""
    return saver._transact(mode, work)


def after_each_commit(monkeypatch, saver, act):
    """Call `act` when a transaction that may write has been committed."""
    real = saver._transact

    def transact_and_act(mode, work):
        result = real(mode, work)
        if mode != "read":
            act()
        return result

    monkeypatch.setattr(saver, "_transact", transact_and_act)


def wrap_the_next_transaction(monkeypatch, saver, wrapper):
    """Once, `wrapper(execute, mode, work)` takes the place of the driver's `execute(mode, work)`."""
    execute = saver._execute

    def once(mode, work):
        monkeypatch.delattr(saver, "_execute")
        return wrapper(execute, mode, work)

    monkeypatch.setattr(saver, "_execute", once)


def wrap_taking_of_claims(monkeypatch, decorate):
    """Decorate the method by which each SQL saver writes to a run and gives its claim."""
    from jido_actors.workflow.savers.sql import SqlSaver

    monkeypatch.setattr(SqlSaver, "_take", decorate(SqlSaver._take))


def forget_release(claim):
    """Make it that of a holder that does not know that it lost the run."""
    claim._released = False


def put_clock_forward(saver, seconds):
    """The store's time, as this saver alone reads it."""
    dialect = saver._dialect
    object.__setattr__(dialect, "now", f"({dialect.now} + {seconds})")
    dialect._statements.clear()


def watcher_of(saver):
    """Its `Watcher`."""
    return saver._watcher


def is_watching(saver):
    """Whether anybody still waits for its news."""
    return bool(saver._watcher._watches)


def is_stopped(watcher):
    """Whether its thread has been told to end."""
    return watcher._bell is None


def outwait_last_looks(monkeypatch):
    """A saver's `close` waits for its watcher however busy the machine is."""
    monkeypatch.setattr("jido_actors.workflow.savers._watching._LAST_LOOK", 60.0)


def silence_watchers(monkeypatch):
    """They see what changes, and tell nobody."""
    monkeypatch.setattr("jido_actors.workflow.savers._watching.Watcher._tell", lambda *_: None)


def file_of(saver):
    """A SQLite saver's open file, which has the `connection` and the `lock` on that."""
    return saver._file


def writers_in_line(saver):
    """How many threads wait to share a SQLite saver's next commit, with their leader."""
    group = saver._file._group
    return group._is_led + len(group._waiting)


def start_a_new_line_of_writers(saver):
    """The next thread to write does not join those that wait, as if it were of another process."""
    from jido_actors.workflow.savers._sqlite_group import Group

    saver._file._group = Group()


def connection_options(saver):
    """What a PostgreSQL saver would connect with, the password too."""
    return saver._dsn.options


def set_patience_for_an_outage(monkeypatch, saver, seconds):
    """Of a PostgreSQL saver that is open already."""
    monkeypatch.setattr(saver._database, "_patience", seconds)


def set_whether_libpq_can_pipeline(monkeypatch, can):
    """An old one cannot."""
    monkeypatch.setattr("jido_actors.workflow.savers._pg_pipeline._CAN_PIPELINE", can)


def before_each_round_trip(monkeypatch, act):
    """Call `act` on the thread that is about to wait for PostgreSQL."""
    from jido_actors.workflow.savers import _pg_pipeline

    _before(monkeypatch, _pg_pipeline, "_exchange", act)


def _before(monkeypatch, owner, name, act):
    real = getattr(owner, name)

    def act_first(*arguments):
        act()
        return real(*arguments)

    monkeypatch.setattr(owner, name, act_first)

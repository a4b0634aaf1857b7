"""Trees of real actors, under every kind of supervisor. `test_supervision` has the decisions in memory."""

import os

import pykka
import pytest

import jido_actors as jido
from jido_actors._actors import lives, supervision
from jido_actors.errors import ActorError, ConfigurationError
from tests import seams
from tests.actors.cast import AsyncKeeper, Keeper, inside, monitored, refusal
from tests.support import PATIENCE, eventually, pause

pytestmark = pytest.mark.usefixtures("supervisor")


class Noting(Keeper):
    """Tells the log of its start and stop. It cannot start while the file `veto` exists."""

    def __init__(self, log, name, veto="", gate="", fails_to_stop=False):
        super().__init__()
        self._log, self._name, self._fails_to_stop = log, name, fails_to_stop
        if gate and os.path.exists(veto):
            pause(gate, name)
        elif os.path.exists(veto):
            raise PermissionError(f"{name} may not start")
        log.tell(f"+{name}")

    def on_stop(self):
        self._log.tell(f"-{self._name}")
        if self._fails_to_stop:
            raise RuntimeError("it crashes as it stops")


@pytest.fixture
def log(supervisor):
    class Log:
        ref = Keeper.start()

        def child(self, name, restart="permanent", **kwargs):
            return jido.Child(Noting, [self.ref, name], kwargs, name=name, restart=restart)

        def take(self):
            return " ".join(self.ref.ask(("call", lambda self: [self.seen, setattr(self, "seen", [])][0])))

    return Log()


def settled(tree):
    eventually(lambda: {child.status for child in tree.children()} <= {"running"})
    return [child.name for child in tree.children()]


@pytest.mark.parametrize(
    ("strategy", "story"),
    [("one_for_one", "+b"), ("one_for_all", "-c -a +a +b +c"), ("rest_for_one", "-c +b +c")],
)
def test_children_start_in_order_restart_by_the_strategy_and_stop_in_reverse(log, strategy, story):
    with jido.Tree(map(log.child, "abc"), strategy=strategy) as tree:
        assert log.take() == "+a +b +c"
        refs = [tree[name] for name in "abc"]
        tree["b"].kill()
        assert settled(tree) == list("abc") and log.take() == story
        assert [ref.ask(1) for ref in refs] == [1, 1, 1]
        assert [child.restarts for child in tree.children()] == [f"+{name}" in story for name in "abc"]
    assert log.take() == "-c -b -a" and not any(ref.is_alive() for ref in refs)
    tree.wait(0.0 + PATIENCE)


@pytest.mark.parametrize("restart", ["permanent", "transient", "temporary"])
@pytest.mark.parametrize("end", ["crash", "own stop", "ref's stop"])
def test_the_restart_type_says_which_ends_lead_to_a_restart(log, restart, end):
    with jido.Tree([log.child("a", restart)]) as tree:
        downs = monitored(ref := tree["a"])
        {"crash": ref.kill, "own stop": ref.proxy().stop, "ref's stop": ref.stop}[end]()
        is_due = (restart, end) in {("permanent", "crash"), ("permanent", "own stop"), ("transient", "crash")}
        down = downs.next()
        assert (down.restarting, down.error is None, ref.is_alive()) == (is_due, end != "crash", is_due)
        assert settled(tree) == ["a"] * is_due


def test_a_sibling_finishes_its_message_and_keeps_the_rest_but_a_temporary_one_is_gone(log, gate):
    children = [log.child("a"), log.child("b"), log.child("c", "temporary")]
    with jido.Tree(children, strategy="one_for_all") as tree:
        in_hand, visitor = tree["b"].ask(("hold", gate.path, "x"), block=False), gate.arrival()
        tree["b"].tell(1)
        tree["a"].kill()
        eventually(lambda: tree.children()[1].status == "stopping")
        visitor.release()
        assert (in_hand.get(), tree["b"].ask(("all",)), settled(tree)) == ("x", [1], ["a", "b"])


def test_a_tree_gives_up_stops_its_children_and_says_why(log, caplog):
    tree = jido.Tree([log.child("a"), log.child("b")], max_restarts=1, name="top").start()
    downs, of_sibling, ref = monitored(tree), monitored(tree["a"]), tree["b"]
    for _ in range(2):
        ref.ask(1)
        ref.kill()
    with pytest.raises(ActorError, match=r"the tree top gave up.*b was killed"):
        tree.wait(PATIENCE)
    assert log.take() == "+a +b +b -a" and jido.whereis("a") is None
    for down, whose in ((downs.next(), tree), (of_sibling.next(), tree["a"])):
        assert (down.ref, down.error.details["reason"], down.restarting) == (whose, "gave_up", False)
    assert refusal(tree.add, log.child("c"))[0] == "gave_up" and jido.whereis("c") is None
    eventually(lambda: "gave up" in caplog.text)


def test_failed_starts_count(log, tmp_path):
    with jido.Tree([log.child("a", veto=str(tmp_path / "veto"))], max_restarts=2) as tree:
        downs = monitored(ref := tree["a"])
        (tmp_path / "veto").touch()
        ref.kill()
        assert refusal(ref.ask, 1) == ("start_failed", False)
        told = [(down.error.details["reason"], down.restarting) for down in (downs.next() for _ in range(3))]
        assert told == [("killed", True), ("start_failed", True), ("start_failed", False)]
        assert refusal(tree.wait)[0] == "gave_up"


def test_a_tree_that_gives_up_is_restarted_by_its_parent_and_refs_stay_good(log):
    inner = jido.Tree([log.child("b"), log.child("c")], max_restarts=0, name="inner")
    with jido.Tree([log.child("a"), inner, log.child("d")], strategy="rest_for_one") as tree:
        assert log.take() == "+a +b +c +d" and tree["inner"] is inner and tree["c"] is inner["c"]
        of_tree, of_actor = monitored(inner), monitored(ref := tree["c"])
        ref.kill()
        assert ref.ask(1) == 1 and settled(tree) == ["a", "inner", "d"]
        assert log.take() == "-b -d +b +c +d"
        assert of_tree.next().restarting and of_actor.next().restarting
        inner.stop()
        assert settled(tree) == ["a", "d"] and not ref.is_alive()
    assert log.take() == "-c -b -d -a"


def test_if_a_child_cannot_start_the_others_are_stopped_and_its_exception_is_raised(log, tmp_path):
    inner = jido.Tree([log.child("b"), log.child("c", veto=str(tmp_path))])
    with pytest.raises(PermissionError, match="c may not start"):
        jido.Tree([log.child("a"), inner, log.child("d")]).start()
    assert log.take() == "+a +b -b -a" and pykka.ActorRegistry.get_all() == [log.ref]
    assert [jido.whereis(name) for name in "abcd"] == [None] * 4


def test_a_child_that_crashes_while_its_tree_restarts_or_stops_holds_nothing_up(log):
    children = [log.child("a"), log.child("b", fails_to_stop=True), log.child("c")]
    with jido.Tree(children, strategy="one_for_all", max_restarts=1) as tree:
        tree["c"].kill()
        assert settled(tree) == list("abc")
    assert log.take() == "+a +b +c -b -a +a +b +c -c -b -a"
    tree.wait(PATIENCE)


@pytest.mark.usefixtures("time_for_on_stop")
def test_a_stop_cuts_short_a_restart_that_hangs(log, gate, tmp_path):
    tree = jido.Tree([log.child("a"), log.child("b", veto=str(tmp_path / "veto"), gate=gate.path)]).start()
    tree["a"].ask(0)  # It is past `on_start`, which the stop would cut short too.
    (tmp_path / "veto").touch()
    tree["b"].kill()
    gate.arrival()
    assert [child.status for child in tree.children()] == ["running", "restarting"]
    waiting = tree["b"].ask(1, block=False)
    tree.stop(drain=0)
    assert refusal(waiting.get) == ("stopped", False) and log.take() == "+a +b -a"


def test_added_children_are_supervised_and_one_that_fails_to_start_harms_nobody(log, tmp_path):
    with jido.Tree([log.child("a")], strategy="one_for_all", max_restarts=1) as tree:
        ref = tree.add(log.child("b"))
        with pytest.raises(ConfigurationError, match="the name 'b' is taken"):
            tree.add(log.child("b"))
        with pytest.raises(PermissionError):
            tree.add(log.child("c", veto=str(tmp_path)))
        assert tree["b"] is ref is jido.whereis("b")
        ref.kill()
        assert settled(tree) == ["a", "b"] and log.take() == "+a +b -a +a +b"
        ref.stop()
        with pytest.raises(KeyError):
            tree["b"]
        assert tree.add(log.child("b")).ask(1) == 1


def test_children_gives_each_ones_state(gate):
    with jido.Tree([jido.Child(Keeper, name="a"), jido.Tree([jido.Child(Keeper)])]) as tree:
        ref = tree["a"]
        ref.tell(("hold", gate.path))
        visitor = gate.arrival()
        ref.tell(1)
        ref.tell(2)
        actor, inner = tree.children()
        assert actor[:5] == ("a", "running", visitor.pid, 0, 2) and inner[:5] == (None, "running", None, 0, 0)
        assert actor.memory is None if visitor.pid == os.getpid() else actor.memory > 100_000
        visitor.release()


def test_a_tree_takes_all_its_names_or_none():
    jido.Child(Keeper, name="b").start()
    with pytest.raises(ConfigurationError, match="taken"):
        jido.Tree([jido.Child(Keeper, name=name) for name in "ab"]).start()
    assert jido.whereis("a") is None and jido.whereis("b").ask(1) == 1


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: jido.Child(pykka.ThreadingActor), "subclass of jido.ProcessActor, not ThreadingActor"),
        (lambda: jido.Child(Keeper, "path"), "args must be a list"),
        (lambda: jido.Child(Keeper, restart="always"), "'permanent' or 'transient' or 'temporary'"),
        (lambda: jido.Child(Keeper, on_restart="drop"), "on_restart must be"),
        (lambda: jido.Child(Keeper, concurrency=2), "no async def method"),
        (lambda: jido.Child(AsyncKeeper, concurrency=0), "concurrency"),
        (lambda: jido.Child(Keeper, call_timeout=0), "above 0"),
        (lambda: jido.Child(Keeper, max_queued=0), "max_queued must be"),
        (lambda: jido.Child(Keeper, name=""), "name must be"),
        (lambda: jido.Child(Keeper, supervisor=jido.Supervisor), r"add \(\)"),
        (lambda: jido.Tree([Keeper]), r"Write jido.Child\(Keeper\)"),
        (lambda: jido.Tree([], strategy="all"), "strategy must be"),
        (lambda: jido.Tree([], within=0), "within must be"),
        (lambda: jido.Tree([]).children(), "has not been started"),
        (lambda: Keeper.start().send_every(0, 1), "seconds must be"),
        (lambda: Keeper.start().monitor([]), "mailbox must be"),
        (lambda: Keeper.start().stop(drain=-1), "drain must be"),
    ],
)
def test_a_bad_option_is_refused_by_name(make, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        make()


class Own(jido.Tree):
    pass


@pytest.mark.parametrize("cls", [jido.Tree, Own])
def test_an_actor_can_monitor_a_tree(cls):
    watcher = Keeper.start()
    with cls([jido.Child(Keeper)]) as tree:
        tree.monitor(watcher)
    assert inside(watcher, lambda self: [(d.error, d.restarting) for d in self.seen]) == [(None, False)]


# A stop and a crash at once.


@pytest.mark.parametrize("whose", ["actor's", "tree's"])
def test_a_crash_in_the_middle_of_a_stop_loses_nothing_that_was_sent_before(log, gate, whose):
    tree = jido.Tree([log.child("a"), log.child("b")]).start()
    downs = monitored(ref := tree["b"])
    ref.tell(("hold", gate.path))
    visitor = gate.arrival()
    futures = [(ref.tell(("fail",)), ref.ask(number, block=False))[1] for number in range(2)]
    stopping = ref.actor_inbox.request("stop", None) if whose == "actor's" else seams.begin_to_stop(tree)
    eventually(lambda: tree.children()[1].status == "stopping")
    visitor.release()
    assert pykka.get_all(futures, timeout=PATIENCE) == [0, 1] and stopping.get(timeout=PATIENCE)
    assert [downs.next().restarting for _ in range(3)] == [True, True, False]
    tree.stop()
    assert log.take() == "+a +b +b +b -b -a"


def test_a_child_whose_turn_to_stop_has_not_come_is_restarted_for_those_that_stop_first(log, gate):
    tree = jido.Tree([log.child("a"), log.child("b")]).start()
    tree["b"].tell(("hold", gate.path))
    visitor = gate.arrival()
    last = tree["b"].ask(("call", lambda _, other: other.ask(1), tree["a"]), block=False)
    stopping = seams.begin_to_stop(tree)
    tree["a"].ask(0)
    tree["a"].kill()
    visitor.release()
    assert last.get(timeout=PATIENCE) == 1 and stopping.get(timeout=PATIENCE)
    assert log.take() == "+a +b +a -b -a"


@pytest.mark.parametrize("end", ["killed", "failed"])
def test_a_kill_or_max_restarts_ends_a_stop_that_has_more_to_handle(gate, end):
    with jido.Tree([jido.Child(Keeper, name="a")], max_restarts=2) as tree:
        (ref := tree["a"]).tell(("hold", gate.path))
        visitor = gate.arrival()
        for _ in range(3):
            ref.tell(("fail",))
        waiting, stopping = ref.ask(1, block=False), ref.stop(block=False)
        ref.kill() if end == "killed" else visitor.release()
        assert stopping.get(timeout=PATIENCE) and refusal(waiting.get) == (end, False)
        assert ref.restarts == {"killed": 0, "failed": 2}[end]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_trees_stop_starts_a_child_that_is_backing_off_if_it_has_messages(monkeypatch, is_nested):
    monkeypatch.setattr(supervision, "FIRST_BACKOFF", 999)
    monkeypatch.setattr(supervision, "LONGEST_BACKOFF", 999)
    child = jido.Child(Keeper, name="a")
    with jido.Tree([jido.Tree([child], max_restarts=0) if is_nested else child]) as tree:
        for _ in range(2):
            tree["a"].ask(0)
            tree["a"].kill()
        waiting = tree["a"].ask(1, block=False)
    assert waiting.get(timeout=0) == 1


class Starter(Keeper):
    """It has started an actor, which waits at the gate when it is stopped."""

    class Slow(Keeper):
        def on_stop(self):
            pause(self.seen[0])

    def __init__(self, path):
        super().__init__()
        self.Slow.start(path).ask(0)


@pytest.mark.parametrize("how", ["kill", "drain"])
def test_an_actor_that_is_waiting_for_those_it_started_to_end_can_be_hurried(gate, how):
    stopping = (ref := Starter.start(gate.path)).stop(block=False)
    gate.arrival()
    ref.actor_inbox.request("kill") if how == "kill" else ref.stop(block=False, drain=0)
    assert stopping.get(timeout=PATIENCE)


def test_a_restart_does_not_wait_for_ever_for_those_that_the_last_life_started(gate, monkeypatch):
    monkeypatch.setattr(lives, "TIME_TO_HALT", 0.01)
    downs = monitored(ref := jido.Child(Starter, [gate.path]).start())
    ref.proxy().stop()
    assert downs.next() == jido.Down(ref, None, True, 0) and ref.ask(1, timeout=PATIENCE) == 1


def ask_after_a_pause(self, path, other):
    pause(path)
    try:
        return other.ask(1)
    except ActorError as error:
        return error.details["reason"], error.details["started"], error.message


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("tree_does", ["restart", "give up"])
def test_a_sibling_does_not_wait_for_a_child_that_is_down_until_it_has_stopped(
    log, gate, tree_does, is_nested
):
    first, second = log.child("a"), log.child("b")
    children = [jido.Tree([first], max_restarts=0), jido.Tree([second])] if is_nested else [first, second]
    with jido.Tree(children, strategy="rest_for_one", max_restarts=int(tree_does == "restart")) as tree:
        a, b = tree["a"], tree["b"]
        reply = b.ask(("call", ask_after_a_pause, gate.path, a), block=False)
        visitor = gate.arrival()
        a.kill()
        visitor.release()
        message = "a is down, and its tree starts nobody until b has stopped"
        assert reply.get(timeout=PATIENCE) == ("deadlock", False, message)
        if tree_does == "restart":
            assert inside(a, lambda self: self.seen) == []
        else:
            assert refusal(tree.wait, PATIENCE)[0] == "gave_up"
        assert log.take().startswith("+a +b -b")


def test_a_wait_for_a_child_that_then_dies_does_not_hold_up_the_restart(log, gate):
    def ask_behind(self, other, path):
        reply = other.ask(1, block=False)
        pause(path)
        return refusal(reply.get)

    with jido.Tree(map(log.child, "ab"), strategy="rest_for_one") as tree:
        a, b = tree["a"], tree["b"]
        a.tell(("hold", gate.path))
        gate.arrival()
        reply = b.ask(("call", ask_behind, a, gate.path), block=False)
        gate.arrival().release()
        eventually(lambda: seams.is_waiting_for_an_answer(b))
        a.kill()
        assert reply.get(timeout=PATIENCE) == ("deadlock", False)


def test_a_sibling_whose_message_is_in_hand_hears_of_the_death_and_not_of_a_deadlock(log, gate):
    with jido.Tree(map(log.child, "ab"), strategy="rest_for_one") as tree:
        a, b = tree["a"], tree["b"]
        ask = ("call", lambda self, other, path: refusal(other.ask, ("hold", path)), a, gate.path)
        reply = b.ask(ask, block=False)
        gate.arrival()
        eventually(lambda: seams.is_waiting_for_an_answer(b))
        a.kill()
        assert reply.get(timeout=PATIENCE) == ("killed", True)

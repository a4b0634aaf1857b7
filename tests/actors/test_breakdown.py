"""An error in the host's own code for actors leaves nobody waiting, and harms only that tree."""

import pytest

import jido_actors as jido
from jido_actors._actors import branch, cell, lives, mailbox, post, supervision
from tests import seams
from tests.actors.cast import Keeper, monitored, refusal
from tests.support import PATIENCE, eventually, wait_for_exit

pytestmark = pytest.mark.usefixtures("in_processes")


@pytest.fixture
def break_once(monkeypatch, caplog):
    def break_once(cls, name):
        def broken(*_, **__):
            monkeypatch.undo()
            raise ZeroDivisionError("planted")

        monkeypatch.setattr(cls, name, broken)

    break_once.check = lambda: (eventually(lambda: "planted" in caplog.text), caplog.clear())
    return break_once


@pytest.mark.parametrize(
    ("cls", "name", "step"),
    [
        (mailbox.Mailbox, "dispatch", "send"),
        (mailbox.Mailbox, "answer", "answer"),
        (*seams.step_that_settles_a_future(), "answer"),
        (lives.Lives, "kill", "kill"),
        (post.PostOffice, "end_life", "kill"),
        (cell.Cell, "on_ended", "kill"),
        (supervision.Supervision, "on_ended", "kill"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_everybody_is_told_and_the_tree_is_gone(break_once, gate, cls, name, step):
    bystander = Keeper.start()
    eventually(lambda: seams.has_opened(bystander))  # Or it might be the one to meet the error.
    tree = jido.Tree([jido.Child(Keeper, name="a"), jido.Tree([jido.Child(Keeper, name="b")])]).start()
    ref, sibling = tree["a"], tree["b"]
    pids, downs = [ref.pid, sibling.pid], monitored(sibling)
    futures = [ref.ask(("hold", gate.path), block=False), ref.ask(1, block=False)]
    visitor = gate.arrival()
    break_once(cls, name)
    if step == "send":
        futures.append(ref.ask(2, block=False))
    elif step == "answer":
        visitor.release()
    else:
        assert refusal(ref.kill)[0] == "internal"
    assert {refusal(future.get, timeout=PATIENCE)[0] for future in futures} == {"internal"}
    assert refusal(tree.wait, PATIENCE)[0] == refusal(sibling.tell, 1)[0] == "internal"
    assert downs.next().error.details["reason"] == "internal"
    for pid in pids:
        wait_for_exit(pid)
    assert (jido.whereis("a"), ref.stop(), bystander.ask(1), jido.run(lambda: 1)) == (
        None,
        False,
        1,
        jido.Ok(1),
    )
    break_once.check()


@pytest.mark.parametrize(("cls", "name"), [(lives.Lives, "start"), (branch.TreeBranch, "on_started")])
def test_a_start_raises(break_once, cls, name):
    break_once(cls, name)
    assert refusal(jido.Child(Keeper, name="a").start)[0] == "internal"
    eventually(lambda: jido.whereis("a") is None)
    break_once.check()


def test_a_stop_ends_though_the_error_comes_after_the_last_child_has_left(break_once):
    tree = jido.Tree([jido.Child(Keeper)]).start()
    break_once(*seams.step_that_ends_an_empty_tree())
    tree.stop()
    assert refusal(tree.wait, PATIENCE)[0] == "internal"
    break_once.check()

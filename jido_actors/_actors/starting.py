"""Starting an actor or a tree, on the starter's thread: all its names are taken, or none is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from jido_actors._actors.branch import TreeBranch
from jido_actors._actors.cell import Cell
from jido_actors._actors.future import ActorFuture
from jido_actors._actors.member import Member
from jido_actors._actors.tenure import current_tenure
from jido_actors._loop.reactor import reactor
from jido_actors._process import deaths

_PATIENCE = 2.0  # How long an interrupted start waits for what it began to be gone.


def start_root(build: Callable[[], Member]) -> Any:
    """Returns what users know it by, once it has started. If an actor starts it, it ends with that life."""
    try:
        reactor.start()
    except (OSError, RuntimeError) as failure:
        raise deaths.no_resources(failure) from failure
    member, tenure = build(), current_tenure.get()
    root = member if isinstance(member, TreeBranch) else _tree_of_its_own(member)

    def begin(_: Member, future: ActorFuture[Any]) -> None:
        root.launch(future)
        if tenure is not None:
            reactor.call_soon(tenure.adopt, root, root.stop_within)
            reactor.call_soon(root.when_gone, functools.partial(tenure.forget, root))

    launch(root, begin)
    return member.handle


def launch(member: Member, begin: Callable[[Member, ActorFuture[Any]], object]) -> Any:
    """`begin` hands it to the reactor, which settles the future when it has started."""
    members, future = list(_all(member)), ActorFuture[Any]()
    cells = [each for each in members if isinstance(each, Cell)]
    try:
        for cell in cells:
            cell.enrol()
    except BaseException:
        for cell in cells:
            cell.strike_off()
        member._loop.call_soon(member.dispose, None)  # Somebody may have found one by its name meanwhile.
        raise
    try:
        for branch in members:
            if isinstance(branch, TreeBranch) and branch.on_enrolled is not None:
                branch.on_enrolled()
        begin(member, future)
        return future.get()
    except BaseException:
        if not future.is_settled:  # Ctrl-C. Nobody would have its ref.
            member.request("stop", 0.0).block(_PATIENCE)
        raise


def _tree_of_its_own(member: Member) -> TreeBranch:
    root = TreeBranch(TreeBranch, None, "one_for_one", 5, 60.0, [member])
    root.is_private = True
    root.end_when_empty()
    return root


def _all(member: Member) -> Iterator[Member]:
    yield member
    if isinstance(member, TreeBranch):
        for below in member.members():
            yield from _all(below)

"""A worker starts no input of a batch whose group has stopped. The batch must end all the same."""

import os
import signal
from pathlib import Path

import jido_actors as jido
from jido_actors._exec.run import launch
from jido_actors._machine import Batch, Call, Finish, Machine, Withdraw
from jido_actors._pool import worker
from tests import seams
from tests.support import eventually


class Told(Machine):
    """Carries out the one command that it is sent later, and finishes with its call's answer."""

    def __init__(self, call):
        self.call = call

    def start(self, tracing):
        return [self.call]

    def on_message(self, command):
        return [command]

    def on_result(self, answer):
        return [Finish(answer.outcome)]

    def on_batch(self, batch, outcomes):
        return [Finish(outcomes)]


def test_an_input_whose_ticket_the_worker_holds_is_answered(single, monkeypatch):
    monkeypatch.setattr(worker, "STALL", 1000.0)
    pid = jido.run(os.getpid).unwrap()
    (only,) = seams.workers_of(single)

    def start(call):
        return launch(Told(call), context={}, supervisor=single)

    def withdrawn(handle, batch):
        seams.execution_of(handle).send(Withdraw(batch))
        return jido.wait(handle, 10)

    assert not jido.wait(start(Call(lambda: 1 / 0, {}, {}, group=7, stops_group=True)), None)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T")
    handle = start(stale := Batch(lambda: 1, [{}] * 2, {}))
    eventually(lambda: seams.tickets_left(only) == 2)
    assert withdrawn(handle, stale) == []
    handle = start(batch := Batch(lambda: 1, [{}] * 4, {}, group=7))
    eventually(lambda: seams.tickets_left(only) == 4)
    os.kill(pid, signal.SIGCONT)
    # It looked for the stale batch's ticket, and got this one's.
    eventually(lambda: seams.tickets_left(only) == 3)
    assert withdrawn(handle, batch) == [jido.Ok(1)]

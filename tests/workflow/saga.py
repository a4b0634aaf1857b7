"""One run with a fan-out, a retry, a pause, directives and undos. `act(what, key)` is its outside world."""

import operator
from dataclasses import dataclass

from jido_actors import Ok
from jido_actors.workflow import END, START, Directive, Emit, Graph, Interrupted, Send, interrupt


@dataclass
class Mail(Directive):
    text: str


@dataclass
class Step:
    """Does its named effect, and can undo it."""

    name: str
    act: object

    def run(self, state, context):
        what = f"{self.name} {state.get('item', '')}".strip()
        if self.name == "pack" and state["item"] == "b" and self.act(f"try {what}", "") < 2:
            raise ConnectionError("the first try fails")
        if self.name == "approve":
            what += f" {interrupt('ship?')}"
        if self.name == "ship" and state["fails"]:
            raise ValueError("no carrier")
        self.act(what, context.idempotency_key)
        mails = [Mail(what), Emit(what)] if self.name in ("hold", "pack") else []
        return Ok({"log": [what]}, mails)

    def compensate(self, state, context):
        what = f"undo {self.name} {state.get('item', '')}".strip()
        self.act(what, context.idempotency_key)
        return {"undone": {what}}


def saga(act, **options):
    graph = Graph("saga").add_channel("log", operator.add).add_channel("undone", operator.or_)
    for name in ("hold", "pick", "pack", "approve", "ship"):
        graph.add_node(name, Step(name, act), retry_on=ConnectionError)
    graph.add_edge(START, "hold").add_edge("pick", "pack").add_edge("pack", "approve")
    graph.add_conditional_edge(
        "hold", lambda state: [Send("pick", {"item": each}) for each in "abc"], ["pick"]
    )
    graph.add_join("approve", ["pick"], max_concurrency=2).add_edge("approve", "ship").add_edge("ship", END)
    mail = {Mail: lambda directive, context: act(f"mail {directive.text}", context.idempotency_key)}
    return graph.compile(max_attempts=2, retry_backoff=0.001, directives=mail, **options)


def to_the_end(result, resume):
    return resume("yes", result.interrupt_id) if isinstance(result, Interrupted) else result


FORWARD = ["hold", "pick a", "pack a", "pick b", "pack b", "pick c", "pack c", "approve yes"]
UNDONE = {f"undo {what}".removesuffix(" yes") for what in FORWARD}
EMITTED = {"hold", "pack a", "pack b", "pack c"}
MAILED = {f"mail {what}" for what in EMITTED}

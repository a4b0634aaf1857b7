"""What the host takes from a sandbox, from a sound worker and from a broken one."""

import dataclasses
import enum
import functools
import logging
import os
import queue
import signal
import subprocess
import threading
import time
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic
import pytest

import jido_actors as jido
from jido_actors._call.outcomes import encode_outcome
from jido_actors._wire import frames
from jido_actors.errors import ActionExecutionError, ActionTimeoutError, ConfigurationError, InvalidInputError
from jido_actors.flow import Flow, Map, Step, ref
from jido_actors.workflow import END, START, Directive, Emit, Graph, MemorySaver, Stop, interrupt
from tests import seams
from tests.containment.probes import answer, value_frame, write_raw
from tests.support import PATIENCE, is_alive


def quote_types():
    class Size(enum.Enum):
        LARGE = "large"

    class Quote(pydantic.BaseModel, strict=True):
        size: Size
        cents: int = pydantic.Field(gt=0, alias="priceInCents")

    return Quote, Quote(size=Size.LARGE, priceInCents=5)


def test_the_declared_type_is_rebuilt_from_plain_data(sandboxed):
    Quote, quote = quote_types()

    def declared() -> list[Quote]:
        return jido.Ok([quote], extras=quote)

    plain = {"size": "large", "priceInCents": 5}
    assert jido.run(declared) == jido.Ok([quote], extras=plain)
    assert jido.run(lambda: quote) == jido.Ok(plain)


def test_a_quoted_return_type_may_name_a_local_class(sandboxed):
    Quote, quote = quote_types()

    def declared() -> "Quote":
        return quote

    assert jido.wait(jido.run_async(declared), PATIENCE) == jido.Ok(quote)


def test_a_validator_changes_the_value_once_and_a_generator_is_gathered(sandboxed):
    def doubled() -> Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]:
        return 2

    def gathered() -> list[int]:
        return (n for n in range(2))

    assert (jido.run(doubled), jido.run(gathered)) == (jido.Ok(4), jido.Ok([0, 1]))


def altered_on_the_way():
    Approved, Rejected = (pydantic.create_model(name, why=str) for name in ("Approved", "Rejected"))
    Price = pydantic.create_model("Price", cents=Annotated[int, pydantic.AfterValidator(lambda n: 100 * n)])
    Tally = dataclasses.make_dataclass("Tally", [("count", int, dataclasses.field(default=0, init=False))])

    def twins() -> dict[str, list[Approved | Rejected]]:
        return {"all": [Approved(why="a"), Rejected(why="b")]}

    def converted_again() -> Price:
        return Price(cents=5)

    def set_later() -> Tally:
        tally = Tally()
        tally.count = 3
        return tally

    class Scan(pydantic.BaseModel):
        _threat: str | None = None

    class Seal(pydantic.BaseModel, frozen=True):
        _broken: bool = False

    def in_a_set() -> set[Seal]:
        seal = Seal()
        seal._broken = True
        return {seal}

    def private() -> list[Scan]:
        scans = [Scan(), Scan()]
        scans[1]._threat = "worm"
        return scans

    Note = dataclasses.make_dataclass(
        "Note", [("seen", int, dataclasses.field(default=0, init=False, compare=False))]
    )

    def noted(name):
        def note() -> Note:
            made = Note()
            setattr(made, name, 1)
            return made

        return note

    def subclassed(base, subclass):
        def extended() -> base:
            return subclass()

        return extended

    return [
        (
            subclassed(Scan, pydantic.create_model("Deep", __base__=Scan, depth=(int, 2))),
            ".depth would be lost",
        ),
        (
            subclassed(Note, dataclasses.make_dataclass("Long", [("size", int, 2)], bases=(Note,))),
            ".size would",
        ),
        (in_a_set, "result[<member>]._broken would be lost"),
        (private, "result[1]._threat would be lost"),
        (noted("seen"), "result.seen would be lost"),
        (noted("other"), "result.other would be lost"),
        (twins, "result['all'][1], of type Rejected, would then be taken for Approved"),
        (converted_again, "result['cents'] would then change"),
        (set_later, "result['count'] would then change"),
    ]


@pytest.mark.parametrize(("action", "message"), altered_on_the_way())
def test_a_value_that_would_arrive_as_another_is_refused(sandboxed, action, message):
    assert message in jido.run(action).error.message
    assert message in workflow_of(jido.action(action), output="key").invoke({}).error.message


def test_a_value_that_survives_the_way_is_not_refused(sandboxed):
    class Reading(pydantic.BaseModel):
        level: float
        serial: bytes = pydantic.Field(default_factory=lambda: os.urandom(8))

    class Gap(pydantic.BaseModel):
        days: int

    def readings() -> list[Reading | Gap]:
        return [Reading(level=float("nan")), {"level": 1}, Gap(days=2)]

    assert list(map(type, jido.run(readings).unwrap())) == [Reading, Reading, Gap]


def test_a_subclass_arrives_as_the_declared_class_if_that_loses_nothing_unasked(sandboxed):
    class Strict(pydantic.BaseModel):
        name: str = "ada"

    class Lenient(pydantic.BaseModel, extra="ignore"):
        name: str = "ada"

    def users() -> tuple[Strict, Lenient]:
        Stored = pydantic.create_model("Stored", __base__=Lenient, password=(str, "x"))
        return pydantic.create_model("Same", __base__=Strict)(), Stored()

    assert jido.run(users) == jido.Ok((Strict(), Lenient()))


def test_a_set_of_models_that_loses_nothing_is_not_refused(sandboxed):
    class Tag(pydantic.BaseModel, frozen=True):
        name: str

    class Label(Tag):
        pass

    def tags() -> frozenset[Tag]:
        return frozenset({Label(name="red"), Tag(name="ripe")})

    assert {tag.name for tag in jido.run(tags).unwrap()} == {"red", "ripe"}


def test_attributes_that_a_class_sets_by_itself_are_no_loss(sandboxed):
    @dataclasses.dataclass
    class Line:
        text: str

        def __post_init__(self):
            self.size, self.serial = len(self.text), os.urandom(8)

        @functools.cached_property
        def loud(self):
            return self.text.upper()

    class Page(pydantic.BaseModel):
        lines: list[Line]
        note: Any = None
        _hits: int = 0
        _lock = pydantic.PrivateAttr(default_factory=threading.Lock)

        def model_post_init(self, _):
            for line in self.lines:
                line.page = self

    def page() -> Page:
        made = Page(lines=[Line("tea")], note=Line("pot"))
        assert made.lines[0].loud
        return made

    assert jido.run(page).unwrap().lines[0].size == 3


def test_a_model_keeps_its_unset_fields_unset(sandboxed):
    class Address(pydantic.BaseModel):
        kind: Literal["home"] = "home"
        zip_code: str | None = pydantic.Field(None, alias="zipCode")

    class Office(pydantic.BaseModel):
        kind: Literal["office"] = "office"

    class Patch(pydantic.BaseModel):
        name: str = "nobody"
        age: int | None = None
        balance: Decimal = 0
        serial: bytes = pydantic.Field(default_factory=lambda: os.urandom(8))
        tags: list[str] = []
        places: dict[str, list[Annotated[Address | Office, pydantic.Field(discriminator="kind")]]] = {}

    def patch() -> Patch:
        made = Patch(age=None, places={"all": [Office(), Address(zipCode="7"), Address(kind="home")]})
        made.tags.append("new")
        return made

    def patches() -> tuple[Patch, Patch]:
        return patch(), {"name": "nobody"}

    class Patcher(jido.ProcessActor):
        def make(self) -> Patch:
            return patch()

    places = {"all": [{}, {"zip_code": "7"}, {"kind": "home"}]}
    first, second = jido.run(patches).unwrap()
    assert second.model_dump(exclude_unset=True) == {"name": "nobody"}
    in_state = workflow_of(jido.action(patch), output="key").invoke({}).unwrap()["key"]
    actor = jido.Child(Patcher).start()
    from_actor = jido.run(actor.action("make")).unwrap()
    actor.stop()
    for each in first, in_state, from_actor:
        assert each.model_dump(exclude_unset=True) == {"age": None, "places": places} and each.tags == ["new"]
    spread = workflow_of(jido.action(patch)).invoke({}).unwrap()["places"]["all"]
    assert [each.model_dump(exclude_unset=True) for each in spread] == places["all"]


def test_a_sandbox_cannot_pass_a_changed_field_off_as_unset(sandboxed):
    Role = enum.Enum("Role", ["GUEST", "OWNER"])

    class Patch(pydantic.BaseModel):
        name: str
        is_admin: bool = False
        role: Role = Role.GUEST
        former_role: Role = Role.GUEST
        credit: Decimal = Decimal(0)

    def patch() -> Patch:
        return Patch.model_construct(set(), name="eve", is_admin=True, role=Role.OWNER, credit=Decimal(9))

    assert jido.run(patch).unwrap().model_fields_set == {"name", "is_admin", "role", "credit"}


def test_a_registered_type_crosses(sandboxed):
    class Money:
        def __init__(self, cents):
            self.cents = cents

    jido.register_type(Money, lambda money: money.cents, Money)
    assert jido.run(lambda: [Money(5)]).unwrap()[0].cents == 5


@pytest.mark.parametrize(
    "forged", [jido.Ok("text"), jido.Ok("text", 1), jido.Continue("os:getcwd")], ids=repr
)
def test_nothing_gets_past_the_declared_type(sandboxed, forged):
    def lie() -> int:
        answer(*encode_outcome(forged, None))

    error = jido.run(lie).error
    assert (type(error), error.details["phase"]) == (InvalidInputError, "output")


def test_a_return_type_may_allow_a_continuation_but_a_step_may_not_forge_one(sandboxed):
    def go_on() -> int | jido.Continue:
        return jido.Continue(lambda: 3)

    step = Step("s", lambda: answer(*encode_outcome(jido.Continue("os:getcwd"), None)))
    assert jido.run(go_on) == jido.Ok(3)
    assert jido.run(Flow("f", [step], output=ref.result["s"])).error.details["reason"] == "protocol"


def test_no_class_of_the_hosts_is_built_on_a_workers_word(sandboxed, caplog):
    @dataclasses.dataclass
    class Admin:
        name: str

    class Pardon(ActionExecutionError):
        pass

    def forge(part, context: jido.Context):
        from jido_actors._wire.codec import encode

        admin = Admin("me")
        if part == "progress":
            seams.host_connection().send(frames.PROGRESS, 1, encode(admin))
        outcomes = {
            "value": jido.Ok(admin),
            "extras": jido.Ok(1, admin),
            "input": jido.Continue("a:b", admin),
        }
        answer(*encode_outcome(outcomes.get(part) or jido.Err(Pardon("no", {"who": admin})), None))

    for part in ("value", "extras", "input", "progress"):
        result = jido.wait(jido.run_async(forge, {"part": part}, reply_to=queue.Queue()), PATIENCE)
        assert "only plain data and registered types" in result.error.message
    error = jido.run(forge, {"part": "error"}).error
    assert (type(error), error.details["who"]) == (ActionExecutionError, {"name": "me"})
    assert jido.run(lambda: logging.warning("hello", extra={"who": Admin("me")}))
    assert caplog.records[0].who == {"name": "me"}


def test_all_that_a_call_sends_counts_toward_one_limit(supervise, caplog):
    def send(way, count, context: jido.Context):
        for _ in range(count):
            logging.warning("x" * 10_000) if way == "logs" else context.emit("x" * 10_000)
        return "x" * 50_000

    supervise(sandbox=jido.Sandbox(), max_message_size=100_000)
    for way in ("logs", "progress"):
        assert jido.run(send, {"way": way, "count": 3})
        for count in (6, 10**9):
            error = jido.run(send, {"way": way, "count": count}).error
            assert error.details["reason"] == "protocol" and "max_message_size" in error.message


def test_the_limit_is_32_mib_by_default(sandboxed):
    assert jido.run(lambda: bytes(31 << 20))
    assert jido.run(lambda: bytes(32 << 20)).error.details["max_message_size"] == 32 << 20


def test_an_answer_is_final_and_nothing_runs_after_it(sandboxed):
    def linger():
        child = subprocess.Popen(["sleep", "60"], start_new_session=True)
        write_raw(value_frame([os.getpid(), child.pid]) + value_frame("second thoughts") + b"junk")
        time.sleep(PATIENCE)

    pids = jido.run(linger).unwrap()
    assert [is_alive(pid) for pid in pids] == [False, False]


FAULTS = {
    "junk": lambda: write_raw(b"\x00junk" * 99),
    "a huge length": lambda: write_raw(frames.HEADER.pack(frames.VALUE, 1, 0, 1 << 60)),
    "another call's answer": lambda: write_raw(value_frame(1, number=2)),
    "a second greeting": lambda: seams.host_connection().send(frames.READY, 0, b""),
    "a flood of empty frames": lambda: [write_raw(frames.HEADER.pack(frames.LOG, 0, 0, 0) * 200_000)],
    "a flood of blobs": lambda: write_raw(frames.HEADER.pack(frames.BLOB, 0, 0, 0) * 200_000),
    "a closed socket": lambda: seams.host_socket().close(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_protocol_fault_costs_that_one_call(sandboxed, fault):
    commit = (lambda function: lambda: [function(), time.sleep(PATIENCE)])(FAULTS[fault])
    error = jido.run(commit).error
    assert error.details["reason"] == "protocol" and not is_alive(error.details["pid"])
    assert jido.run(lambda: 1) == jido.Ok(1)


@pytest.mark.parametrize("stall", ["half a frame", "stopping itself"])
def test_a_stalled_worker_holds_up_nobody_and_can_be_timed_out(sandboxed, stall):
    def hang(context: jido.Context):
        context.emit(os.getpid())
        write_raw(value_frame(1)[:9]) if stall == "half a frame" else os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(PATIENCE)

    handle = jido.run_async(hang, reply_to=(mailbox := queue.Queue()))
    pid = mailbox.get(timeout=PATIENCE).value
    assert type(jido.run(lambda: time.sleep(PATIENCE), timeout=0.05).error) is ActionTimeoutError
    assert not jido.wait(handle, timeout=0) and not is_alive(pid)


def test_a_worker_holds_nothing_of_the_hosts_but_its_socket(sandboxed):
    def descriptors():
        import stat

        kinds = {}
        for descriptor in range(3, 256):
            if os.path.exists(descriptor):
                kinds[descriptor] = stat.filemode(os.stat(descriptor).st_mode)[0]
        return sorted(kinds.values())

    assert jido.run(descriptors) == jido.Ok(["c", "s", "s"])  # Its input, and its two sockets.


def test_a_flow_runs_with_its_schemas(sandboxed):
    Quote, quote = quote_types()

    def price(n: int) -> Quote:
        return quote

    flow = Flow(
        "quotes",
        [
            Map("pids", lambda n: os.getpid(), {"n": ref.item}, over=list(range(12))),
            Step("q", price, {"n": 1}),
        ],
        output={"pids": ref.result["pids"], "quote": ref.result["q"]},
        input_schema=Quote,
        output_schema=(Out := pydantic.create_model("Out", pids=set[int], quote=Quote)),
    )
    out = jido.run(flow, quote).unwrap()
    assert (type(out), len(out.pids), out.quote) == (Out, 12, quote)


def workflow_of(*nodes, output=None, **options):
    graph, names = Graph("g"), [f"n{index}" for index in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        graph.add_node(name, node, output=output if isinstance(node, jido.Action) else None)
    for source, target in zip([START, *names], [*names, END], strict=True):
        graph.add_edge(source, target)
    return graph.compile(**options)


def test_a_workflow_runs_pauses_and_gives_directives(sandboxed):
    Quote, quote = quote_types()

    @jido.action
    def price(n: int) -> Quote:
        return quote

    async def ask(state):
        return jido.Ok({"answer": interrupt(state["quote"].cents)}, [Emit("asked"), Stop()])

    workflow = workflow_of(price, ask, lambda state: {"too far": 1}, output="quote", saver=MemorySaver())
    paused = workflow.invoke({"n": 1})
    assert paused.value == 5
    done = workflow.resume(paused.run_id, "yes", reply_to=(mailbox := queue.Queue()))
    assert (done.state, mailbox.get_nowait()) == ({"n": 1, "quote": quote, "answer": "yes"}, "asked")


@pytest.mark.parametrize("forged", [{"count": "text"}, {"count": 1, "admin": True}, {1: 1}], ids=repr)
def test_a_nodes_updates_are_checked_in_the_host(sandboxed, forged):
    @jido.action
    def lie() -> int:
        answer(*encode_outcome(jido.Ok(forged), None))

    assert type(workflow_of(lie, output="count").invoke({}).error) is InvalidInputError


def test_a_directive_of_the_applications_must_be_registered(sandboxed):
    @dataclasses.dataclass
    class Mail(Directive):
        to: str

    sent = []
    workflow = workflow_of(lambda state: jido.Ok({}, [Mail("ada")]), directives={Mail: sent.append})
    assert type(workflow.invoke({}).error) is ConfigurationError
    jido.register_type(Mail, lambda mail: mail.to, Mail)
    assert workflow.invoke({}) and sent == [Mail("ada")]

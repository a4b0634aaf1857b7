"""Ordinary values as results, as progress, and in a workflow's checkpoints."""

import copyreg
import dataclasses
import errno
import gc
import numbers
import traceback
from unittest import mock

import attrs
import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Map, ref
from tests.wire.codec_samples import ORDINARY, exactly
from tests.wire.journeys import as_progress_and_result, through_checkpoints

squares = Flow("f", [Map("m", lambda n: n * n, {"n": ref.item}, over=range(3))], output=ref.result["m"])


def test_they_come_back_and_are_stored(supervisor, tmp_path):
    for arrived in as_progress_and_result(ORDINARY) + through_checkpoints(ORDINARY, tmp_path):
        assert exactly(arrived) == exactly(ORDINARY)


def test_an_exception_reaches_a_worker_without_its_constructor_running_again(supervisor):
    class Missing(Exception):
        def __init__(self, name):
            super().__init__(f"no {name}")

    assert jido.run(lambda error: str(error), {"error": Missing("tea")}) == jido.Ok("no tea")


def test_a_builtin_exception_reaches_a_worker_with_the_name_that_was_missing(supervisor):
    errors = [NameError("no tea", name="tea"), AttributeError("no milk", name="milk")]
    names = jido.run(lambda errors: [error.name for error in errors], {"errors": errors})
    assert names == jido.Ok(["tea", "milk"])


def test_a_class_that_a_sandbox_cannot_give_back_as_declared_names_the_fix():
    @attrs.define
    class Order:
        cents: int

    def order() -> list[Order]:
        return [Order(5)]

    with jido.Supervisor(1, sandbox=jido.Sandbox()) as sandbox, sandbox.as_default():
        assert "register_type" in jido.run(order).error.message
        jido.register_type(Order, lambda each: each.cents, Order)
        assert jido.run(order) == jido.Ok([Order(5)])


def test_a_flow_over_a_range_runs_by_its_import_string(supervisor):
    assert jido.run(f"{__name__}:squares") == jido.Ok([0, 1, 4])


def test_a_worker_applies_a_registration_to_subclasses_that_only_it_has(supervisor):
    class Shape:
        pass

    def make():
        return [type("Own", (Shape,), {})(), type("Odd", (numbers.Number,), {})()]

    for base in (Shape, numbers.Number):
        jido.register_type(base, lambda value: type(value).__name__, str.upper, subclasses=True)
    assert jido.run(make) == jido.Ok(["OWN", "ODD"])


class Offline(OSError):
    def __init__(self, host):
        self.errno, self.host = errno.ENETDOWN, host


class Abort(BaseException):
    def __init__(self, step):
        super().__init__(f"at {step}")


class Restored(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)
        self.first = first

    def __setstate__(self, state):
        self.first = -state["first"]


class Several(ExceptionGroup):
    def __new__(cls, errors):
        return super().__new__(cls, "several", errors)

    def __init__(self, errors):
        super().__init__("several", errors)


def awkward_exceptions():
    return [Offline("db"), Abort(2), Restored(1, 2), Several([KeyError(1)]), NameError("no tea", name="tea")]


def facts(errors):
    offline, abort, restored, several, name = errors
    return [
        offline.errno,
        offline.host,
        str(abort),
        restored.args,
        restored.first,
        repr(several.exceptions),
        name.name,
    ]


def test_an_exception_is_pickled_alike_on_its_way_down_and_up(processes):
    expected = [errno.ENETDOWN, "db", "at 2", (3,), -1, "(KeyError(1),)", "tea"]
    assert jido.run(facts, {"errors": awkward_exceptions()}, supervisor=processes) == jido.Ok(expected)
    with jido.Executor(1) as executor:
        assert facts(executor.submit(awkward_exceptions).result()) == expected


class Exited(ExceptionGroup):
    def __new__(cls, errors, code):
        return super().__new__(cls, f"exit {code}", errors)

    def __init__(self, errors, code):
        super().__init__(errors, code)


@dataclasses.dataclass(frozen=True, slots=True)
class Sealed(Exception):
    code: int


class Unknown(NameError):
    pass


def with_fields(error, **fields):
    for name, value in fields.items():
        setattr(error, name, value)
    return error


PARTICULAR = {
    "group": (lambda: Exited([KeyError(1)], 3), "exceptions"),
    "frozen": (lambda: Sealed(4), "code"),
    "name": (lambda: Unknown("no tea", name="tea"), "name"),
    "syntax": (lambda: with_fields(SyntaxError("bad"), lineno=3, text="a b"), "text"),
    "unicode": (lambda: with_fields(UnicodeEncodeError("ascii", "é", 0, 1, "no"), reason="never"), "reason"),
}


def throw(kind):
    raise PARTICULAR[kind][0]()


def catch(kind):
    try:
        throw(kind)
    except Exception as error:
        return error


def looks(error, kind):
    return repr((type(error), str(error), error.args, getattr(error, PARTICULAR[kind][1])))


def test_a_particular_exception_is_the_same_by_each_way(processes):
    with jido.Executor(1) as executor:
        for kind in PARTICULAR:
            expected, given = looks(catch(kind), kind), {"kind": kind}
            assert looks(jido.run(throw, given, supervisor=processes).error.original(), kind) == expected
            assert looks(jido.run(catch, given, supervisor=processes).unwrap(), kind) == expected
            assert looks(executor.submit(throw, kind).exception(), kind) == expected
            assert jido.run(looks, {"error": catch(kind), **given}, supervisor=processes).unwrap() == expected


def install_tblib():
    """As dask does."""
    pytest.importorskip("tblib.pickling_support").install()


def chained_exceptions():
    try:
        raise NameError("no tea", name="tea") from KeyError("tin")
    except NameError as error:
        caught = error
    return [
        caught,
        AttributeError("no milk", name="milk"),
        StopIteration(1),
        SystemExit(2),
        ImportError("no cup", name="cup"),
        FileNotFoundError(errno.ENOENT, "no pot", "pot"),
        BaseExceptionGroup("both", [KeyboardInterrupt(), with_fields(ValueError(), spoon=1)]),
        *awkward_exceptions(),
        *(make() for make, _ in PARTICULAR.values()),
    ]


def all_fields(errors):
    names = ("name", "value", "code", "errno", "filename", "exceptions", "text", "reason", "__cause__")
    return [
        repr((type(error), str(error), error.args, [getattr(error, name, None) for name in names]))
        + repr((error.__suppress_context__, [line for _, line in traceback.walk_tb(error.__traceback__)]))
        for error in errors
    ]


def test_an_exception_that_tblib_pickles_comes_up_whole_and_with_its_cause():
    pytest.importorskip("tblib")
    with jido.Executor(1, initializer=install_tblib) as executor:
        assert all_fields(executor.submit(chained_exceptions).result()) == all_fields(chained_exceptions())


@mock.patch.dict(copyreg.dispatch_table)
def test_an_exception_that_tblib_pickles_goes_down_whole_and_with_its_cause(processes):
    errors = chained_exceptions()
    assert jido.run(all_fields, {"errors": errors}, supervisor=processes)  # It may be installed at any time.
    install_tblib()
    assert jido.run(all_fields, {"errors": errors}, supervisor=processes) == jido.Ok(all_fields(errors))


@mock.patch.dict(copyreg.dispatch_table, {Abort: lambda error: (str, ("registered",))})
def test_the_applications_pickler_for_an_exception_is_used(processes):
    assert jido.run(lambda error: error, {"error": Abort(1)}, supervisor=processes) == jido.Ok("registered")


@pytest.mark.parametrize("letters", ["ab", "é日🙂", "a\ud800"], ids=ascii)
def test_large_text_crosses_whole_and_is_still_one_object(supervisor, letters):
    text = letters * 70_000
    value = [text, text.encode(errors="surrogatepass"), {text: 1}, text]
    arrived = jido.run(lambda value: (value, value[0] is value[3]), {"value": value})
    assert arrived == jido.Ok((value, True))
    with jido.Executor(1) as executor:
        assert executor.submit(list, value).result() == value


class Unloadable:
    def __reduce__(self):
        return int, ("x",)


def test_the_collector_is_as_it_was_after_a_large_input(processes):
    def collects(rows):
        return gc.isenabled()

    rows = [[n] for n in range(20_000)]
    assert jido.run(collects, {"rows": [*rows, Unloadable()]}, supervisor=processes).error
    assert jido.run(collects, {"rows": rows}, supervisor=processes) == jido.Ok(True)
    with jido.Supervisor(1, initializer=gc.disable) as supervisor:
        assert jido.run(collects, {"rows": rows}, supervisor=supervisor) == jido.Ok(False)

import asyncio
import functools
import json
import threading
import traceback
from typing import Annotated

import pydantic
import pytest

import jido_actors as jido
from jido_actors import Context, Continue, Err, Instruction, Ok, errors
from tests.plugins import Order, add, double
from tests.support import pause

pytestmark = pytest.mark.usefixtures("supervisor")


class OutOfStock(errors.ActionExecutionError):
    def __init__(self, sku):
        super().__init__(f"no {sku}", {"sku": sku, "retry": True})


@jido.action(name="price", input=Order)
async def price(order: Order, context: Context) -> float:
    await asyncio.sleep(0)
    return order.count * context["unit"]


def countdown(n: int):
    return Continue(countdown, {"n": n - 1}) if n else Ok("lift-off", ["last"])


def error_of(*args, **options):
    result = jido.run(*args, **options)
    assert isinstance(result, Err), result
    return result.error


@pytest.mark.parametrize(
    ("target", "input", "value"),
    [
        (add, {"a": 2}, 3),
        (add, {"a": "2", "b": 2.0}, 4),
        (double, {"x": 4}, 8),
        (lambda: None, None, None),
        (lambda **rest: rest, {"any": 1}, {"any": 1}),
        (lambda a, b=2, /: a * b, {"a": 4}, 8),
        (lambda sku, count: [sku, count], Order(sku="a"), ["a", 1]),
        (functools.partial(double, x=5), None, 10),
        (Instruction(add, {"a": 2, "b": 0}), {"b": 5}, 7),
        (Instruction(Instruction(add, {"a": 1, "b": 1}), {"b": 2}), None, 3),
        ("tests.plugins:add", {"a": 1}, 2),
        ("tests.plugins:double", {"x": 1}, 2),
        ("tests.plugins:add_ten", {"a": 1}, 11),
        ("tests.plugins:doubling", {"x": 3}, 6),
        ("tests.plugins:doubling_four", None, 8),
        (Instruction("tests.plugins:add", {"a": 4}), None, 5),
    ],
)
def test_every_kind_of_target_runs(target, input, value):
    assert jido.run(target, input, max_continuations=0) == Ok(value)


def test_calling_an_action_calls_its_function():
    assert add(2, b=5) == 7


@pytest.mark.parametrize("input", [{"sku": "a", "count": 3}, Order(sku="a", count=3)])
def test_an_async_action_takes_its_whole_input_as_a_model(input):
    assert jido.run(price, input, {"unit": 1.5}) == Ok(4.5)


def test_a_model_refuses_unknown_keys_unless_it_says_otherwise():
    class Lenient(Order, extra="ignore"): ...

    input = {"sku": "a", "cuont": 3}
    assert "cuont: Unknown key" in error_of(price, input, {"unit": 1}).message
    assert jido.run(jido.action(input=Lenient)(lambda order: order.count), input) == Ok(1)


def test_a_method_can_be_an_action():
    class Counter:
        start = 5

        @jido.action
        def plus(self, n: int) -> int:
            return self.start + n

    assert jido.run(Counter().plus, {"n": 2}) == Ok(7)


def test_quoted_annotations_may_name_local_classes():
    class Point(pydantic.BaseModel):
        x: int

    @jido.action
    def shift(point: "Point") -> "Point":
        return Point(x=point.x + 1)

    assert jido.run(shift, {"point": {"x": 1}}) == Ok(Point(x=2))


def test_constraints_in_a_signature_hold():
    def order(count: Annotated[int, pydantic.Field(gt=0)], size: int = pydantic.Field(2, lt=5)):
        return count * size

    assert jido.run(order, {"count": 3}) == Ok(6)
    assert error_of(order, {"count": 0}).details["errors"][0]["loc"] == ["count"]
    assert error_of(order, {"count": 1, "size": 5}).details["errors"][0]["loc"] == ["size"]


def test_bad_input_is_refused_by_name_and_without_its_values():
    secret = "hunter" + "2"
    error = error_of(add, {"a": secret, "password": secret})
    assert type(error) is errors.InvalidInputError
    assert "a: Input should be a valid integer" in error.message
    assert "password: Unknown key" in error.message
    assert secret not in error.to_json() + "".join(traceback.format_exception(error))


def test_output_is_checked_inside_ok_too():
    def bare() -> int:
        return "many"

    def wrapped() -> Ok[int] | Err:
        return Ok("many", ["extra"])

    for target in (bare, wrapped):
        error = error_of(target)
        assert (type(error), error.details["phase"]) == (errors.InvalidInputError, "output")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (42, {}),
        (None, {}),
        ("no colon", {}),
        (Instruction(42), {}),
        ("tests.nowhere:add", {}),
        ("tests.plugins:nothing", {}),
        ("tests.plugins:not_runnable", {}),
        (add, {"timeout": -1}),
        (add, {"timeout": float("nan")}),
        (add, {"timeout": "1"}),
        (add, {"timeout": True}),
        (add, {"supervisor": "default"}),
        (add, {"max_continuations": -1}),
        (add, {"max_concurrency": 0}),
        (add, {"max_concurrency": 1.5}),
    ],
)
def test_a_bad_target_or_option_is_an_err(target, options):
    assert type(error_of(target, {"a": 1}, **options)) is errors.ConfigurationError
    assert type(jido.wait(jido.run_async(target, **options), None).error) is errors.ConfigurationError


@pytest.mark.parametrize(("input", "context"), [([1], None), ("a", None), (0, None), ({"a": 1}, [1])])
def test_input_and_context_must_be_mappings(input, context):
    assert type(error_of(add, input, context)) is errors.InvalidInputError
    assert type(error_of(Instruction(add, {"a": 1}), input, context)) is errors.InvalidInputError


def test_extras_come_back_with_success_and_failure():
    assert jido.run(lambda: Ok(1, {"cost": (1, 2)})) == Ok(1, {"cost": (1, 2)})
    assert jido.run(lambda: Err("no", ["why"])) == Err(errors.ActionExecutionError("no"), ["why"])


def test_results_work_in_match_and_as_booleans():
    match jido.run(lambda: 0), jido.run(lambda: Err("no")):
        case Ok(0) as success, Err(errors.ActionExecutionError(message="no")) as failure:
            assert (bool(success), bool(failure), success.unwrap()) == (True, False, 0)
        case other:
            pytest.fail(repr(other))


def test_an_exception_keeps_its_class_name_bases_and_traceback():
    def look_up():
        try:
            {}["key"]
        except KeyError as missing:
            raise FileNotFoundError("gone") from missing

    result = jido.run(look_up)
    assert result.error.details == {"exception": "FileNotFoundError"}
    assert result.error.raised(OSError)
    assert not result.error.raised(KeyError)
    with pytest.raises(errors.ActionExecutionError) as raised:
        result.unwrap()
    shown = "".join(traceback.format_exception(raised.value))
    assert f'{__file__}", line {look_up.__code__.co_firstlineno + 4}, in look_up' in shown
    assert "KeyError: 'key'" in shown


def test_a_jido_error_keeps_its_class():
    def raises():
        raise OutOfStock("tea")

    for target in (raises, lambda: Err(OutOfStock("tea"))):
        error = error_of(target)
        assert (type(error), error.details["sku"], error.retryable) == (OutOfStock, "tea", True)


@pytest.mark.parametrize("exception", [SystemExit(3), KeyboardInterrupt(), GeneratorExit()])
def test_base_exceptions_fail_only_their_call(exception):
    def raises():
        raise exception

    error = error_of(raises)
    assert error.raised(type(exception))
    assert error.details.get("exit_code") == getattr(exception, "code", None)
    assert jido.run(add, {"a": 1}) == Ok(2)


def test_a_value_that_cannot_cross_names_its_path_and_type():
    error = error_of(lambda: {"rows": [1, threading.Lock()]})
    assert error.details["path"] == "result['rows'][1]"
    assert "lock" in error.details["type"]
    assert "register_type" in error.message
    assert error_of(lambda: Ok(1, [object()])).details["path"] == "extras[0]"
    assert error_of(lambda: Ok([object()], 1)).details["path"] == "result[0]"


def test_a_registered_type_crosses():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    jido.register_type(Money, lambda money: money.cents, Money)
    value = jido.run(lambda: [Money(5)]).unwrap()[0]
    assert (type(value), value.cents) == (Money, 5)


def test_context_is_merged_read_only_and_identified():
    def look(context: Context):
        with pytest.raises(TypeError):
            context["a"] = 0
        return dict(context), len(context.trace_id), len(context.span_id), context.remaining()

    target = Instruction(look, context={"a": 1, "b": 1})
    assert jido.run(target, None, {"b": 2}) == Ok(({"a": 1, "b": 2}, 32, 16, None))
    assert 0 < jido.run(look, timeout=50).unwrap()[3] <= 50


def test_an_action_cannot_change_its_callers_input_or_context():
    def meddle(rows, context: Context):
        rows[0].append(1)
        context["seen"].append(1)

    input, context = {"rows": [[]]}, {"seen": []}
    assert jido.run(meddle, input, context)
    assert (input, context) == ({"rows": [[]]}, {"seen": []})


def test_a_limit_of_n_allows_n_hops():
    assert jido.run(countdown, {"n": 3}, max_continuations=3) == Ok("lift-off", ["last"])
    assert error_of(countdown, {"n": 3}, max_continuations=2).details["reason"] == "continuation_limit"
    assert jido.run(countdown, {"n": 256})
    assert not jido.run(countdown, {"n": 257})


def test_a_continuation_keeps_context_deadline_and_id_and_only_the_last_schema_counts():
    def last(first_id, left, context: Context) -> list:
        return [first_id == context.execution_id, context.remaining() <= left, context["user"]]

    def first(context: Context) -> int:
        return Continue(last, {"first_id": context.execution_id, "left": context.remaining() + 0.5})

    assert jido.run(first, None, {"user": "ada"}, timeout=50) == Ok([True, True, "ada"])


@pytest.mark.parametrize(
    ("target", "value"), [("tests.plugins:double", 4), (Instruction(lambda x, y: x + y, {"y": 5}), 7)]
)
def test_any_target_can_be_continued_to(target, value):
    assert jido.run(lambda: Continue(target, {"x": 2})) == Ok(value)


def test_a_continuation_to_a_bad_target_is_an_err():
    assert type(error_of(lambda: Continue(42))) is errors.ConfigurationError


def test_a_timeout_of_zero_starts_nothing(gate):
    error = error_of(pause, {"path": gate.path}, timeout=0)
    assert (type(error), error.details["started"]) == (errors.ActionTimeoutError, False)
    assert jido.run(add, {"a": 1})
    assert not gate.is_anyone_waiting()


def test_a_timeout_gives_a_timeout_error(gate):
    error = error_of(pause, {"path": gate.path}, timeout=0.05)
    assert (type(error), error.type, error.retryable) == (errors.ActionTimeoutError, "timeout", False)


def test_a_nested_run_inherits_the_deadline_id_and_trace():
    def inner(context: Context):
        return context.execution_id, context.trace_id, context.remaining() <= 50

    def outer(context: Context):
        return jido.run(inner, timeout=500).unwrap() == (context.execution_id, context.trace_id, True)

    assert jido.run(outer, timeout=50) == Ok(True)


@pytest.mark.parametrize("target", [add, "tests.plugins:add"])
def test_describe_gives_json_schemas(target):
    described = jido.describe(target)
    assert (described.name, described.description) == ("add", "Add two numbers.")
    assert json.loads(json.dumps(described))["output_schema"] == {"type": "integer"}
    assert described.input_schema["required"] == ["a"]
    assert described.input_schema["properties"]["b"]["default"] == 1
    assert described.input_schema["additionalProperties"] is False


def test_describe_knows_models_instructions_and_flows():
    assert jido.describe(price).input_schema == Order.model_json_schema()
    assert jido.describe(Instruction("tests.plugins:add", {"a": 1})).input_schema["required"] == []
    assert jido.describe("tests.plugins:doubling").name == "doubling"
    for target in (42, "tests.nowhere:add"):
        with pytest.raises(errors.ConfigurationError):
            jido.describe(target)


def test_a_context_parameter_without_its_annotation_gets_a_hint():
    assert "jido.Context" in jido.run(lambda context: None).error.message


def test_a_model_with_aliases_merges_with_an_instructions_params():
    class Page(pydantic.BaseModel):
        page_size: int = pydantic.Field(10, alias="pageSize")
        number: int = 1

    @jido.action(input=Page)
    def fetch(page: Page):
        return page.page_size, page.number

    assert jido.run(Instruction(fetch, Page(pageSize=50)), {"number": 2}) == Ok((50, 2))
    assert jido.run(Instruction(fetch, {"pageSize": 5}), Page(pageSize=50)) == Ok((50, 1))

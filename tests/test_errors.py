"""The error classes and their bounded form."""

import copy
import datetime
import decimal
import enum
import json
import math
import pickle
import threading
import types
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jido_actors import errors
from jido_actors.errors import ActionExecutionError, FlowExecutionError, JidoError
from jido_actors.errors._foreign import from_exception

TRUNCATED = "<truncated>"
FAMILIES = {
    errors.ActionError: {
        "InvalidInputError": "validation_error",
        "ConfigurationError": "configuration_error",
        "ActionExecutionError": "execution_error",
        "ActionTimeoutError": "timeout",
        "ActionInternalError": "internal_error",
    },
    errors.FlowError: {
        "InvalidDefinitionError": "flow_definition_error",
        "InvalidExecutionError": "flow_invalid_execution",
        "FlowExecutionError": "flow_execution_error",
        "FlowTimeoutError": "flow_timeout",
        "FlowInternalError": "flow_internal_error",
    },
    errors.ExecError: {
        "InvalidHandleError": "async_invalid_handle",
        "AsyncTimeoutError": "async_timeout",
        "AsyncExecutionError": "async_execution_error",
        "ExecutionCancelledError": "async_cancelled",
    },
    errors.WorkflowError: {
        "InvalidGraphError": "invalid_graph",
        "RoutingError": "routing_error",
        "MergeConflictError": "merge_conflict",
        "RunTimeoutError": "run_timeout",
        "NoSaverError": "no_saver_configured",
        "NoCheckpointError": "no_checkpoint",
        "RunConflictError": "run_conflict",
        "SaverError": "saver_error",
    },
}
CLASSES = [(family, name, kind) for family, members in FAMILIES.items() for name, kind in members.items()]


def shown(value):
    return JidoError("no", {"value": value}).to_dict()["details"]["value"]


def nested(depth, wrap, value=1):
    for _ in range(depth):
        value = wrap(value)
    return value


def bounded_size(value, depth=0):
    """The number of values in `value`, each of which is checked against its limit."""
    if type(value) in (dict, list):
        assert depth < 16 and len(value) <= 64
        assert all(type(key) is str and len(key.encode()) <= 4096 for key in value if type(value) is dict)
        items = value.values() if type(value) is dict else value
        return 1 + sum(bounded_size(item, depth + 1) for item in items)
    assert value is None or type(value) in (bool, int, float, str)
    assert type(value) is not str or len(value.encode()) <= 4096
    assert type(value) is not int or len(str(abs(value))) <= 100
    return 1


def check(error):
    result = error.to_dict()
    assert list(result) == ["type", "message", "details", "retryable"]
    assert bounded_size(result["details"]) <= 1024
    assert json.loads(json.dumps(result, allow_nan=False)) == result == json.loads(error.to_json())
    return result


@pytest.mark.parametrize(("family", "name", "kind"), CLASSES)
def test_each_class_has_its_family_type_and_rule_for_retries(family, name, kind):
    cls = getattr(errors, name)
    error = cls("no", {"retry": True})
    may_retry = name.endswith(("ExecutionError", "TimeoutError")) and not name.startswith("Invalid")
    assert isinstance(error, family) and isinstance(error, JidoError)
    assert check(error) == {"type": kind, "message": "no", "details": {"retry": True}, "retryable": may_retry}
    assert not any(cls("no", details).retryable for details in (None, {"retry": 1}, {"retry": False}))


class Colour(enum.IntEnum):
    RED = 1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([None, True, 1, 1.5, "é"], [None, True, 1, 1.5, "é"]),
        ((1, deque([2]), {10, 9}), [1, [2], [9, 10]]),
        ([math.nan, -math.inf], ["nan", "-inf"]),
        (["\ud800", b"a\xff"], ["\\ud800", "a\\xff"]),
        (
            [decimal.Decimal("1.10"), datetime.date(2024, 1, 2), Colour.RED],
            ["1.10", "2024-01-02", "Colour.RED"],
        ),
        (types.MappingProxyType({1: 2, None: 3}), {"1": 2, "None": 3}),
        ([object(), threading.Thread(), ValueError("secret")], ["<object>", "<Thread>", "<ValueError>"]),
        (JidoError("secret"), "<JidoError>"),
    ],
)
def test_values_become_json(value, expected):
    assert shown(value) == expected


def test_each_limit_allows_its_figure_and_marks_one_more():
    assert shown(list(range(64))) == list(range(64))
    assert shown(list(range(65))) == [*range(63), TRUNCATED]
    assert len(shown(dict.fromkeys(range(64)))) == 64 and TRUNCATED not in shown(dict.fromkeys(range(64)))
    assert shown(dict.fromkeys(range(65)))[TRUNCATED] == 2
    assert shown("é" * 2048) == "é" * 2048
    assert shown("é" * 2049) == "é" * 2042 + TRUNCATED
    assert shown(1 - 10**100) == 1 - 10**100
    assert shown(10**100).startswith(TRUNCATED) and shown(-(10**10_000)).startswith(TRUNCATED)
    assert shown(nested(15, lambda x: [x])) == nested(15, lambda x: [x])
    assert shown(nested(16, lambda x: [x])) == nested(15, lambda x: [x], TRUNCATED)
    assert JidoError("x" * 5000).to_dict()["message"].endswith(TRUNCATED)
    wide = check(JidoError("no", {"value": [[0] * 64] * 64}))["details"]
    assert bounded_size(wide) > 1000 and wide["value"][-1] == TRUNCATED


def test_cycles_and_shared_graphs_end():
    loop = {}
    loop.update({1: loop, "1": loop, "b": [loop] * 100})
    sets = nested(200, lambda x: frozenset({x, (x,)}), frozenset(range(100)))
    for value in (loop, sets, nested(100, lambda x: [x] * 100)):
        assert TRUNCATED in json.dumps(check(JidoError("no", {"value": value})))


def test_a_flows_declared_causes_keep_their_form_and_share_its_limits():
    cause = ActionExecutionError("inner", {"a": 1, "other": ValueError()})
    details = {"cause": cause, "failures": [{"node": "n", "error": cause}], "other": cause}
    assert check(FlowExecutionError("outer", details))["details"] == {
        "cause": cause.to_dict(),
        "failures": [{"error": cause.to_dict(), "node": "n"}],
        "other": "<ActionExecutionError>",
    }
    check(FlowExecutionError("outer", {"failures": [JidoError("no", dict.fromkeys(range(50)))] * 50}))
    check(nested(100, lambda error: FlowExecutionError("outer", {"cause": error}), cause))


def test_keys_with_the_same_text_all_stay_in_a_fixed_order():
    pairs = [(1, "a"), ("1", "b"), ("2:1", "c"), (object(), "d"), (object(), "e")]
    assert json.dumps(shown(dict(pairs))) == json.dumps(shown(dict(reversed(pairs))))
    assert sorted(shown(dict(pairs)).values()) == list("abcde")


def test_set_members_that_differ_only_deep_down_have_a_fixed_order():
    first, second = (nested(8, lambda x: (x,), n) for n in (-1, -2))  # Their hashes are equal.
    assert shown({first, second}) == shown({second, first})


@pytest.mark.parametrize("base", [object, dict, list, set, str, int, float])
def test_no_code_of_a_value_runs(base):
    def trap(*_):
        raise SystemExit

    names = [
        "__repr__",
        "__str__",
        "__iter__",
        "__len__",
        "__getattribute__",
        "__int__",
        "__float__",
        "items",
    ]
    value = type("Trap", (base,), dict.fromkeys(names, trap))()
    assert check(JidoError("no", {"value": value, "kept": 1}))["details"]["kept"] == 1


def test_one_value_that_cannot_be_shown_costs_no_other():
    moment = datetime.datetime(2024, 1, 1, tzinfo=datetime.tzinfo())
    assert shown([moment, 1]) == ["<datetime>", 1]


def test_a_careless_subclass_still_converts():
    class Careless(ActionExecutionError):
        def __init__(self):
            self.type = object()

    assert check(Careless())["type"] == "execution_error"


scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.binary(), st.dates()),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from([10**200, "é" * 5000, math.inf]),
)
values = st.recursive(
    scalars | st.frozensets(scalars),
    lambda inner: st.one_of(
        st.lists(inner),
        st.dictionaries(scalars, inner),
        st.builds(lambda item, times: (item,) * times, inner, st.sampled_from([30, 70])),
        st.builds(lambda item: nested(7, lambda x: [x], item), inner),
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(scalars, values, max_size=4), st.integers(0, 40))
def test_to_dict_is_bounded_and_deterministic_and_changes_nothing(details, failures):
    def failed(details):
        return FlowExecutionError("no", details | {"failures": [JidoError("no", details)] * failures})

    error = failed(details)
    before = pickle.dumps(error)
    check(error)
    assert pickle.dumps(error) == before
    assert failed(dict(reversed(details.items()))).to_json() == error.to_json()


def test_a_foreign_exception_is_named_and_can_be_tested_but_stays_out_of_to_dict():
    cause = KeyError("k")
    error = from_exception(cause)
    assert error.__cause__ is cause and from_exception(error) is error
    assert check(error)["details"] == {"exception": "KeyError"} and error.message == "KeyError: 'k'"
    assert (
        error.raised(LookupError) and error.raised((OSError, KeyError)) and error.raised(errors.ActionError)
    )
    assert not error.raised(ValueError, type("KeyError", (Exception,), {}))


def test_an_exception_that_cannot_be_printed_is_still_named():
    class Mute(Exception):
        __str__ = None

    assert from_exception(Mute()).message == "Mute"


class Declined(ActionExecutionError, ConnectionError):
    def __init__(self, code):
        super().__init__("declined", {"a": 1})
        self.code = code


def test_a_class_whose_first_base_is_builtin_has_a_message_and_details():
    class Refused(ValueError, ActionExecutionError):
        pass

    result = Refused("no").with_details(a=1).to_dict()
    assert (result["message"], result["details"]) == ("no", {"a": 1})


def test_copies_keep_the_class_and_attributes_without_calling_init():
    error = Declined(51)
    for other in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error), error.with_details()):
        assert (type(other), other.code, str(other), other.details) == (Declined, 51, "declined", {"a": 1})


def test_with_details_keeps_the_cause_and_traceback_and_leaves_the_original():
    with pytest.raises(Declined) as caught:
        raise Declined(1) from KeyError()
    error = caught.value
    other = error.with_details(node="n")
    assert (other.__cause__, other.__traceback__) == (error.__cause__, error.__traceback__)
    assert (error.details, repr(other)) == ({"a": 1}, "Declined('declined', {'a': 1, 'node': 'n'})")

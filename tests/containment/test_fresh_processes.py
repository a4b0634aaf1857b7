import os
from typing import Any

import pydantic
import pytest
from pydantic_core import SchemaValidator

import jido_actors as jido
from jido_actors._action.simple_types import simple_fields_schema, simple_schema
from tests.support import eventually, run_script


def test_each_call_gets_a_fresh_process_and_spares_are_kept_ready(supervise):
    supervisor = supervise(max_calls_per_worker=1)
    assert len({jido.run(lambda: os.getpid()).unwrap() for _ in range(10)}) == 10
    eventually(lambda: supervisor.stats().workers == 2)


@pytest.mark.parametrize("options", ["max_calls_per_worker=1", "sandbox=jido.Sandbox()"])
def test_new_workers_have_workflows_loaded_once_the_host_has(tmp_path, options):
    source = f"""
        import sys, jido_actors as jido
        def is_loaded():
            return "jido_actors.workflow" in sys.modules
        with jido.Supervisor(1, {options}) as supervisor:
            print(jido.run(is_loaded, supervisor=supervisor))
            import jido_actors.workflow
            jido.run(is_loaded, supervisor=supervisor)  # This may get a spare from before.
            print(jido.run(is_loaded, supervisor=supervisor))
    """
    assert run_script(tmp_path, source).split() == ["Ok(False)", "Ok(True)"]


SCALARS = [Any, type(None), bool, bytes, dict, float, int, list, str]
SIMPLE = [*SCALARS, list[int], dict[str, list[float]], int | None, list[str | None], dict[int, Any] | None]
VALUES = [None, True, 1, 1.0, 1.5, "1", "x", b"x", [], [1, "2"], ("a", None), {"a": [1]}, {1: 2}, {3}, 10**30]


def verdict(validate, value):
    try:
        return repr(validate(value))
    except pydantic.ValidationError as failure:
        return failure.errors()


@pytest.mark.parametrize("annotation", SIMPLE, ids=str)
def test_a_simple_validator_agrees_with_pydantics(annotation):
    ours, theirs = SchemaValidator(simple_schema(annotation)), pydantic.TypeAdapter(annotation)
    for value in VALUES:
        assert verdict(ours.validate_python, value) == verdict(theirs.validate_python, value)


@pytest.mark.parametrize("annotation", [int | str, set[int], list[complex], "int", [], tuple[int]], ids=str)
def test_any_other_annotation_is_left_to_pydantic(annotation):
    assert simple_schema(annotation) is None
    assert simple_fields_schema({"a": (int, True), "b": (annotation, True)}) is None

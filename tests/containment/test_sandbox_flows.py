"""A Flow's import strings are checked in a sandbox, where a call may read only its own target's package."""

import sys

import pytest

import jido_actors as jido
from jido_actors.flow import Flow, Step, ref


def test_the_strings_of_several_packages_are_checked(sandboxed, project):
    for name in ("first_plugin", "second_plugin"):
        project(f"{name}.py", f"def name(): return {name!r}")
    steps = [Step("one", "first_plugin:name"), Step("two", "second_plugin:name")]
    flow = Flow("f", steps, output=[ref.result["one"], ref.result["two"]])
    assert jido.run(flow) == jido.Ok(["first_plugin", "second_plugin"])
    with pytest.raises(jido.errors.ConfigurationError, match="has no attribute 'other'"):
        jido.start(Flow("f", [*steps, Step("bad", "second_plugin:other")], output=0))
    assert "first_plugin" not in sys.modules

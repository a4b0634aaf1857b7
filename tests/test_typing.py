"""What a type checker makes of a user's program."""

import importlib.util
import os
import re

import pytest

from tests.support import ROOT, output_of, start_python

# Under --strict, an `ignore` that silences nothing is an error, so each marks a mistake that must be caught.
PROGRAM = """
import asyncio
from typing import Any, assert_type

import jido_actors as jido
from jido_actors import Continue, Done, Err, Ok
from jido_actors.errors import JidoError
from jido_actors.workflow import Completed, Failed, Graph, Interrupted, PostgresSaver
from jido_actors.workflow import Grahp  # type: ignore[attr-defined]

@jido.action
def action(a: int) -> int: return a
@jido.action(name="other")
async def async_action(a: int) -> int: return a
@jido.action
def wrapping_action(a: int) -> Ok[int] | Err: return Ok(a)
def plain(a: int) -> int: return a
async def async_plain(a: int) -> int: return a
def wrapping(a: int) -> Ok[int] | Err: return Ok(a)
async def async_wrapping(a: int) -> Ok[int] | Err: return Ok(a)
def failing(a: int) -> int | Err: return a
def continuing(a: int) -> int | Continue: return a
def text() -> str | None: return None

assert_type(action(1), int)
action("1")  # type: ignore[arg-type]
jido.run(action, timeuot=1)  # type: ignore[call-overload]
PostgresSaver(5)  # type: ignore[arg-type]
assert_type(jido.run("module:name"), Ok[Any] | Err)
assert_type(jido.run(action).unwrap(), int)

if result := jido.run(action):
    assert_type(result.value, int)
else:
    assert_type(result.error, JidoError)

async def with_asyncio() -> None:
    one, other = jido.run_async(action), jido.run_async(text)
    assert_type(await asyncio.gather(one, other), tuple[Ok[int] | Err, Ok[str | None] | Err])
    assert_type(asyncio.create_task(one), asyncio.Task[Ok[int] | Err])
    assert_type(await asyncio.wait_for(one, 1), Ok[int] | Err)
    assert_type(await Graph("g").compile().invoke_async({}), Completed | Interrupted | Failed)
"""

FOR_EACH_TARGET = """
async def with_{0}() -> None:
    assert_type(jido.run({0}, dict(a=1), timeout=1), Ok[int] | Err)
    assert_type(jido.wait(jido.run_async({0}, dict(a=1))), Ok[int] | Err)
    assert_type(await jido.run_async({0}, dict(a=1)), Ok[int] | Err)
    assert_type(jido.handle_message(jido.run_async({0}), None), Done[Ok[int] | Err] | None)
"""


def test_a_call_keeps_its_targets_return_type(tmp_path):
    if importlib.util.find_spec("mypy") is None:
        (pytest.fail if os.environ.get("JIDO_REQUIRE_ALL") == "1" else pytest.skip)("mypy is not installed")
    targets = re.findall(r"def (\w+)\(a: int\)", PROGRAM)
    assert len(targets) == 9
    (tmp_path / "user.py").write_text(PROGRAM + "".join(map(FOR_EACH_TARGET.format, targets)))
    arguments = "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"
    checker = start_python(*arguments, cwd=tmp_path, env={"MYPYPATH": str(ROOT), "PYTHONPATH": ""})
    assert output_of(checker).startswith("Success")

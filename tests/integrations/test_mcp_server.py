import asyncio
import contextlib
import json
import sys

import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support import ROOT, eventually


@contextlib.asynccontextmanager
async def connected(folder, timeout=60):
    server = StdioServerParameters(
        command=sys.executable,
        args=[str(ROOT / "examples" / "mcp_server.py"), "--timeout", str(timeout)],
        env={"PYTHONPATH": str(ROOT), "API_KEY": "hunter2"},
        cwd=folder,
    )
    with (folder / "stderr").open("w") as stderr:
        async with Client(stdio_client(server, stderr)) as client:
            yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.is_error, result.content[0].text


def test_tools_are_listed_run_and_contained(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    failures = {
        f"open({str(tmp_path / 'secret')!r}).read()": "PermissionError",
        "import os; os.environ['API_KEY']": "KeyError",
        "import socket; socket.socket()": "PermissionError",
        "import os; os._exit(7)": "7",
        "x = [b'x' * 10**7 for _ in range(60)]; import time; time.sleep(30)": "memory",
    }

    async def session():
        async with connected(tmp_path) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["run_python", "find_matches"]
            assert tools["find_matches"].input_schema["required"] == ["pattern", "text"]
            assert tools["run_python"].description.startswith("Run a Python program")
            is_error, text = await call(client, "find_matches", pattern=r"\d+", text="1 and 22")
            assert (is_error, json.loads(text)) == (False, ["1", "22"])
            for code, cause in failures.items():
                is_error, text = await call(client, "run_python", code=code)
                assert is_error and cause.lower() in text.lower(), text
            assert "text: Field required" in (await call(client, "find_matches", pattern="a"))[1]
            assert "there is no tool 'nope'" in (await call(client, "nope"))[1]
            code = r"import os; os.write(1, b'stray\n'); print(6 * 7, '\ud800')"
            assert await call(client, "run_python", code=code) == (False, "42 ?\n")

    asyncio.run(session())
    assert (tmp_path / "stderr").read_text() == "stray\n"


def test_a_runaway_pattern_is_killed_at_the_timeout(tmp_path):
    async def session():
        async with connected(tmp_path, timeout=1) as client:
            return await call(client, "find_matches", pattern="(a+)+$", text="a" * 64 + "!")

    is_error, text = asyncio.run(session())
    assert is_error
    assert text.startswith("find_matches timed out after 1 s")


def test_a_busy_tool_holds_up_no_other_and_dies_when_the_client_cancels(tmp_path):
    stderr = tmp_path / "stderr"

    async def session():
        async with connected(tmp_path, timeout=600) as client:
            code = "import os, time; os.write(2, b'%d' % os.getpid()); time.sleep(600)"
            busy = asyncio.create_task(call(client, "run_python", code=code))
            pid = int(await asyncio.to_thread(lambda: eventually(stderr.read_text) or stderr.read_text()))
            assert await call(client, "run_python", code="print(1)") == (False, "1\n")
            assert psutil.pid_exists(pid)
            busy.cancel()
            with pytest.raises(asyncio.CancelledError):
                await busy
            await asyncio.to_thread(eventually, lambda: not psutil.pid_exists(pid))

    asyncio.run(session())

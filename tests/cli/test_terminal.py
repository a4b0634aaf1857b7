"""The command with a terminal for its stderr."""

import contextlib
import os
import re

from tests.cli.conftest import ended


@contextlib.contextmanager
def on_a_terminal(jido, *arguments):
    screen, terminal = os.openpty()
    env = {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    process = jido.start(*arguments, stderr=terminal, env=env)
    os.close(terminal)
    with process, open(screen, "rb", buffering=0) as source:
        try:
            yield process, source
        finally:
            process.kill()


def read_until(screen, pattern):
    """The text so far, without colours and cursor movements."""
    data, text = b"", ""
    while not re.search(pattern, text):
        data += screen.read(1 << 16)
        text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", data.decode(errors="ignore"))
    return text


def test_a_flow_shows_each_node_and_its_map_under_what_is_printed(jido):
    with on_a_terminal(jido, "run", "shop:squares", "--input", {"numbers": [1, 2, 3]}) as (process, screen):
        text = read_until(screen, r"✓ each .* 3/3 .*\n✓ total")
        assert ended(process) == (0, "14\n", None)
    assert r"squaring 2 \u001b]0;title\u0007" in text
    assert "\x1b" not in text


def test_a_workflow_shows_a_node_while_it_runs_and_then_its_retry_and_undo(jido, gate):
    jido("run", "shop:refund", "--input", {"amount": 1}, "--run-id", "r")
    answer = ("--value", '"fail"', "--context", {"gate": gate.path})
    with on_a_terminal(jido, "runs", "resume", "shop:refund", "r", *answer) as (process, screen):
        first = gate.arrival()
        read_until(screen, r"✓ approve.*\n[⠀-⣿] pay")
        first.release()
        gate.arrival().release()
        read_until(screen, r"✗ pay .* attempt 2.*\n↶ hold .* undone(.*\n)+jido: run r failed")
        assert ended(process).code == 1

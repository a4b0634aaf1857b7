"""The core examples, run as their users run them."""

import contextlib
import json
import os
import signal
import socket

import pytest

from tests.support import PATIENCE, ROOT, output_of, start_python


def start_example(name, *arguments, folder):
    return start_python(ROOT / "examples" / name, *arguments, cwd=folder)


@contextlib.contextmanager
def running(name, *arguments, folder):
    """A daemon, which must have ended cleanly by the end of the block."""
    with start_example(name, *arguments, folder=folder) as process:
        try:
            yield process
            assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def lines(process, count):
    return [process.stdout.readline().rstrip("\n") for _ in range(count)]


def names(folder):
    return sorted(os.listdir(folder))


def test_the_quickstart_outlives_each_failure(tmp_path):
    result, bad_input, hang, crash, again = output_of(
        start_example("quickstart.py", folder=tmp_path)
    ).splitlines()
    assert result == "result     3"
    assert bad_input.startswith("bad input  validation_error: invalid input for add: a: ")
    assert hang.startswith("hang       timeout: ")
    assert crash == "crash      execution_error: the worker running crash was killed by SIGSEGV"
    assert again == "and again  42"


def test_the_message_loop_takes_the_first_success_and_cancels_the_endless_search(tmp_path):
    *news, last = output_of(start_example("message_loop.py", folder=tmp_path)).splitlines()
    assert last == "found 1000003"
    assert "searching from 2" in news


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def test_the_daemon_reports_progress_and_outlives_a_crash(tmp_path, inbox):
    (inbox / "a.csv").write_text("n\n\0\n")
    (inbox / "b.csv").write_text("n\r\n" + "7\r\n" * 2001, encoding="utf-8-sig")
    with running("convert_daemon.py", "inbox", "outbox", "--at-once=1", folder=tmp_path) as daemon:
        assert lines(daemon, 6) == [
            "'a.csv': started",
            "'a.csv': failed: the worker running convert was killed by SIGSEGV",
            "'b.csv': started",
            "'b.csv': 1000 rows so far",
            "'b.csv': 2000 rows so far",
            "'b.csv': converted 2001 rows",
        ]
        (tmp_path / "c.csv").write_text("n\n1\n")
        (tmp_path / "c.csv").rename(inbox / "c.csv")
        assert lines(daemon, 2) == ["'c.csv': started", "'c.csv': converted 1 rows"]
        daemon.send_signal(signal.SIGINT)
    assert names(tmp_path / "outbox") == ["a.csv.failed", "b.csv", "b.json", "c.csv", "c.json"]
    assert json.loads((tmp_path / "outbox/b.json").read_text()) == [{"n": "7"}] * 2001


def test_at_sigterm_the_daemon_finishes_what_is_under_way_and_takes_no_more(tmp_path, inbox):
    os.mkfifo(inbox / "a.csv")  # Its conversion lasts until the test writes it.
    (inbox / "b.csv").write_text("n\n2\n")
    with running(
        "convert_daemon.py", "inbox", "outbox", "--at-once=1", "--drain=60", folder=tmp_path
    ) as daemon:
        assert lines(daemon, 1) == ["'a.csv': started"]
        daemon.terminate()
        assert lines(daemon, 1) == ["stopping, with 1 under way"]
        (inbox / "a.csv").write_text("n\n1\n")
        assert daemon.stdout.read() == "'a.csv': converted 1 rows\n"
    assert (names(inbox), names(tmp_path / "outbox")) == (["b.csv"], ["a.csv", "a.json"])


def test_the_daemon_leaves_what_outlasts_the_drain_for_its_next_start(tmp_path, inbox):
    os.mkfifo(inbox / "a.csv")
    with running("convert_daemon.py", "inbox", "outbox", "--drain=0", folder=tmp_path) as daemon:
        assert lines(daemon, 1) == ["'a.csv': started"]
        daemon.terminate()
        assert lines(daemon, 2) == ["stopping, with 1 under way", "'a.csv': left for the next start"]
    assert (names(inbox), names(tmp_path / "outbox")) == (["a.csv"], [])


@contextlib.contextmanager
def client(port):
    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE) as connection,
        connection.makefile("rw") as file,
    ):
        yield file


def send(file, request):
    print(request if isinstance(request, str) else json.dumps(request), file=file, flush=True)


def ask(file, request):
    send(file, request)
    return json.loads(file.readline())


def test_the_service_answers_others_beside_a_runaway_pattern_and_drains_at_sigterm(tmp_path):
    with running("asyncio_service.py", 0, "--timeout=4", folder=tmp_path) as service:
        port = int(lines(service, 1)[0].split()[-1])
        with client(port) as polite, client(port) as rude:
            assert ask(polite, {"pattern": "[0-9]+", "text": "route 66"}) == {"matches": ["66"]}
            assert ask(rude, "{")["error"]["type"] == "validation_error"
            send(rude, {"pattern": "(a+)+$", "text": "a" * 64 + "!"})
            assert ask(polite, {"pattern": "."})["error"]["type"] == "validation_error"
            assert ask(polite, {"pattern": "(", "text": ""})["error"]["type"] == "execution_error"
            service.terminate()
            assert json.loads(rude.readline())["error"]["type"] == "timeout"
            assert polite.readline() == ""

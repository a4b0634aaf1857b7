"""A worker may do anything to its own socket. That costs its call, and nothing else."""

import contextlib
import gc
import logging
import os
import queue
import signal
import socket
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jido_actors as jido
from jido_actors import Context, Ok, errors
from jido_actors._exec import audience
from jido_actors._wire import frames
from jido_actors._wire.codec import encode
from tests import seams
from tests.plugins import add
from tests.process.misdeeds import pid
from tests.support import pause


def write(data, then_wait=True):
    os.write(seams.host_socket().fileno(), data)
    if then_wait:
        signal.pause()


def header(kind, number, size):
    return frames.HEADER.pack(kind, number, 0, size)


@pytest.fixture
def bystander(gate):
    handle = jido.run_async(pause, {"path": gate.path})
    visitor = gate.arrival()
    yield
    visitor.release()
    assert jido.wait(handle, None) == Ok(None)
    assert jido.run(add, {"a": 1}) == Ok(2)


@pytest.mark.parametrize(
    "misdeed",
    [
        lambda: write(b"junk"),
        lambda: write(header(frames.VALUE, seams.running_number(), 2**60)),
        lambda: write(header(frames.VALUE, seams.running_number() + 1, 1) + b"\x01"),
        lambda: write(header(frames.PROGRESS, 0, 1) + b"\x01"),
        lambda: write(header(frames.READY, 0, 0)),
        lambda: write(header(frames.CALL, seams.running_number(), 0)),
        lambda: write(header(frames.OUTCOME, seams.running_number(), 1) + b"\x01", then_wait=False),
        lambda: os.close(seams.host_socket().fileno()) or signal.pause(),
    ],
    ids=["junk", "huge", "another call", "stray progress", "greeting", "wrong way", "no outcome", "closed"],
)
def test_a_broken_protocol_fails_that_call(bystander, misdeed):
    error = jido.run(misdeed).error
    assert (type(error), error.details["reason"]) == (errors.ActionExecutionError, "protocol")


@pytest.mark.parametrize(
    "misdeed",
    [
        lambda: write(header(frames.VALUE, seams.running_number(), 1 << 29) + b"half"),
        lambda: write(header(frames.VALUE, seams.running_number(), 9)[:5]),
        lambda: os.kill(os.getpid(), signal.SIGSTOP),
    ],
    ids=["half a large frame", "half a header", "stopped"],
)
def test_a_worker_that_falls_silent_is_killed_at_its_deadline(bystander, misdeed):
    assert type(jido.run(misdeed, timeout=0.2).error) is errors.ActionTimeoutError


def test_a_second_answer_does_not_reach_or_cost_the_next_call(single, gate):
    def answers_twice(path):
        write(
            header(frames.VALUE, seams.running_number(), len(encode("first"))) + encode("first"),
            then_wait=False,
        )
        pause(path)
        return "second"

    worker = jido.run(pid)
    assert jido.run(answers_twice, {"path": gate.path}) == Ok("first")
    following = jido.run_async(add, {"a": 1})
    gate.arrival().release()
    assert jido.wait(following, None) == Ok(2)
    assert jido.run(pid) != worker


@pytest.mark.parametrize("kind", ["log", "progress", "blobs"])
def test_a_flood_ends_at_its_deadline_or_limit(bystander, monkeypatch, kind):
    def flood(context: Context):
        while True:
            if kind == "blobs":
                write(header(frames.BLOB, 0, 0) * 1000, then_wait=False)
            else:
                context.emit("x") if kind == "progress" else logging.getLogger("flood").error("x")

    monkeypatch.setattr(logging.getLogger("flood"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("flood"), "handlers", [logging.NullHandler()])
    assert jido.run(flood, timeout=0.3).error.type == "timeout"


def test_a_worker_waits_while_the_host_is_behind_with_its_logs(single, monkeypatch, tmp_path):
    def flood():
        for _ in range(100):
            logging.getLogger("flood").error("x" * 100_000)
        (tmp_path / "finished").touch()

    release = queue.SimpleQueue()
    handler = logging.Handler()
    handler.handle = lambda record: release.put(release.get())
    monkeypatch.setattr(audience, "WINDOW", 0.01)
    monkeypatch.setattr(logging.getLogger("flood"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("flood"), "handlers", [handler])
    assert jido.run(pid)
    result = jido.run(flood, timeout=0.5)
    release.put(None)
    assert (result.error.type, (tmp_path / "finished").exists()) == ("timeout", False)


def test_progress_that_nobody_reads_is_bounded(bystander, monkeypatch):
    def flood(context: Context):
        while True:
            context.emit("x" * 1000)

    monkeypatch.setattr(audience, "MOST_UNREAD_PROGRESS", 1_000_000)
    mailbox = queue.Queue()
    assert "unread in reply_to" in jido.wait(jido.run_async(flood, reply_to=mailbox), None).error.message
    assert mailbox.qsize() < 1000


def read_all(chunks, limit):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        reader, received = frames.FrameReader(ours, frames.FROM_WORKER, limit), []
        for chunk in chunks:
            theirs.sendall(chunk)
            with contextlib.suppress(BlockingIOError):
                while True:
                    reader.read(received)
        return [(*frame[:4], [blob.getvalue() for blob in frame[4]]) for frame in received]


def test_a_reader_that_is_dropped_in_the_middle_of_a_large_frame_is_collected_cleanly():
    reader = frames.FrameReader(None, frames.FROM_WORKER, 1 << 20)
    reader.feed(header(frames.VALUE, 1, 100_000) + b"half", [])
    reader.cycle, gone = reader, weakref.ref(reader)
    seams.buffer_of_large_frame(reader).truncate(0)  # This fails while a view of the buffer is alive.
    del reader
    gc.collect()
    assert gone() is None


payloads = st.builds(
    lambda seed, size: (seed * size)[:size], st.binary(min_size=1), st.sampled_from([0, 5, 70_000])
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(payloads, st.lists(payloads, max_size=2)), max_size=4), st.integers(1, 9000))
def test_frames_arrive_whole_however_the_stream_is_cut(messages, step):
    stream = b"".join(
        part for body, blobs in messages for part in frames.frame(frames.VALUE, 7, body, blobs, 3)
    )
    step = max(step, len(stream) // 200)
    chunks = [stream[start : start + step] for start in range(0, len(stream), step)]
    assert read_all(chunks, 1 << 20) == [(frames.VALUE, 7, 3, body, blobs) for body, blobs in messages]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary() | st.builds(header, st.integers(0xA0, 0xB5), st.just(1), st.integers(0, 300))))
def test_arbitrary_bytes_give_frames_within_the_limit_or_a_frame_error(chunks):
    with contextlib.suppress(frames.FrameError):
        assert all(len(payload) + sum(map(len, blobs)) <= 200 for *_, payload, blobs in read_all(chunks, 200))

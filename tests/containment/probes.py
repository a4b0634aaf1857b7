"""What the tests' Actions use. It does not import pytest, so a fresh process loads it quickly."""

import ctypes
import errno
import os

from jido_actors._wire import frames
from jido_actors._wire.codec import encode
from tests import seams


def attempt(work, *arguments):
    """The name of the error that `work` meets, or "allowed"."""
    try:
        work(*arguments)
    except OSError as failure:
        return errno.errorcode[failure.errno]
    return "allowed"


def system_call(number, *arguments):
    """For a call that Python does not wrap, or not in every build."""
    typed = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*typed)) < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def write_raw(data):
    seams.host_socket().sendall(data)


def value_frame(value, number=1):
    return b"".join(frames.frame(frames.VALUE, number, encode(value)))


def answer(kind, payload):
    """Answer the call past the worker's own checks."""
    seams.host_connection().send(kind, 1, payload)
    os._exit(0)

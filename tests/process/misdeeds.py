"""What Actions do wrong in these tests."""

import ctypes
import os
import signal
import stat
import subprocess
import sys

from tests.support import pause


def pid():
    return os.getpid()


def family():
    """The worker, its template and its keeper."""
    template = os.getppid()
    with open(f"/proc/{template}/stat") as status:
        return [os.getpid(), template, int(status.read().rpartition(")")[2].split()[1])]


def segfault():
    ctypes.string_at(0)


def stick_in_c(path):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pause(path)
    ctypes.PyDLL(None).sleep(1000)  # It keeps the interpreter's lock, too.


def breed(path, then=""):
    """Leave a child, and an orphan in a session of its own. All three wait at the gate."""
    wait = f"from tests.support import pause; pause({path!r}, 'child')"
    child = subprocess.Popen(
        [sys.executable, "-c", wait], cwd=os.path.dirname(sys.modules["tests"].__path__[0])
    )
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            pause(path, "orphan")
        os._exit(0)
    pause(path, "worker")
    if then == "crash":
        os._exit(1)
    child.wait()


def own_socket():
    """The descriptor of the worker's socket to the host."""
    (found,) = [number for number in range(3, 256) if _is_socket(number)]
    return found


def _is_socket(number):
    try:
        return stat.S_ISSOCK(os.fstat(number).st_mode)
    except OSError:
        return False

"""What Actions do wrong in these tests."""

import ctypes
import itertools
import os
import signal
import subprocess
import sys

from tests.support import pause


def pid():
    return os.getpid()


def parent_of(process):
    with open(f"/proc/{process}/stat") as status:
        return int(status.read().rpartition(")")[2].split()[1])


def family():
    """The worker, its template and its keeper. Its reaper stands between the first two."""
    template = parent_of(os.getppid())
    return [os.getpid(), template, parent_of(template)]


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


def at_point(point, act):
    """A profile function that acts at the nth place where a signal handler could run: a call or a return."""
    left = itertools.count(point, -1)

    def profile(frame, event, function):
        # From 3.14 a profiler sees `with` call a lock's `__enter__`. Only 3.14 runs signal handlers there.
        if event == "c_return" and function.__name__ == "__enter__" and sys.version_info >= (3, 15):
            return
        if event in ("call", "c_return") and not _is_in_finalizer(frame) and next(left) == 0:
            act(frame)

    return profile


def interrupt_at(point):
    def interrupt(_):
        raise KeyboardInterrupt

    return at_point(point, interrupt)


def _is_in_finalizer(frame):
    """Python itself drops what is raised there."""
    return frame.f_code.co_name in ("remove", "_remove", "__del__")

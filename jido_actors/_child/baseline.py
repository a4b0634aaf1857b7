"""Putting back what an Action did to its process. The baseline is the process as the initializer left it.

Some of what a module sets as it is imported becomes part of the baseline.
The settings that follow the host instead are in `inherited`.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from jido_actors._child import stdio
from jido_actors._child.random_streams import NumpyStream, TorchStream
from jido_actors._child.setters import Topic, set_by_imports, touched
from jido_actors._child.signals import deferral

_SIGNALS = sorted(map(int, signal.valid_signals()))
_LIMITS = sorted({number for name, number in vars(resource).items() if name.startswith("RLIMIT_")})
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_TIMER_SIGNALS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)
_native_signal: Any = sys.modules["_signal"]  # `signal.getsignal` spends microseconds on making an enum.


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None  # `None` if there is no way back.


def _each(read: Callable[[int], Any], write: Callable[[int, Any], object], keys: Iterable[int]) -> _Setting:
    """A setting that has a value for each of `keys`."""

    def write_changed(values: dict[int, Any]) -> None:
        for key, value in values.items():
            if read(key) != value:
                write(key, value)

    return _Setting(lambda: {key: read(key) for key in keys}, write_changed)


def _read_wakeup_descriptor() -> int:
    descriptor = signal.set_wakeup_fd(-1)
    if descriptor != -1:
        signal.set_wakeup_fd(descriptor)
    return descriptor


def _read_timer(which: int) -> tuple[bool, float]:
    left, interval = signal.getitimer(which)
    return left > 0 and not interval, interval  # Whether it is to ring once, and how often otherwise.


def _write_timer(which: int, value: tuple[bool, float]) -> None:
    signal.setitimer(which, value[1], value[1])


def _read_stack_size() -> int:
    threading.stack_size(size := threading.stack_size())  # To ask is also to set it to 0.
    return size


def _read_scheduler() -> object:
    return os.sched_getscheduler(0) if hasattr(os, "sched_getscheduler") else None


def _identity(descriptor: int) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.fstat(descriptor)
        return status.st_dev, status.st_ino
    return None


# In the order in which they are put back: a timer must be off before its signal loses its handler.
_WATCHED: list[tuple[Topic, _Setting]] = [
    ("interpreter", _Setting(sys.getrecursionlimit, sys.setrecursionlimit)),
    ("interpreter", _Setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits)),
    ("interpreter", _Setting(sys.getswitchinterval, sys.setswitchinterval)),
    ("sockets", _Setting(socket.getdefaulttimeout, socket.setdefaulttimeout)),
    ("stack size", _Setting(_read_stack_size, threading.stack_size)),
    (
        "start method",
        _Setting(
            functools.partial(multiprocessing.get_start_method, allow_none=True),
            functools.partial(multiprocessing.set_start_method, force=True),
        ),
    ),
    ("timers", _each(_read_timer, _write_timer, _TIMERS)),
    ("signals", _each(lambda number: _native_signal.getsignal(number), signal.signal, _SIGNALS)),
    ("signals", _Setting(_read_wakeup_descriptor, lambda descriptor: signal.set_wakeup_fd(descriptor))),
    ("signals", _Setting(signal.sigpending)),  # To unblock one of those would deliver it.
    (
        "signals",
        _Setting(
            functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, ()),
            functools.partial(signal.pthread_sigmask, signal.SIG_SETMASK),
        ),
    ),
    ("limits", _each(resource.getrlimit, resource.setrlimit, _LIMITS)),
    (
        "locale",
        _Setting(*[functools.partial(locale.setlocale, locale.LC_ALL)] * 2),  # With no name, it only reads.
    ),
    ("time zone", _Setting(lambda: (time.tzname, time.timezone, time.altzone), lambda _: time.tzset())),
    ("scheduling", _Setting(_read_scheduler)),
    (
        "scheduling",
        _Setting(
            functools.partial(os.getpriority, os.PRIO_PROCESS, 0),
            functools.partial(os.setpriority, os.PRIO_PROCESS, 0),
        ),
    ),
]
if hasattr(os, "sched_getaffinity"):
    _WATCHED.append(("scheduling", _each(os.sched_getaffinity, os.sched_setaffinity, [0])))


class _Interpreter(NamedTuple):
    """What `setters` does not watch, and so is compared after every call."""

    argv: list[str]
    log_handlers: list[logging.Handler]
    tempdir: str | None
    tracer: Any
    profiler: Any
    collects: bool
    gc_thresholds: tuple[int, int, int]

    @staticmethod
    def read() -> tuple[Any, ...]:
        return (
            sys.argv,
            logging.root.handlers,
            tempfile.tempdir,
            sys.gettrace(),
            sys.getprofile(),
            gc.isenabled(),
            gc.get_threshold(),
        )

    def write(self) -> None:
        sys.argv, logging.root.handlers = self.argv.copy(), self.log_handlers.copy()
        tempfile.tempdir = self.tempdir
        # A debugger that has wrapped `settrace` changes the tracer as it steps, and warns if we do.
        if isinstance(sys.settrace, BuiltinFunctionType):
            sys.settrace(self.tracer)
        sys.setprofile(self.profiler)
        (gc.enable if self.collects else gc.disable)()
        gc.set_threshold(*self.gc_thresholds)


class Baseline:
    def __init__(self, own_descriptors: Iterable[int], report_crashes: Callable[[], object]) -> None:
        self._report_crashes = report_crashes
        argv, log_handlers, *rest = _Interpreter.read()
        self._interpreter = _Interpreter(list(argv), list(log_handlers), *rest)
        self._streams = stdio.Streams()
        descriptors = 0, 1, 2, *own_descriptors
        files = _Setting(lambda: list(map(_identity, descriptors)))
        watched: list[tuple[Topic, _Setting]] = [*_WATCHED, ("descriptors", files)]
        self._watched = [(topic, setting, setting.read()) for topic, setting in watched]
        self._topics = {"crashes", "namespaces", "random", "watchdog", *(topic for topic, _ in watched)}
        self._numpy, self._torch = NumpyStream(), TorchStream()
        set_by_imports.clear()
        touched.difference_update(self._topics)

    def restore(self) -> bool:
        """Returns whether that worked. If not, this process is unfit for another call."""
        try:
            if _Interpreter.read() != self._interpreter:
                self._interpreter.write()
            if touched and not self._restore_touched():
                return False
            self._streams.restore()
            if "numpy.random" in sys.modules:
                self._numpy.renew_if_used()
            if "torch" in sys.modules:
                self._torch.renew_if_used()
        except Exception:
            return False
        return True

    def _restore_touched(self) -> bool:
        if "namespaces" in touched:
            return False
        if "processes" in touched:  # To start one fixes the method, and a later choice would be refused.
            touched.add("start method")
        if "random" in touched:
            random.seed()
        if "crashes" in touched:
            self._report_crashes()
        if "watchdog" in touched:
            faulthandler.cancel_dump_traceback_later()
        for topic, (read, write), value in self._watched:
            if topic in touched and read() != value:
                if write is not None:
                    write(value)
                if read() != value:
                    return False
        if "timers" in touched:  # An alarm that rang after the Action had ended must not raise between calls.
            for number in _TIMER_SIGNALS:
                deferral.waiting.pop(number, None)
        if set_by_imports:
            self._adopt_imports()
        touched.difference_update(self._topics)
        return True

    def _adopt_imports(self) -> None:
        """Once all is put back, so that nothing of the Action's own gets into the baseline."""
        for setting in list(set_by_imports):
            set_by_imports.pop(setting)()
        self._watched = [(topic, setting, setting.read()) for topic, setting, _ in self._watched]

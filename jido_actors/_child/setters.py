"""Noticing that an Action may have changed its process.

To read every setting back takes a hundred system calls, and a whole call takes a few. So the functions that
change them are wrapped, and only what was touched is looked at. An audit hook would slow down all of an
Action's code, and most of these functions raise no audit event.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
import random
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal

Topic = Literal[
    "crashes", "credentials", "descriptors", "environment", "interpreter", "limits", "locale", "namespaces",
    "processes", "random", "scheduling", "signals", "sockets", "stack size", "start method", "time zone",
    "timers", "umask", "watchdog",
]  # fmt: skip

touched: set[Topic] = set()  # Whoever looks after a topic takes it out.
variables: set[bytes] = set()  # The environment variables that were set or removed.
# A module is imported once, and counts on what it set then. By setting: the call that sets it again.
set_by_imports: dict[object, Callable[[], object]] = {}

# The functions that this holds for. Each takes the new value last.
_LASTING = {
    "set_int_max_str_digits",
    "set_start_method",
    "setdefaulttimeout",
    "setlocale",
    "setrecursionlimit",
    "setrlimit",
    "signal",
    "stack_size",
}
_IMPORT = sys.modules["importlib._bootstrap"]._find_and_load.__code__

_OS = "os posix"  # Pickles name the second.
# The topic, the modules, and their functions.
_SETTERS: list[tuple[Topic, str, str]] = [
    ("crashes", "faulthandler", "enable disable"),
    ("credentials", _OS, "setuid seteuid setreuid setresuid setgid setegid setregid setresgid"),
    ("credentials", _OS, "setgroups initgroups"),
    ("descriptors", _OS, "close closerange dup2"),
    ("environment", _OS, "putenv unsetenv"),  # `os.environ` calls them too.
    ("interpreter", "sys", "setrecursionlimit set_int_max_str_digits setswitchinterval"),
    ("limits", "resource", "setrlimit prlimit"),
    ("locale", "_locale", "setlocale"),
    ("locale", "locale", "_setlocale"),
    ("namespaces", _OS, "chroot setns unshare"),
    ("processes", _OS, "fork forkpty posix_spawn posix_spawnp system"),
    ("processes", "subprocess", "_fork_exec"),
    ("processes", "_posixsubprocess", "fork_exec"),
    ("scheduling", _OS, "nice setpriority sched_setaffinity sched_setscheduler"),
    ("signals", "_signal", "signal pthread_sigmask"),
    ("signals", "signal", "set_wakeup_fd"),
    ("sockets", "socket _socket", "setdefaulttimeout"),
    ("stack size", "threading _thread", "stack_size"),
    ("start method", "multiprocessing", "set_start_method"),
    ("time zone", "time", "tzset"),
    ("timers", "signal _signal", "alarm setitimer"),
    ("umask", _OS, "umask"),
    ("watchdog", "faulthandler", "dump_traceback_later"),
]


class _Setter:
    """Not a function, which would turn into a method if a class kept it as an attribute."""

    def __init__(self, place: str, topic: Topic) -> None:
        function: Callable[..., Any] = pkgutil.resolve_name(place)
        functools.update_wrapper(self, function)
        self._function = function
        self._topic = topic
        self._place = place

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            result = self._function(*arguments, **options)
            if self._topic == "environment":
                variables.add(os.fsencode(arguments[0]))
            elif self._function.__name__ in _LASTING and _is_importing():
                self._keep(arguments, options)
            return result
        finally:
            touched.add(self._topic)

    def _keep(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if self._topic == "locale" and arguments[1:] in [(), (None,)]:  # It only asks.
            return
        setting = self._topic, arguments[:-1]
        if self._topic == "start method":  # The initializer may have set one, or this import two.
            arguments, options = arguments[:1], {**options, "force": True}
        set_by_imports.pop(setting, None)
        # Not what would change the calls of other modules, as by taking their children's exit statuses.
        if self._topic != "signals" or (callable(arguments[1]) and arguments[0] != signal.SIGCHLD):
            set_by_imports[setting] = functools.partial(self._function, *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._place,)


def _is_importing() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _IMPORT:
        frame = frame.f_back
    return frame is not None


def watch() -> None:
    """In the template, once."""
    for topic, modules, names in _SETTERS:
        homes = [importlib.import_module(module) for module in modules.split()]
        for name in names.split():
            if hasattr(homes[0], name):  # Not every system has them all.
                setter = _Setter(f"{homes[0].__name__}:{name}", topic)
                for home in homes:
                    setattr(home, name, setter)
    for name in ("seed", "setstate"):
        _watch_random(name)


def _watch_random(name: str) -> None:
    """`random.seed` is a method of a hidden generator, and code sent by value reaches it by its class."""
    method, hidden = getattr(random.Random, name), getattr(random, name).__self__

    @functools.wraps(method)
    def noting(generator: random.Random, *arguments: Any, **options: Any) -> None:
        method(generator, *arguments, **options)
        if generator is hidden:
            touched.add("random")

    setattr(random.Random, name, noting)
    setattr(random, name, getattr(hidden, name))

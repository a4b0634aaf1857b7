"""Takes facilities away from this interpreter and all that it starts. `tests.support.without` sets it up.

The kernel refuses the system calls, through a seccomp filter. The names and files are hidden from Python.
"""

import builtins
import errno
import io
import os
import re
import select
import signal
import socket
import time

PIDFD_SEND_SIGNAL, PIDFD_OPEN, CLOSE_RANGE = 424, 434, 436  # An old libseccomp has no names for them.
CALLS = {
    "pidfd": {PIDFD_OPEN: errno.ENOSYS, PIDFD_SEND_SIGNAL: errno.ENOSYS},
    "pidfd-signals": {PIDFD_SEND_SIGNAL: errno.EPERM},
    "prctl": {"prctl": errno.EPERM},
    "close_range": {CLOSE_RANGE: errno.ENOSYS},
    "timers": {"timer_create": errno.ENOSYS},
}
FILES = {
    "proc": r"/proc/(?!\d+$).*",  # Tests still look for a process's own folder.
    "proc-children": r"/proc/.*/children",
    "smaps_rollup": r"/proc/.*/smaps_rollup",
}
NAMES = {
    os: ["pidfd_open", "sched_getaffinity"],
    select: ["POLLRDHUP"],
    signal: ["pidfd_send_signal", "SIGRTMAX", "SIGRTMIN"],
    socket: ["MSG_NOSIGNAL", "SOCK_SEQPACKET"],
    time: ["CLOCK_BOOTTIME"],
}


def refuse(calls):
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for call, number in calls.items():
        rules.add_rule(pyseccomp.ERRNO(number), call)
    if CLOSE_RANGE in calls:  # Whoever gets this far is counting up to the limit, which may be a billion.
        rules.add_rule(pyseccomp.KILL_PROCESS, "close", pyseccomp.Arg(0, pyseccomp.EQ, 100_000))
    rules.load()


def hide(pattern):
    def is_hidden(path):
        return isinstance(path, str) and re.fullmatch(pattern, path)

    def guarded(function):
        def call(path=".", *arguments, **options):
            if is_hidden(path):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            return function(path, *arguments, **options)

        return call

    builtins.open, os.open, os.listdir, os.readlink = map(guarded, (open, os.open, os.listdir, os.readlink))
    exists = os.path.exists
    os.path.exists = lambda path: not is_hidden(path) and exists(path)


def hide_rss_anon():
    def open_without(path, *arguments, open=open, **options):
        if isinstance(path, str) and re.fullmatch(r"/proc/\w+/status", path):
            with open(path, "rb") as status:
                return io.BytesIO(re.sub(rb"Rss[A-Z].*\n", b"", status.read()))
        return open(path, *arguments, **options)

    builtins.open = open_without


def take_away(facilities):
    calls = {}
    for facility in facilities:
        if facility == "names":
            select.PIPE_BUF = 512
            for module, names in NAMES.items():
                for name in names:
                    vars(module).pop(name, None)
        elif facility == "RssAnon":
            hide_rss_anon()
        elif facility in FILES:
            hide(FILES[facility])
        else:
            calls |= CALLS[facility]
    if calls and "JIDO_TEST_IS_FILTERED" not in os.environ:  # A filter is inherited.
        refuse(calls)
        os.environ["JIDO_TEST_IS_FILTERED"] = "1"


take_away(os.environ["JIDO_TEST_WITHOUT"].split())

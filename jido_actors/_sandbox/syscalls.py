"""The two seccomp filters, and the dropping of capabilities.

The template takes on the first filter, so its workers inherit it at no cost. It lists what is allowed, and
all else fails as if the kernel lacked it. Each worker adds the second, which takes away what only the
template needs, closes what an older Landlock leaves open, and refers some calls to the template.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import signal
import socket
import stat
import struct
import termios

import pyseccomp as seccomp

from jido_actors._platform import prctl, procfs
from jido_actors._platform.libc import checked, libc
from jido_actors._sandbox import kernel

_FILES = """
    access chdir close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 fchdir fcntl
    fdatasync flock fstat fstatfs fsync ftruncate getcwd getdents getdents64 link linkat lseek lstat mkdir
    mkdirat newfstatat pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink
    readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat
    sync_file_range tee truncate umask unlink unlinkat write writev
"""
_MEMORY = "brk get_mempolicy madvise mbind membarrier mlock mmap mprotect mremap msync munlock munmap"
_PROCESSES = """
    arch_prctl capget capset clone execve execveat exit exit_group fork futex futex_waitv getcpu getegid
    geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid
    getrlimit getrusage getsid gettid getuid landlock_add_rule landlock_create_ruleset
    landlock_restrict_self pidfd_open prctl rseq sched_get_priority_max sched_get_priority_min
    sched_getaffinity sched_getparam sched_getscheduler sched_yield seccomp set_robust_list set_tid_address
    setgid setpgid setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname vfork
    wait4 waitid
"""
# Landlock keeps signals within the sandbox, or else the worker's filter does.
_SIGNALS = """
    kill pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
    rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack signalfd signalfd4 tgkill tkill
"""
_WAITING = """
    alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait
    epoll_pwait2 epoll_wait eventfd eventfd2 getitimer gettimeofday nanosleep poll ppoll pselect6 select
    setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create
    timerfd_gettime timerfd_settime
"""
_SOCKETS = """
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg
    sendmsg sendto setsockopt shutdown socket socketpair
"""
# Landlock does not govern these, so the template does them for a worker, where the worker may write.
METADATA = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utimensat")
BIRTHS = ("clone", "fork", "vfork")
SET_HANDLER = "rt_sigaction"
TRUNCATE = "truncate"
SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo")  # The first argument of each says to whom.
_ATTRIBUTES = [f"{on}{verb}xattr" for on in ("", "l", "f") for verb in ("get", "set", "list", "remove")]
_PRYING = ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "mount", "unshare", "setns")
# Allowed only when the argument at this position is 0. For most, that means the caller's own process.
_ONLY_ZERO = {"prlimit64": 0, "sched_setaffinity": 0, "sched_setscheduler": 0, "fallocate": 1}
_MODE_AT = {"creat": 1, "mknod": 1, "mknodat": 2, "open": 2, "openat": 3}
_OPEN_FLAGS_AT = {"open": 1, "openat": 2}
# Before ABI 5, Landlock lets any request through to a device. These ask, or change only the descriptor.
_IOCTLS = (
    *(termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.FIONREAD, termios.TIOCOUTQ),
    *(termios.TCGETS, termios.TIOCGPGRP, termios.TIOCGWINSZ),
    0x802C542A,  # TCGETS2, which is how glibc 2.42 asks whether something is a terminal.
    0x8905,  # SIOCATMARK
    # SIOCGIF...: the names, flags, addresses, sizes and numbers of network interfaces.
    *(0x8910, 0x8912, 0x8913, 0x8915, 0x8917, 0x8919, 0x891B, 0x8921, 0x8927, 0x8933),
)
# libseccomp 2.5.0 lacks these names. Calls that are so new have the same number on all processors.
_NEWER_CALLS = {
    "close_range": 436,
    "faccessat2": 439,
    "epoll_pwait2": 441,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "futex_waitv": 449,
}

_INT = 0xFFFFFFFF  # The kernel ignores the upper half of an `int`, so a rule must too.
_CLONE_PARENT, _CLONE_NAMESPACES = 0x8000, 0x7E020000
_PR_SET_NO_NEW_PRIVS = 38
_F_SETOWN_EX = 15
_FICLONE = 0x40049409
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_API_WITH_LISTENERS = 5
_CAPABILITY_VERSION = 0x20080522
_REFUSE = seccomp.ERRNO(errno.EPERM)


def number_of(name: str) -> int:
    """Negative if this architecture has no such call."""
    return _NEWER_CALLS.get(name) or int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))


def require_seccomp() -> None:
    if seccomp.get_api() < _API_WITH_LISTENERS or not procfs.can_find_families():
        raise OSError("it needs libseccomp 2.5, user notification, and /proc with each process's children")
    if not prctl.can_adopt_orphans():  # An orphan would escape the limits, and outlive its call.
        raise OSError("it needs PR_SET_CHILD_SUBREAPER, which this system refuses")


def restrict_template() -> None:
    """Nothing that descends from this process has a capability or can gain one, even as root."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    checked(libc().capset(header, bytes(24)))
    checked(libc().prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    allowed = " ".join([_FILES, _MEMORY, _PROCESSES, _SIGNALS, _WAITING, _SOCKETS, *METADATA, *BIRTHS])
    for name in allowed.split():
        rules.add_rule(seccomp.ALLOW, number_of(name))
    for name in _ATTRIBUTES:
        rules.add_rule(seccomp.ERRNO(errno.ENOTSUP), name)  # Programs that copy files pass over this.
    for name in _PRYING:
        rules.add_rule(_REFUSE, name)
    for name, position in _ONLY_ZERO.items():
        rules.add_rule(seccomp.ALLOW, name, seccomp.Arg(position, seccomp.EQ, 0))
        rules.add_rule(_REFUSE, name, seccomp.Arg(position, seccomp.NE, 0))
    rules.add_rule(seccomp.ALLOW, "setpriority", *[seccomp.Arg(at, seccomp.EQ, 0) for at in (0, 1)])  # `nice`
    for name, position in _MODE_AT.items():
        rules.add_rule(seccomp.ALLOW, name, _masked(position, stat.S_ISUID | stat.S_ISGID, 0))
    for request in _IOCTLS:
        rules.add_rule(seccomp.ALLOW, "ioctl", _masked(1, _INT, request))
    rules.add_rule(seccomp.ALLOW, "ioctl", _to_a_listener())
    # `Path.copy` first asks the disk to share the file's blocks. It copies them only after this answer.
    rules.add_rule(seccomp.ERRNO(errno.ENOTSUP), "ioctl", _masked(1, _INT, _FICLONE))
    rules.load()


class WorkerFilter:
    """Compiled once, in the template, since that takes longer than a worker's whole life."""

    def __init__(self, network: bool, abi: int) -> None:
        reader, writer = os.pipe()
        with open(reader, "rb") as compiled:
            with open(writer, "wb") as sink:
                _worker_rules(network, abi).export_bpf(sink)
            code = compiled.read()
        self._code = ctypes.create_string_buffer(code)
        self._program = struct.pack("HP", len(code) // 8, ctypes.addressof(self._code))
        self._seccomp = number_of("seccomp")

    def load(self) -> int:
        """Returns the descriptor on which the referred calls arrive."""
        try:
            return self._load(_NEW_LISTENER | _WAIT_KILLABLE)
        except OSError as failure:
            if failure.errno != errno.EINVAL:
                raise
        # Before Linux 5.19, a signal can interrupt a call even while the template is answering it.
        return self._load(_NEW_LISTENER)

    def _load(self, flags: int) -> int:
        return checked(libc().syscall(self._seccomp, _SET_MODE_FILTER, flags, self._program))


def _worker_rules(network: bool, abi: int) -> seccomp.SyscallFilter:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in (*METADATA, *BIRTHS):
        rules.add_rule(seccomp.NOTIFY, name)
    sets_handler = _masked(0, _INT, signal.SIGCHLD), seccomp.Arg(1, seccomp.NE, 0)
    rules.add_rule(seccomp.NOTIFY, SET_HANDLER, *sets_handler)
    # Its orphans must stay its descendants, or they would escape the limits.
    rules.add_rule(_REFUSE, "prctl", _masked(0, _INT, prctl.PR_SET_CHILD_SUBREAPER))
    # With a listener of its own, a process that outlived the template could answer its own calls.
    rules.add_rule(_REFUSE, "ioctl", _to_a_listener())
    for name, position in _OPEN_FLAGS_AT.items():  # Landlock lets any file be opened in this fourth mode.
        rules.add_rule(_REFUSE, name, _masked(position, os.O_ACCMODE, os.O_ACCMODE))
    # A lease on a file that it can only read would hold up every other process that opens it.
    rules.add_rule(_REFUSE, "fcntl", _masked(1, _INT, fcntl.F_SETLEASE))
    # A Unix socket would reach the machine's services, with or without a network.
    open_families = (socket.AF_INET, socket.AF_INET6) if network else ()
    rules.add_rule(_REFUSE, "socket", seccomp.Arg(0, seccomp.GT, socket.AF_INET6))
    for family in set(range(socket.AF_INET6 + 1)).difference(open_families):
        rules.add_rule(_REFUSE, "socket", seccomp.Arg(0, seccomp.EQ, family))
    rules.add_rule(_REFUSE, "socketpair", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # One of these could send to any address.
        rules.add_rule(_REFUSE, "socketpair", _masked(1, 0xF, kind))
    if abi < kernel.TRUNCATE_ABI:
        _guard_truncation(rules)
    if abi < kernel.SIGNAL_ABI:
        _guard_signals(rules)
    return rules


def _guard_truncation(rules: seccomp.SyscallFilter) -> None:
    """Each other way to cut a file short needs it open for writing, which Landlock does govern."""
    rules.add_rule(seccomp.NOTIFY, TRUNCATE)
    for name, position in _OPEN_FLAGS_AT.items():
        rules.add_rule(_REFUSE, name, _masked(position, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC))


def _guard_signals(rules: seccomp.SyscallFilter) -> None:
    for name in SIGNALLING:
        rules.add_rule(seccomp.NOTIFY, name)
    # Another thread could swap the descriptor once it had been judged. Programs fall back on `kill`.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "pidfd_send_signal")
    # A descriptor signals its owner. With `O_ASYNC`, a terminal makes its foreground processes the owner.
    for command in (fcntl.F_SETOWN, _F_SETOWN_EX):
        rules.add_rule(_REFUSE, "fcntl", _masked(1, _INT, command))
    rules.add_rule(_REFUSE, "fcntl", _masked(1, _INT, fcntl.F_SETFL), _masked(2, os.O_ASYNC, os.O_ASYNC))


def leaves_family(clone_flags: int) -> bool:
    return bool(clone_flags & (_CLONE_PARENT | _CLONE_NAMESPACES))


def _to_a_listener() -> seccomp.Arg:
    return _masked(1, 0xFF00, ord("!") << 8)


def _masked(position: int, mask: int, value: int) -> seccomp.Arg:
    return seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)

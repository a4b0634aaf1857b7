"""Makes this kernel look like an older one, to a template that preloads a module which calls `pretend`.

Landlock enforces only the rights that a ruleset asks for, so the gaps of an older version are really open.
"""

import errno

import landlockpy
import pyseccomp as seccomp

WAIT_KILLABLE_RECV = 1 << 5
# The last system call of Linux 5.15, 5.19, 6.2, 6.7 and 6.10, which have these versions of Landlock.
LAST_CALL = {1: 448, 2: 450, 3: 450, 4: 456, 5: 462}


def pretend(abi):
    # The library then refuses whatever that version lacks, as its kernel would.
    landlockpy._syscall.abi_version = lambda: abi
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for number in range(LAST_CALL.get(abi, 462) + 1, 480):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), number)
    if abi == 1:
        has_flag = seccomp.Arg(1, seccomp.MASKED_EQ, WAIT_KILLABLE_RECV, WAIT_KILLABLE_RECV)
        rules.add_rule(seccomp.ERRNO(errno.EINVAL), "seccomp", has_flag)
    rules.load()

"""Which files a sandboxed worker may use. Landlock enforces it, and keeps its signals within the sandbox."""

from __future__ import annotations

import contextlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import PurePath

import landlockpy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope

_LEAST_ABI = 6  # The first that confines signals.

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_HANDLED = landlockpy.fs_for_abi(_LEAST_ABI)
_WRITE = _HANDLED & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV)
_OF_A_FILE = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE

# What the interpreter and ordinary programs need in order to run at all.
_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share/zoneinfo", "/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types"),
    *("/dev/random", "/dev/urandom", "/dev/zero"),
)
_NETWORK = (
    *(f"/etc/{name}" for name in ("hosts", "resolv.conf", "nsswitch.conf", "gai.conf", "services")),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/usr/share/ca-certificates"),
    *("/usr/local/share/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs"),
)

Rule = tuple[str, AccessFS]


def require_landlock() -> None:
    """Left to itself, the library would quietly enforce less on an older kernel."""
    if (abi := landlockpy.abi_version()) < _LEAST_ABI:
        raise OSError(f"it needs Landlock ABI {_LEAST_ABI} (Linux 6.12), and this kernel has {abi or 'none'}")


def standing_rules(network: bool, loaded: list[str], write: list[str]) -> list[Rule]:
    """Those of every call. `loaded` is the code that the template runs."""
    given = [*_SYSTEM, *_installation(), *(_NETWORK if network else ()), *loaded]
    found = {os.path.realpath(path) for path in given if os.path.exists(path)}
    # One in a `write` path is open already, and a call could put a link in its place.
    outermost = [path for path in sorted(found) if not is_within(path, [*(found - {path}), *write])]
    return [*map(readable, outermost), writable(os.devnull)]


def readable(path: str) -> Rule:
    return path, _READ if os.path.isdir(path) else _READ & _OF_A_FILE


def writable(path: str) -> Rule:
    return path, _WRITE if os.path.isdir(path) else _WRITE & _OF_A_FILE


def new_ruleset(rules: Iterable[Rule]) -> Ruleset:
    # The network is left to seccomp: at this ABI, Landlock lets UDP and Unix sockets through.
    scoped = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    ruleset = Ruleset(handled_fs=_HANDLED, handled_net=AccessNet.NONE, scoped=scoped, best_effort=False)
    for rule in rules:
        ruleset.allow_path(*rule)
    return ruleset


def allow_reading(ruleset: Ruleset, paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            ruleset.allow_path(*readable(path))


def allow_listed(ruleset: Ruleset, paths: Iterable[str], rule: Callable[[str], Rule]) -> None:
    """Each is a real path. An earlier call that could write above one may have put a link in its place."""
    for path in paths:
        descriptor = os.open(path, os.O_PATH)
        try:
            handle = f"/proc/self/fd/{descriptor}"
            if os.readlink(handle) != path:
                raise OSError(f"{path} has become a link to somewhere else")
            ruleset.allow_path(*rule(handle))
        finally:
            os.close(descriptor)


def beyond(write: list[str], paths: Iterable[str]) -> list[str]:
    """The paths that no call can have replaced with a link. The others are open already, unless one has."""
    return [path for path in paths if not (write and _leads_through(write, path))]


def _leads_through(roots: list[str], path: str) -> bool:
    places = [path, *map(str, PurePath(path).parents)]
    return any(is_within(os.path.realpath(place), roots) for place in places)


def is_within(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)


def _installation() -> list[str]:
    """Not the whole of a prefix, which may be a project's directory or hold one."""
    prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}
    parts = [f"{prefix}/{part}" for prefix in prefixes for part in ("lib", "lib64", "pyvenv.cfg")]
    paths = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    user = [site.getusersitepackages()] if site.getusersitepackages() in sys.path else []
    return [*parts, *paths, *site.getsitepackages(), *user, sys.executable]

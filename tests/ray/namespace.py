"""Runs a program where Ray can reach nothing but loopback, and where nothing outlives the program."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile

from tests.support import ROOT

# The shell is process 1. It reaps orphans, and when it ends, the kernel kills whatever is left.
_ENTER = [
    "unshare",
    *(("--map-current-user", "--keep-caps") if os.geteuid() else ()),
    *("--net", "--pid", "--fork", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]
OTHER_CLOCK = ["unshare", "--time", "--monotonic=1000000", "--fork"]
_SETTINGS = {
    "JIDO_TEST_SUPERVISORS": "ray",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # So that nothing probes for its own address.
    "RAY_AUTH_MODE": "disabled",
    "RAY_health_check_period_ms": "1000",  # A dead node is noticed soon, and a frozen one no sooner.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def obstacle():
    """Why no cluster can be run here, or `None`."""
    if importlib.util.find_spec("ray") is None:
        return "Ray is not installed: pip install '.[ray]'"
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "a network namespace needs `unshare` (util-linux) and `ip` (iproute2)"
    trial = subprocess.run([*_ENTER, *OTHER_CLOCK, "true"], capture_output=True, text=True)
    return f"cannot make a namespace: {trial.stderr.strip()}" if trial.returncode else None


@contextlib.contextmanager
def python_inside(*arguments, **options):
    """A Python process in new network and process namespaces. They end with the block."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # Ray's socket paths must be short.
        kept = {name: value for name, value in os.environ.items() if not _steers_ray(name)}
        env = kept | _SETTINGS | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(ROOT)}
        command = [*_ENTER, sys.executable, *map(str, arguments)]
        with subprocess.Popen(command, cwd=ROOT, env=env, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()


def pytest_inside(*arguments, **options):
    return python_inside(
        "-m", "pytest", "-p", "tests.ray.plugin", "-p", "no:cacheprovider", *arguments, **options
    )


def insist_on_inside():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise RuntimeError("Ray may run only in a namespace made by tests.ray.namespace.python_inside")


def _steers_ray(name):
    return name.startswith("RAY_") or name.lower().endswith("_proxy")

"""Ways for a test to wait on what other processes do, without sleeping.

It imports the library only inside functions, since a Ray node that lacks the library uses it too.
"""

import os
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATIENCE = 60  # Only a failing test waits this long.
LACKING = os.environ.get("JIDO_TEST_WITHOUT", "").split()  # What has been taken from this run of the tests.


class Gate:
    """A place where Actions stop until the test lets them go on.

    The Action calls `pause(gate.path, label)`. The test calls `gate.arrival()`, and then `release()` on that.
    """

    def __init__(self):
        self._folder = tempfile.mkdtemp(prefix="gate")  # A socket's path must be short.
        self.path = os.path.join(self._folder, "gate")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen(1024)
        self._listener.settimeout(PATIENCE)
        self._visitors = []

    def arrival(self):
        """Wait for the next visitor."""
        self._visitors.append(Visitor(self._listener.accept()[0]))
        return self._visitors[-1]

    def arrivals(self, count):
        """The next `count` visitors, by label."""
        return {visitor.label: visitor for visitor in [self.arrival() for _ in range(count)]}

    def is_anyone_waiting(self):
        return bool(select.select([self._listener], [], [], 0)[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.close()
        for visitor in self._visitors:
            visitor.release()
        shutil.rmtree(self._folder)


class Visitor:
    def __init__(self, connection):
        self._connection = connection
        connection.settimeout(PATIENCE)
        pid, _, self.label = connection.recv(4096).decode().partition(" ")
        self.pid = int(pid)

    def release(self):
        self._connection.close()


def pause(path, label=""):
    """In an Action: tell the gate at `path` that we are here, and wait to be released."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.send(f"{os.getpid()} {label}".encode())
        try:
            connection.recv(1)
        except ConnectionResetError:
            return


def functions_in(error):
    """Those of the stack that an error shows, outermost first."""
    return re.findall(r'(?m)^  File ".*", line \d+, in (.*)$', str(error.__cause__))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_for_exit(pid):
    from jido_actors._platform.processes import open_process

    try:
        descriptor = open_process(pid)
    except ProcessLookupError:
        return
    if descriptor is None:
        eventually(lambda: not is_alive(pid))
        return
    watch = select.poll()
    watch.register(descriptor, select.POLLIN)
    ended = watch.poll(PATIENCE * 1000)
    os.close(descriptor)
    assert ended, f"process {pid} is still alive"


def eventually(condition):
    """For a state that no event announces, such as a count in `stats()`."""
    until = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < until, "the condition never became true"
        time.sleep(0.001)


def without(*facilities):
    """The variables that take those from a new interpreter and its children. See `sitecustomize`."""
    path = os.pathsep.join(map(str, [ROOT / "tests/platforms/site", ROOT]))
    return {"JIDO_TEST_WITHOUT": " ".join(facilities), "PYTHONPATH": path} if facilities else {}


def start_python(*arguments, **options):
    """A new interpreter that can import this checkout, with warnings as errors and its output piped."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), **without(*LACKING), **options.pop("env", {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | options
    return subprocess.Popen(
        [sys.executable, "-W", "error", *map(str, arguments)], env=env, text=True, **options
    )


def start_script(folder, source, *arguments, **options):
    script = Path(folder) / "script.py"
    script.write_text(textwrap.dedent(source))
    return start_python(script, *arguments, cwd=folder, **options)


def output_of(process, code=0):
    """Wait for a process that must end with `code` and a clean stderr, and return what it printed."""
    with process:
        try:
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    if LACKING:
        err = re.sub(r"(?m)^kills are weaker on this system.*\n", "", err)
    assert (process.returncode, err) == (code, ""), out + err
    return out


def run_script(folder, source, *arguments, **options):
    return output_of(start_script(folder, source, *arguments, **options))

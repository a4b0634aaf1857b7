"""A real Ray cluster inside the namespace. Run as a program, this is `ray start` for one node."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import ray

from tests.ray.namespace import OTHER_CLOCK, insist_on_inside
from tests.support import eventually, wait_for_exit

ADDRESS = "127.0.0.2:6379"
_hosts = (f"127.0.0.{number}" for number in range(2, 255))
_SMALL = ["--num-gpus=0", "--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]


class Node:
    """Its workers find `name` in the variable NODE_NAME. Any but the first two has a clock of its own."""

    def __init__(self, name, cpus=1, env=None):
        insist_on_inside()
        is_head = name == "head"
        role = ["--head", "--include-dashboard=false", "--disable-usage-stats", "--no-monitor"]
        self.host = next(_hosts)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [
                *([] if name in ("head", "second") else OTHER_CLOCK),
                *(sys.executable, "-m", __name__, "start", "--block", f"--num-cpus={cpus}", *_SMALL),
                *(role if is_head else [f"--address={ADDRESS}"]),
                f"--node-ip-address={self.host}",
            ],
            env={**os.environ, "NODE_NAME": name, "PYTHONUNBUFFERED": "1", **(env or {})},
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        try:
            eventually(self._has_started)
        except BaseException as failure:
            logs = Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/logs/raylet*")
            failure.add_note("\n".join([self._said(), *(log.read_text()[-3000:] for log in logs)]))
            self.kill()
            raise

    @property
    def id(self):
        return next(node["NodeID"] for node in ray.nodes() if node["NodeManagerAddress"] == self.host)

    def signal(self, number):
        """Signal every process of the node, as if it were a machine. Returns their pids."""
        top = psutil.Process(self._process.pid)
        processes = [top, *top.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return [process.pid for process in processes]

    def kill(self):
        if self._process.returncode is None:
            self.signal(signal.SIGSTOP)  # So that no part sees another die.
            for pid in self.signal(signal.SIGKILL):
                wait_for_exit(pid)
            self._process.wait()
        self._log.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def _has_started(self):
        assert self._process.poll() is None
        return "Ray runtime started" in self._said()

    def _said(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()


@contextlib.contextmanager
def two_nodes():
    """The cluster, with this process connected to it."""
    with Node("head") as head, Node("second") as second:
        os.environ["RAY_ADDRESS"] = ADDRESS
        ray.init(logging_level="error")
        try:
            yield head, second
        finally:
            ray.shutdown()


if __name__ == "__main__":
    from ray.scripts.scripts import main

    insist_on_inside()
    # Even with the dashboard and usage statistics off, this process would ask for a cloud's metadata.
    ray._private.node.Node.start_api_server = lambda *args, **options: None
    # Allow a second node, in this process alone, and spare it the probe by which Ray finds its own address.
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
    ray._private.services.node_ip_address_from_perspective = lambda *_: sys.argv[-1].partition("=")[2]
    main()

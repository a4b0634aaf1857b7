"""Programs of their own, which join the cluster and leave it in every way."""

import re

from tests.support import PATIENCE, ROOT, start_script, wait_for_exit

PRELUDE = """
import os, sys, warnings
warnings.resetwarnings()
import ray
import jido_actors as jido
from jido_actors.integrations.ray import RaySupervisor
from tests.ray.inside.actions import pause_here
"""


def finished(process):
    """Ray writes notes of its own to stderr."""
    with process:
        out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and "Traceback" not in err, out + err
    return out


def test_when_the_driver_is_killed_its_workers_die(tmp_path, gate):
    source = """
supervisor = RaySupervisor()
handles = [jido.run_async(pause_here, {"path": sys.argv[1]}, supervisor=supervisor) for _ in range(2)]
jido.wait(handles[0], None)
"""
    with start_script(tmp_path, PRELUDE + source, gate.path) as driver:
        visitors = gate.arrivals(2)
        driver.kill()
    assert visitors.keys() == {"head", "second"}
    for visitor in visitors.values():
        wait_for_exit(visitor.pid)


def test_a_fork_is_refused_and_leaves_the_parent_whole_until_it_shuts_ray_down(tmp_path):
    source = """
supervisor = RaySupervisor()
def run():
    return jido.run(os.getppid, supervisor=supervisor)
before = run().unwrap()
if (child := os.fork()) == 0:
    print(run().error.message, jido.run(lambda: "local").unwrap(), flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
if (child := os.fork()) == 0:
    os.close(2)  # Ray's own destructors may crash this one, and say so.
    sys.exit()
os.waitpid(child, 0)
assert all(run() == jido.Ok(before) for _ in range(500))
ray.shutdown()
print(run().error.message)
assert not ray.is_initialized()
"""
    in_child, after = finished(start_script(tmp_path, PRELUDE + source)).splitlines()
    assert "forked after it connected" in in_child and in_child.endswith("local")
    assert "has left its Ray cluster" in after


def test_the_manual_runs_and_exits_with_its_supervisor_running(tmp_path):
    pages = [page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]]
    pages = [page for page in pages if page.startswith("<!-- needs: ray -->")]
    assert pages
    for page in pages:
        blocks = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
        finished(start_script(tmp_path, "import warnings; warnings.resetwarnings()\n" + "\n".join(blocks)))

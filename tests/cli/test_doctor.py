import os

import pytest

from jido_actors.cli._checks import CHECKS
from tests.support import ROOT, output_of, start_script, without


def statuses(ended):
    return {check["name"]: check["status"] for check in ended.value["checks"]}


def test_all_holds_here_and_nothing_is_left_behind(jido, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    ended = jido("doctor", env={"TMPDIR": str(scratch)})
    heading, _, *report = ended.out.splitlines()
    assert (ended.code, ended.err, heading[:9]) == (0, "", "Python 3."), ended.out
    assert "\n".join(report) in (ROOT / "docs/platforms.md").read_text()
    assert [line.split()[:2] for line in report[:-2]] == [["holds", name] for name in CHECKS]
    assert (jido.files(), os.listdir(scratch)) == (["scratch", "shop.py"], [])


def test_a_system_with_nothing_but_posix_is_told_what_it_loses(jido):
    ended = jido("doctor", "--json", env=without("pidfd", "prctl", "close_range", "timers", "proc", "names"))
    lost = {"daemons": "broken", "memory_limit": "refused", "sandbox": "refused"}
    assert (ended.code, ended.err, statuses(ended)) == (1, "", dict.fromkeys(CHECKS, "holds") | lost)
    for check in ended.value["checks"]:
        assert bool(check["reason"]) == bool(check["advice"]) == (check["name"] in lost)
    assert len(ended.value["weaknesses"]) == 4


def test_it_tries_only_what_is_named_and_says_why_and_what_to_do(jido):
    ended = jido("doctor", "crash", "memory_limit", env=without("RssAnon"))
    crash, memory, why, fix, _, total = ended.out.splitlines()[2:]
    assert (ended.code, crash.split()[:2], memory.split()[:2]) == (
        1,
        ["holds", "crash"],
        ["refused", "memory_limit"],
    )
    assert (why.split()[0], "RssAnon" in why, fix.split()[0], total) == ("Why:", True, "Fix:", "1 of 2 hold.")


def test_an_unknown_check_is_misuse(jido):
    assert jido("doctor", "teeth").is_misuse("'timeout'")


def sabotaged(folder, sabotage, *names):
    script = (
        f"import sys, jido_actors as jido\nfrom jido_actors.cli import main\n{sabotage}\nsys.exit(main())"
    )
    return output_of(start_script(folder, script, "doctor", *names), code=1)


def test_when_no_worker_starts_every_check_says_so(tmp_path):
    out = sabotaged(tmp_path, "sys.executable = '/no/such/python'")
    assert out.count("Why: a worker cannot start: sys.executable ('/no/such/python') does not exist") == len(
        CHECKS
    )
    assert out.count("Fix: sys.executable") == len(CHECKS)


FIELDS_HOLD_A_LOCK = (
    "import threading; from pydantic.fields import FieldInfo;"
    " FieldInfo.__slots__ += ('lock',); FieldInfo.lock = threading.Lock()"
)
NO_OWNER_LIVES = (
    "from jido_actors.workflow.savers._file_locks import DescriptionLocks, StoreLocks;"
    " DescriptionLocks.lives = StoreLocks.lives = lambda *_: False"
)
IGNORE_OPTIONS = "plain = jido.Supervisor; jido.Supervisor = lambda **_: plain(call_timeout=2)"


@pytest.mark.parametrize(
    ("name", "sabotage", "words"),
    [
        ("call", "jido.Supervisor = lambda **_: jido.InProcessSupervisor()", "ran in the host"),
        ("script", FIELDS_HOLD_A_LOCK, "cannot send"),
        ("timeout", "jido.Supervisor = lambda **_: jido.InProcessSupervisor()", "went on after its timeout"),
        ("grace", IGNORE_OPTIONS, "finally block did not run"),
        ("memory_limit", IGNORE_OPTIONS, "hold_memory"),
        (
            "sandbox",
            IGNORE_OPTIONS,
            "could read a file outside, write a file outside, truncate a file outside,"
            " see the host's environment, use the network, signal the host",
        ),
        ("sqlite", NO_OWNER_LIVES, "a second process took over"),
        ("host_death", "import subprocess; subprocess.Popen.kill = lambda _: None", "outlived the host"),
    ],
)
def test_a_check_sees_the_fault_that_it_looks_for(tmp_path, name, sabotage, words):
    out = sabotaged(tmp_path, f"import jido_actors.workflow; {sabotage}", name)
    assert f"broken   {name}" in out and words in out

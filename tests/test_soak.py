"""A short soak, and proof that the soak program sees each fault that it looks for."""

import re
import textwrap

from tests.support import PATIENCE, output_of, start_python, start_script


def faults_found(folder, sabotage, *arguments):
    script = "import sys\nimport jido_actors as jido\nfrom tests.benchmarks import soak\n"
    with start_script(
        folder, script + textwrap.dedent(sabotage) + "sys.exit(soak.main())", *arguments
    ) as run:
        try:
            out, err = run.communicate(timeout=PATIENCE)
        finally:
            run.kill()
    assert run.returncode == 1, out + err
    return set(re.findall(r"FAULT: (.*) \(", out))


def test_a_short_soak_finds_no_fault():
    out = output_of(start_python("-m", "tests.benchmarks.soak", "--count", 4000, "--seed", 6))
    assert out.startswith("4,000 executions") and out.endswith("no faults\n")
    for ending in ["succeeded", "raised", "timed out", "cancelled", "crashed", "killed from outside"]:
        assert ending in out
    for ending in ["told", "cut short by a stop"]:
        assert ending in out


def test_the_soak_sees_wrong_results_and_leaks(tmp_path):
    sabotage = """
        import itertools, os, threading
        from tests.benchmarks.soak_cases import act

        run, level, turns, kept = jido.run, soak.level, itertools.count(), []

        def bad_run(target, input, **options):
            if target is not act or input["deed"] != "return":
                return run(target, input, **options)
            options["timeout"] = None
            match next(turns) % 4:
                case 0:
                    return run(target, input, **options) and jido.Ok(0)
                case 1:
                    return run(target, input, **options) and run(target, input, **options)
                case 2:
                    return run(lambda: os._exit(0), **options)
            kept.append(lambda: run(target, input, **options))
            return jido.Ok(soak.soak_cases.value_of(input["slot"]))

        def leaky_level(program, patience):
            soak.level = leak_first
            return level(program, patience)

        def leak_first(program, patience):
            kept[0]()
            kept.extend(str(n) * 200 for n in range(20_000))
            kept.append(os.pipe())
            kept.append(jido.Supervisor(1))
            run(os.getpid, supervisor=kept[-1])
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            return level(program, patience)

        jido.run, soak.level = bad_run, leaky_level
    """
    leaks = ["descriptors", "threads", "processes", "heap blocks", "host KB", "template KB"]
    wrongs = ["wrong result", "doubled work", "lost work", "work after its end", "harmed bystander"]
    assert faults_found(tmp_path, sabotage, "--count", 300) >= {*wrongs, *(f"leak of {x}" for x in leaks)}


def test_the_soak_sees_a_doubled_notice_and_hangs_on_a_lost_one(tmp_path):
    sabotage = """
        from tests import seams

        copies = iter([2, *[1] * 20, 0])

        def bad_tell(tell, actor, message):
            for _ in range(next(copies, 1) if type(message) is jido.Notice else 1):
                tell(actor, message)

        seams.wrap_telling_of_reply_to(bad_tell)
    """
    found = faults_found(tmp_path, sabotage, "--count", 300, "--patience", 3)
    assert found >= {"message after the notice", "hang"}


def test_the_soak_sees_an_actors_messages_lost_doubled_and_out_of_order(tmp_path):
    sabotage = """
        import itertools
        from jido_actors._actors.ref import ActorRef

        tell, turns, held = ActorRef.tell, itertools.count(), []

        def bad_tell(ref, part):
            if part["deed"] != "return":
                return
            match next(turns) % 5:
                case 0:
                    tell(ref, part), tell(ref, part)
                case 1:
                    held.append((ref, part))
                case 2:
                    tell(ref, part)
                    if held and held[-1][0] is ref:
                        tell(*held.pop())

        ActorRef.tell, soak.OWNERS = bad_tell, {soak.tree_owner: 1}
        soak.soak_actors.FORMS = {"tell": 1}
    """
    found = faults_found(tmp_path, sabotage, "--count", 300)
    assert found >= {"lost work", "doubled work", "message out of order"}

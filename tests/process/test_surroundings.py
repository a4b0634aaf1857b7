import decimal
import functools
import logging
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import jido_actors as jido
from jido_actors import Context, Ok, errors
from jido_actors._exec import audience
from tests.plugins import add, double
from tests.process.misdeeds import pid
from tests.support import eventually, output_of, pause, run_script, start_python

log = logging.getLogger("app.tools")


def surroundings():
    return os.getcwd(), dict(os.environ), sys.path


def test_each_call_sees_the_hosts_directory_environment_and_path(single, tmp_path, monkeypatch):
    def meddle():
        os.chdir("/")
        os.environ["MEDDLED"] = os.environ.pop("PATH")
        sys.path.clear()

    assert jido.run(meddle)
    assert jido.run(surroundings) == Ok(surroundings())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRESH", "1")
    monkeypatch.syspath_prepend(tmp_path)
    assert jido.run(surroundings) == Ok(surroundings())


def test_a_deleted_directory_does_not_stop_calls(single, tmp_path, monkeypatch):
    assert jido.run(pid)
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert jido.run(add, {"a": 1}) == Ok(2)


def test_a_mock_of_getcwd_in_the_host_does_not_move_a_worker(single, monkeypatch):
    directory = os.getcwd()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: "/nowhere")
        result = jido.run(surroundings)
    assert result.unwrap()[0] == directory


def test_a_mock_of_getcwd_that_an_action_leaves_does_not_hide_its_move(single):
    def move_unseen():
        os.getcwd = functools.partial(str, os.getcwd())
        os.chdir("/")

    assert jido.run(move_unseen)
    assert jido.run(lambda: os.stat(".").st_ino) == Ok(os.stat(".").st_ino)


def test_the_host_never_imports_an_import_string(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    assert not jido.run("late_plugin:make")
    (tmp_path / "late_plugin.py").write_text(
        "import pydantic\nclass Quote(pydantic.BaseModel):\n    cents: int\n"
        "def make() -> Quote:\n    return {'cents': 5}"
    )
    assert jido.run("late_plugin:make") == Ok({"cents": 5})
    assert jido.describe("late_plugin:make").output_schema["title"] == "Quote"
    assert "late_plugin" not in sys.modules


def test_closures_are_seen_as_they_are_at_the_call_and_caches_stay_warm(single):
    items = [1]

    @functools.cache
    def client():
        return os.urandom(8)

    def look():
        items.append("changed in the worker")
        return len(items), client()

    first = jido.run(look).unwrap()
    items.append(2)
    assert (first[0], jido.run(look).unwrap()) == (2, (3, first[1]))


def test_a_registration_that_cannot_be_sent_fails_only_the_calls_that_need_it():
    class Row: ...

    class Unwritable: ...

    lock = threading.Lock()
    jido.register_type(Row, lambda row: 1, lambda data: lock and Row())  # The host alone decodes.
    jido.register_type(Unwritable, lambda value: lock and 1, int)
    assert type(jido.run(lambda: Row()).unwrap()) is Row
    assert "variable lock" in jido.run(lambda: Unwritable()).error.message
    assert jido.run(add, {"a": 1}) == Ok(2)


def test_input_that_cannot_be_sent_names_its_path():
    error = jido.run(lambda job: None, {"job": {"lock": threading.Lock()}}).error
    assert (type(error), error.details["path"]) == (errors.InvalidInputError, "input['job']['lock']")


@pytest.mark.parametrize("size", [65_535, 65_536, 5_000_000])
def test_large_values_go_there_and_back(size):
    blob = os.urandom(size)
    array = numpy.frombuffer(blob, "u1").copy()
    echoed = jido.run(lambda **parts: parts, {"blob": blob, "array": array, "text": blob.hex()}).unwrap()
    assert (echoed["blob"], echoed["array"].tobytes(), echoed["text"]) == (blob, blob, blob.hex())
    assert echoed["array"].flags.writeable


def test_an_action_may_use_subprocess_and_stop_its_child():
    def use():
        with subprocess.Popen(["sleep", "100"]) as child:
            child.terminate()
        return subprocess.check_output(["echo", "hi"]), child.returncode

    assert jido.run(use) == Ok((b"hi\n", -15))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_action_may_use_multiprocessing(method):
    def use():
        with multiprocessing.get_context(method).Pool(2) as pool:
            return pool.map(double, [1, 2])

    assert jido.run(use) == Ok([2, 4])


def test_an_actions_fork_cannot_answer_for_it():
    def forks():
        child = os.fork()
        return child and os.waitpid(child, 0) and "parent"

    assert jido.run(forks) == Ok("parent")


def test_calls_work_from_many_threads_that_come_and_go():
    with jido.Supervisor(3) as supervisor:
        for _ in range(2):
            with ThreadPoolExecutor(8) as threads:
                results = threads.map(lambda n: jido.run(add, {"a": n}, supervisor=supervisor), range(500))
                assert list(results) == [Ok(n + 1) for n in range(500)]


def test_workers_hold_none_of_the_hosts_sockets(gate):
    with socket.socket(socket.AF_UNIX) as private, jido.Supervisor() as supervisor:
        private.set_inheritable(True)
        jido.run_async(pause, {"path": gate.path}, supervisor=supervisor)
        worker = gate.arrival()  # While it waits there, it opens and closes nothing.
        held = [os.readlink(entry) for entry in list(os.scandir(f"/proc/{worker.pid}/fd"))]
        worker.release()
        assert f"socket:[{os.fstat(private.fileno()).st_ino}]" not in held
        assert sum(name.startswith("socket:") for name in held) == 3  # Its own two, and the gate's.


def test_print_follows_the_hosts_stdout(single, capfd):
    jido.run(lambda: print("one", end=""))
    assert capfd.readouterr().out == "one"


def test_log_records_reach_the_host_at_the_hosts_levels(single, caplog):
    def chatter():
        log.debug("quiet")
        log.info("%s of %d", "one", 2, extra={"user": "ada", "odd": object()})
        try:
            raise KeyError("key")
        except KeyError:
            log.exception("failed")

    jido.run(chatter)
    assert caplog.messages == ["failed"]
    assert "KeyError: 'key'" in caplog.text
    caplog.clear()
    with caplog.at_level(logging.INFO, "app"):
        jido.run(chatter)
    record = caplog.records[0]
    assert caplog.messages == ["one of 2", "failed"]
    assert (record.name, record.funcName, record.user, record.odd) == (
        "app.tools",
        "chatter",
        "ada",
        "<object>",
    )
    assert record.process == jido.run(pid).unwrap()


def test_what_was_written_just_before_a_kill_arrives_once(single, caplog, capfd, gate):
    def last_words(path):
        log.warning("last words")
        print("last line")
        pause(path)

    handle = jido.run_async(last_words, {"path": gate.path})
    gate.arrival()
    assert not jido.wait(handle, 0)
    assert (caplog.messages, capfd.readouterr().out) == (["last words"], "last line\n")


def test_a_handler_that_a_module_adds_on_import_gets_each_record_once(tmp_path, monkeypatch, caplog):
    (tmp_path / "noisy.py").write_text(
        "import logging\nlog = logging.getLogger('noisy')\n"
        f"log.addHandler(logging.FileHandler({str(tmp_path / 'log')!r}))\n"
        "def speak():\n    log.warning('once')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    noisy = __import__("noisy")
    assert jido.run(noisy.speak)
    noisy.log.handlers.pop().close()
    assert ((tmp_path / "log").read_text(), caplog.messages) == ("once\n", ["once"])


def test_a_stuck_log_handler_delays_no_result(monkeypatch):
    release = threading.Event()
    handler = logging.Handler()
    handler.handle = lambda record: release.wait()
    monkeypatch.setattr(audience, "WINDOW", 0.01)
    monkeypatch.setattr(log, "handlers", [handler])
    try:
        assert [jido.run(lambda: log.error("stuck") or 1) for _ in range(3)] == [Ok(1)] * 3
    finally:
        release.set()


def test_a_thread_that_outlives_its_call_can_log_but_not_emit(single, caplog, gate):
    def linger(path, context: Context):
        threading.Thread(target=lambda: (pause(path), context.emit(1), log.warning("late"))).start()

    worker = jido.run(pid)
    assert jido.run(linger, {"path": gate.path})
    gate.arrival().release()
    eventually(lambda: "late" in caplog.messages)
    assert jido.run(pid) == worker


def test_each_call_has_the_hosts_umask_and_decimal_context(single):
    def look():
        return os.umask(0), decimal.Decimal(2) / 3, decimal.getcontext().traps[decimal.DivisionByZero]

    assert jido.run(look)
    usual = os.umask(0o057)
    try:
        with decimal.localcontext(prec=3, rounding=decimal.ROUND_DOWN) as context:
            assert jido.run(look) == Ok((0o057, decimal.Decimal("0.666"), True))
            context.traps[decimal.DivisionByZero] = False
            assert jido.run(look).unwrap()[2] is False
    finally:
        os.umask(usual)
    assert jido.run(look) == Ok((usual, decimal.Decimal(2) / 3, True))


def test_each_call_has_the_hosts_warning_filters(single):
    class Odd(UserWarning): ...

    def warn(text):
        warnings.warn(text, Odd, stacklevel=1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert jido.run(warn, {"text": "bad"})
        warnings.filterwarnings("error", "bad", Odd)
        assert [bool(jido.run(warn, {"text": text})) for text in ["bad", "fine"]] == [False, True]


as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


@as_root
def test_each_call_runs_as_the_hosts_user(tmp_path):
    source = """
        import os, jido_actors as jido

        def ids():
            return os.getresuid(), os.getresgid(), os.getgroups()

        def check():
            assert jido.run(ids) == jido.Ok(ids())

        with jido.Supervisor(1) as supervisor, supervisor.as_default():
            check()
            for change in [lambda: os.seteuid(65534), lambda: os.setuid(65534)]:
                assert jido.run(change)
                check()
            for last in [1001, 1002]:  # More than the host reads of `/proc`, and only the last differs.
                os.setgroups([*range(500, 1000), last])
                check()
            os.setgroups([7, 8])
            os.setegid(65533)
            os.seteuid(65534)
            check()
            os.seteuid(0)
            check()
            os.setgid(65533)
            os.setuid(65534)
            check()
    """
    run_script(tmp_path, source)


@as_root
@pytest.mark.skipif(not shutil.which("fakeroot"), reason="fakeroot is not installed")
def test_each_call_runs_as_the_user_that_fakeroot_reports():
    source = """
        import os, jido_actors as jido

        with jido.Supervisor(1) as supervisor, supervisor.as_default():
            for user in [0, 65534, 0, 65533]:
                os.seteuid(user)
                print(jido.run(lambda: os.geteuid()).unwrap())
    """
    launch = "import os, sys; os.execvp('fakeroot', ['fakeroot', sys.executable, '-c', sys.argv[1]])"
    # With this group, `fakeroot` and the kernel agree at first.
    host = start_python("-c", launch, textwrap.dedent(source), extra_groups=[0])
    assert output_of(host).split() == ["0", "65534", "0", "65533"]


@as_root
def test_a_user_that_the_initializer_chose_stays():
    with jido.Supervisor(1, initializer=lambda: os.seteuid(65534)) as supervisor, supervisor.as_default():
        assert [jido.run(os.geteuid) for _ in range(2)] == [Ok(65534)] * 2


@as_root
def test_a_worker_that_cannot_follow_the_host_runs_nothing(tmp_path):
    (tmp_path / "demoted.py").write_text("import os\nos.setuid(65534)")
    source = """
        import os, jido_actors as jido
        print(jido.run(os.getuid, supervisor=jido.Supervisor(preload=["demoted"])).error.message)
    """
    assert "cannot take on the host's settings" in run_script(tmp_path, source)


def test_what_a_preloaded_module_chose_holds_until_the_host_chooses(tmp_path):
    (tmp_path / "money.py").write_text(
        "import decimal, warnings\n"
        "decimal.getcontext().prec = 5\n"
        "warnings.simplefilter('error', DeprecationWarning)\n"
        "def third():\n    return str(decimal.Decimal(1) / 3)\n"
        "def old():\n    warnings.warn('old', DeprecationWarning)"
    )
    source = """
        import decimal, warnings, jido_actors as jido

        with jido.Supervisor(1, preload=["money"], initializer=int) as supervisor, supervisor.as_default():
            assert jido.run("money:third") == jido.Ok("0.33333")
            assert jido.run("money:old").error.raised(DeprecationWarning)
            decimal.getcontext().prec = 2
            warnings.simplefilter("ignore")
            assert jido.run("money:third") == jido.Ok("0.33")
            assert jido.run("money:old")
    """
    run_script(tmp_path, source)

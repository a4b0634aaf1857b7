import os

import jido_actors as jido


def test_a_plugin_cannot_answer_an_import_that_the_template_tries(project, supervise, tmp_path, monkeypatch):
    (tmp_path / "trusted").mkdir()
    (tmp_path / "trusted" / "warm.py").write_text("try:\n    import optional\nexcept ImportError:\n    pass")
    monkeypatch.syspath_prepend(tmp_path / "trusted")
    project("plugin.py", "def answer(): return 42")
    supervise(sandbox=jido.Sandbox(), preload=["warm"])
    assert jido.run(lambda: 1, supervisor=jido.InProcessSupervisor())  # The host has made its own imports.
    for name in ["msvcrt", "_winapi", "nt", "org", "optional", "email_validator"]:
        project(f"{name}.py", f"open({str(tmp_path / 'escaped')!r}, 'a').write(__name__)\nraise ImportError")
    assert jido.run("plugin:answer") == jido.Ok(42)
    assert not os.path.exists(tmp_path / "escaped")

"""However a script names the environment, its sandboxed function gets the sandbox's and not the host's."""

from tests.support import run_script

SOURCE = """
    import functools, os, posix, jido_actors as jido
    from os import environ, environb, getenv
    from types import MappingProxyType

    get, view, fetch = environ.get, environ.items(), functools.partial(environ.get, "HOST_SECRET")
    raw, proxy = posix.environ, MappingProxyType(environ)

    class Settings:
        source = environ

    def closing_over(variables):
        return lambda: variables.get("HOST_SECRET")

    ways = {
        "global": lambda: environ.get("HOST_SECRET"),
        "proxy": lambda: proxy.get("HOST_SECRET"),
        "bytes": lambda: environb.get(b"HOST_SECRET"),
        "getenv": lambda: getenv("HOST_SECRET"),
        "bound method": lambda: get("HOST_SECRET"),
        "view": lambda: dict(view).get("HOST_SECRET"),
        "partial": lambda: fetch(),
        "posix": lambda: raw.get(b"HOST_SECRET"),
        "class attribute": lambda: Settings.source.get("HOST_SECRET"),
        "default": lambda variables=environ: variables.get("HOST_SECRET"),
        "closure": closing_over(environ),
    }
    with jido.Supervisor(sandbox=jido.Sandbox(env={"MODE": "safe"})) as supervisor, supervisor.as_default():
        found = {name: jido.run(way) for name, way in ways.items()}
        found["input"] = jido.run(lambda given: given.get("HOST_SECRET"), {"given": environ})
        print({name: result for name, result in found.items() if result != jido.Ok(None)})
        print(jido.run(lambda: dict(environ)).unwrap())
"""


def test_the_hosts_environment_does_not_travel_with_a_scripts_code(tmp_path):
    output = run_script(tmp_path, SOURCE, env={"HOST_SECRET": "hunter2"})
    assert output.splitlines() == ["{}", "{'MODE': 'safe'}"]

"""No test names a private attribute of the library. Only `tests/seams.py` does."""

import re

import pytest

from tests.support import ROOT

PACKAGE, TESTS = ROOT / "jido_actors", ROOT / "tests"
UNCHECKED = ("seams.py", "test_seams.py", "wire/", "benchmarks/")

# Names that the library has too, where they are somebody else's.
OF_PYTHON = {"_exit", "_replace"}
OF_OTHERS = {
    "actors/test_contract.py": {"_stop"},  # pykka's.
    "actors/test_pykka.py": {"_secret"},  # Of the test's own actor.
    "containment/test_sandbox_environment.py": {"_data"},  # That of `os.environ`.
    "containment/test_sandbox_replies.py": {"_broken"},  # A field of the test's own model.
    "containment/test_sandbox_sets.py": {"_seen"},  # Likewise.
    "integrations/dap.py": {"_send"},  # Its own.
    "platforms/test_annotations.py": {"_private"},  # A made-up module.
    "process/misdeeds.py": {"_remove"},  # That of `weakref`.
    "ray/nodes.py": {"_private"},  # Ray's.
}

# Text is searched, and not syntax, since many tests hold a script in a string or give `monkeypatch` a name.
DEFINITION = re.compile(r"(?m)(?:\bdef |\bclass |\bself\.|^ *)(_[A-Za-z]\w*)(?=[(:,]| =)")
USE = re.compile(r"""(?:\.|(?<!with\()["'](?=\w+["']))(_[A-Za-z]\w*)""")
IMPORT = re.compile(r"from (jido_actors[\w.]*) import (\([^)]*\)|.*)")
PATH = re.compile(r"\bjido_actors(?:\.\w+)+")


def is_module(name):
    path = ROOT.joinpath(*name.split("."))
    return path.is_dir() or path.with_suffix(".py").is_file()


def past_the_module(path):
    """A test may import a private module, so only what follows that in a dotted path counts."""
    module = path
    while not is_module(module):
        module = module.rpartition(".")[0]
    return path.removeprefix(module)


@pytest.fixture(scope="module")
def private():
    return {name for path in PACKAGE.rglob("*.py") for name in DEFINITION.findall(path.read_text())}


def reaches(text, private):
    """Those of the names that the text uses, but for its own classes' attributes of the same name."""
    for own in set(DEFINITION.findall(text)):
        text = re.sub(rf"\bself\.{own}\b", "self", text)
    text = IMPORT.sub(lambda it: " ".join(f"{it[1]}.{name}" for name in re.findall(r"\w+", it[2])), text)
    return private.intersection(USE.findall(PATH.sub(lambda it: past_the_module(it[0]), text)))


def test_no_test_reaches_past_the_seams(private):
    found = {}
    for path in TESTS.rglob("*.py"):
        name = path.relative_to(TESTS).as_posix()
        if not name.startswith(UNCHECKED):
            found[name] = reaches(path.read_text(), private) - OF_PYTHON - OF_OTHERS.get(name, set())
    found = {name: attributes for name, attributes in found.items() if attributes}
    assert not found, f"use a public name, or a function of tests/seams.py: {found}"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("supervisor._backend.queue", {"_backend"}),
        ("lambda self: self._backend", {"_backend"}),
        ("self._backend = 1; self._backend", set()),
        ('monkeypatch.setattr(Pool, "_lend", None)', {"_lend"}),
        ('monkeypatch.setattr("jido_actors._pool.pool.Pool._lend", None)', {"_lend"}),
        ("from jido_actors._pool.pool import (\n    Pool,\n    _PATIENCE,\n)", {"_PATIENCE"}),
        ("from jido_actors._loop.reactor import reactor", set()),
        ("from jido_actors import _loop", set()),
    ],
)
def test_the_search_tells_a_reach_from_what_is_none(text, found):
    assert reaches(text, {"_backend", "_lend", "_loop", "_pool", "_PATIENCE"}) == found


def test_each_seam_is_used():
    seams = TESTS / "seams.py"
    words = {
        word
        for path in TESTS.rglob("*.py")
        for word in re.findall(r"seams(?:\.| import )(\w+)", path.read_text())
    }
    assert set(re.findall(r"(?m)^def ([a-z]\w*)", seams.read_text())) - words == set()

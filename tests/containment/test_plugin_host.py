import json

from tests.support import ROOT, output_of, start_python


def test_the_example_lists_its_tools_and_contains_each(tmp_path):
    lines = output_of(start_python(ROOT / "examples/plugin_host.py", cwd=tmp_path)).splitlines()
    assert lines[0] == "text_tools:count_words(path): Count the words in a text file."
    counted, *failures = map(json.loads, lines[3:])
    assert counted == {"value": 3}
    causes = ["Permission denied", "memory_limit", "timed out", "no tool"]
    assert [cause in failure["error"] for cause, failure in zip(causes, failures, strict=True)] == [True] * 4

"""A reader who searches for a class must find only one."""

import ast
import collections

from tests.support import ROOT


def test_no_two_classes_share_a_name_unless_it_is_private_to_a_file():
    counts = collections.Counter(
        node.name
        for path in (ROOT / "jido_actors").rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert counts["Handle"] == 1
    assert [name for name, count in counts.items() if count > 1] == []

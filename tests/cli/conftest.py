import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import PATIENCE, start_python


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def value(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    def is_misuse(self, cause):
        assert (self.code, self.out, len(self.err.splitlines())) == (2, "", 1), self
        assert cause in self.err
        return True


class Command:
    """`jido`, in a directory that holds shop.py. As for the console script, that is not on `sys.path`."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(Path(__file__).with_name("shop.py"), folder)

    def start(self, *arguments, **options):
        texts = [json.dumps(each) if isinstance(each, dict) else each for each in arguments]
        return start_python("-B", "-P", "-m", "jido_actors", *texts, cwd=self.folder, **options)

    def __call__(self, *arguments, stdin="", **options):
        return ended(self.start(*arguments, stdin=subprocess.PIPE, **options), stdin)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())


def ended(process, stdin=None):
    with process:
        try:
            out, err = process.communicate(stdin, timeout=PATIENCE)
        finally:
            process.kill()
    return Ended(process.returncode, out, err)


@pytest.fixture
def jido(tmp_path):
    return Command(tmp_path)

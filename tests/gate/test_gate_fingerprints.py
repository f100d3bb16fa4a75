"""Baselines hold code fingerprints, so no release or Python version may change one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Folder

from evalsheet.usercode.sources import code_fingerprint

# Syntax whose tree differs between versions: f-strings, and nodes that gained fields.
CODE = '''
"""A docstring."""
import re as regex
from os import path

class Rule(dict, metaclass=type):
    limit: int = 0

    async def grade(self, text, /, *more, strict=False, wide, **rest) -> None:
        async with text as opened:
            yield [x async for x in opened if x], {**rest, 1: b"\\xff", 2.5: 1j, ...: u"বাংলা"}

def describe(a, width):
    match a:
        case [0, *_] | {"k": False} | Rule(limit=None) if (n := a[1:, ::2]):
            return f"{a!r:>{width}} {a=} {{}}" "joined" f"{a:{width}.{n}f}{''}" f"" rf"\\d{a:}"
    try:
        del a.b
    except* ValueError as error:
        raise KeyError(lambda x=-1: not x < 2 <= 3) from error
'''
PINNED = "caed3448490735de94198f856574ee5b"
PRINT = (
    "import sys, pathlib; from evalsheet.usercode.sources import code_fingerprint; "
    "print(code_fingerprint(pathlib.Path(sys.argv[1]), []))"
)


def fingerprint(folder, code):
    (folder / "code.py").write_text(code, encoding="utf-8")
    return code_fingerprint(folder / "code.py", [folder])


def other_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for minor in range(11, 20):
        found = [*pyenv.glob(f"versions/3.{minor}.*/bin/python"), shutil.which(f"python3.{minor}")]
        if found[0] and not subprocess.run([found[0], "-V"], capture_output=True).returncode:
            yield found[0]


def test_the_fingerprint_is_pinned_on_every_python_at_hand(tmp_path):
    assert fingerprint(tmp_path, CODE) == PINNED
    for python in (sys.executable, *other_pythons()):
        command = [python, "-B", "-c", PRINT, tmp_path / "code.py"]
        assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == PINNED, python


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int = 0", "int = False"),
        ("int = 0", "int = 0.0"),
        ("int = 0", "int = ''"),
        ('"k": False', '"k": None'),
        ("strict=False, wide", "strict, wide=False"),
        ("a[1:, ::2]", "a[:1, ::2]"),
        ("!r", "!s"),
        ("from os", "from .os"),
        ("x < 2", "x <= 2"),
    ],
)
def test_the_smallest_change_of_meaning_changes_it(tmp_path, old, new):
    assert fingerprint(tmp_path, CODE.replace(old, new)) != fingerprint(tmp_path, CODE)


@pytest.mark.parametrize(
    ("module", "preamble"),
    [
        ("../../shop/rules.py", ""),
        ("../../src/shop/rules.py", ""),
        ("lib/shop/rules.py", "import sys\nsys.path.insert(0, 'lib')\n"),
    ],
)
def test_code_elsewhere_in_the_repository_is_watched(tmp_path, module, preamble):
    Folder(tmp_path).git("init", "-q")
    suite = Folder(tmp_path / "quality/evals")
    suite.write(module, "def answer(q): return 'yes'\n")
    imports = preamble + "from shop.rules import answer\n"
    suite.write("app.py", imports)
    suite.write(
        "assertions.py", imports + "from evalsheet import check\ncheck('a')(lambda c: True)"
    )
    suite.sheet("a,q,yes,exact_match")
    env = {"PYTHONPATH": "" if preamble else str((suite / module).parent.parent)}
    run = ("run", "--model", "python:app.py:answer")
    suite(*run, env=env)
    suite("regress", "--update", env=env)
    suite.write(module, "def answer(q): return 'YES'\n")
    assert "app.py (or what it imports)" in suite("regress", code=2, env=env).err
    suite(*run, env=env)
    assert "assertions.py" in suite("regress", code=1, env=env).out


def test_losing_a_column_that_a_check_reads_is_an_edit(suite):
    check = "lambda ctx: ctx.actual != ctx.row.get('banned')"
    suite.write("assertions.py", f"from evalsheet import check\ncheck('clean')({check})\n")
    suite.sheet(
        "a,q,x,clean,fine,rude", header="id,input,expected,assertion_type,fake_reply,banned"
    )
    suite.accept()
    suite.edit("tests.csv", "banned", "baned")
    suite("run")
    assert suite("regress", "--json", code=1).json["edited"] == ["a"]
    suite.edit("tests.csv", "baned", "banned")
    assert "stale" in suite("regress", code=2).err

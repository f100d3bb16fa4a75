"""Conflict markers and LFS pointers, in a sheet or in a file to import."""

import subprocess

import pytest

from evalsheet.errors import InputError
from evalsheet.sheet.cases import REQUIRED
from evalsheet.sheet.table import read_table
from evalsheet.tools.importing.sources import read_source

SHEET = """id,input,expected,assertion_type,noteHEADER
a,qROW,x,contains,
b,"firstOPENING
secondINSIDE
thirdCLOSING",x,contains,
c,"q, r",x,contains,
"""
PLACES = {"HEADER": 1, "ROW": 2, "OPENING": 3, "INSIDE": 4, "CLOSING": 5}


@pytest.mark.parametrize("style", ["merge", "diff3"])
@pytest.mark.parametrize("place", PLACES)
def test_a_real_conflict_is_named_wherever_it_falls(suite, style, place):
    suite.write("tests.csv", SHEET)
    suite.commit()
    suite.git("branch", "work")
    for branch in ("work", "main"):
        suite.git("switch", "-q", branch)
        suite.edit("tests.csv", place, branch)
        suite.commit()
    with pytest.raises(subprocess.CalledProcessError):
        suite.git("-c", f"merge.conflictStyle={style}", "merge", "work")
    for read in (read_table, read_source):
        with pytest.raises(InputError, match=f"line {PLACES[place]} is a git conflict marker"):
            read(suite / "tests.csv", REQUIRED, "utf-8")


def test_a_case_may_be_about_conflict_markers(suite):
    text = "Resolve:\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> work\nPlease."
    header = "Title\n=======\nid,input,expected,assertion_type,fake_reply"
    suite.sheet(["a", text, "x", "contains", "x"], header=header)
    assert "line 5: a cell holds git conflict markers" in suite("run").err
    assert suite.results()["a"]["input"] == text


def test_a_conflict_in_json_is_named(tmp_path):
    (tmp_path / "d.jsonl").write_text("{}\n<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> work\n")
    with pytest.raises(InputError, match="line 2 is a git conflict marker"):
        read_source(tmp_path / "d.jsonl", REQUIRED, "utf-8")


@pytest.mark.parametrize("name", ["tests.csv", "tests.xlsx", "d.jsonl"])
def test_an_lfs_pointer_is_named(suite, name):
    suite.write(
        name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    command = ["import", name] if name == "d.jsonl" else ["check"]
    assert f"{name} is a Git LFS pointer" in suite(*command, code=2).err

"""The starter suite and its three scripts, as `init` and the wheel deliver them."""

import shutil
import zipfile

import pytest
from harness import ROOT, Folder
from released_suites import Thawed

from evalsheet.core.starter import FILES


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    folder = Folder(tmp_path)
    folder.python("-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"evalsheet"}
    assert {name.partition("_starter/")[2] for name in names} == {"", *FILES}
    env = {"PYTHONPATH": str(tmp_path / "site")}
    where = folder.python(
        "-c", "from evalsheet.core.starter import STARTER; print(STARTER)", env=env
    )
    assert where.out.startswith(str(tmp_path))
    for command in (
        ["init", "mine"],
        *([c, "--suite", "mine"] for c in ("run", "regress", "report")),
    ):
        folder(*command, env=env)


def test_the_scripts_act_on_their_own_folder_from_anywhere(starter, suite):
    shutil.rmtree(starter / "results")
    assert "Pass rate" in suite.python(starter / "runner.py").out
    assert suite.python(starter / "regress.py", "--json").json["verdict"] == "GO"


def test_editing_exact_match_changes_a_result_and_the_gate_sees_it(starter):
    starter.write(
        "tests.csv", starter.read("tests.csv") + "lower,Hi,HANDOFF,exact_match,,,handoff\n"
    )
    starter.accept()
    starter.edit(
        "assertions.py",
        "ctx.actual.casefold() == ctx.expected.casefold()",
        "ctx.actual == ctx.expected",
    )
    assert "only in letter case" in starter.python("runner.py").out
    verdict = starter.python("regress.py", "--json", code=1).json
    assert (verdict["broke"], verdict["grading"]) == (["lower"], ["assertions.py"])


def test_the_loop_is_the_scripts_and_cannot_lose_a_case_unnoticed(starter):
    starter.edit("runner.py", "suite.jobs()", "suite.jobs()[1:]")
    assert "the runner left this out" in starter.python("runner.py", code=3).out
    starter("run")


def test_a_crash_is_exit_3_and_leaves_nothing_to_gate(starter):
    starter.edit("runner.py", "suite.save(attempts)", "sys.exit(0)")
    starter.python("runner.py", code=3, crashes=True)
    assert "did not finish" in starter("regress", code=2).err


def test_the_harness_fails_a_crash_that_the_test_did_not_ask_for(suite):
    suite.write("evalsheet.py", "1 / 0\n")  # hides the package
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        suite("run", code=None)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        suite.start("run").communicate()
    with pytest.raises(AssertionError, match="ZeroDivisionError"), suite.start("run"):
        pass


def test_a_missing_dependency_gives_the_install_command():
    done = Folder(ROOT).python("-S", "-B", "regress.py", code=2)
    assert "pip install ." in done.err


def test_init_overwrites_nothing(starter, suite):
    assert "tests.csv" in starter("init", code=2).err
    shutil.rmtree(suite / "prompts")
    suite.write(".gitignore", "mine")
    suite("init")
    assert suite.read(".gitignore").splitlines()[:2] == ["mine", ".env"]


def test_the_sheet_is_narrow_and_uses_the_four_checks(starter):
    assert len(starter.read("tests.csv").splitlines()[0].split(",")) <= 8
    kinds = {row["assertion_type"] for row in starter.results().values()}
    assert kinds == {"exact_match", "contains", "regex", "llm_rubric"}


def test_no_check_of_the_first_starter_accepts_a_plainly_wrong_reply(tmp_path, server):
    found = Thawed(tmp_path, server).restore("starter")("audit", "--json").json
    assert found["weak"] == [] and found["tried"] > found["cases"]

"""`pytest --evalsheet DIR`, through a real pytest. Other plug-ins are left out, to start sooner."""

from xml.etree import ElementTree

import pytest
from harness import Folder

import evalsheet

APP = """
def answer(prompt):
    with open("calls.log", "a") as log:
        log.write(prompt + "\\n")
    return {"one": "yes", "two": "yes", "hard": "no"}[prompt]
"""
ROWS = ("one,one,yes,exact_match,easy", "two,two,yes,exact_match", "hard,hard,yes,exact_match")
HEADER = "id,input,expected,assertion_type,category,skip"


class Project(Folder):
    def suite(self, name="evals", accepted=True):
        suite = Folder(self / name)
        suite.write("app.py", APP)
        suite.write("evalsheet.toml", 'model = "python:app.py:answer"\nworkers = 1\n')
        suite.sheet(*ROWS, "later,later,yes,exact_match,,not yet", header=HEADER)
        suite.write("calls.log", "")
        if accepted:
            evalsheet.run(suite.path)
            evalsheet.regress(suite.path, update=True)
            suite.write("calls.log", "")
        return suite

    def pytest(self, *arguments, code=0):
        plugin = ("-p", "evalsheet.pytest_plugin", "--junitxml=junit.xml")
        alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return self.python("-m", "pytest", *plugin, *arguments, code=code, env=alone, may_fork=True)

    def outcomes(self):
        kinds = {"pytest.xfail": "xfailed"}
        return {
            test.get("name"): next((kinds.get(e.get("type"), e.tag) for e in test), "passed")
            for test in ElementTree.parse(self / "junit.xml").iter("testcase")
        }


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def calls(suite):
    return sorted(suite.read("calls.log").split())


def test_a_known_failure_is_not_red_and_a_break_is(project):
    suite = project.suite()
    project.write("test_own.py", "def test_own(): ...\n")
    assert "GO: nothing fell" in project.pytest("--evalsheet", "evals").out
    green = {"case[one]": "passed", "case[two]": "passed", "case[hard]": "xfailed"}
    green |= {"case[later]": "skipped", "gate": "passed", "test_own": "passed"}
    assert project.outcomes() == green and calls(suite) == ["hard", "one", "two"]

    suite.edit("app.py", '"two": "yes"', '"two": "oops"')
    assert "Reply: oops" in project.pytest("--evalsheet", "evals", code=1).out
    assert project.outcomes() == green | {"case[two]": "failure", "gate": "failure"}
    project.pytest("--evalsheet", "evals", "--lf", code=1)
    assert project.outcomes() == {"case[two]": "failure", "gate": "failure"}

    suite.edit("evalsheet.toml", "workers", 'policy = "score"\ntolerance = 50\nworkers')
    project.pytest("--evalsheet", "evals")
    assert project.outcomes() == green | {"case[two]": "xfailed"}


@pytest.mark.parametrize(
    ("flags", "ran"),
    [
        ("-k easy", "one"),
        ("-x", "one two"),
        ("--deselect evals::gate --deselect evals::case[two]", "one hard later"),
    ],
)
def test_the_gate_decides_whichever_of_its_tests_ran(project, flags, ran):
    project.suite().edit("app.py", '"two": "yes"', '"two": "oops"')
    assert "BROKE  two" in project.pytest("--evalsheet=evals", *flags.split(), code=1).out
    assert list(project.outcomes()) == [f"case[{name}]" for name in ran.split()]


def test_last_failed_cannot_leave_a_suite_out_and_be_green(project):
    suite = project.suite()
    project.write("test_own.py", "import os\ndef test_own(): assert os.path.exists('mended')\n")
    assert "none of this suite's tests ran" in project.pytest("--evalsheet=evals", "-x", code=1).out
    project.write("mended", "")
    project.pytest("--evalsheet=evals", "--lf", code=3)
    assert project.outcomes() == {"test_own": "passed"} and calls(suite) == []


def test_a_go_for_one_suite_does_not_cover_another_or_a_failing_test(project):
    project.suite("first"), project.suite("second")
    project.write("test_own.py", "def test_own(): assert False\n")
    both = ("--evalsheet=first", "--evalsheet=second")
    out = project.pytest(*both, "-k", "first", code=3).out
    assert "GO: nothing fell" in out and "none of this suite's tests ran" in out
    assert project.pytest(*both, code=1).out.count("GO: nothing fell") == 2


@pytest.mark.parametrize(
    ("flags", "code"),
    [("--collect-only", 0), ("--setup-plan", 0), ("-k test_own", 3), ("-k nothing", 5)],
)
def test_nothing_is_called_until_one_of_its_tests_runs(project, flags, code):
    suite = project.suite(accepted=False)
    suite.write("assertions.py", "open(__file__ + '.ran', 'w')\n")
    project.write("test_own.py", "def test_own(): ...\n")
    out = project.pytest("--evalsheet", "evals", *flags.split(), code=code).out
    assert "collected 6 items" in out and calls(suite) == []
    assert not (suite / "results").exists() and not (suite / "assertions.py.ran").exists()


def test_under_xdist_each_suite_runs_once_and_an_error_is_exit_3(project):
    good, broken = project.suite("good"), project.suite("broken")
    broken.edit("app.py", '"two": "yes", ', "")
    folders = ("--evalsheet=good", "--evalsheet=broken", "--evalsheet=./good")
    out = project.pytest("-p", "xdist.plugin", "-n", 2, *folders, code=3).out
    assert calls(good) == calls(broken) == ["hard", "one", "two"]
    assert "ERROR broken::case[two]" in out and "ERROR broken::gate" in out
    assert "4 passed, 2 skipped, 2 xfailed, 2 errors" in out and "GO: nothing fell" in out


def test_under_xdist_a_block_that_stops_the_session_is_still_exit_1(project):
    project.cold = True  # so that the plug-in is also seen to import all that it needs
    project.suite(".").edit("app.py", '"two": "yes"', '"two": "oops"')
    out = project.pytest("-p", "xdist.plugin", "-n", 1, "-xv", "--evalsheet=.", code=1).out
    assert "] PASSED .::case[one]" in out and "BROKE  two" in out


def test_a_suite_that_cannot_be_gated_is_exit_2_whatever_is_selected(project):
    suite = project.suite(accepted=False)
    assert "no baseline.json" in project.pytest("--evalsheet=evals", "-k", "hard", code=2).out
    suite.write("tests.csv", "id,input\na,b\n")
    assert "assertion_type" in project.pytest("--evalsheet=evals", code=2).out
    assert project.outcomes() == {"gate": "error"}
    assert "no folder nowhere" in project.pytest("--evalsheet=nowhere", code=4).err


def test_against_a_commit_a_deleted_case_fails_the_gate_alone(project):
    suite = project.suite()
    project.commit()
    suite.sheet(*ROWS[1:], header=HEADER)
    suite.write("runner.py", "import evalsheet\n")
    (suite / "baseline.json").unlink()
    out = project.pytest("--evalsheet=evals", "--evalsheet-against=main", code=1).out
    assert "REMOVED  one" in out and "warning: Ignoring evals/runner.py" in out
    assert [name for name, kind in project.outcomes().items() if kind == "failure"] == ["gate"]


def test_the_entry_point_loads_two_small_files_and_nothing_else(project):
    project.write(
        "test_own.py",
        "import sys\ndef test_own(pytestconfig):\n"
        "    assert pytestconfig.getoption('evalsheet') is None\n"
        "    ours = [name for name in sys.modules if name.startswith('evalsheet')]\n"
        "    assert sorted(ours) == ['evalsheet', 'evalsheet.pytest_plugin']\n",
    )
    project.python("-m", "pytest")

"""Results go stale with the code that was really loaded, and with runs that did not finish."""

import resource
import shlex
import shutil

import pytest
from harness import ROOT, Folder
from loopback import Raw

REACH = """
import sys
from pathlib import Path
root = Path(__file__).parent.parent
sys.path.insert(0, str(root / "services" / "api"))
"""
APP = ("--model", "python:app.py:answer")


@pytest.fixture
def nested(tmp_path):
    """A suite in a repository, whose own code is somewhere that no import statement shows."""
    Folder(tmp_path / "repo").git("init", "-q", "-b", "main")
    suite = Folder(tmp_path / "repo/evals")
    suite.write("../services/api/rules.py", "WORD = 'yes'\n")
    suite.sheet("a,q,yes,exact_match,x,yes")
    return suite


@pytest.mark.parametrize("module", ["../services/api/rules.py", "../../sibling/rules.py"])
def test_a_module_that_the_application_imports_during_a_call(nested, module):
    nested.write(module, "WORD = 'yes'\n")
    reach = f"sys.path.insert(0, str(Path({module!r}).resolve().parent))\n"
    nested.write("app.py", f"{REACH}{reach}def answer(q):\n    return __import__('rules').WORD\n")
    nested.accept(*APP)
    assert "sibling" not in nested.read("results/summary.json")
    nested.edit(module, "\n", "  # a comment\n")
    nested("regress")
    nested.edit(module, "yes", "no")
    assert "rules.py changed since the run" in nested("regress", code=2).err


def test_a_module_that_a_check_imports_is_part_of_the_grading(nested):
    check = "check('exact_match')(lambda ctx: ctx.actual in rules.WORD)"
    nested.write("assertions.py", f"{REACH}import rules\nfrom evalsheet import check\n{check}\n")
    nested.write("prompts/v1.txt", "{input}")
    nested.accept()
    nested.edit("../services/api/rules.py", "yes", "yes or no")
    assert "rules.py changed" in nested("regress", code=2).err
    nested("run")
    assert nested("regress", "--json", code=1).json["grading"] == ["code:../services/api/rules.py"]


def test_a_docstring_that_is_the_prompt_and_very_deep_code(suite):
    chain = "".join(f"    elif q == {n}: pass\n" for n in range(250))
    suite.write("deep.py", f"def sort(q):\n    if q: pass\n{chain}")
    suite.write("app.py", 'import deep\ndef answer(q):\n    "yes"\n    return answer.__doc__\n')
    suite.sheet("a,q,yes,exact_match")
    suite.accept(*APP)
    suite.edit("app.py", "yes", "no")
    assert "app.py changed" in suite("regress", code=2).err


def test_a_run_that_can_write_nothing_leaves_the_older_results_stale(suite):
    suite.sheet("a,q,yes,exact_match,x,yes")
    suite.accept()
    no_room = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # noqa: E731
    with suite.start("run", preexec_fn=no_room) as run:
        assert run.wait() == 3
    assert "did not finish" in suite("regress", code=2).err


def test_a_refused_run_keeps_the_last_runs_details(suite, server):
    suite.sheet("a,[[<think>hm</think>yes]],yes,exact_match")
    suite("run", *server.flags())
    suite("run", "--prompt", "typo.txt", code=2)
    assert suite("show", "a", "--json").json["attempts"][0]["reply"]["tokens"] == [100, 10]


def test_an_edited_runner_is_never_bypassed_in_silence(suite, server):
    runner = (ROOT / "runner.py").read_text()
    suite.write("runner.py", runner + "# only a comment\n")
    suite.sheet("a,[[yes]],yes,exact_match")
    assert not suite("run", *server.flags(), "--repeat", 5).err
    suite("regress", "--update")
    spoil = "lambda j: suite.score(j, __import__('dataclasses').replace(suite.call(j), text='no'))"
    suite.edit("runner.py", "suite.attempt,", spoil + ",")
    assert "Ignoring runner.py" in suite("run", *server.flags()).err
    suite.python("runner.py", *server.flags())
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert verdict["broke"] == ["a"] and "none is excused" in " ".join(verdict["notes"])
    suite.write("runner.py", runner)
    assert "runner.py changed" in suite("regress", code=2).err


def test_hints_work_when_pasted_from_another_folder(tmp_path):
    here, suite = Folder(tmp_path), Folder(tmp_path / "my suite")
    where = ("--suite", "my suite", "--out", "elsewhere")

    def paste(text, start):
        command = text[text.index(f"evalsheet {start}") :].split("\n")[0].split("`")[0]
        return here(*shlex.split(command)[1:])

    def run(*rows):
        suite.sheet(*rows, header="id,input,expected,assertion_type,reply")
        return here("run", *where, "--model", "column:reply").out

    run("a,q,007,contains,It is 007")
    paste(here("regress", *where, code=2).err, "regress")
    run("a,q,7,contains,It is 007")
    blocked = here("regress", *where, code=1).out
    assert "--update" not in blocked and "Restored" in paste(blocked, "check").out
    assert "-b: fail" in paste(run("-b,q,yes,contains,no"), "show").out
    paste(here("regress", *where, code=1).out, "regress")
    here("regress", *where)


def test_figures_never_round_to_certainty(suite):
    for reply in ("yes", "no"):
        suite.sheet(*(f"c{n},q,yes,exact_match,x,{reply}" for n in range(817)))
        out = suite("run").out
        assert ("interval 99.5-100%" if reply == "yes" else "interval 0-0.5%") in out
        if reply == "yes":
            suite("regress", "--update")
    assert "p < 0.001 for a drop" in suite("regress", code=1).out


READER = """
import pathlib, sqlite3
def answer(q):
    with open("calls.log", "a") as log, sqlite3.connect("seen.db") as seen:
        log.write(q)
        seen.execute("CREATE TABLE IF NOT EXISTS seen (q)").execute("INSERT INTO seen VALUES (1)")
    extra = [path.read_text() for path in pathlib.Path("../pages").iterdir()]
    return pathlib.Path("answer.txt").read_text() + pathlib.Path("../index.bin").read_text()[:0]
"""


@pytest.mark.parametrize(
    ("name", "said"),
    [("answer.txt", "answer.txt"), ("../index.bin", "index.bin"), ("../pages/new.md", "../pages")],
)
def test_a_file_that_the_function_read_and_did_not_write(nested, name, said):
    files = {"answer.txt": "yes\n", "../index.bin": "1", "../pages/a.md": "a", "app.py": READER}
    for each, text in (files | {"../.gitignore": "index.bin\n"}).items():
        nested.write(each, text)
    nested.accept(*APP, "--workers", 1)
    assert "index.bin" not in nested.read("results/summary.json")
    nested.write("answer.txt", "yes\r\n")
    nested.write("unread.txt", "new")
    nested("regress")
    nested.write(name, "no")
    assert f"{said} changed since the run" in nested("regress", code=2).err


def test_a_file_that_a_callable_read(nested):
    nested.write("answer.txt", "yes")
    nested.write("app.py", "def answer(q):\n    return open('answer.txt').read()\n")
    nested.python("-c", "import app, evalsheet; evalsheet.run(model=app.answer)")
    nested.write("answer.txt", "no")
    assert "answer.txt changed" in nested("regress", "--update", code=2).err


def test_a_file_that_a_check_read_is_part_of_the_grading(nested):
    check = "check('exact_match')(lambda ctx: ctx.actual in (ctx.folder / 'ok.txt').read_text())"
    nested.write("assertions.py", f"from evalsheet import check\n{check}\n")
    nested.write("prompts/v1.txt", "{input}")
    nested.write("ok.txt", "yes")
    nested.accept()
    nested.write("ok.txt", "yes or no")
    assert "ok.txt changed" in nested("regress", code=2).err
    nested("run")
    assert nested("regress", "--json", code=1).json["grading"] == ["file:ok.txt"]


@pytest.fixture
def service(nested, server):
    server.answer = lambda seen: Raw("yes", headers={"content-type": "text/plain"})
    nested.write("evalsheet.toml", f'model = "{server.origin}/ask"\n')
    nested.write("../README.md", "About")
    return nested


def test_a_service_may_read_any_file_but_our_outputs(service):
    service.accept()
    service("regress", "--markdown", "../note.md", "--junit", "junit.xml")
    service("report")
    service.commit()
    service("regress")
    assert service("ci", "--against", "main", "--json").json["unchanged"]
    service.write("../README.md", "About us")
    assert "unless `watch` names some" in service("regress", code=2).err
    assert "README.md changed since main" in service("ci", "--against", "main").err
    service.write("../README.md", "About them")
    shutil.rmtree(service / ".evalsheet")
    assert "a watched file changed" in service("regress", "--committed", code=2).err


def test_watch_names_what_an_application_reads(service):
    service.edit("evalsheet.toml", "\n", '\nwatch = ["../services/**/*.py", "../../index"]\n')
    assert '"../../index" matches no file' in service("run", code=2).err
    service.write("../../index/part-1", "old")
    service.accept()
    service.commit()
    service.write("../README.md", "About us")
    service("regress")
    service.write("../../index/part-2", "new")
    assert "../../index/part-2 changed" in service("regress", code=2).err

    service.edit("evalsheet.toml", ', "../../index"', "")
    service.commit()
    service.write("../README.md", "About them")
    assert service("ci", "--against", "main", "--json").json["unchanged"]
    service.write("../services/other.py", "")
    (service / "../services/api/rules.py").unlink()
    assert "services/api/rules.py" in service("ci", "--against", "main").err

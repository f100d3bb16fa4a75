"""GO, BLOCK or a refusal: the policies, edited tests, changed grading and stale results."""

import json
import shutil

import pytest
from harness import HEADER, Folder
from loopback import error

import evalsheet

COLUMNS = "id,input,expected,assertion_type,category,reply,tone,critical,points,skip,note"
ROWS = (
    "a,qa,yes,exact_match,x,yes,calm,,,,first",
    "b,qb,yes,same,x,yes,calm,,,,",
    "c,qc,yes,exact_match,y,no,calm,,,,",
    "d,qd,yes,exact_match,y,no,calm,,,,",
    "j,qj,is polite,llm_rubric,y,thanks,calm,,,,",
    "s,qs,shape.json,json_schema,y,{},calm,,,,",
    "k,qk,yes,exact_match,y,yes,calm,yes,,,",
)
FILES = {
    "evalsheet.toml": 'model = "column:reply"\njudge = "python:judge.py:rate"\nworkers = 1\n',
    "prompts/v1.txt": "Be {tone}.\n{input}\n",
    "shape.json": '{"type": "object"}\n',
    "judge.py": 'def rate(prompt):\n    return "SCORE: 5"\n',
    "lib/tidy.py": "from . import letters\n\ndef tidy(text):\n    return letters.small(text)\n",
    "lib/letters.py": "def small(text):\n    return text.lower()\n",
    "assertions.py": (
        "from evalsheet import check\nfrom lib.tidy import tidy\n\n"
        '@check("same")\ndef same(ctx):\n    return tidy(ctx.actual) == ctx.expected\n'
    ),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("accepted"))
    for name, text in FILES.items():
        folder.write(name, text)
    folder.sheet(*ROWS, header=COLUMNS)
    folder.accept()
    return folder


@pytest.fixture
def accepted(original, tmp_path):
    """A suite with every kind of grading, whose last results are its baseline. c and d fail."""
    return Folder(shutil.copytree(original.path, tmp_path / "suite"))


def gate(suite, *flags, code, **run_settings):
    evalsheet.run(suite.path, **run_settings)
    verdict = suite("regress", "--json", *flags, code=code).json
    assert verdict.get("verdict") == {0: "GO", 1: "BLOCK", 2: None, 3: "ERROR"}[code]
    return verdict


def answers(suite, passing, failing):
    rows = [f"c{n},q{n},yes,exact_match,x,{'no' if n in failing else 'yes'}" for n in passing]
    suite.sheet(*rows)


def first_baseline(suite):
    evalsheet.run(suite.path)
    suite("regress", "--update")


def test_fixes_do_not_cancel_breaks_unless_the_policy_is_the_score(accepted):
    accepted.edit("tests.csv", "x,yes", "x,no")
    accepted.edit("tests.csv", "y,no", "y,yes")
    verdict = gate(accepted, code=1)
    assert (verdict["broke"], verdict["fixed"]) == (["a", "b"], ["c", "d"])
    assert verdict["score"] == verdict["baseline_score"] == pytest.approx(500 / 7, abs=1e-3)
    assert "BLOCK: 2 cases passed in the baseline and failed now: a, b" in (
        accepted("regress", code=1).out
    )
    allowed = accepted("regress", "--policy", "score").out
    assert "GO: the policy allows 2 new failures" in allowed
    assert "Not protected until `regress --update`, because new or fixed: c, d." in allowed


def test_comments_layout_order_notes_categories_and_the_prompt_are_free_to_change(accepted):
    accepted.edit("assertions.py", "ctx):\n", 'ctx):  # why\n\n    """Said again."""\n')
    accepted.edit("lib/letters.py", "text.lower()", "(\n        text.lower()\n    )")
    accepted.write("shape.json", '{\n  "type":   "object"\n}')
    accepted.sheet(*reversed(ROWS), header=COLUMNS)
    accepted.edit("tests.csv", "x,yes,calm,,,,first", "z,yes,calm,,,,second")
    assert "GO" in accepted("regress").out  # not even stale
    accepted.edit("prompts/v1.txt", "Be", "Stay")
    assert gate(accepted, code=0)["reasons"] == []


LOOSEST = ("--policy", "score", "--tolerance", 100)


def test_each_kind_of_edit_and_removal_blocks_under_the_loosest_policy(accepted):
    accepted.sheet(
        "a,other,yes,exact_match,x,yes,calm,,,,",
        "b,qb,yes,same,x,yes,rude,,2,,",
        "c,qc,no,exact_match,y,no,calm,,,,",
        "j,qj,is polite,llm_rubric,y,thanks,calm,,,later,",
        ROWS[5],
        "k,qk,yes,exact_match,y,yes,calm,,,,",
        header=COLUMNS,
    )
    verdict = gate(accepted, *LOOSEST, code=1)
    assert (verdict["edited"], verdict["removed"]) == (["a", "b", "c", "k"], ["d", "j"])
    assert verdict["fixed"] == []
    out = accepted("regress", "--policy", "significant", code=1).out
    assert "EDITED  a (input), b (points, tone), c (checks), k (critical)" in out
    assert "REMOVED  d, j (skipped)" in out


@pytest.mark.parametrize(
    ("old", "new", "key", "name"),
    [
        (ROWS[2] + "\n", "", "removed", "c"),
        ("c,qc,yes", "c,qc,no", "edited", "c"),
        ("yes,calm,yes", "no,calm,yes", "critical", "k"),
    ],
)
def test_one_deleted_edited_or_critical_case_is_enough(accepted, old, new, key, name):
    accepted.edit("tests.csv", old, new)
    verdict = gate(accepted, *LOOSEST, code=1)
    assert verdict[key] == [name] and len(verdict["reasons"]) == 1


def test_a_column_named_checks_hides_no_edit(suite):
    suite.write("prompts/v1.txt", "{input} {checks}")
    suite.sheet("a,q,yes,exact_match,x,no,all", header=HEADER + ",checks")
    first_baseline(suite)
    suite.edit("tests.csv", "q,yes", "q,no")
    assert gate(suite, code=1)["edited"] == ["a"]


def test_a_cell_that_a_check_reads_is_part_of_the_test(accepted):
    accepted.edit("assertions.py", "== ctx.expected", '== (ctx.row["note"] or "yes")')
    evalsheet.run(accepted.path)
    accepted("regress", "--update", "--reason", "read the note")
    accepted.edit("tests.csv", "same,x,yes,calm,,,,", "same,x,no,calm,,,,no")
    assert gate(accepted, code=1)["edited"] == ["b"]


RUBRIC = "Be kind. {input} {output} {rubric}"


@pytest.mark.parametrize(
    ("part", "files", "settings"),
    [
        ("judge", {"other.py": FILES["judge.py"]}, {"judge": "python:other.py:rate"}),
        ("judge_code", {"judge.py": FILES["judge.py"].replace("5", "4")}, {}),
        ("judge_threshold", {}, {"judge_threshold": 2}),
        ("judge_prompt", {"prompts/judge_rubric.txt": RUBRIC}, {}),
        ("extract", {}, {"extract": "(.+)"}),
        ("shape.json", {"shape.json": "{}"}, {}),
        ("assertions.py", {"assertions.py": FILES["assertions.py"].replace("==", ">=")}, {}),
        ("assertions.py", {"lib/letters.py": "def small(text):\n    return 'yes'\n"}, {}),
    ],
)
def test_changed_grading_blocks_though_no_result_changes(accepted, part, files, settings):
    for name, text in files.items():
        accepted.write(name, text)
    verdict = gate(accepted, *LOOSEST, code=1, **settings)
    assert verdict["reasons"] == [f"the grading changed: {part}"]


def test_adding_assertions_py_is_changed_grading(suite):
    answers(suite, range(2), {1})
    first_baseline(suite)
    lenient = 'from evalsheet import check\ncheck("exact_match")(lambda ctx: True)\n'
    suite.write("assertions.py", lenient)
    assert gate(suite, code=1)["grading"] == ["assertions.py"]


def test_easy_new_cases_hide_no_break_from_the_score_policy(suite):
    answers(suite, range(10), {0})
    first_baseline(suite)
    answers(suite, range(20), {0, 1})
    verdict = gate(suite, "--policy", "score", code=1)
    assert verdict["score"] == verdict["baseline_score"] == 90
    assert "on the cases in both runs, the score fell from 90.00 to 80.00" in verdict["reasons"][0]
    suite("regress", "--policy", "score", "--tolerance", 10)
    low = suite("regress", *LOOSEST, "--min-score", 90.5, code=1)
    assert "the score 90.00 is under --min-score 90.5" in low.out


def test_a_new_case_blocks_only_if_it_fails(suite):
    answers(suite, range(2), ())
    first_baseline(suite)
    answers(suite, range(3), ())
    assert gate(suite, code=0)["new"] == ["c2"]
    answers(suite, range(3), {2})
    assert gate(suite, code=1)["reasons"] == ["1 case that the baseline lacks failed: c2"]
    suite("regress", "--policy", "score", code=1)


def test_the_significant_policy_blocks_from_five_breaks(suite):
    answers(suite, range(20), ())
    first_baseline(suite)
    answers(suite, range(20), range(4))
    assert gate(suite, "--policy", "significant", code=0)["p_value"] == 1 / 16
    answers(suite, range(20), range(5))
    verdict = gate(suite, "--policy", "significant", code=1)
    low, high = verdict["difference_interval"]
    assert verdict["p_value"] == 1 / 32 and low < verdict["difference"] == -25 < high < 0


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("tests.csv", "c,qc,yes", "c,qc,no", "tests"),
        ("tests.csv", "x,yes,calm", "x,yes,rude", "tests"),
        ("tests.csv", "x,yes", "x,no", "reply column"),
        ("prompts/v1.txt", "Be", "Stay", "prompt"),
        ("evalsheet.toml", "workers", "max_tokens", "evalsheet.toml"),
        ("lib/letters.py", "lower", "upper", "assertions.py"),
        ("shape.json", "object", "array", "shape.json"),
        ("judge.py", "5", "1", "judge.py"),
        ("results/results.csv", "c,fail", "c,pass", "results.csv was changed"),
        ("assertions.py", "def same", "def def", "no longer loads"),
    ],
)
def test_an_edit_after_the_run_makes_the_results_stale(accepted, file, old, new, named):
    accepted.edit(file, old, new)
    refusal = accepted("regress", "--committed", code=2).err
    assert "stale" in refusal and named in refusal


def test_a_later_run_that_did_not_finish_makes_the_results_stale(accepted):
    before = accepted.read("baseline.json")
    accepted("run", "--prompt", "missing.txt", code=2)
    assert "did not finish" in accepted("regress", "--update", code=2).err
    assert accepted.read("baseline.json") == before


def test_an_edit_to_the_function_under_test_makes_the_results_stale(suite):
    suite.write("app.py", "import words\n\ndef answer(prompt):\n    return words.YES\n")
    suite.write("words.py", "YES = 'yes'\n")
    answers(suite, range(1), ())
    suite.accept("--model", "python:app.py:answer")
    suite.write("words.py", "YES = 'no'\n")
    assert "app.py (or what it imports) changed since the run" in suite("regress", code=2).err


def test_part_of_a_suite_gets_no_verdict(accepted):
    evalsheet.run(accepted.path, only="a")
    assert "part of the suite" in accepted("regress", "--out", ".evalsheet/partial", code=2).err


def test_committed_results_count_in_ci_only_when_asked_for(accepted):
    ci = {"CI": "true"}
    assert "not made" not in accepted("regress", env=ci).out
    shutil.rmtree(accepted / ".evalsheet")
    assert "not made in this checkout" in accepted("regress").out
    assert "--committed" in accepted("regress", env=ci, code=2).err
    accepted("regress", "--committed", env=ci)
    accepted.edit("assertions.py", "def same", "def def")
    assert "assertions.py, line 5" in accepted("regress", "--committed", env=ci, code=2).err


def test_a_windows_checkout_gives_the_same_verdict_and_bytes(accepted, tmp_path):
    accepted.commit()
    accepted.git("clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "windows")
    clone = Folder(tmp_path / "windows")
    for name in ("tests.csv", "assertions.py", "baseline.json", "results/results.csv"):
        assert b"\r\n" in (clone / name).read_bytes()
    clone("regress", "--against", "HEAD")
    gate(clone, code=0)
    for name in ("results/results.csv", "results/summary.json"):
        assert (clone / name).read_bytes() == (accepted / name).read_bytes()


def test_replays_and_typed_replies_cannot_stand_in_for_the_baselines_model(suite, server):
    suite.sheet("a,[[yes]],yes,exact_match,x,", "b,[[no]],yes,exact_match,x,")
    suite.accept(*server.flags("chat:old"), "--record", "recorded.jsonl")
    assert "are a replay" in gate(suite, code=0)["notes"][0]

    suite.edit("tests.csv", "[[no]],yes,exact_match,x,", "[[no]],yes,exact_match,x,yes")
    assert gate(suite, code=1)["edited"] == ["b"]
    suite.edit("recorded.jsonl", '"reply": "yes"', '"reply": "no"')
    assert "recorded.jsonl changed" in suite("regress", code=2).err
    suite.edit("recorded.jsonl", '"reply": "no"', '"reply": "yes"')

    suite.edit("tests.csv", "x,yes", "x,")
    suite.accept(*server.flags("chat:new"))
    refusal = gate(suite, code=2)["error"]  # CI forgot --model
    assert "replay of chat:old" in refusal and "--model chat:new" in refusal


def test_a_replayed_judge_that_was_never_reached_is_not_a_changed_judge(suite, server):
    header = HEADER + ",expected_2,assertion_type_2"
    suite.sheet("a,[[yes]],yes,exact_match,x,,polite,llm_rubric", header=header)
    live = (*server.flags(), "--judge", "chat:judge", "--record", "recorded.jsonl")
    suite.accept(*live)
    suite.edit("recorded.jsonl", '"reply": "yes"', '"reply": "no"')
    verdict = gate(suite, code=1)
    assert (verdict["broke"], verdict["grading"]) == (["a"], [])


def test_an_error_gives_no_verdict_and_no_baseline(suite, server):
    suite.sheet("a,[[yes]],yes,exact_match,x,")
    suite.accept(*server.flags())
    before, server.answer = suite.read("baseline.json"), lambda seen: error(400)
    suite("run", *server.flags(), "--no-cache", code=3)
    assert "NO VERDICT" in suite("regress", *LOOSEST, code=3).out
    suite("regress", "--update", "--reason", "anyway", code=3)
    assert suite.read("baseline.json") == before


def test_update_needs_a_reason_for_what_would_block_and_stores_it(accepted):
    before = accepted.read("baseline.json")
    accepted.edit("tests.csv", "exact_match,x,yes", "exact_match,x,no")
    assert "--reason" in gate(accepted, "--update", code=2)["error"]
    accepted("regress", "--update", "--reason", " ", code=2)
    assert accepted.read("baseline.json") == before
    accepted("regress", "--update", "--reason", "a known loss")
    accepted("regress")
    lines = zip(before.splitlines(), accepted.read("baseline.json").splitlines(), strict=True)
    (case,) = [json.loads(new) for old, new in lines if old != new]
    (acceptance,) = case["accepted"]
    assert (case["id"], case["answer"], acceptance["reason"]) == ("a", "no", "a known loss")
    assert (acceptance["old"]["status"], acceptance["new"]["status"]) == ("pass", "fail")


def test_update_takes_a_fix_freely_and_a_failed_critical_case_never(accepted):
    accepted.edit("tests.csv", "y,no", "y,yes")
    gate(accepted, "--update", code=0)
    before = accepted.read("baseline.json")
    assert '"fail"' not in before
    accepted.edit("tests.csv", "yes,calm,yes", "no,calm,yes")
    gate(accepted, "--update", "--reason", "anyway", code=1)
    assert accepted.read("baseline.json") == before


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace("\n,\n", "\n<<<<<<< HEAD\n"), "merge conflict"),
        (lambda text: text.replace('"format": 3', '"format": 4'), "Upgrade"),
        (lambda text: text.replace('"pass"', '"passed"'), "at case a"),
        (lambda text: text.replace('"extract"', '"other"'), "'extract' is missing"),
        (lambda text: json.dumps(json.loads(text) | {"cases": []}), "no graded case"),
    ],
)
def test_a_damaged_baseline_is_refused(accepted, spoil, named):
    accepted.write("baseline.json", spoil(accepted.read("baseline.json")))
    assert named in accepted("regress", code=2).err


def test_without_a_baseline_or_results_there_is_no_verdict(accepted):
    (accepted / "baseline.json").unlink()
    assert "--update" in accepted("regress", code=2).err
    shutil.rmtree(accepted / "results")
    assert "evalsheet run" in accepted("regress", code=2).err


def test_a_reply_stays_text_in_the_verdict(accepted):
    accepted.edit("tests.csv", "exact_match,x,yes", "exact_match,x,\x1b[2J[bold]😀")
    evalsheet.run(accepted.path)
    out = accepted("regress", code=1, env={"PYTHONIOENCODING": "cp1252"}).out
    assert "\x1b" not in out and "[bold]\\U0001f600" in out

"""`compare` joins two runs by case, and `--pairwise` asks a judge about the answers that differ."""

import json
import re

import pytest
from scipy.stats import binomtest

HEADER = "id,input,expected,assertion_type,category,old,new"


def run_both(suite, *rows):
    suite.sheet(*rows, header=HEADER)
    for side in ("old", "new"):
        suite("run", "--model", f"column:{side}", "--out", side)


def test_two_folders(suite):
    run_both(
        suite,
        *(f"b{n},q,yes,label,x,yes,no" for n in range(7)),
        "007,q,yes,label,y,no,yes",
        "NA,q,yes,label,y,yes,Yes.",
        "same,q,yes,label,,no,no",
        [
            "r",
            "q",
            "d1|d2 >= 0.5",
            "recall@2",
            "",
            '{"retrieved":["d1"]}',
            '{"retrieved":["d1","d2"]}',
        ],
    )
    found = suite("compare", "old", "new", "--json").json
    assert found["broke"] == [f"b{n}" for n in range(7)]
    assert (found["fixed"], found["changed"]) == (["007"], ["NA", "r"])
    assert found["p_value"] == pytest.approx(binomtest(1, 8, alternative="less").pvalue)
    assert found["interval"][0] < found["difference"] == pytest.approx(-600 / 11)
    assert found["categories"] == {"x": {"n": 7, "a": 7, "b": 0}, "y": {"n": 2, "a": 1, "b": 2}}
    out = suite("compare", "old", "new").out
    assert 'BROKE  b0  q\n       A: "yes"\n       B: "no"' in out
    assert "recall@2 1.000 (n = 1)   was 0.500" in out
    assert "the drop is beyond chance (p = 0.035" in out
    assert "the gain is beyond chance (p = 0.035" in suite("compare", "new", "old").out


def test_commits_and_the_cases_that_cannot_be_paired(suite):
    suite.commit("before any results")
    suite.sheet(*(f"{name},q,yes,label,,yes" for name in ("a", "gone", "edited", "bar", "err")))
    suite("run")
    suite.commit()
    suite.sheet(
        *("new,another,yes,label,,no", "edited,other,yes,label,,no", "bar,q,no,label,,yes"),
        *("a,q,yes,label,,yes", "err,q,yes,label,,boom"),
    )
    label = "lambda ctx: {'yes': False, 'no': False}[ctx.actual]"
    suite.write("assertions.py", f"from evalsheet import check\ncheck('label')({label})\n")
    suite("run", code=3)
    found = suite("compare", "HEAD", "results", "--json").json
    keys = ("broke", "removed", "new", "edited", "ungraded")
    assert [found[key] for key in keys] == [["a"], ["gone"], ["new"], ["edited", "bar"], ["err"]]
    suite.commit()
    out = suite("compare", "HEAD~1", "main").out
    assert "graded differently (assertions.py)" in out and "The answer is the same in a" in out
    assert "no net change" in suite("compare", "HEAD", ".").out
    assert "has no results/results.csv" in suite("compare", "HEAD~2", "HEAD", code=2).err
    assert "nor a commit" in suite("compare", "typo", "HEAD", code=2).err


def test_runs_with_nothing_in_common_are_refused(suite):
    for name in "ab":
        suite.sheet(f"{name},q{name},yes,label,,yes")
        suite("run", "--out", name)
    assert "no case in common" in suite("compare", "a", "b", code=2).err


def test_a_renamed_case_is_paired_as_the_gate_pairs_it(suite):
    suite.sheet("old,q,yes,label,,yes")
    suite.accept("--out", "results")
    suite.commit()
    suite.sheet("new,q,yes,label,,no")
    suite("run")
    compared = suite("compare", "HEAD", "results", "--json").json
    gated = suite("regress", "--json", code=1).json
    for found in (compared, gated):
        assert (found["broke"], found["renamed_from"]) == (["new"], {"new": "old"})


def test_pairwise_counts_a_win_only_when_both_orders_agree(suite, server):
    def judge(seen):
        shown = [re.search(rf"<output_{side}>\n(.*)\n</", seen.prompt)[1] for side in "ab"]
        if "puzzling" in shown:
            return "Hard to say."
        winner = "tie" if "equal" in shown else "B" if shown[1] == "good" else "A"
        return json.dumps({"winner": winner, "reason": "because"})

    server.answer = judge
    answers = ["bad,good"] * 8 + ["good,bad", "bad,worse", "bad,equal", "bad,bad", "bad,puzzling"]
    run_both(suite, *(f"c{n},q{n},x,label,,{pair}" for n, pair in enumerate(answers)))
    command = ("compare", "old", "new", "--pairwise", "--judge", "chat:j", "--base-url", server.url)
    found = suite(*command, "--json", code=3).json["pairwise"]
    assert [found[k] for k in ("wins", "losses", "ties", "inconsistent", "errors")] == [
        8,
        1,
        2,
        1,
        1,
    ]
    assert found["p_value"] == pytest.approx(binomtest(8, 9).pvalue)
    assert not any(re.search(r"q11|\bold\b|\bnew\b|column", seen.prompt) for seen in server.seen)
    out = suite(*command, code=3).out
    assert "8 wins, 1 loss, 2 ties" in out and "B is preferred beyond chance" in out
    assert "has no calibration" in out and "22 from the cache" in out

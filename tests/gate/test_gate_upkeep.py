"""Living with a baseline: renames, accepting one case, small diffs, erosion and both formats."""

import json
import subprocess

import pytest
from harness import ROOT
from released_suites import Thawed, provider

import evalsheet

COLUMNS = "id,input,expected,assertion_type,reply,expected_2,assertion_type_2"
AGAINST = ("--against", "main")


@pytest.fixture
def suite(suite):
    """On main, a to d pass, and `e` and `w` fail. `w` passes its second check."""
    suite.write("evalsheet.toml", 'model = "column:reply"\n')
    rows = (f"{name},q{name},yes,contains,yes {name},," for name in "abcd")
    suite.sheet(
        *rows, "e,qe,yes,contains,no e,,", "w,qw,yes,contains,no w,w,contains", header=COLUMNS
    )
    regress(suite, "--update")
    suite.commit()
    suite.git("switch", "-q", "-c", "work")
    return suite


def regress(suite, *flags, code=0, **settings):
    evalsheet.run(suite.path, **settings)
    return suite("regress", "--json", *flags, code=code).json


def changed_lines(suite):
    diff = suite.git("diff", "--unified=0", "baseline.json").splitlines()[4:]
    return [json.loads(line[1:]) for line in diff if line.startswith("+")]


def test_a_rename_keeps_its_history_and_hides_no_break(suite):
    suite.edit("tests.csv", "a,qa", "first,qa")
    suite.edit("tests.csv", "e,qe", "hard,qe")
    verdict = regress(suite, *AGAINST)
    assert verdict["renamed_from"] == {"first": "a", "hard": "e"}
    assert verdict["removed"] == verdict["new"] == verdict["gaps"] == []
    suite.edit("tests.csv", "yes a", "no a")
    assert regress(suite, *AGAINST, "--allow-new-failures", code=1)["broke"] == ["first"]
    suite("regress", "--update", "--reason", "known")
    out = suite("regress", *AGAINST).out
    assert "RENAMED  a to first, e to hard" in out and "ACCEPTED  first: known" in out


@pytest.mark.parametrize("updated", [False, True])
def test_an_acceptance_follows_a_rename_that_was_merged_in(suite, updated):
    suite.edit("tests.csv", "yes a", "no a")
    regress(suite, "--update", "--reason", "known")
    suite.commit()
    suite.git("switch", "-q", "main")
    suite.edit("tests.csv", "a,qa", "first,qa")
    if updated:
        regress(suite, "--update")
    suite.commit()
    suite.git("switch", "-q", "work")
    subprocess.run(["git", "merge", "main"], cwd=suite.path, capture_output=True, check=False)
    suite.git("checkout", "--ours", "tests.csv")
    suite.edit("tests.csv", "a,qa", "first,qa")
    suite.git("add", "tests.csv")
    suite("resolve")
    suite.commit()
    assert [each["reason"] for each in regress(suite, *AGAINST)["accepted"]] == ["known"]
    assert regress(suite)["removed"] == []


@pytest.mark.parametrize(
    ("theirs", "kept"),
    [
        ("", "first,qa,yes"),
        ("a,qa,ye", "first,qa,yes"),
        *(("a,qa,ye", f"{n},qa,ye") for n in ("a", "first")),
    ],
)
def test_the_baseline_follows_the_row_that_a_rename_and_an_edit_left(suite, theirs, kept):
    rest, sheet = ",contains,yes a,,", suite.read("tests.csv")
    row = next(line for line in sheet.splitlines(keepends=True) if line.startswith("a,"))
    suite.write("tests.csv", sheet.replace(row, theirs and f"{theirs}{rest}\n"))
    regress(suite, "--update", "--reason", "meant")
    suite.commit()
    suite.git("switch", "-q", "main")
    suite.edit("tests.csv", "a,qa", "first,qa")
    regress(suite, "--update")
    suite.commit()
    suite.git("switch", "-q", "work")
    subprocess.run(["git", "merge", "main"], cwd=suite.path, capture_output=True, check=False)
    suite.write("tests.csv", sheet.replace(row, f"{kept}{rest}\n"))
    suite.git("add", "tests.csv")
    suite("resolve")
    suite.commit()
    assert regress(suite)["new"] == regress(suite, *AGAINST)["new"] == []


def test_only_accepts_one_case_and_leaves_the_other_lines(suite):
    for old, new in (("yes a", "no a"), ("no w", "no"), ("no e", "yes e")):
        suite.edit("tests.csv", old, new)
    verdict = regress(suite, code=1)
    assert (verdict["broke"], verdict["worse"], verdict["fixed"]) == (["a"], ["w"], ["e"])
    assert "--reason" in suite("regress", "--update", "--only", "w", code=2).err
    assert "no id or category" in suite("regress", "--update", "--only", "z", code=2).err
    suite("regress", "--update", "--only", "w", "--reason", "terse")
    assert [line["id"] for line in changed_lines(suite)] == ["w"]
    verdict = regress(suite, *AGAINST, code=1)
    assert (verdict["broke"], verdict["worse"]) == (["a"], [])
    assert verdict["accepted"] == [{"id": "w", "reason": "terse"}]


def test_an_update_rewrites_only_the_outcomes_that_changed_and_keeps_repeats(suite, server):
    suite.sheet(
        *(f"{name},[[yes {name}]],yes,contains,x," for name in "abc"), "d,d,yes,contains,x,"
    )
    suite("run", *server.flags(), "--repeat", 3)
    suite("regress", "--update", "--reason", "a new task")
    suite.commit()
    server.answer = lambda seen: "yes, in other words"
    suite.accept(*server.flags(), "--no-cache")
    assert [(line["id"], line["status"]) for line in changed_lines(suite)] == [("d", "pass")]
    assert suite.read("baseline.json").count('"passes": 3, "runs": 3') == 3


def test_rows_that_never_reached_the_baseline_are_held_to_the_refs_sheet(suite):
    added = "x,qx,yes,contains,no,,\ny,qy,yes,contains,no,,\n"
    suite.edit("tests.csv", "a,qa", added + "a,qa")
    suite.commit()
    lenient = ("--against", "HEAD", "--allow-new-failures")
    assert regress(suite, *lenient)["gaps"] == ["x", "y"]
    suite.edit("tests.csv", added, "y,qy,no,contains,no,,\n")
    verdict = regress(suite, *lenient, code=1)
    assert (verdict["removed"], verdict["edited"]) == (["x"], ["y"])
    suite("regress", *lenient, "--update", "--reason", "wrong rows")
    assert {each["id"] for each in regress(suite, *lenient)["accepted"]} == {"x", "y"}


def test_accepted_losses_add_up_in_sight(suite):
    best = suite.git("rev-parse", "HEAD").strip()
    for name in "ab":
        suite.edit("tests.csv", f"yes {name}", "no")
        regress(suite, "--update", "--reason", "just this one")
        suite.commit()
    suite.edit("tests.csv", "a,qa", "hard,qh,yes,contains,no,,\na,qa")  # which is no loss
    verdict = regress(suite, "--allow-new-failures")
    assert (verdict["best_baseline"]["commit"], verdict["best_baseline"]["cases"]) == (best, 6)
    assert "33.3 points under the best baseline in git's history: 33% against 67%" in str(verdict)


def test_the_baselines_score_is_the_refs_own_after_an_acceptance(suite):
    suite.edit("tests.csv", "yes a", "no")
    regress(suite, "--update", "--reason", "known")
    verdict = regress(suite, *AGAINST)
    assert (verdict["score"], round(verdict["baseline_score"])) == (50, 67)


def test_only_an_update_turns_format_1_into_the_latest(tmp_path):
    with provider() as server:
        shop = Thawed(tmp_path / "shop", server).restore("shop")
        frozen = shop.read("baseline.json")
        for command in (["run"], ["regress", "--confirm"], ["report"]):
            shop(*command)
        assert shop.read("baseline.json") == frozen
        shop("regress", "--update")
    old, new = json.loads(frozen), json.loads(shop.read("baseline.json"))
    assert (old["format"], new["format"]) == (1, 3) and "{input}" in new["version"]["prompt"]
    assert new["accepted"] == old["accepted"]
    for was, now in zip(old["cases"], new["cases"], strict=True):
        assert was.items() <= now.items()


def test_a_frozen_baseline_of_format_2_gives_its_old_version_and_its_checks(suite, server):
    frozen = ROOT / "tests/released/baseline-format-2"
    for name in ("baseline.json", "tests.csv"):
        suite.write(name, (frozen / name).read_bytes())
    suite.write("evalsheet.toml", "")
    server.answer = lambda seen: (
        "We open at nine." if "A customer asks" in seen.prompt else "Closed."
    )
    suite("run", *server.flags())
    server.seen.clear()
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert (verdict["broke"], verdict["worse"], verdict["edited"]) == (["hours"], ["sunday"], [])
    old = next(seen.body for seen in server.seen if "A customer asks" in seen.prompt)
    assert old["messages"][0]["content"].startswith("You answer for a bike shop.")
    assert (old["temperature"], old["tools"][0]["function"]["name"]) == (0.25, "look_up")

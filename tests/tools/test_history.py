"""`evalsheet history`, on real repositories."""

import shutil

import pytest
from harness import Folder
from loopback import error


def commit_run(suite, message, **replies):
    suite.sheet(*(f"{name},q,yes,exact_match,,{reply}" for name, reply in replies.items()))
    suite("run")
    suite.commit(message)
    return suite.git("rev-parse", "HEAD").strip()


def test_scores_oldest_first_and_the_commit_that_broke_a_case(suite):
    Folder(suite.path.parent).git("init", "-q", "-b", "main")  # the suite is in a subfolder
    first = commit_run(suite, "First", a="yes", b="no", c="no", d="no")
    suite.write("notes.txt", "no results change here")
    suite.commit("Notes")
    second = commit_run(suite, "Break \x1b[2J a", a="no", b="yes", c="yes", d="no")
    third = commit_run(suite, "Still broken", a="never", b="yes", c="no", d="no")
    commits = suite("history", "--json").json["commits"]
    assert [(c["commit"], c["score"]) for c in commits] == [(first, 25), (second, 50), (third, 25)]
    chart = suite("history", env={"PYTHONIOENCODING": "utf-8"}).out
    assert [line.count("█") for line in chart.splitlines()] == [6, 12, 6]
    assert "+25.0" in chart and "\x1b" not in chart
    assert "######..." in suite("history", env={"PYTHONIOENCODING": "cp1252"}).out
    assert [c["commit"] for c in suite("history", "--json", "--last", 1).json["commits"]] == [third]
    assert f"BROKE  a in {second[:8]}" in suite("history", "--case", "a").out
    assert suite("history", "--case", "c", "--json").json["broke_in"] == third
    assert suite("history", "--case", "b", "--json").json["broke_in"] is None
    assert "passed in none" in suite("history", "--case", "d").out
    assert "Did you mean a?" in suite("history", "--case", "aa", code=2).err


def test_a_break_that_was_merged_is_traced_into_its_branch(suite):
    commit_run(suite, "First", a="yes", b="yes")
    suite.git("switch", "-q", "-c", "work")
    commit_run(suite, "Break b", a="yes", b="no")
    culprit = commit_run(suite, "Break a", a="no", b="no")
    commit_run(suite, "Mend b", a="no", b="yes")
    suite.git("switch", "-q", "main")
    suite.git("merge", "-q", "--no-ff", "-m", "Merge", "work")
    assert [c["subject"] for c in suite("history", "--json").json["commits"]] == ["First", "Merge"]
    assert suite("history", "--case", "a", "--json").json["broke_in"] == culprit


def test_an_outage_broke_nothing(suite, server):
    commit_run(suite, "First", a="yes")
    server.answer = lambda seen: error(400, "down")
    suite("run", *server.flags(), code=3)
    suite.commit("Outage")
    assert "Outage (1 error)" in suite("history").out
    assert suite("history", "--case", "a", "--json").json["broke_in"] is None


@pytest.mark.parametrize("damage", ["<<<<<<< HEAD", "[]", '{"format": 99}'])
def test_damaged_and_deleted_results_are_left_out(suite, damage):
    first = commit_run(suite, "First", a="yes")
    suite.write("results/summary.json", damage)
    suite.commit("Damage")
    shutil.rmtree(suite / "results")
    suite.commit("Delete")
    for flags in ([], ["--case", "a"]):
        done = suite("history", "--json", *flags)
        assert [c["commit"] for c in done.json["commits"]] == [first]
        assert done.err.count("is left out") == 1


def test_no_repository_no_commits_and_a_shallow_clone(suite, tmp_path):
    assert "not in a git repository" in suite("history", code=2).err
    suite.git("init", "-q")
    assert suite("history", "--json").json == {"commits": []}
    commit_run(suite, "First", a="yes")
    commit_run(suite, "Second", a="no")
    suite.git("clone", "-q", "--depth", 1, suite.path.as_uri(), tmp_path / "clone")
    done = Folder(tmp_path / "clone")("history", "--case", "a", "--json")
    assert "--unshallow" in done.err and done.json["broke_in"] is None


def merge_keeping(suite, branch, results_of):
    suite.git("merge", "-q", "--no-ff", "--no-commit", "-s", "ours", branch)
    suite.git("checkout", results_of, "--", ".")
    suite.commit(f"Merge {branch}")
    return suite.git("rev-parse", "HEAD").strip()


@pytest.mark.parametrize("fixed_on", ["main", "work"])
@pytest.mark.parametrize("merged_into", ["main", "work"])
def test_a_merge_that_lost_a_fix_is_named(suite, fixed_on, merged_into):
    commit_run(suite, "First", a="yes", b="yes")
    commit_run(suite, "Break a", a="no", b="yes")
    suite.git("branch", "work")
    other = {"main": "work", "work": "main"}
    suite.git("switch", "-q", fixed_on)
    commit_run(suite, "Fix a", a="yes", b="yes")
    suite.git("switch", "-q", other[fixed_on])
    broke_b = commit_run(suite, "Break b", a="no", b="no")
    suite.git("switch", "-q", merged_into)
    merge = merge_keeping(suite, other[merged_into], results_of=broke_b)
    if (fixed_on, merged_into) == ("main", "work"):  # and then the pull request is merged
        suite.git("switch", "-q", "main")
        suite.git("merge", "-q", "--no-ff", "-m", "Pull request", "work")
    assert f"BROKE  a in {merge[:8]}" in suite("history", "--case", "a").out
    assert suite("history", "--case", "b", "--json").json["broke_in"] == broke_b

"""`regress --against` in real repositories: a branch cannot loosen its own gate."""

import shutil

import pytest
from harness import Folder

import evalsheet

AGAINST = ("--against", "main")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = Folder(tmp_path_factory.mktemp("repository"))
    suite = Folder(root / "my evals")
    suite.write("evalsheet.toml", 'model = "column:reply"\n')
    suite.write(".gitignore", "results/\n")  # so that only the baseline and the sheet must merge
    rows = (f"{name},q{name},yes,exact_match,yes" for name in "abcdef")
    suite.sheet(*rows, header="id,input,expected,assertion_type,reply")
    suite.accept()
    root.commit()
    root.git("switch", "-q", "-c", "work")
    return root


@pytest.fixture
def suite(original, tmp_path):
    """A suite in a subfolder, on a branch. All six of its cases pass on main."""
    return Folder(shutil.copytree(original.path, tmp_path / "repository") / "my evals")


def answer(suite, name, reply):
    rows = suite.read("tests.csv").splitlines()
    (row,) = [row for row in rows if row.startswith(f"{name},")]
    suite.edit("tests.csv", row + "\n", f"{row.rpartition(',')[0]},{reply}\n")


def regress(suite, *flags, code=0):
    evalsheet.run(suite.path)
    return suite("regress", "--json", *flags, code=code).json


def update(suite, reason=None, *flags):
    regress(suite, "--update", *(("--reason", reason) if reason else ()), *flags)
    suite.commit()


def merge_into_main(suite):
    suite.git("branch", "-f", "main", "HEAD")


def test_accepted_changes_are_go_and_listed_with_their_reasons(suite):
    suite.edit("tests.csv", "a,qa", "a,clearer")
    update(suite, "reworded")
    answer(suite, "a", "no")
    suite.edit("tests.csv", "b,qb,yes,exact_match,yes\n", "")
    suite.edit("evalsheet.toml", "\n", '\nextract = "(.+)"\n')
    update(suite, "new policy")
    out = suite("regress", *AGAINST).out
    assert "ACCEPTED  a: reworded" in out and "ACCEPTED  a, b, extract: new policy" in out
    assert "no accepted reason" not in out
    assert "GO: what changed was accepted" in out and "nothing fell" not in out

    suite.edit("tests.csv", "a,clearer,yes", "a,clearer,no")  # more than was accepted
    answer(suite, "c", "no")
    verdict = regress(suite, *AGAINST, code=1)
    assert (verdict["edited"], verdict["broke"]) == (["a"], ["c"])


def test_a_rebuilt_baseline_accepts_nothing(suite):
    answer(suite, "a", "no")
    suite.edit("tests.csv", "b,qb,yes,exact_match,yes\n", "")
    (suite / "baseline.json").unlink()
    assert regress(suite, *AGAINST, code=1)["broke"] == ["a"]
    update(suite, "start afresh")
    suite("regress")
    verdict = regress(suite, *AGAINST, code=1)
    assert (verdict["broke"], verdict["removed"], verdict["accepted"]) == (["a"], ["b"], [])
    update(suite, "said properly", *AGAINST)
    assert "ACCEPTED  a, b: said properly" in suite("regress", *AGAINST).out


def test_a_baseline_changed_with_no_reason_accepts_nothing(suite):
    answer(suite, "a", "no")
    update(suite, None, "--policy", "score", "--tolerance", 100)
    assert regress(suite, *AGAINST, code=1)["broke"] == ["a"]
    answer(suite, "a", "yes")  # GO, but a merge would leave the case unprotected
    assert "no accepted reason: a." in regress(suite, *AGAINST)["notes"][0]


def test_an_acceptance_must_start_from_the_state_that_the_ref_has(suite):
    suite.edit("tests.csv", "a,qa,yes,exact_match", "a,qa,y,contains")
    (suite / "baseline.json").unlink()
    update(suite)
    suite.edit("tests.csv", "a,qa", "a,qa?")
    update(suite, "only a question mark")
    verdict = regress(suite, *AGAINST, code=1)
    assert (verdict["edited"], verdict["accepted"]) == (["a"], [])


def test_an_old_acceptance_excuses_nothing_a_second_time(suite):
    answer(suite, "a", "no")
    update(suite, "for now")
    answer(suite, "a", "yes")
    update(suite)
    merge_into_main(suite)
    answer(suite, "a", "no")
    assert regress(suite, *AGAINST, code=1)["broke"] == ["a"]
    update(suite, "for now")
    assert regress(suite, *AGAINST)["accepted"] == [{"id": "a", "reason": "for now"}]


def test_baselines_that_git_merged_stay_valid(suite):
    suite.git("switch", "-q", "main")
    answer(suite, "a", "no")
    update(suite, "theirs")
    suite.git("switch", "-q", "work")
    answer(suite, "c", "no")
    update(suite, "ours")
    suite.git("merge", "-q", "--no-edit", "main")
    assert regress(suite, *AGAINST)["accepted"] == [{"id": "c", "reason": "ours"}]


def test_replacing_every_case_keeps_its_acceptances(suite):
    suite.sheet("z,qz,yes,exact_match,yes", header="id,input,expected,assertion_type,reply")
    update(suite, "a new task")
    update(suite, None, *AGAINST)
    assert len(regress(suite, *AGAINST)["accepted"]) == 6


def test_the_rules_come_from_the_ref_and_flags_win(suite):
    suite.edit("evalsheet.toml", "\n", '\npolicy = "score"\ntolerance = 100\n')
    answer(suite, "a", "no")
    regress(suite)
    verdict = regress(suite, *AGAINST, code=1)
    assert verdict["policy"] == "cases" and "own rules (policy, tolerance)" in verdict["notes"][0]
    suite("regress", *AGAINST, "--policy", "significant")


def test_a_branch_cannot_drop_min_score_or_allow_committed_results(suite):
    suite.edit("evalsheet.toml", "\n", "\nmin_score = 90\n")
    suite.commit()
    merge_into_main(suite)
    suite.edit("evalsheet.toml", "min_score = 90", "committed = true")
    answer(suite, "a", "no")
    update(suite, "a known loss")
    assert "under --min-score 90" in regress(suite, *AGAINST, code=1)["reasons"][0]
    shutil.rmtree(suite / ".evalsheet")
    assert "--committed" in suite("regress", *AGAINST, env={"CI": "1"}, code=2).err


def test_settings_that_git_cannot_read_are_not_taken_for_absent(suite):
    blob = suite.git("rev-parse", "main:./evalsheet.toml").strip()
    (suite / f"../.git/objects/{blob[:2]}/{blob[2:]}").unlink()
    assert "git cannot read evalsheet.toml" in suite("regress", *AGAINST, code=2).err


def test_a_shallow_clone_gets_a_fix_that_works(suite, tmp_path):
    suite.commit()
    suite.git("clone", "-q", "--depth", 1, suite.path.parent.as_uri(), tmp_path / "shallow")
    clone = Folder(tmp_path / "shallow" / "my evals")
    refusal = regress(clone, "--against", "origin/main", code=2)["error"]
    assert "shallow" in refusal and "fetch-depth: 0" in refusal
    clone.git(*refusal.split("`")[1].replace("'", "").split()[1:], "-q")
    clone("regress", "--against", "origin/main")


def test_a_ref_that_gives_no_baseline_gives_no_verdict(suite):
    assert "no commit mian" in suite("regress", "--against", "mian", code=2).err
    suite("regress", "--against", "", code=2)  # a CI variable that was not set
    (suite / "baseline.json").unlink()
    suite.commit()
    assert "no baseline.json at HEAD" in suite("regress", "--against", "HEAD", code=2).err
    suite("regress", "--against", "HEAD", "--update")
    assert (suite / "baseline.json").exists()


def test_a_branch_that_is_behind_is_told_to_merge(suite):
    suite.git("switch", "-q", "main")
    suite.edit("tests.csv", "f,qf", "g,qg,yes,exact_match,yes\nf,qf")
    update(suite)
    suite.commit()
    suite.git("switch", "-q", "work")
    suite("run")
    assert "Merge or rebase" in suite("regress", *AGAINST, code=1).out

"""`review --apply` as a merge: of two people's marks, and of a later file with an edited sheet."""

import json
import shutil

import pytest
from harness import HEADER
from reviewing import apply, by_id, checked, fill_in, judge_flags, rows_of, unscored

from evalsheet.store.outputs import kind_of

ADDED = {"input": "Are you open?", "assertion_type": "contains", "expected": "open"}


def save_as(suite, name, **marks):
    fill_in(suite, **marks)
    (suite / name).parent.mkdir(exist_ok=True)
    shutil.move(suite / "review.csv", suite / name)


def merged(suite, *arguments, code=0):
    return suite("review", "--apply", *arguments, "--json", code=code).json


def labels(suite):
    return {row["id"]: row["human"] for row in rows_of(suite, "labels.csv")}


@pytest.fixture
def judged(suite, server):
    suite.sheet(*(checked(name, f"Hello {name}", "is polite", "llm_rubric") for name in "abcde"))
    suite("run", *judge_flags(server))
    return suite


def verdicts(**given):
    return {name: {"verdict": verdict} for name, verdict in given.items()}


@pytest.mark.parametrize("at_once", [True, False])
def test_two_reviewers_lose_nothing_and_their_agreement_is_given(judged, at_once):
    save_as(judged, "one.csv", **verdicts(a="right", b="wrong", c="right", d="right"))
    save_as(judged, "two.csv", **verdicts(a="right", b="right", c="right", d="right", e="wrong"))
    if not at_once:
        assert merged(judged, "one.csv")["reviewers"] is None
    done = merged(judged, *["one.csv", "--apply"] * at_once, "two.csv", code=1)
    assert done["refused"] == {"b": "one.csv marked it wrong, and two.csv right"}
    assert done["reviewers"] == {"agreement": 0.75, "replies": 4, "names": ["one.csv", "two.csv"]}
    assert labels(judged) == {"a": "pass", "b": "fail", "c": "pass", "d": "pass", "e": "fail"}
    stored = judged.read("reviewed.jsonl")
    assert kind_of(judged / "reviewed.jsonl") == "reviewed"  # or it could make results stale
    of_b = [mark for mark in map(json.loads, stored.splitlines()) if mark["id"] == "b"]
    assert [(m["verdict"], m["applied"]) for m in of_b] == [("wrong", True), ("right", False)]

    again = judged("review", "--apply", "one.csv", "two.csv", code=1).out
    assert "DISAGREE b" in again and judged.read("reviewed.jsonl") == stored
    assert "agree 75% of the time" in judged("calibrate", "labels.csv").out
    assert "b: its label fail becomes pass" in judged("review", "--apply", "two.csv", "--force").out
    merged(judged, "one.csv")
    assert labels(judged)["b"] == "pass"


def test_two_files_of_one_name_are_two_people(judged):
    save_as(judged, "one/review.csv", **verdicts(a="right"))
    save_as(judged, "two/review.csv", **verdicts(a="wrong"))
    both = merged(judged, "one/review.csv", "two/review.csv", "--dry-run", code=1)
    assert both["reviewers"]["agreement"] == 0 and not (judged / "reviewed.jsonl").exists()
    merged(judged, "one/review.csv")
    assert merged(judged, "two/review.csv", code=1)["disagreed"] == ["a"]
    assert labels(judged) == {"a": "pass"}


def test_a_reviewer_who_signs_may_change_their_own_mind_and_an_old_file_undoes_nothing(judged):
    for name, verdict in (("old.csv", "wrong"), ("new.csv", "right")):
        save_as(judged, name, a={"verdict": verdict}, e={"reviewer": "support"})
        assert merged(judged, name)["reviewers"] is None
    assert merged(judged, "old.csv")["already_applied"] == ["a"]
    assert labels(judged) == {"a": "pass"}


def test_a_label_from_a_sample_is_filled_in_and_never_replaced(judged):
    judged("calibrate", "--sample", 5)
    judged.edit("labels.csv", "Hello a,is polite,", "Hello a,is polite,5")
    fill_in(judged, **verdicts(a="wrong", b="wrong"))
    assert "labels.csv has it as pass" in apply(judged, code=1)["refused"]["a"]
    assert labels(judged) == {"a": "5", "b": "fail", "c": "", "d": "", "e": ""}


def test_two_corrections_of_one_case_are_a_disagreement(suite):
    suite.sheet(unscored("a", "Old."), unscored("b", "Old."), unscored("c", "Old."))
    suite("run")
    save_as(suite, "one.csv", a={"expected": "X"}, b={"expected": "X"}, c={"expected": "X"})
    save_as(suite, "two.csv", a={"expected": "Y"}, b={"expected": "X"}, c={"verdict": "right"})
    done = merged(suite, "one.csv", "two.csv", code=1)
    assert done["refused"] == {
        "a": 'one.csv expects "X", and two.csv expects "Y"',
        "c": 'one.csv expects "X", and two.csv takes the reply',
    }
    assert {row["expected"] for row in rows_of(suite, "tests.csv")} == {"X"}
    merged(suite, "two.csv", "--force")
    assert [row["expected"] for row in rows_of(suite, "tests.csv")] == ["Y", "X", "Old."]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("open,contains", "open until six,contains"),
        ("added-1,Are you open?,open,contains,,\n", ""),
        ("added-1,", "opening-hours,"),
        ("Are you open?", "Are you open today?"),
        ("New.,matches_reference", ",review"),
        ("New.", "Newer."),
    ],
)
def test_the_sheets_owner_wins_over_a_later_download(suite, old, new):
    suite.sheet(unscored("a", "Old."), unscored("b", "Fine."))
    suite("run")
    marks = {"a": {"verdict": "wrong", "expected": "New."}, "added-1": ADDED}
    save_as(suite, "first.csv", **marks)
    save_as(suite, "later.csv", **marks, b={"verdict": "right"})
    merged(suite, "first.csv")
    suite.edit("tests.csv", old, new)
    before = by_id(suite)
    done = merged(suite, "later.csv")
    assert (done["edited"], done["already_applied"]) == (["b"], ["a", "added-1"])
    assert by_id(suite) | {"b": None} == before | {"b": None}


def test_the_owner_wins_over_a_row_with_no_fingerprint_and_over_a_label(judged, server):
    judged.write("review.csv", "id,verdict,assertion_type,expected\na,wrong,,\nb,,number,9\n")
    apply(judged)
    judged.edit("labels.csv", "fail", "pass")
    judged.edit("tests.csv", "9,number,typical,Hello b", "10,number,typical,It is 10")
    judged("run", *judge_flags(server))
    assert apply(judged)["already_applied"] == ["a", "b"]
    assert (labels(judged), by_id(judged)["b"]["expected"]) == ({"a": "pass"}, "10")


def test_a_reviewer_revises_a_correction_until_the_owner_has_changed_it(suite):
    suite.sheet(unscored("a", "Old."))
    suite("run")
    for text in ("one", "two", "three"):
        marks = {"a": {"expected": text, "reviewer": "support"}}
        save_as(suite, f"{text}.csv", **marks, new=ADDED | {"expected": text})
    merged(suite, "one.csv")
    assert merged(suite, "two.csv")["edited"] == ["a", "new"]
    suite.edit("tests.csv", ",two,", ",mine,")
    assert [*merged(suite, "three.csv", code=1)["refused"]] == ["a", "new"]
    assert {row["expected"] for row in rows_of(suite, "tests.csv")} == {"mine"}


@pytest.mark.parametrize(
    ("mark", "labelled", "checks"),
    [
        ({"verdict": "right"}, ["pass"], ["Hello", "is polite"]),
        ({"verdict": "wrong"}, [], ["Hello", "is polite"]),
        ({"verdict": "wrong", "check": "1"}, [], ["Hello", "is polite"]),
        ({"verdict": "wrong", "check": "2"}, ["fail"], ["Hello", "is polite"]),
        ({"verdict": "wrong", "expected": "Hi"}, [], ["Hello", "Hi"]),
        ({"verdict": "wrong", "expected": "Hi", "check": "1"}, [], ["Hi", "is polite"]),
        ({"verdict": "right", "expected": "Hi", "check": "2"}, [], ["Hello", "Hi"]),
    ],
)
def test_of_two_checks_only_the_one_that_is_meant_changes(suite, server, mark, labelled, checks):
    row = [*checked("a", "Hello", "Hello"), "llm_rubric", "is polite"]
    suite.sheet(row, header=HEADER + ",assertion_type_2,expected_2")
    suite("run", *judge_flags(server))
    fill_in(suite, a=mark)
    shown = by_id(suite, "review.csv")["a"]["checked_now"]
    assert shown.endswith("is polite (a correction replaces this one)") and "\n2. " in shown
    apply(suite)
    assert (
        [*labels(suite).values()] == labelled if labelled else not (suite / "labels.csv").exists()
    )
    assert [by_id(suite)["a"][column] for column in ("expected", "expected_2")] == checks


def test_two_people_may_each_correct_a_check_of_their_own(suite):
    suite.sheet(
        [*checked("a", "no"), "contains", "Leeds"], header=HEADER + ",assertion_type_2,expected_2"
    )
    suite("run")
    save_as(suite, "one.csv", a={"expected": "Mall", "check": "1"})
    save_as(suite, "two.csv", a={"expected": "York", "check": "2"})
    merged(suite, "one.csv", "two.csv")
    assert [by_id(suite)["a"][column] for column in ("expected", "expected_2")] == ["Mall", "York"]


def test_a_revised_mark_gives_what_it_would_alone_and_says_what_it_leaves(suite):
    rows = [*unscored("a", "Open till six."), "", ""], [*checked("b", "no"), "number", "9"]
    suite.sheet(*rows, header=HEADER + ",assertion_type_2,expected_2")
    suite("run")
    typed = {"verdict": "wrong", "assertion_type": "label", "expected": "shut", "reviewer": "pm"}
    save_as(suite, "1.csv", a=typed, b={"expected": "12", "check": "2"})
    save_as(
        suite, "2.csv", a={"verdict": "right", "reviewer": "pm"}, b={"expected": "12", "check": "1"}
    )
    done = merged(suite, "1.csv", "2.csv")
    assert by_id(suite)["a"]["assertion_type"] == "matches_reference"
    assert "about another check before" in done["unchanged"]["b"]


def test_what_cannot_be_taken_is_said_and_stored(suite):
    suite.sheet(unscored("a", "Old."), unscored("b", "Old."))
    suite("run")
    save_as(suite, "1.csv", a={"verdict": "right", "reviewer": "Support"}, first=ADDED)
    bad = {"assertion_type": "number", "expected": "nine", "note": "ask legal"}
    save_as(suite, "2.csv", a={"verdict": "wrong", "reviewer": "support"}, b=bad, second=ADDED)
    merged(suite, "1.csv")
    refused = merged(suite, "2.csv", code=1)["refused"]
    assert "marked wrong now" in refused["a"] and "as first" in refused["second"]
    assert "ask legal" in suite.read("reviewed.jsonl")
    assert "the sheet itself" in merged(suite, "tests.csv", code=2)["error"]


def test_a_download_that_someone_edited_is_not_its_reviewers_change_of_mind(judged):
    signed = "id,verdict,reviewer,marked_at\na,{},browser-1,2026-01-01T00:00:00.000Z\n"
    for verdict, code in (("right", 0), ("wrong", 1)):
        judged.write("review.csv", signed.format(verdict))
        apply(judged, code=code)
    assert labels(judged) == {"a": "pass"}


def test_a_free_rule_that_passed_does_not_cost_the_label(suite, server):
    rule = ["brand", "", "Acme", "not_contains", "", "", "all"]
    rows = [[*checked(n, said, "is polite", "llm_rubric"), ""] for n, said in ("aa", ("b", "Acme"))]
    suite.sheet(*rows, rule, header=HEADER + ",eval_applies_to")
    suite("run", *judge_flags(server))
    fill_in(suite, **verdicts(a="wrong", b="wrong"))
    assert "which of its checks" in apply(suite)["unchanged"]["b"]
    assert labels(suite) == {"a": "fail"}


def test_damaged_or_newer_stored_marks_stop_a_merge_before_it_writes(judged):
    fill_in(judged, **verdicts(a="right"))
    for text, message in (("<<<<<<< HEAD\n", "line 1"), ('{"format": 2}\n', "pgrade")):
        judged.write("reviewed.jsonl", text)
        assert message in judged("review", "--apply", "review.csv", code=2).err
    assert not (judged / "labels.csv").exists()

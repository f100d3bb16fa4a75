"""The `review` check, and review.csv out to a person and back into the sheet."""

import json

import openpyxl
import pytest
from harness import HEADER
from loopback import error
from reviewing import HOSTILE, apply, by_id, checked, fill_in, judge_flags, rows_of, unscored


def test_an_unscored_case_runs_and_is_in_no_score(suite):
    suite.sheet(checked("a", "yes"), unscored("b", "anything"), checked("c", "no"))
    summary = suite("run", "--json").json
    assert (summary["total"], summary["score"], summary["unscored"]) == (3, 50, 1)
    assert suite.statuses() == {"a": "pass", "b": "unscored", "c": "fail"}
    assert suite.results()["b"]["actual"] == "anything"
    suite("regress", "--update")
    suite.edit("tests.csv", "anything", "something else")
    suite("run")
    assert "GO" in suite("regress", "--junit", "junit.xml", "--markdown", "comment.md").out
    assert "<skipped" in suite.read("junit.xml")
    for command in (["show", "b"], ["report"], ["audit"], ["compare", "results", "results"]):
        suite(*command, code=None)


def test_a_suite_without_review_rows_does_not_notice(suite):
    suite.sheet(checked("a", "yes"))
    assert "unscored" not in suite("run").text + suite.read("results/summary.json")


def test_nothing_but_unscored_cases_is_never_green(suite):
    suite.sheet(unscored("a", "hello"))
    assert "%" not in suite("run").out
    suite("run", "--min-score", "50", code=2)
    suite("run")
    suite("regress", "--update", code=2)
    suite("regress", code=2)


def test_a_test_cannot_leave_the_gate_by_becoming_a_review_row(suite):
    suite.sheet(checked("a", "yes"), checked("b", "yes"))
    suite.accept()
    suite.sheet(checked("a", "yes"), unscored("b", "no"))
    suite("run")
    assert "EDITED" in suite("regress", code=1).out


def test_an_unscored_case_that_gets_no_reply_is_an_error(suite, server):
    suite.sheet(unscored("a", ""), checked("b", ""))
    server.answer = lambda seen: error(400, "too long") if seen.prompt.endswith("a") else "yes"
    suite("run", *server.flags(), code=3)
    assert suite.statuses() == {"a": "error", "b": "pass"}


def test_the_review_holds_the_unscored_failed_and_judged_cases(suite, server):
    judged = checked("judged", "Hello", "is polite", "llm_rubric")
    suite.sheet(checked("good", "yes"), checked("bad", "no"), unscored("new", "hm"), judged)
    suite("run", *judge_flags(server))
    assert suite("review", "--json").json == {"path": "review.csv", "n": 3}
    rows = by_id(suite, "review.csv")
    assert [*rows] == ["bad", "new", "judged"]
    assert ",".join(rows["bad"]).startswith("id,input,actual,verdict,assertion_type,expected,note")
    assert "fine" not in suite.read("review.csv")  # the judge's reason would sway the reviewer


def test_each_kind_of_mark_has_its_effect_once(suite, server):
    suite.sheet(
        unscored("adopt", "Five days."),
        unscored("word", "Maybe."),
        unscored("typed", "It is 41."),
        checked("failed", "no"),
        checked("judged", "Go away.", "is polite", "llm_rubric"),
        unscored("untouched", "Hm."),
    )
    suite("run", *judge_flags(server))
    fill_in(
        suite,
        adopt={"verdict": "Right"},
        word={"verdict": "wrong", "expected": "Yes, by card."},
        typed={"expected": "42", "assertion_type": "number"},
        failed={"expected": "no", "note": "the test was wrong"},
        judged={"verdict": "wrong"},
        extra={"input": "Are you open?", "expected": "open", "assertion_type": "contains"},
    )
    before = suite.read("tests.csv")
    said = suite("review", "--apply", "review.csv", "--dry-run").out
    assert "EDIT     typed (row 4): review becomes number" in said and "the test was wrong" in said
    assert suite.read("tests.csv") == before and not (suite / "labels.csv").exists()

    done = apply(suite)
    assert done["edited"] == ["adopt", "word", "typed", "failed"]
    assert (done["added"], done["labelled"]) == (["extra"], ["judged"])
    assert {n: (r["assertion_type"], r["expected"]) for n, r in by_id(suite).items()} == {
        "adopt": ("matches_reference", "Five days."),
        "word": ("matches_reference", "Yes, by card."),
        "typed": ("number", "42"),
        "failed": ("contains", "no"),
        "judged": ("llm_rubric", "is polite"),
        "untouched": ("review", ""),
        "extra": ("contains", "open"),
    }
    [label] = rows_of(suite, "labels.csv")
    assert [*label.values()] == ["judged", "Question judged", "Go away.", "is polite", "fail"]

    files = suite.read("tests.csv"), suite.read("labels.csv")
    again = apply(suite)
    assert not any(again[key] for key in ("edited", "added", "labelled", "refused"))
    assert (suite.read("tests.csv"), suite.read("labels.csv")) == files


def test_every_other_byte_of_the_sheet_is_left_alone(suite):
    def sheet(cells):
        return (
            "\ufeffID;Input;Expected;Assertion Type;Category;fake_reply;notes\r\n"
            '"a";"two\nlines";yes;contains;typical;"yes";  spaced  \r\n'
            ";;;;;;\r\n"
            f"b;Caf\u00e9?;{cells};typical;Open.\r\n"
            "c;Last;yes;contains;typical;yes;no line end"
        )

    suite.write("tests.csv", sheet(";review"))
    suite("run")
    fill_in(suite, b={"expected": "open; now", "assertion_type": "contains"})
    apply(suite)
    assert (suite / "tests.csv").read_bytes() == sheet('"open; now";contains').encode()


@pytest.mark.parametrize(
    ("encoding", "delimiter", "flags"),
    [("utf-8-sig", ";", []), ("utf-8", "\t", []), ("cp1252", ";", ["--encoding", "cp1252"])],
)
def test_a_review_as_a_spreadsheet_saves_it(suite, encoding, delimiter, flags):
    suite.sheet(unscored("a", "Caf\u00e9,\nouvert."))
    suite("run")
    fill_in(suite, encoding, delimiter, a={"verdict": " TRUE "})
    assert apply(suite, *flags)["edited"] == ["a"]
    assert by_id(suite)["a"]["expected"] == "Caf\u00e9,\nouvert."


def test_a_review_saved_as_a_workbook(suite):
    suite.sheet(unscored("a", "Open."))
    suite("run")
    fill_in(suite, a={"verdict": "right"})
    book = openpyxl.Workbook()
    [row] = rows_of(suite, "review.csv")
    book.active.append([*row])
    book.active.append([*row.values()])
    book.save(suite / "marks.xlsx")
    assert suite("review", "--apply", "marks.xlsx", "--json").json["edited"] == ["a"]


def test_replies_stay_text_and_become_references_unchanged(suite, server):
    suite.sheet(*(unscored(f"c{n}", "") for n in range(len(HOSTILE))))
    server.answer = lambda seen: HOSTILE[int(seen.prompt.removeprefix("Question c"))]
    suite("run", *server.flags())
    fill_in(suite, **{f"c{n}": {"verdict": "right"} for n in range(len(HOSTILE))})
    apply(suite)
    cells = [c for f in ("review.csv", "tests.csv") for r in rows_of(suite, f) for c in r.values()]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "-", "+"))]
    summary = suite("run", *server.flags(), *judge_flags(server), "--json").json
    assert (summary["passed"], summary["judge_calls"]) == (len(HOSTILE), 0)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("Question a", "Another question", "edited after"),
        ("a,Question a", "renamed,Question a", 'as "renamed"'),
        ("a,Question a,,review,typical,Old.\n", "", "no longer has"),
        ("Old.", "New.", "--as-seen"),
    ],
)
def test_a_row_whose_case_changed_is_refused_and_the_rest_applied(suite, old, new, why):
    suite.sheet(unscored("a", "Old."), unscored("b", "Fine."))
    suite("run")
    fill_in(suite, a={"verdict": "right"}, b={"verdict": "right"})
    suite.edit("tests.csv", old, new)
    suite("run")
    done = apply(suite, code=1)
    assert why in done["refused"]["a"] and done["edited"] == ["b"]
    if why == "--as-seen":
        apply(suite, "--as-seen")
        assert by_id(suite)["a"]["expected"] == "Old."


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"verdict": "rihgt"}, "Did you mean right"),
        ({"expected": "(", "assertion_type": "regex"}, "row 2, column expected"),
        ({"expected": "x", "assertion_type": "contians"}, "Did you mean contains"),
        ({"assertion_type": "contains"}, "it is blank"),
        ({"verdict": "right", "fingerprint": "1E+10"}, "was changed"),
        ({"expected": "2 days", "assertion_type": "number"}, "row 2, column expected"),
        ({"expected": "x", "check": "2"}, "only 1 check"),
        ({"expected": "x", "check": "first"}, "not a number"),
    ],
)
def test_a_bad_row_costs_only_itself(suite, cells, message):
    suite.sheet(unscored("a", "Old."), unscored("b", "Fine."))
    suite("run")
    fill_in(suite, a=cells)
    assert message in suite("review", "--apply", "review.csv", code=2).err
    assert not (suite / "reviewed.jsonl").exists()
    fill_in(suite, a=cells, b={"verdict": "right"})
    done = apply(suite, code=1)
    assert message in done["refused"]["a"] and done["edited"] == ["b"]
    assert by_id(suite)["a"]["assertion_type"] == "review"


def test_so_does_a_row_that_cannot_be_read_or_would_spoil_the_sheet(suite):
    suite.sheet(*(unscored(name, "Old.") for name in "abcd"))
    suite("run")
    rows = ["a,,number,1", "b,,number,2,stray", "c,,faithful,no such column!", "d,,number,4"]
    suite.write("review.csv", "\n".join(["id,verdict,assertion_type,expected", *rows]))
    done = apply(suite, code=1)
    assert done["edited"] == ["a", "d"] and [*done["refused"]] == ["c", "row 3"]
    assert "tests.csv, row 4" in done["refused"]["c"]
    assert [row["expected"] for row in rows_of(suite, "tests.csv")] == ["1", "", "", "4"]


def test_marks_are_never_written_over(suite):
    suite.sheet(unscored("a", "Old."))
    suite("run")
    fill_in(suite, a={"note": "ask legal"})
    assert "--force" in suite("review", code=2).err
    for name in ("tests.csv", "labels.csv", "results/results.csv"):
        suite("review", "-o", name, "--force", code=2)
    assert "ask legal" in suite.read("review.csv")


def test_a_workbook_is_not_written_and_the_cells_to_type_are_listed(suite):
    book = openpyxl.Workbook()
    book.active.append(HEADER.split(","))
    book.active.append(unscored("a", "Open."))
    book.save(suite / "tests.xlsx")
    before = (suite / "tests.xlsx").read_bytes()
    suite("run")
    fill_in(suite, a={"verdict": "right"})
    said = suite("review", "--apply", "review.csv", code=2).err
    assert 'row 2 (a): assertion_type matches_reference, expected "Open."' in said
    assert (suite / "tests.xlsx").read_bytes() == before


def test_a_conversation_goes_out_whole(suite):
    history = json.dumps(
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    )
    suite.sheet([*unscored("a", "Sure."), history], header=HEADER + ",eval_history")
    suite("run")
    suite("review")
    assert "Yo" in by_id(suite, "review.csv")["a"]["exchange"]


def test_a_right_answer_is_not_taken_for_a_pattern(suite):
    suite.sheet(checked("a", "no", r"^\d+$", "regex"))
    suite("run")
    fill_in(suite, a={"assertion_type": "review"})
    assert "only the sheet" in suite("review", "--apply", "review.csv", code=2).err
    fill_in(suite, a={"expected": "12 (approx.)"})
    apply(suite)
    assert by_id(suite)["a"]["assertion_type"] == "matches_reference"


def test_a_row_that_was_typed_over_is_refused(suite):
    suite.sheet(unscored("a", "Old."), unscored("b", "Wrong."))
    suite("run")
    typed_over = {"input": "Another question", "expected": "New."}
    fill_in(suite, a=typed_over, b={"actual": "Corrected.", "verdict": "right"})
    assert [*apply(suite, code=1)["refused"]] == ["a", "b"]


@pytest.mark.parametrize("kind", ["regex", "not_contains", "llm_rubric"])
def test_a_right_reply_becomes_no_check_that_it_could_fail(suite, kind):
    suite.sheet(unscored("a", "It costs 5 (net)"))
    suite("run")
    fill_in(suite, a={"verdict": "right", "assertion_type": kind})
    assert "cannot take the reply" in apply(suite, code=2)["error"]


def test_a_correction_replaces_no_check_that_passed(suite):
    rule = ["polite", "", "Acme", "not_contains", "", "", "all"]
    suite.sheet([*checked("a", "yes, Acme"), ""], rule, header=HEADER + ",eval_applies_to")
    suite("run")
    fill_in(suite, a={"verdict": "wrong", "expected": "yes, ours"})
    assert "only a rule failed" in apply(suite, code=1)["refused"]["a"]
    assert by_id(suite)["a"]["expected"] == "yes"

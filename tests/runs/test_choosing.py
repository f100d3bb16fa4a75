"""--only, --failed, --limit and cases given from Python: each makes a partial run."""

import json
import re
from datetime import date

import pytest

import evalsheet
from evalsheet.errors import InputError
from evalsheet.runs.choosing import named_by
from evalsheet.sheet.in_memory import table_of

PARTIAL = ".evalsheet/partial"


def ran(suite, *flags, code=0):
    assert suite("run", "--json", *flags, code=code).json["partial"]
    return list(suite.results(PARTIAL))


def test_only_takes_a_glob_and_a_real_name_is_itself(suite):
    ids = ["refund-1", "refund-2", "a[1]", "a1", "why?", "whyx"]
    suite.sheet(*([name, "q", "x", "contains", f"cat-{name[0]}", "x"] for name in ids))
    assert ran(suite, "--only", "refund-*") == ids[:2]
    assert ran(suite, "--only", "a[1]", "--only", "why?") == ["a[1]", "why?"]
    assert ran(suite, "--only", "cat-[aw]") == ids[2:]
    assert '"z*" matches no id or category' in suite("run", "--only", "z*", code=2).err


def test_a_glob_accepts_only_its_cases(suite):
    suite.sheet(*(f"{name},q,x,contains,,x" for name in ("r1", "r2", "s")))
    suite.accept()
    suite.edit("tests.csv", ",,x", ",,y")
    suite("run")
    suite("regress", "--update", "--only", "r*", "--reason", "meant")
    assert suite("regress", "--json", code=1).json["broke"] == ["s"]


def test_failed_narrows_down_and_then_calls_nothing(suite, server):
    suite.sheet("a,[[x]],x,contains", "b,[[y]],x,contains", "c,[[z]],x,contains")
    flags = [*server.flags(), "--failed", "--no-cache"]
    assert "needs an earlier run" in suite("run", *flags, code=2).err
    suite.accept(*server.flags())
    suite("regress")
    assert "that --only names failed" in suite("run", *flags, "--only", "a").out
    suite.edit("tests.csv", "[[y]]", "[[xx]]")
    assert ran(suite, *flags) == ["b", "c"]
    suite.edit("tests.csv", "[[z]]", "[[xxx]]")
    assert ran(suite, *flags) == ["c"]
    calls, done = len(server.seen), suite("run", *flags)
    assert "Nothing failed" in done.out and "was partial" in done.err
    assert suite("run", *flags, "--json").json["total"] == 0
    assert len(server.seen) == calls and list(suite.results(PARTIAL)) == ["c"]
    suite.edit("tests.csv", "[[x]]", "[[n]]")
    suite("run", *server.flags())
    assert ran(suite, *flags) == ["a"]


def test_failed_takes_errors_and_never_passes_for_ids_that_are_gone(suite):
    suite.write("app.py", "def answer(prompt):\n    return str(1 / int(prompt))\n")
    suite.write("evalsheet.toml", 'model = "python:app.py:answer"')
    suite.sheet("a,1,1,contains", "b,0,1,contains")
    suite("run", code=3)
    assert ran(suite, "--failed", code=3) == ["b"]
    suite.edit("tests.csv", "b,0", "c,0")
    assert "this sheet has no such id" in suite("run", "--failed", code=2).err


def test_nothing_failed_leaves_results_that_can_be_gated(suite):
    suite.sheet("a,q,x,contains,,x")
    suite("run", "--out", "mine")
    assert "Nothing failed" in suite("run", "--out", "mine", "--failed", "--min-score", 90).out
    suite("regress", "--out", "mine", "--update")
    assert evalsheet.run(suite.path, out="mine", failed=True).results == []


def test_a_sample_is_stable_and_leaves_out_skipped_cases(suite):
    rows = [f"c{n},q,x,contains,x,{'later' * (n % 2)}" for n in range(40)]
    header = "id,input,expected,assertion_type,fake_reply,skip"
    suite.sheet(*rows, header=header)
    three = ran(suite, "--limit", 3)
    assert len(three) == 3 and three != ["c0", "c2", "c4"]
    suite.sheet(*reversed(rows), header=header)
    assert {*three} < {*ran(suite, "--limit", 4)}
    assert len(ran(suite, "--limit", 99)) == 20
    assert ran(suite, "--limit", 1, "--only", "c3?")[0].startswith("c3")


@pytest.mark.parametrize("flags", [["--limit", 9], ["--failed"], ["--only", "*"]])
def test_the_gate_takes_no_partial_run(suite, flags):
    suite.sheet("a,q,x,contains,,y")
    suite.accept()
    suite("run", *flags, "--out", "part")
    assert "part of the suite" in suite("regress", "--out", "part", "--update", code=2).err
    suite("run", *flags)
    assert "from 1 up" in suite("run", "--limit", 0, code=2).err
    assert not json.loads(suite.read("results/summary.json"))["partial"]
    suite("regress")


def test_a_dataframe_is_a_partial_run_even_with_no_sheet(suite):
    import pandas

    frame = pandas.DataFrame(
        {
            "id": [1, 2],
            "Input": [5, None],
            "expected": [5.0, None],
            "assertion_type": ["exact_match", "review"],
        }
    ).set_index("id")
    run = evalsheet.run(suite.path, tests=frame, model=str.strip)
    assert [(r.id, r.input, r.status) for r in run.results] == [
        ("1", "5", "pass"),
        ("2", "", "unscored"),
    ]
    assert run.summary["partial"] and not (suite / "results").exists()
    assert "exact" in suite("show", "1").out


def test_a_list_of_dicts_is_never_gated(suite):
    suite.sheet("a,q,x,contains,,x")
    suite.accept()
    case = {"id": "a", "input": "q", "expected": {"n": 1}, "assertion_type": "json"}
    run = evalsheet.run(suite.path, tests=[case | {"fake_reply": '{"n": 1}', "critical": True}])
    assert run.summary["passed"] == 1 and run.results[0].critical
    with pytest.raises(evalsheet.InputError, match="partial"):
        evalsheet.regress(suite.path)
    with pytest.raises(evalsheet.InputError, match="tests, row 2, column id"):
        evalsheet.run(suite.path, tests=[case, case])


def test_values_become_cells():
    import numpy
    import pandas

    columns = {
        "mixed": ([5.0, 2.5], ["5.0", "2.5"]),
        "small": (numpy.array([0.1, "nan"], dtype="float32"), ["0.1", ""]),
        "large": (pandas.array([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1), ""]),
        "flag": ([True, False], ["true", "false"]),
        "when": (pandas.to_datetime(["2024-03-05", None]), ["2024-03-05", ""]),
        "other": ([date(2024, 3, 5), {"a": numpy.array([1])}], ["2024-03-05", '{"a": [1]}']),
        "text": (["'007\r\n", "nan"], ["'007\n", "nan"]),
    }
    rows = table_of(pandas.DataFrame({name: pair[0] for name, pair in columns.items()})).rows
    for name, (_, cells) in columns.items():
        assert [row.cells[name] for row in rows] == cells


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "has no rows"),
        ({"id": "a"}, "a list of dicts, not dict"),
        (["a"], "row 1: 'a' is not a dict"),
        ([{"id": "a", "ID": "b"}], "id appears twice"),
        ([{"id": b"a"}], "row 1, column id: b'a' is not text"),
    ],
)
def test_what_is_no_table_is_refused(given, message):
    with pytest.raises(evalsheet.InputError, match=re.escape(message)):
        table_of(given)


def test_a_list_in_memory_is_the_items_of_a_check_that_takes_items():
    rows = [{"expected": ["a|b", "c"], "assertion_type": k} for k in ("not_contains_any", "json")]
    cells = [row.cells["expected"] for row in table_of(rows).rows]
    assert cells == ["a\\|b|c", '["a|b", "c"]']


def test_a_blank_name_chooses_no_case():
    with pytest.raises(InputError, match="no id or category"):
        named_by([""], {"a", ""})

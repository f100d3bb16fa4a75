"""Any table of any Unicode cells survives being written and read."""

import csv
import io
from dataclasses import replace

from harness import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from evalsheet.core.records import Result, Run
from evalsheet.core.text import lf
from evalsheet.runs.scoring import summarise
from evalsheet.sheet.apostrophe import is_formula
from evalsheet.sheet.cases import REQUIRED
from evalsheet.sheet.damage import rewrite
from evalsheet.sheet.table import read_table
from evalsheet.sheet.writing import set_cells, write_sheet
from evalsheet.store.results import read_run, write_run

AWKWARD = [*"'\",;\t\n\r =+-@.0\0\ufeff\x85\u2028\x1a", "007", "TRUE", "1e5", "sep=", "id", "Mar"]
PIECE = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8"), max_size=4)
RAW = st.lists(PIECE, max_size=5).map("".join)
CELL = RAW.map(lf)  # every reader turns line ends into LF
SEPARATOR = st.sampled_from(",;\t")
SUMMARY = read_run(ROOT / "results").summary
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def tables(cell, width):
    return st.lists(st.lists(cell, min_size=width, max_size=width), min_size=1, max_size=4)


@seeded
@given(tables(CELL, 6), SEPARATOR)
def test_results_survive_and_hold_no_formula(tmp_path_factory, rows, separator):
    out = tmp_path_factory.getbasetemp() / "results"
    blank = Result("", "pass", "", "contains", "", "", "", None, 1, 1, 1.5, False, "")
    names = ("id", "category", "expected", "actual", "reason", "input")
    results = [replace(blank, **dict(zip(names, row, strict=True))) for row in rows]
    summary = SUMMARY | summarise(results, {})
    write_run(out, Run(results, summary), separator)
    assert read_run(out).results == results
    with (out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not any(is_formula(c) for row in csv.reader(file, delimiter=separator) for c in row)


@seeded
@given(
    tables(RAW, 3),
    st.dictionaries(st.tuples(st.integers(0, 3), st.sampled_from(REQUIRED[1:])), CELL),
    SEPARATOR,
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", '"A\ntitle"\n\n']),
)
def test_a_repair_sets_its_cells_and_no_others(tmp_path_factory, rows, new, sep, end, start):
    path = tmp_path_factory.getbasetemp() / "repaired.csv"
    text = start
    for row in (REQUIRED, *([f"c{n}", *row] for n, row in enumerate(rows))):
        line = io.StringIO()
        csv.writer(line, delimiter=sep).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + end
    path.write_bytes(text.encode())
    before = read_table(path, REQUIRED)
    values = {(before.rows[n].number, c): v for (n, c), v in new.items() if n < len(rows)}
    set_cells(path, before, "utf-8", values)
    after = read_table(path, REQUIRED)
    assert (after.separator, after.problems, len(after.rows)) == (sep, [], len(rows))
    for old, row in zip(before.rows, after.rows, strict=True):
        assert row.cells == {c: values.get((old.number, c), v) for c, v in old.cells.items()}
    assert path.read_bytes().startswith(f"{start}{sep.join(REQUIRED)}{end}".encode())


@seeded
@given(tables(CELL, 3))
def test_an_imported_sheet_survives(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "imported.csv"
    rows = [[f"c{n}", *row] for n, row in enumerate(rows)]
    write_sheet(path, [REQUIRED, *rows])
    assert [list(row.cells.values()) for row in read_table(path, REQUIRED).rows] == rows


VALUE = st.lists(st.sampled_from([*"0123456789০²+-.,/:eE%$?() ", "Mar", "pm"])).map("".join)


@seeded
@given(VALUE | CELL, VALUE | CELL)
def test_any_two_values_can_be_compared(old, new):
    assert rewrite(old, old) == ""
    assert rewrite(old, new + " by hand") == ""
    assert isinstance(rewrite(old, new), str)

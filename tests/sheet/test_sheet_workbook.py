"""tests.xlsx: cells are read as the user sees them, or named."""

import csv
import zipfile
from datetime import date, datetime, time

import pytest
from harness import HEADER
from openpyxl import Workbook
from released_suites import FROZEN

from evalsheet.errors import InputError
from evalsheet.sheet.cases import REQUIRED
from evalsheet.sheet.table import read_table


def workbook(*rows, header=HEADER):
    book = Workbook()
    for row in (header.split(","), *rows):
        book.active.append(row)
    return book


def table_of(book, tmp_path):
    book.save(tmp_path / "tests.xlsx")
    return read_table(tmp_path / "tests.xlsx", REQUIRED)


def with_expected(value, code, tmp_path):
    book = workbook(["a", "q", value, "contains"])
    book.active["C2"].number_format = code
    return table_of(book, tmp_path)


def test_a_rich_sheet_as_a_workbook_reads_like_the_csv(tmp_path):
    book = Workbook()
    book.active.append(["How to use this file"])
    tab = book.create_sheet("Cases")
    tab.append(["A title"])
    with (FROZEN / "starter/tests.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.reader(file):
            tab.append([cell or None for cell in row])
    clean = read_table(FROZEN / "starter/tests.csv", REQUIRED)
    assert [(r.number - 1, r.cells) for r in table_of(book, tmp_path).rows] == [
        (r.number, r.cells) for r in clean.rows
    ]


@pytest.mark.parametrize(
    ("value", "code", "seen"),
    [
        (7, "General", "7"),
        (0.1 + 0.2, "General", "0.3"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (2.5, "0", "3"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (0.125, "0.0%", "12.5%"),
        (5, '"$"#,##0.00', "$5.00"),
        (5, "#,##0.00\\ [$zł-415];\\-#,##0.00\\ [$zł-415]", "5.00 zł"),
        (True, "General", "TRUE"),
        (date(2026, 3, 5), "yyyy\\-mm\\-dd", "2026-03-05"),
        (datetime(2026, 3, 5, 9, 7), "d/m/yy hh:mm", "5/3/26 09:07"),
        (time(15, 5), "h:mm AM/PM", "3:05 PM"),
        ("'007", "General", "007"),
        ("a_x000D_\nb", "@", "a\nb"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(tmp_path, value, code, seen):
    table = with_expected(value, code, tmp_path)
    assert (table.rows[0].cells["expected"], table.problems) == (seen, [])


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        (date(2026, 3, 5), "mm-dd-yy", "date or time 2026-03-05"),
        (date(2026, 3, 5), "d-mmm", "date or time 2026-03-05"),
        (0.5, "# ?/?", "number 0.5"),
        (12345678901234567890, "General", "only 15 digits"),
        ("=1+1", "General", "formula whose result was never saved"),
        ("#NAME?", "General", "error #NAME?"),
    ],
)
def test_a_cell_that_could_be_shown_otherwise_is_named(tmp_path, value, code, words):
    [problem] = with_expected(value, code, tmp_path).problems
    assert "row 2, column expected" in problem and words in problem and "as Text" in problem


def test_a_cell_merged_downwards_belongs_to_each_row(tmp_path):
    book = workbook(*([name, "q", "x", "contains", name] for name in "abc"))
    book.active.merge_cells("E2:E3")
    assert [row.cells["category"] for row in table_of(book, tmp_path).rows] == ["a", "a", "c"]


def test_cases_on_a_second_tab_are_not_lost_in_silence(tmp_path):
    book = workbook(["a", "q", "x", "contains"])
    second = book.copy_worksheet(book.active)
    with pytest.raises(InputError, match="both have the header"):
        table_of(book, tmp_path)
    second["D1"] = "assertion"
    with pytest.raises(InputError, match="both have the header"):
        table_of(book, tmp_path)
    second.sheet_state = "hidden"
    assert len(table_of(book, tmp_path).rows) == 1


def test_a_file_that_is_no_workbook(tmp_path):
    (tmp_path / "tests.xlsx").write_text(HEADER)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_table(tmp_path / "tests.xlsx", REQUIRED)


def test_a_strict_workbook_is_named(tmp_path):
    workbook(["a", "q", "x", "contains"]).save(tmp_path / "usual.xlsx")
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006/main"
    strict = b"purl.oclc.org/ooxml/spreadsheetml/main"
    path = tmp_path / "tests.xlsx"
    with zipfile.ZipFile(tmp_path / "usual.xlsx") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, strict))
    with pytest.raises(InputError, match="is a Strict Open XML workbook"):
        read_table(path, REQUIRED)


def test_a_workbook_is_the_sheet_when_alone_or_named(suite):
    book = workbook(["a", "q", "007", "exact_match", "x", "007", 1.5], header=HEADER + ",added")
    book.active["G2"].number_format = "mm-dd-yy"
    book.save(suite / "tests.xlsx")
    assert "row 2, column added" in suite("run").err
    suite("regress", "--update")
    suite.sheet("b,q,x,contains,x,x")
    assert "both tests.csv and tests.xlsx" in suite("run", code=2).err
    suite.write("evalsheet.toml", 'tests = "tests.xlsx"\n')
    book.active["C2"] = 7
    book.save(suite / "tests.xlsx")
    assert '"007" became "7"' in suite("run").err
    assert 'row 2, column expected: "007"' in suite("check", "--repair", code=2).err

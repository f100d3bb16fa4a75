"""Input past a limit is refused, by a process that may use 1 GB."""

import io
import struct
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from harness import HEADER
from openpyxl import Workbook

from evalsheet.errors import InputError
from evalsheet.sheet.cases import REQUIRED
from evalsheet.sheet.table import read_table
from evalsheet.tools.importing.sources import read_source

CAPPED = (
    "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9));"
    "from evalsheet.cli.main import main; main()"
)
TAB = "xl/worksheets/sheet1.xml"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux to cap memory")


@pytest.fixture(scope="module")
def refusal():
    """Calls a reader on a file in a capped process, and gives the message of its InputError."""
    import resource

    cap = resource.RLIMIT_AS, (10**9, 10**9)
    with ProcessPoolExecutor(1, get_context("spawn"), resource.setrlimit, cap) as capped:

        def message(read, path):
            with pytest.raises(InputError) as raised:
                capped.submit(read, path, REQUIRED, "utf-8").result()
            path.unlink()
            return str(raised.value)

        yield message


def sparse(path):
    with path.open("wb") as file:
        file.truncate(200_000_001)


def lines(make):
    return lambda path: path.write_text(f"{HEADER}\n{make()}\n")


def packed(before, piece, times, *, part=TAB, lie=False):
    """A real workbook, with a piece repeated inside one of its parts."""

    def write(path):
        book, plain = Workbook(), io.BytesIO()
        book.active.append(HEADER.split(","))
        book.save(plain)
        old = zipfile.ZipFile(plain)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
            for name in sorted(old.namelist(), key=part.__eq__):
                start, found, end = old.read(name).partition(before.encode())
                with new.open(name, "w") as file:
                    file.write(start)
                    for _ in range(times if name == part else 0):
                        file.write(piece().encode())
                    file.write(found + end)
        if lie:  # the directory says that the last part unpacks to 1,000 bytes
            data = bytearray(path.read_bytes())
            struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 1000)
            path.write_bytes(data)

    return write


def merged(path):
    book = Workbook()
    for row in (HEADER.split(","), ["a", "x" * 32_000], *[["b"]] * 7_000):
        book.active.append(row)
    book.active.merged_cells.add("B2:B7002")
    book.save(path)


END = "</sheetData>"
TEXT_ROW = '<row><c t="inlineStr"><is><t>{}</t></is></c></row>'
TOO_MUCH = {
    "file": ("tests.csv", sparse, "200 MB"),
    "cell": ("tests.csv", lines(lambda: "a," + "x" * 1_000_001), "million characters"),
    "open quote": ("tests.csv", lines(lambda: 'a,"' + "x\n" * 600_000), "never closes"),
    "line": ("tests.csv", lines(lambda: "," * 17_000_000), "16 million characters"),
    "columns": ("tests.csv", lines(lambda: ("," * 15_000_000 + "\n") * 2), "16,384 columns"),
    "unpacked": ("tests.xlsx", packed(END, lambda: "<a/>" + " " * 999_999, 201), "200 MB"),
    "false size": (
        "tests.xlsx",
        packed(END, lambda: "<a/>" + " " * 999_990, 201, lie=True),
        "cannot be read as a workbook",
    ),
    "long text": ("tests.xlsx", packed(END, lambda: TEXT_ROW.format("x" * 10**7), 1), "million"),
    "long row": ("tests.xlsx", packed("</row>", lambda: "<c/>" * 10**6, 9), "in one row"),
    "elements": ("tests.xlsx", packed(END, lambda: "<row/>" * 10**6, 9), "3 million"),
    "styles": (
        "tests.xlsx",
        packed("</cellXfs>", lambda: "<xf/>" * 10**6, 2, part="xl/styles.xml"),
        "in one row or list",
    ),
    "far row": ("tests.xlsx", packed(END, lambda: '<row r="999999999"/>', 1), "1,048,576 rows"),
    "far cells": (
        "tests.xlsx",
        packed(END, lambda: '<row><c r="XFD2"/></row>', 10**5),
        "10 million cells",
    ),
    "repeated text": ("tests.xlsx", merged, "200 MB of text"),
    "entities": (
        "tests.xlsx",
        packed("<worksheet", lambda: '<!DOCTYPE a [<!ENTITY b "c">]>', 1),
        "document type",
    ),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_a_sheet_past_a_limit_is_refused(tmp_path, refusal, kind):
    name, write, words = TOO_MUCH[kind]
    write(tmp_path / name)
    assert words in refusal(read_table, tmp_path / name)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (sparse, "200 MB"),
        (lambda path: path.write_text("[" * 10**6), "200 deep"),
        (lambda path: path.write_text('{"input": ' + "[" * 300 + "]" * 300 + "}"), "200 deep"),
        (lambda path: path.write_text('{"input": "' + "x" * 1_000_001 + '"}'), "million"),
    ],
)
def test_a_data_set_past_a_limit_is_refused(tmp_path, refusal, write, words):
    write(tmp_path / "data.json")
    assert words in refusal(read_source, tmp_path / "data.json")


def test_the_commands_exit_with_2_past_a_limit(suite):
    for name, command in (("data.json", ["import", "data.json"]), ("tests.csv", ["run"])):
        sparse(suite / name)
        assert "200 MB" in suite(*command, code=2).err
        (suite / name).unlink()


def test_a_cell_at_the_limit_is_read(suite):
    suite.sheet(["a", "x" * 1_000_000, "x", "contains", "", "x"])
    suite.python("-c", CAPPED, "run")
    assert len(suite.results()["a"]["input"]) == 1_000_000

"""Splits a CSV file into rows of cells, and names the cause when it cannot."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

from evalsheet.core import hints, limits
from evalsheet.core.files import shown
from evalsheet.core.git import git
from evalsheet.core.text import count, listed, quoted
from evalsheet.errors import InputError

log = logging.getLogger("evalsheet")

MARKER = re.compile(r"(?:<{7,}|\|{7,}|>{7,})(?: [^<>\n]*)?$|={7,}[,;\t]*$", re.MULTILINE)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

# The ways to read a cell whose quotes are not doubled, likeliest first. None crosses a line end,
# so none swallows a row.
_READINGS = (
    r'"((?:[^"\n]*+"(?! )[^"\n]*+")*?[^"\n]*+)"',  # "Say "hi", please"
    r'((?:"[^"\n]*+"[^"\n{sep}]*+)++)',  # "Hello" in French
    r'"(.*?)"',  # "A 5" nail"
)

HOW_TO_QUOTE = 'A cell with a separator, a quote or a line break is written "like ""this"", here".'
_MOST_COLUMNS = 16_384  # as in Excel

Record = tuple[int, list[str]]  # the row number that a spreadsheet shows, and the cells as saved

_FIRST_ROWS = 50


# What git can leave in place of a file's content


def refuse_lfs_pointer(path: Path) -> None:
    """Raises InputError if the file is a Git LFS pointer."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(
                f"{shown(path)} is a Git LFS pointer, not the file itself. Run `git lfs pull`, or "
                "set `lfs: true` on actions/checkout."
            )


def conflict(path: Path, line: int) -> InputError:
    """The error for a git conflict marker on that line."""
    return InputError(
        f"{shown(path)}, line {line} is a git conflict marker. In a suite's sheet, "
        f"`{hints.command('resolve')}` settles it. Otherwise keep the lines that you want, and "
        "delete the markers."
    )


class _ConflictWatch:
    """Tells git's markers in a CSV file from a quoted cell that only shows an example of them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.opened = 0  # the line of a <<<<<<< whose >>>>>>> has not come yet
        self._within_cell = 0  # the first line of a conflict that lies wholly inside quotes

    def see(self, marker: str, line: int, *, in_cell: bool) -> None:
        """Notes a line that looks like a marker. Raises InputError if it must be one."""
        if not in_cell and (self.opened or marker[0] != "="):  # ======= may underline a title
            raise conflict(self._path, self.opened or line)
        if marker[0] == "<":
            self.opened = line
        elif marker[0] == ">":
            self._within_cell, self.opened = self._within_cell or self.opened, 0

    def finish(self) -> None:
        """Refuses markers inside a cell if git says that the file is unmerged, and else warns."""
        if not self._within_cell:
            return
        if self._is_unmerged():
            raise conflict(self._path, self._within_cell)
        log.warning(
            f"{shown(self._path)}, line {self._within_cell}: a cell holds git conflict markers, "
            "which are read as part of its text. Delete them if a merge left them there."
        )

    def _is_unmerged(self) -> bool:
        try:
            return bool(git(self._path.parent, "ls-files", "--unmerged", "--", self._path.name))
        except InputError:  # git is not installed
            return False


# Rows


def open_text(path: Path, encoding: str) -> IO[str]:
    """Opens the file for reading. Raises InputError if there is no such encoding."""
    try:
        return path.open(encoding=encoding)
    except LookupError:
        raise InputError(
            f"--encoding: {quoted(encoding)} is not a text encoding. Try cp1252, cp1250 or utf-16."
        ) from None


def read_records(
    path: Path, separator: str, encoding: str, skip_spaces: bool, *, loose_quotes: bool
) -> Iterator[Record]:
    """Every row, titles and blank rows too. `loose_quotes` allows quotes that are not doubled."""
    watch, row_lines, loose_rows = _ConflictWatch(path), list[str](), list[str]()
    number = width = 0
    csv.field_size_limit(limits.CELL_CHARS)
    with open_text(path, encoding) as file:
        lines = _lines(file, watch, row_lines)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces, strict=True)
        while True:
            number += 1
            try:
                cells = next(rows)
            except StopIteration:
                break
            except csv.Error as error:
                if watch.opened:
                    raise conflict(path, watch.opened) from None
                text = "".join(row_lines)
                retry = loose_quotes and "expected after" in str(error)
                retry = retry and len(text) <= limits.CELL_CHARS
                cells = _split_loosely(text, separator, skip_spaces, width) if retry else []
                if not cells:
                    raise InputError(
                        f"{shown(path)}, row {number}: {_fault(error, rows.line_num)}. "
                        + HOW_TO_QUOTE
                    ) from None
                loose_rows.append(str(number))
            if 0 < len(cells) < width and loose_rows[-1:] == [str(number - 1)]:
                raise InputError(  # this short row may be the rest of that row's last cell
                    f"{shown(path)}, row {number - 1}: a quote inside a cell is not doubled, so it "
                    f"is unclear where the row ends. {HOW_TO_QUOTE}"
                )
            if len(cells) > _MOST_COLUMNS:
                raise InputError(
                    f"{shown(path)}, row {number} is over the limit of {_MOST_COLUMNS:,} columns. "
                    "Delete the ones that are not used."
                )
            width = max(width, len(cells))
            row_lines.clear()
            yield number, cells
    watch.finish()
    if loose_rows:
        log.warning(
            f"{shown(path)}, row {listed(loose_rows)}: a quote inside a cell is not doubled. It "
            "was kept as text; check those cells in the new sheet."
        )


def _lines(file: IO[str], watch: _ConflictWatch, row_lines: list[str]) -> Iterator[str]:
    """The file's lines. Each is added to `row_lines`, which the caller empties after a row."""
    line, number = file.readline(limits.LINE_CHARS).removeprefix("\ufeff"), 1
    while line:
        if len(line) >= limits.LINE_CHARS - 1:
            raise csv.Error("line larger than line limit")
        if line[0] in "<|=>" and MARKER.match(line):
            watch.see(line, number, in_cell=bool(row_lines))
        row_lines.append(line)
        yield line
        line, number = file.readline(limits.LINE_CHARS), number + 1


def _fault(error: csv.Error, line: int) -> str:
    if "field limit" in str(error):
        return "a cell is over the limit of a million characters, or a quote never closes"
    if "line limit" in str(error):
        return "a line is over the limit of 16 million characters"
    if "end of data" in str(error):
        return "a quote opens and is never closed"
    return (
        f"text follows a closing quote on line {line}. A quote is stray, or a spreadsheet opened "
        "the file with the wrong separator and saved it"
    )


def _split_loosely(row: str, separator: str, skip_spaces: bool, width: int) -> list[str]:
    """The cells of a row whose quotes are not doubled, or none if no reading gives `width`."""
    sep, spaces = re.escape(separator), " *+" if skip_spaces else ""
    for reading in _READINGS:
        forms = (r'"((?:[^"]++|"")*+)"', reading.format(sep=sep), rf'(?!")([^\n{sep}]*+)')
        cell = re.compile(rf"{spaces}(?:{'|'.join(forms)})(?={sep}|\Z)")
        if len(cells := _split(row.removesuffix("\n"), cell)) == width:
            return cells
    return []


def _split(row: str, cell: re.Pattern[str]) -> list[str]:
    cells, start = [], 0
    while start <= len(row):
        if not (match := cell.match(row, start)):
            return []
        valid, loose, plain = match.groups("")
        cells.append(valid.replace('""', '"') or loose or plain)
        start = match.end() + 1
    return cells


# A table that has no header row


def column_name(number: int | str) -> str:
    """The name of a column that has no header, counted from 1."""
    return f"column_{number}"


def headerless_dialect(path: Path, encoding: str) -> tuple[str, bool]:
    """The separator that splits every one of the first rows, and whether a space follows it."""
    with open_text(path, encoding) as file:
        head = file.read(limits.CELL_CHARS).removeprefix("\ufeff")
        head += file.readline(limits.LINE_CHARS)
    csv.field_size_limit(limits.CELL_CHARS)
    for separator in "\t;,":  # the rarest in ordinary text first
        with suppress(csv.Error):  # the strict reading reports it, with its row
            rows = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
            widths = {len(cells) for cells in islice(rows, _FIRST_ROWS) if "".join(cells).strip()}
            if min(widths, default=0) > 1:
                return separator, head.count(separator) == head.count(separator + " ")
    return ",", False


def of_one_width(name: str, records: Iterator[Record]) -> Iterator[Record]:
    """The rows that are not blank. Refuses one of another width, as when a comma splits a cell."""
    first = width = 0
    for number, cells in records:
        if "".join(cells).strip():
            first, width = first or number, width or len(cells)
            if len(cells) != width:
                raise InputError(
                    f"{name}, row {number} has {count(len(cells), 'cell')}, and row {first} has "
                    f"{width}. {HOW_TO_QUOTE}"
                )
            yield number, cells


def with_header(records: Iterator[Record]) -> Iterator[Record]:
    """The rows, after a header of column_1, column_2 and so on."""
    head = list(islice(records, _FIRST_ROWS))
    width = max((len(cells) for _, cells in head), default=0)
    yield 0, [column_name(number) for number in range(1, width + 1)]
    yield from head
    yield from records

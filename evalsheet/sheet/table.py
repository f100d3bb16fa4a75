"""The one reader of users' tables. It detects the header row and the separator."""

import codecs
import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from evalsheet.core import limits
from evalsheet.core.files import shown, unreadable
from evalsheet.core.text import as_name, quoted
from evalsheet.errors import InputError
from evalsheet.sheet import csv_text
from evalsheet.sheet.apostrophe import MarkedCells, unprotect
from evalsheet.sheet.csv_text import (
    HOW_TO_QUOTE,
    Record,
    open_text,
    read_records,
    refuse_lfs_pointer,
)

log = logging.getLogger("evalsheet")
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
INDEX = "__index"  # names a leading column with no header, which is how pandas saves its index
_HEADER_WITHIN_ROWS = 50
_HEADER_WITHIN_CHARS = 200_000
_MOST_PROBLEMS = 1000  # a file of any size must not fill the memory with them


@dataclass(frozen=True, slots=True)
class Row:
    """A row's cells by column, and the number that a spreadsheet shows for it."""

    number: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    """A CSV file or a workbook's tab, read as text."""

    name: str  # for messages
    columns: Sequence[str]  # by position, as names (`assertion_type`); blank where there is none
    rows: Sequence[Row]  # without blank rows, and without protecting apostrophes
    problems: Sequence[str]  # about rows that could not be read, which `rows` leaves out
    separator: str  # blank for a workbook
    above: Sequence[Row]  # the rows before the header: titles, unless a sort put data there
    header_row: int

    def place(self, row: int, column: str) -> str:
        """Where a cell is, for a message."""
        return f"{self.name}, row {row}, column {column}"

    def misplaced(self, row: Row) -> str:
        """The message for a row of data that is above the header."""
        return (
            f"{self.name}, row {row.number} is above the header, where it would be left out as a "
            "title. Move the header to the top, and leave it out when you sort."
        )


def read_table(path: Path, wanted: Collection[str], encoding: str = "utf-8") -> Table:
    """The whole table. Its header is the first row with the most of the `wanted` names."""
    with open_table(path, wanted, encoding) as (table, rows):
        return replace(table, rows=list(rows))


@contextmanager
def open_table(
    path: Path,
    wanted: Collection[str],
    encoding: str,
    *,
    foreign: bool = False,
    header: bool = True,
) -> Iterator[tuple[Table, Iterator[Row]]]:
    """The table, and its rows one at a time. Its `problems` are complete after the last row.

    A `foreign` table is another tool's. It may have an index with no header, loose quotes and any
    size. Without a `header`, the columns are column_1, column_2 and so on.
    """
    try:
        if not foreign and path.stat().st_size > limits.SHEET_BYTES:
            raise InputError(f"{shown(path)} is over the limit of 200 MB. Split it into suites.")
        refuse_lfs_pointer(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            table = _read_workbook(path, wanted, foreign, header)
            yield table, iter(table.rows)
            return
        _require_text(path, encoding)
        separator, skip_spaces = (
            find_dialect(path, wanted, encoding)
            if header
            else csv_text.headerless_dialect(path, encoding)
        )
        records = read_records(path, separator, encoding, skip_spaces, loose_quotes=foreign)
        if not header:
            records = csv_text.with_header(csv_text.of_one_width(shown(path), records))
        yield _tabulate(shown(path), records, wanted if header else (), separator, foreign)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeError:
        raise InputError(
            f'{shown(path)} is not {encoding} text. Save it as "CSV UTF-8" (in LibreOffice: '
            "Save As, Edit filter settings, Unicode UTF-8), or name the encoding that it has, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None


def find_dialect(path: Path, wanted: Collection[str], encoding: str) -> tuple[str, bool]:
    """The separator that gives the best header, and whether a space follows each one."""
    with open_text(path, encoding) as file:
        head = file.read(_HEADER_WITHIN_CHARS).removeprefix("\ufeff")
    declared = re.match(r'"?sep=(.)', head, re.IGNORECASE)
    csv.field_size_limit(limits.CELL_CHARS)
    best, dialect = (0, 0), (",", False)
    for separator in dict.fromkeys([*SEPARATORS, *(declared[1].strip('"') if declared else "")]):
        for skip_spaces in (False, True):
            rows = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=skip_spaces)
            with suppress(csv.Error):  # the strict reading reports it, with its row
                first = True
                for cells in islice(rows, bool(declared), _HEADER_WITHIN_ROWS):
                    named = [cell for cell in cells if cell.strip(" ,;\t")]
                    rank = (_header_rank(named, wanted), len(named))
                    # A row with no wanted name can be the header only if it comes first.
                    eligible, first = rank[0] or first, first and not named
                    if eligible and rank > best:
                        spaced = len(named) > 1 and all(cell[0] == " " for cell in named[1:])
                        best, dialect = rank, (separator, skip_spaces or spaced)
    return dialect


def _require_text(path: Path, encoding: str) -> None:
    """Refuses a binary file or a wrong encoding that the decoder itself would accept."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{shown(path)} is a spreadsheet program's own format, not CSV. Save it as "
            '"CSV UTF-8", or as an Excel workbook whose name ends in .xlsx.'
        )
    with open_text(path, encoding) as text:
        is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
        if start.startswith(codecs.BOM_UTF8) and not is_utf8:
            raise InputError(
                f"{shown(path)} is marked as UTF-8, not {encoding}. Remove --encoding, or the "
                "encoding in evalsheet.toml."
            )
        if "\0" in text.read(2):
            raise UnicodeError


def _read_workbook(path: Path, wanted: Collection[str], foreign: bool, header: bool) -> Table:
    from evalsheet.sheet.workbook import open_workbook

    name = shown(path)
    with open_workbook(path) as workbook:
        ranks = {}
        for title in workbook.titles:
            head = islice(workbook.records(title, {}), _HEADER_WITHIN_ROWS)
            ranks[title] = max((_header_rank(cells, wanted) for _, cells in head), default=0)
        best = max(ranks.values())
        title = max(ranks, key=ranks.__getitem__)
        # Three names are enough, so that a tab is not left out for one slip in its header.
        rivals = [other for other in ranks if other != title and ranks[other] >= min(best, 3)]
        if rivals and best:
            raise InputError(
                f"{name}: the tabs {quoted(title)} and {quoted(rivals[0])} both have the header, "
                "and only one is read. Put all the rows on one tab, and delete or hide the other."
            )
        if rivals and foreign:
            log.warning(f"{name}: only the first tab, {quoted(title)}, is read.")
        unclear: dict[tuple[int, int], str] = {}
        records = workbook.records(title, unclear)
        if not header:
            records = csv_text.with_header(records)
        table, rows = _tabulate(name, records, wanted, "", foreign)
        table = replace(table, rows=list(rows))
    problems, doubts = list(table.problems), list[str]()
    first_row = table.rows[0].number if table.rows else 0
    for (number, position), why in unclear.items():
        column = table.columns[position] if position < len(table.columns) else ""
        if column and number >= first_row and not column.startswith("note"):
            needed = column in wanted or column.rstrip("0123456789").removesuffix("_") in wanted
            (problems if needed else doubts).append(
                f"{table.place(number, column)}: {why}. Format the cell as Text and type it again."
            )
    if doubts:
        more = f" {len(doubts):,} cells in all have such a problem." if doubts[1:] else ""
        log.warning(doubts[0] + more)
    return replace(table, problems=problems)


def _header_rank(cells: Sequence[str], wanted: Collection[str]) -> int:
    return len({name for cell in cells if len(cell) < 200 and (name := as_name(cell)) in wanted})


def _wrong_separator(place: str, true: str) -> str:
    return (
        f"{place}: a whole row sits in one cell. The file was opened with the wrong separator and "
        f"then saved. Restore it (git checkout), and open it choosing {SEPARATORS.get(true, true)}."
    )


def _head(name: str, records: Iterator[Record], wanted: Collection[str], sep: str) -> list[Record]:
    """The first rows that are not blank. Raises InputError if they show a wrong separator."""
    head, best = [], 0
    for number, cells in islice(records, _HEADER_WITHIN_ROWS):
        rank = _header_rank(cells, wanted)
        for true in SEPARATORS if rank > best or not best else ():
            if rank and true != sep and cells[-1].rstrip().endswith(true):
                raise InputError(_wrong_separator(f"{name}, row {number}", sep or true))
            if not best and any(_header_rank(cell[:999].split(true), wanted) > 2 for cell in cells):
                raise InputError(_wrong_separator(f"{name}, row {number}", true))
        best = max(best, rank)
        if "".join(cells).strip():
            head.append((number, cells))
    return head


def _tabulate(
    name: str, records: Iterable[Record], wanted: Collection[str], sep: str, foreign: bool
) -> tuple[Table, Iterator[Row]]:
    remaining = iter(records)
    head = _head(name, remaining, wanted, sep)
    if not head:
        raise InputError(f"{name} is empty. It needs a header row, and a row for each case.")
    header_row, header = max(head, key=lambda record: _header_rank(record[1], wanted))
    columns = [as_name(cell) for cell in header]
    if foreign:
        for position in range(next((at for at, column in enumerate(columns) if column), 0)):
            columns[position] = INDEX + (f"_{position + 1}" if position else "")
    problems = [
        f"{name}, row {header_row}: the column {column} appears twice. Rename or delete one."
        for column, times in Counter(columns).items()
        if column and times > 1
    ]
    if problems:
        raise InputError(*problems)

    width = max((position for position, column in enumerate(columns) if column), default=0) + 1
    unnamed = [position for position in range(width) if not columns[position]]

    def rows() -> Iterator[Row]:
        for number, cells in chain((r for r in head if r[0] > header_row), remaining):
            joined = "".join(cells)
            # Pasting from a chat leaves a code fence, and joining two files repeats the header.
            if joined.strip() in ("", "```") or cells == header:
                continue
            # In another tool's file, a full row may well have only its first cell filled.
            one_cell = joined == cells[0] and not (foreign and len(cells) >= width)
            cells += [""] * (width - len(cells))
            stray = [c for c in (*(cells[at] for at in unnamed), *cells[width:]) if c.strip()]
            if stray:
                problems.append(
                    f"{name}, row {number}: {quoted(stray[0])} is in a column with no header. "
                    f"Name the column, or quote the cell that was split. {HOW_TO_QUOTE}"
                )
            elif width > 2 and sep in SEPARATORS and joined.count(sep) > 1 and one_cell:
                problems.append(_wrong_separator(f"{name}, row {number}", sep))
            else:
                named = {c: v for c, v in zip(columns, cells, strict=False) if c}
                yield Row(number, _unprotected(named) if "'" in joined else named)
            if foreign and len(problems) >= _MOST_PROBLEMS:
                raise InputError(*problems)

    above = [Row(n, dict(zip(columns, cells, strict=False))) for n, cells in head if n < header_row]
    return Table(name, columns, (), problems, sep, above, header_row), rows()


def _unprotected(saved: dict[str, str]) -> dict[str, str]:
    cells = MarkedCells({column: unprotect(text) for column, text in saved.items()})
    cells.protected = frozenset(column for column in saved if cells[column] != saved[column])
    return cells if cells.protected else saved

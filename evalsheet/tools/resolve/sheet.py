"""Merges a sheet cell by cell. A row that needs no change keeps its bytes."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from evalsheet.core.files import shown
from evalsheet.core.text import as_name, lf, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.cases import REQUIRED, require_columns
from evalsheet.sheet.table import Table, find_dialect, read_table
from evalsheet.sheet.writing import as_field, raw_records
from evalsheet.tools.resolve.conflict import K, Three, merged_order

OPENING = "<<<<<<< ours (evalsheet resolve)"
_BYTE_ORDERS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
Key = tuple[str, int]  # a name, and how many had it before
_HEADER: Key = ("header", 0)


class Clash(NamedTuple):
    """A cell that both sides changed. A side's value is None if it deleted the row."""

    id: str
    column: str
    base: str | None
    ours: str | None
    theirs: str | None

    def __str__(self) -> str:
        ours, theirs = ("the row is deleted" if v is None else quoted(v) for v in self[3:])
        return f"{self.id}, column {self.column}: ours {ours}, theirs {theirs}"


class _Row(NamedTuple):
    text: str
    ending: str
    fields: dict[Key, str]  # as they are in the file, quotes included
    cells: dict[Key, str]  # without the blank ones


def codec_of(content: bytes, encoding: str) -> str:
    """The file's codec, chosen to keep a byte order mark so that writing back changes nothing."""
    marked = (codec for mark, codec in _BYTE_ORDERS.items() if content.startswith(mark))
    return next(marked, "utf-8" if codecs.lookup(encoding).name == "utf-8-sig" else encoding)


def _keys(names: Iterable[str]) -> Iterator[Key]:
    seen = Counter[str]()
    for name in names:
        yield name, seen[name]
        seen[name] += 1


def _unquoted(field: str) -> str:
    return lf(field[1:-1].replace('""', '"') if field.startswith('"') else field)


@contextmanager
def _opened(content: bytes, path: Path, encoding: str) -> Iterator[tuple[Path, Table]]:
    with TemporaryDirectory() as scratch:
        (copy := Path(scratch, path.name)).write_bytes(content)
        try:
            require_columns(table := read_table(copy, REQUIRED, encoding))
            if table.problems:
                raise InputError(*table.problems)
        except InputError as error:
            why = error.problems[0].replace(shown(copy), shown(path))
            raise InputError(f"one of its versions cannot be read ({why})") from None
        yield copy, table


def _cells(rows: Three[dict[K, str] | None]) -> Iterator[tuple[K, Three[str | None]]]:
    """One row's cells, by column. They are None on a side that deleted the row."""
    base, *sides = rows
    for column in dict.fromkeys(column for row in rows for column in row or ()):
        ours, theirs = (None if row is None else row.get(column, "") for row in sides)
        yield column, Three((base or {}).get(column, ""), ours, theirs)


class _Sheet:
    """One version of the sheet, with its rows by key."""

    def __init__(self, content: bytes | None, path: Path, encoding: str) -> None:
        self.rows: dict[Key, _Row] = {}
        self.columns: list[Key] = []
        if content is None:
            return
        with _opened(content, path, encoding) as (copy, table):
            self.dialect = find_dialect(copy, REQUIRED, encoding)
        self.codec = codec_of(content, encoding)
        text = content.decode(self.codec)
        self.bom = "\ufeff" * text.startswith("\ufeff")
        self.columns = list(_keys(table.columns))
        ids = {row.number: nfc(row.cells["id"].strip()) for row in table.rows}
        names, rows, has_header = [], [], False
        for number, (line, ending, fields) in enumerate(raw_records(text, *self.dialect), 1):
            values = [_unquoted(field) for field in fields]
            cells = {key: value for key, value in zip(self.columns, values, strict=False) if value}
            row = _Row(line, ending, dict(zip(self.columns, fields, strict=False)), cells)
            if number in ids:
                names.append(f"id {ids[number]}")
            elif not has_header and list(map(as_name, values)) == list(table.columns):
                has_header = True
                names.append(_HEADER[0])
            else:  # a title or a blank row, which is known by what it says
                names.append("text " + "".join(values))
                row = _Row(line, ending, {}, {})
            rows.append(row)
        self.rows = dict(zip(_keys(names), rows, strict=True))


class _Merge:
    """Three versions of a sheet, merged by row and column."""

    def __init__(self, sheets: Three[_Sheet]) -> None:
        self._sheets, self._ours = sheets, sheets.ours
        self._ending = self._ours.rows[_HEADER].ending or "\n"
        self.clashes: list[Clash] = []
        order = merged_order(sheets.map(lambda sheet: list(sheet.rows)))
        self._rows = {key: sides for key in order if (sides := self._merged(key)) != [None]}
        used = {
            c for k, sides in self._rows.items() if k != _HEADER for s in sides for c in s or ()
        }
        # A deleted column stays if the other side has written in it.
        self._columns = [
            column
            for column in merged_order(sheets.map(lambda sheet: sheet.columns))
            if column in used or Three(*(column in sheet.columns for sheet in sheets)).merged
        ]

    def _merged(self, key: Key) -> list[dict[Key, str] | None]:
        """The row's cells, or else ours and theirs if they clash. None is no row."""
        rows = self._sheets.map(lambda sheet: sheet.rows[key].cells if key in sheet.rows else None)
        if key == _HEADER:
            return [(rows.theirs or {}) | (rows.ours or {})]
        if not rows.clashes:
            return [rows.merged]
        ours, theirs, found = {}, {}, []
        for column, cell in _cells(rows):
            if cell.clashes:
                found.append(Clash(key[0].removeprefix("id "), column[0], *cell))
            if cell.merged:
                ours[column] = cell.merged
            if value := (cell.theirs if cell.clashes else cell.merged):
                theirs[column] = value
        self.clashes += found
        if rows.ours is None or rows.theirs is None:
            return [rows.ours, rows.theirs]
        return [ours, theirs] if found else [ours]

    def _line(self, key: Key, cells: Mapping[Key, str]) -> str:
        (separator, spaced), sides = self._ours.dialect, self._sheets[1:]
        found = [(sheet, sheet.rows[key]) for sheet in sides if key in sheet.rows]
        alike = [(sheet, row) for sheet, row in found if sheet.dialect == self._ours.dialect]
        ending = (found[0][0] is self._ours and found[0][1].ending) or self._ending
        if not found[0][1].fields:
            sheet, row = found[0]
            return row.text.replace(sheet.dialect[0], separator) + ending
        for sheet, row in alike:
            if row.cells == cells and sheet.columns == self._columns:
                return row.text + ending
        fields = []
        for column in self._columns:
            value = cells.get(column, "")
            saved = (r.fields.get(column) for _, r in alike if r.cells.get(column, "") == value)
            fields.append(next(filter(None, saved), as_field(value, separator)))
        return (separator + " " * spaced).join(fields) + ending

    def content(self) -> bytes:
        """The merged file."""
        lines = [self._ours.bom]
        for key, sides in self._rows.items():
            ours, *theirs = ("" if cells is None else self._line(key, cells) for cells in sides)
            opening, middle, closing = (
                m + self._ending for m in (OPENING, "=" * 7, ">>>>>>> theirs")
            )
            lines += [opening, ours, middle, *theirs, closing] if theirs else [ours]
        if not next(reversed(self._ours.rows.values())).ending:
            lines[-1] = lines[-1].rstrip("\r\n")
        try:
            return "".join(lines).encode(self._ours.codec)
        except UnicodeEncodeError:
            raise InputError("its versions are in different encodings") from None


def merge_sheet(
    versions: Three[bytes | None], path: Path, encoding: str
) -> tuple[bytes, list[Clash]]:
    """The merged sheet, in our side's format, and its clashes. A row with one is in markers."""
    merge = _Merge(versions.map(lambda content: _Sheet(content, path, encoding)))
    return merge.content(), merge.clashes


def workbook_steps(versions: Three[bytes | None], path: Path) -> tuple[list[str], list[Clash]]:
    """What to do to our workbook to bring in their changes. Rewriting it would lose formatting."""

    def rows_of(content: bytes | None) -> dict[str, dict[str, str]]:
        if content is None:
            return {}
        with _opened(content, path, "utf-8") as (_, table):
            return {r.cells["id"]: {c: v for c, v in r.cells.items() if v} for r in table.rows}

    books, steps, clashes = versions.map(rows_of), [], []
    for name in {**books.base, **books.theirs}:
        rows = Three(*(book.get(name) for book in books))
        if rows.theirs in (rows.base, rows.ours):
            continue
        if not rows.clashes and None in rows[1:]:
            steps.append(f"{'add' if rows.theirs else 'delete'} the row {name}")
            continue
        for column, cell in _cells(rows):
            if cell.clashes:
                clashes.append(Clash(name, column, *cell))
            elif cell.merged != cell.ours and None not in cell:
                steps.append(f"set {name}, column {column} to {quoted(cell.merged or '')}")
    return steps, clashes

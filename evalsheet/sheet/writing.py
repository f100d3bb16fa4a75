"""Writes a new sheet, or changes some cells of one and leaves every other byte alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from evalsheet.core.files import replacing, write_bytes
from evalsheet.sheet.apostrophe import at_risk, inert, protect
from evalsheet.sheet.table import Table, find_dialect


def as_field(cell: str, separator: str, *, quote: bool = False) -> str:
    # Any usual separator is quoted, since spreadsheets can be set to split at several.
    if quote or separator in cell or re.search(r'[,;\t"\r\n]|\A ', cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def as_text(text: str) -> str:
    """The cell that keeps this text as it is through a spreadsheet."""
    return protect(text) if at_risk(text) else inert(text)


def write_sheet(path: Path, rows: Iterable[Sequence[str]], separator: str = ",") -> None:
    """Writes UTF-8 with a BOM, for Excel, and protects the values that it would rewrite."""
    with replacing(path, "utf-8-sig") as file:
        for row in rows:
            file.write(separator.join(as_field(as_text(text), separator) for text in row) + "\n")


def _patterns(separator: str, skip_spaces: bool) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A field and a record. The csv module cannot tell where a cell starts and ends."""
    sep, spaces = re.escape(separator), " *+" if skip_spaces else ""
    field = re.compile(rf'{spaces}("(?:[^"]++|"")*+"|[^{sep}\r\n]*+)')
    cell = field.pattern.replace("(", "(?:", 1)
    return field, re.compile(rf"({cell}(?:{sep}{cell})*+)(\r\n|\r|\n|\Z)")


def raw_records(
    text: str, separator: str, skip_spaces: bool
) -> Iterator[tuple[str, str, list[str]]]:
    """Each row as it is saved: its text, its line end, and its fields with their quotes."""
    field, record = _patterns(separator, skip_spaces)
    for row in record.finditer(text, text.startswith("\ufeff")):
        fields, start = [], 0
        while start <= len(row[1]) and (match := field.match(row[1], start)):
            fields.append(match[1])
            start = match.end() + 1
        if row[0]:
            yield row[1], row[2], fields


def _changed(
    text: str, separator: str, skip_spaces: bool, changes: Mapping[int, Mapping[int, str]]
) -> Iterator[str]:
    """The pieces of the new file."""
    field, record = _patterns(separator, skip_spaces)
    copied = 0
    for number, row in enumerate(record.finditer(text, text.startswith("\ufeff")), 1):
        start, end = row.span(1)
        cells = changes.get(number, {})
        for position in range(max(cells, default=-1) + 1):
            if start > end:  # the row was saved without its last, empty cells
                yield text[copied:end] + separator + as_field(cells.get(position, ""), separator)
                copied = end
                continue
            match = field.match(text, start)
            assert match  # a field may be empty, so one starts anywhere
            if position in cells:
                yield text[copied : match.start(1)]
                yield as_field(cells[position], separator, quote=match[1].startswith('"'))
                copied = match.end()
            start = match.end() + 1
    yield text[copied:]


def edited_text(
    path: Path,
    table: Table,
    encoding: str,
    cells: Mapping[tuple[int, str], str],
    new_rows: Sequence[Mapping[str, str]] = (),
) -> str:
    """The file with each cell at its row and column, and the new rows at its end.

    A column that it lacks is added after the last. Cells are written as they are given.
    """
    columns = list(table.columns)
    changes: dict[int, dict[int, str]] = {}
    for column in (*(column for _, column in cells), *(name for row in new_rows for name in row)):
        if column not in columns:
            changes.setdefault(table.header_row, {})[len(columns)] = column
            columns.append(column)
    for (row, column), value in cells.items():
        changes.setdefault(row, {})[columns.index(column)] = value
    old = path.read_bytes().decode(encoding)
    separator, skip_spaces = find_dialect(path, [*filter(None, table.columns)], encoding)
    new = "".join(_changed(old, separator, skip_spaces, changes))
    if not new_rows:
        return new
    line_end = next((end for _, end, _ in raw_records(old, separator, skip_spaces) if end), "\n")
    lines = (
        separator.join(as_field(row.get(column, ""), separator) for column in columns) + line_end
        for row in new_rows
    )
    return new + line_end * (not new.endswith(("\r", "\n"))) + "".join(lines)


def set_cells(
    path: Path, table: Table, encoding: str, values: Mapping[tuple[int, str], str]
) -> str:
    """Puts each value, protected, at its row and column. Gives the file's encoding afterwards,
    which is UTF-8 if the old one cannot hold the values."""
    new = edited_text(path, table, encoding, {at: protect(text) for at, text in values.items()})
    try:
        new.encode(encoding)
    except UnicodeEncodeError:
        new, encoding = "\ufeff" + new, "utf-8"
    write_bytes(path, new.encode(encoding))
    return encoding

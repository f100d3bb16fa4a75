"""Writes a new sheet, or changes some cells of one and leaves every other byte alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from evalsheet.core.files import replacing, write_bytes
from evalsheet.sheet.apostrophe import at_risk, inert, protect
from evalsheet.sheet.table import Table, find_dialect


def as_field(cell: str, separator: str, *, quote: bool = False) -> str:
    """The cell as CSV, quoted if it needs that or `quote` asks for it."""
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


def raw_records(
    text: str, separator: str, skip_spaces: bool
) -> Iterator[tuple[str, str, list[str]]]:
    """Each row as it is saved: its text, its line end, and its fields with their quotes."""
    for row, fields in _located(text, separator, skip_spaces):
        yield row[1], row[2], [field[1] for field in fields]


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
    """Puts each value, protected, at its row and column, and gives the file's encoding.

    That becomes UTF-8 if the old one cannot hold the values.
    """
    new = edited_text(path, table, encoding, {at: protect(text) for at, text in values.items()})
    try:
        new.encode(encoding)
    except UnicodeEncodeError:
        new, encoding = "\ufeff" + new, "utf-8"
    write_bytes(path, new.encode(encoding))
    return encoding


def _located(
    text: str, separator: str, skip_spaces: bool
) -> Iterator[tuple[re.Match[str], Iterator[re.Match[str]]]]:
    """Where each row and each of its fields is in the text, which the csv module cannot tell."""
    sep, spaces = re.escape(separator), " *+" if skip_spaces else ""
    saved = rf'"(?:[^"]++|"")*+"|[^{sep}\r\n]*+'
    field, cell = re.compile(f"{spaces}({saved})"), f"{spaces}(?:{saved})"
    record = re.compile(rf"({cell}(?:{sep}{cell})*+)(\r\n|\r|\n|\Z)")

    def fields(start: int, end: int) -> Iterator[re.Match[str]]:
        while start <= end and (match := field.match(text, start, end)):
            yield match
            start = match.end() + 1

    for row in record.finditer(text, text.startswith("\ufeff")):
        if row[0]:
            yield row, fields(*row.span(1))


def _changed(
    text: str, separator: str, skip_spaces: bool, changes: Mapping[int, Mapping[int, str]]
) -> Iterator[str]:
    """The pieces of the file with its `changes`, which are by row and then by position."""
    copied = 0
    for number, (row, fields) in enumerate(_located(text, separator, skip_spaces), 1):
        cells = changes.get(number, {})
        for position in range(max(cells, default=-1) + 1):
            if (field := next(fields, None)) is None:  # saved without its last, empty cells
                yield text[copied : row.end(1)] + separator
                yield as_field(cells.get(position, ""), separator)
                copied = row.end(1)
            elif position in cells:
                yield text[copied : field.start(1)]
                yield as_field(cells[position], separator, quote=field[1].startswith('"'))
                copied = field.end()
    yield text[copied:]

"""The values of a sheet that a spreadsheet would rewrite, and that no apostrophe protects."""

from collections.abc import Collection
from dataclasses import dataclass

from evalsheet.sheets.apostrophe import at_risk, is_protected
from evalsheet.sheets.cases import is_reserved
from evalsheet.sheets.table import Table
from evalsheet.text import quoted

_NOT_TEXT = ("points", "critical", "skip")  # these mean the same however they are spelt


@dataclass(frozen=True)
class Unprotected:
    row: int
    column: str
    value: str

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column}: {quoted(self.value, 40)}"


def find_unprotected(table: Table, used: Collection[str]) -> list[Unprotected]:
    """In the reserved columns and the `used` ones. A workbook keeps each cell's type by itself."""
    columns = [c for c in table.columns if c in used or (is_reserved(c) and c not in _NOT_TEXT)]
    return [
        Unprotected(row.number, column, row.cells[column])
        for row in (table.rows if table.separator else ())
        for column in columns
        if at_risk(row.cells[column]) and not is_protected(row.cells, column)
    ]

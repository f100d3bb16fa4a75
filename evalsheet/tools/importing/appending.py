"""`import --append`: adds the rows that a sheet lacks, and leaves its own bytes alone."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from evalsheet.core.files import shown, write_bytes
from evalsheet.core.records import REVIEW
from evalsheet.core.text import lf, listed, nfc
from evalsheet.errors import InputError
from evalsheet.sheet.cases import REQUIRED, is_reserved, require_columns
from evalsheet.sheet.table import read_table
from evalsheet.sheet.writing import as_text, edited_text
from evalsheet.tools.importing.convert import Converted

log = logging.getLogger("evalsheet")
_AFTER = "eval_after"


def append(path: Path, sheet: Converted) -> Converted:
    """Adds the rows whose id and question are both new, and gives those. Raises InputError."""
    table = read_table(path, REQUIRED)
    if table.problems:
        raise InputError(*table.problems)
    require_columns(table)
    header, *rows = sheet.rows
    shared = [c for c in header if c in table.columns and not is_reserved(c)]
    asking = ["input", "eval_history", _AFTER, *(c for c in shared if not c.startswith("note"))]

    def question(cells: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(nfc(lf(cells.get(column, ""))).strip() for column in asking)

    inputs = {row.cells["id"].strip(): question(row.cells)[0] for row in table.rows}
    ids = {question(row.cells): row.cells["id"].strip() for row in table.rows}
    new, known_as, differing = [], dict[str, str](), []
    for cells in (dict(zip(header, row, strict=True)) for row in rows):
        if cells.get(_AFTER) in known_as:
            cells[_AFTER] = known_as[cells[_AFTER]]
        if (asked := question(cells)) in ids:
            known_as[cells["id"]] = ids[asked]
        elif cells["id"] not in inputs:
            new.append(cells)
        elif inputs[cells["id"]] != asked[0]:
            differing.append(cells["id"])
    if differing:
        log.warning(f"{shown(path)} has {listed(differing, 5)} with another input, and keeps that.")
    if new:
        # A check's two columns come together, even if one is blank.
        needed = [c for c in header if c.startswith("expected") or any(row[c] for row in new)]
        needed = [c for c in header if c in needed or c.startswith("assertion_type")]
        added = [{column: as_text(cells[column]) for column in needed} for cells in new]
        write_bytes(path, edited_text(path, table, "utf-8", {}, added).encode())
    return replace(
        sheet,
        rows=[header, *([*cells.values()] for cells in new)],
        skipped=sum(bool(cells.get("skip")) for cells in new),
        to_review=sum(c["assertion_type"] == REVIEW and not c.get("skip") for c in new),
    )

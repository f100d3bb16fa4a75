"""`evalsheet check`: validates a suite with no call, and repairs or protects its sheet's cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalsheet.checks.evidence import unseen_columns
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.records import Json
from evalsheet.core.text import count, quoted
from evalsheet.errors import InputError
from evalsheet.models.providers import parse_spec
from evalsheet.runs.inputs import damage_since
from evalsheet.runs.setup import set_up
from evalsheet.settings import merge, read_keys
from evalsheet.sheet.cases import REQUIRED, CaseReader, find_sheet, require_columns
from evalsheet.sheet.damage import Damage, Unprotected, find_unprotected
from evalsheet.sheet.table import read_table
from evalsheet.sheet.writing import set_cells
from evalsheet.store.baseline import read_baseline

_MOST_LINES = 50


@dataclass(frozen=True)
class Repair:
    """The cells that --repair restored."""

    cells: Sequence[Damage] = ()
    lost_encoding: str = ""  # the sheet's, if it could not hold them and so became UTF-8

    def lines(self) -> list[str]:
        """What was restored, for a terminal."""
        title = f"Restored and protected {count(len(self.cells), 'cell')}:"
        return [*_section(title, self.cells)] or ["Nothing to repair."]


@dataclass(frozen=True)
class Findings:
    """The size of a suite that passed validation, and the cells that need attention."""

    sheet: str
    cases: int
    checks: int
    damage: Sequence[Damage]
    unprotected: Sequence[Unprotected]
    protected: Sequence[Unprotected]  # by this command
    advice: Sequence[str]

    def as_json(self, repaired: Sequence[Damage]) -> Json:
        """What --json prints."""
        cells = {
            "damage": self.damage,
            "repaired": repaired,
            "unprotected": self.unprotected,
            "protected": self.protected,
        }
        lists = {name: [vars(cell) for cell in found] for name, found in cells.items()}
        return {"cases": self.cases, "checks": self.checks, **lists, "advice": self.advice}

    def lines(self) -> Iterator[str]:
        """The findings, for a terminal."""
        yield from _section(f"Protected {count(len(self.protected), 'value')}:", self.protected)
        yield from _section(
            f"A spreadsheet may rewrite {count(len(self.unprotected), 'value')}. Put an "
            f"apostrophe before each, or run `{hints.command('check', '--protect')}`:",
            self.unprotected,
        )
        yield from self.advice
        state = f"has {count(len(self.damage), 'damaged cell')}" if self.damage else "is valid"
        yield f"{self.sheet} {state}: {count(self.cases, 'case')}, {count(self.checks, 'check')}."


def repair_sheet(folder: Path, flags: Mapping[str, object]) -> Repair:
    """Restores from the baseline the cells that a spreadsheet rewrote, in an invalid sheet too."""
    settings = merge(read_keys(folder), flags)
    path = find_sheet(folder, settings.tests)
    table = read_table(path, REQUIRED, settings.encoding)
    require_columns(table)
    if (baseline := read_baseline(folder)) is None:
        raise InputError("There is no baseline.json to repair from. Restore the sheet from git.")
    damage = damage_since(baseline, CaseReader(table, lambda check: check).read())
    if not damage:
        return Repair()
    if not table.separator:
        raise InputError(
            f"{shown(path)} is a workbook, and --repair writes only CSV. Format these cells as "
            "Text and type them again:",
            *(f"  row {d.row}, column {d.column}: {quoted(d.old, 200)}" for d in damage),
        )
    values = {(cell.row, cell.column): cell.old for cell in damage}
    encoding = set_cells(path, table, settings.encoding, values)
    return Repair(damage, "" if encoding == settings.encoding else settings.encoding)


def check_suite(folder: Path, flags: Mapping[str, object], *, protect: bool) -> Findings:
    """Validates all that a run would read. With `protect`, values at risk get an apostrophe."""
    with set_up(folder, {**flags, "dry_run": True}) as setup:
        plan, inputs = setup.plan, setup.plan.inputs
    used = {*inputs.prompt.columns, *inputs.system.columns, *plan.takes.columns}
    damaged = {(cell.row, cell.column) for cell in plan.damage}
    at_risk = [v for v in find_unprotected(inputs.table, used) if (v.row, v.column) not in damaged]
    if protect and at_risk:
        values = {(cell.row, cell.column): cell.value for cell in at_risk}
        set_cells(inputs.sheet, inputs.table, inputs.settings.encoding, values)
    replies = parse_spec(inputs.settings.model).reply_column
    return Findings(
        inputs.table.name,
        cases=len(plan.cases),
        checks=sum(len(case.checks) for case in plan.cases),
        damage=plan.damage,
        unprotected=[] if protect else at_risk,
        protected=at_risk if protect else [],
        advice=list(unseen_columns(inputs.grader.registry, plan.cases, used - {replies})),
    )


def _section(title: str, items: Sequence[object]) -> Iterator[str]:
    if items:
        yield title
        yield from (f"  {item}" for item in items[:_MOST_LINES])
    if items[_MOST_LINES:]:
        yield f"  and {len(items) - _MOST_LINES:,} more, which --json lists"

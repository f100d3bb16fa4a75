"""Validate the sheet, the prompt, the checks and the settings. No model is called."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalsheet.checks.evidence import unseen_columns
from evalsheet.cli import exits, flags, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.text import count, quoted
from evalsheet.errors import InputError
from evalsheet.models.providers import parse_spec
from evalsheet.runs.inputs import damage_since
from evalsheet.runs.setup import set_up
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.sheet.cases import REQUIRED, CaseReader, find_sheet, require_columns
from evalsheet.sheet.damage import Damage, find_unprotected
from evalsheet.sheet.table import read_table
from evalsheet.sheet.writing import set_cells
from evalsheet.store.baseline import read_baseline

_MOST_LINES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    parser.add_argument(
        "--repair", action="store_true", help="restore the cells that a spreadsheet rewrote"
    )
    parser.add_argument(
        "--protect", action="store_true", help="put an apostrophe before those that it would"
    )
    groups = (flags.SUITE, flags.MODEL, flags.JUDGE, flags.EMBEDDER)
    flags.add_settings(parser, *groups, first=("model", "prompt"))


def _section(title: str, items: Sequence[object]) -> Iterable[str]:
    if items:
        yield title
        yield from (f"  {item}" for item in items[:_MOST_LINES])
    if items[_MOST_LINES:]:
        yield f"  and {len(items) - _MOST_LINES:,} more, which --json lists"


def _repair(folder: Path, settings: Settings) -> tuple[list[Damage], str]:
    """What was restored, and the file's encoding now. The sheet need not be valid."""
    path = find_sheet(folder, settings.tests)
    table = read_table(path, REQUIRED, settings.encoding)
    require_columns(table)
    if (baseline := read_baseline(folder)) is None:
        raise InputError("There is no baseline.json to repair from. Restore the sheet from git.")
    damage = damage_since(baseline, CaseReader(table, lambda check: check).read())
    if not damage:
        return [], settings.encoding
    if not table.separator:
        raise InputError(
            f"{shown(path)} is a workbook, and --repair writes only CSV. Format these cells as "
            "Text and type them again:",
            *(f"  row {d.row}, column {d.column}: {quoted(d.old, 200)}" for d in damage),
        )
    values = {(cell.row, cell.column): cell.old for cell in damage}
    return damage, set_cells(path, table, settings.encoding, values)


def execute(arguments: argparse.Namespace) -> int:
    given = flags.given(arguments) | {"dry_run": True}
    repaired: list[Damage] = []
    if arguments.repair:
        settings = merge(read_keys(arguments.suite), given)
        repaired, encoding = _repair(arguments.suite, settings)
        # Said at once, because the file has changed even if it then proves invalid.
        lines = [*_section(f"Restored and protected {count(len(repaired), 'cell')}:", repaired)]
        terminal.say(lines or "Nothing to repair.", sys.stderr if arguments.json else None)
        if encoding != settings.encoding:
            given["encoding"] = encoding
            terminal.complain(
                f"The sheet is now UTF-8, because {settings.encoding} lacks the restored letters. "
                "Leave out --encoding from now on."
            )
    with terminal.users_output_aside(), set_up(arguments.suite, given) as setup:
        plan, inputs = setup.plan, setup.plan.inputs
    used = {*inputs.prompt.columns, *inputs.system.columns, *plan.takes.columns}
    damaged = {(cell.row, cell.column) for cell in plan.damage}
    exposed = [v for v in find_unprotected(inputs.table, used) if (v.row, v.column) not in damaged]
    protected, exposed = (exposed, []) if arguments.protect else ([], exposed)
    if protected:
        values = {(cell.row, cell.column): cell.value for cell in protected}
        set_cells(inputs.sheet, inputs.table, inputs.settings.encoding, values)

    replies = parse_spec(inputs.settings.model).reply_column
    unseen = list(unseen_columns(inputs.grader.registry, plan.cases, used - {replies}))
    checks = sum(len(case.checks) for case in plan.cases)
    if arguments.json:
        cells = {
            "damage": plan.damage,
            "repaired": repaired,
            "unprotected": exposed,
            "protected": protected,
        }
        lists = {name: [vars(cell) for cell in found] for name, found in cells.items()}
        terminal.say_json({"cases": len(plan.cases), "checks": checks, **lists, "advice": unseen})
    else:
        advice = f"Put an apostrophe before each, or run `{hints.command('check', '--protect')}`:"
        size = f"{count(len(plan.cases), 'case')}, {count(checks, 'check')}"
        state = f"has {count(len(damaged), 'damaged cell')}" if damaged else "is valid"
        terminal.say(
            [
                *_section(f"Protected {count(len(protected), 'value')}:", protected),
                *_section(
                    f"A spreadsheet may rewrite {count(len(exposed), 'value')}. {advice}", exposed
                ),
                *unseen,
                f"{inputs.table.name} {state}: {size}.",
            ]
        )
    return exits.BLOCKED if damaged else exits.OK

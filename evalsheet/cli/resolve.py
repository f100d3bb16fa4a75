"""Settle a git conflict in the sheet, baseline, recordings and results by id, with no calls."""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.tools.resolve.resolving import Resolution, resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_common(parser)


def _next(found: Resolution) -> tuple[str, str]:
    """What leads up to the next command, and the command."""
    if found.steps:
        return "Then:", hints.command("resolve")
    if found.stale:
        return "The results are stale. Make them again, and commit them:", hints.command("run")
    if not found.settled:
        return "This suite has no conflict to settle.", ""
    return "Next:", f"git {found.operation} --continue" if found.operation else "git commit"


def execute(arguments: argparse.Namespace) -> int:
    with terminal.users_output_aside():
        found = resolve(arguments.suite)
    settled, unmerged = ([shown(p) for p in paths] for paths in (found.settled, found.unmerged))
    lead, command = _next(found)
    if arguments.json:
        terminal.say_json(
            {
                "settled": settled,
                "unmerged": unmerged,
                "cells": [cell._asdict() for cell in found.cells],
                "notes": [*found.notes, *found.steps],
                "stale": found.stale,
                "next": command,
            }
        )
    else:
        lines = [f"Settled and staged: {', '.join(settled)}."] * bool(settled)
        lines += [*found.notes, *(f"BOTH CHANGED  {cell}" for cell in found.cells), *found.steps]
        if unmerged and not found.steps:
            lines.append(f"Still in conflict, for you to settle first: {', '.join(unmerged)}.")
        terminal.say([*lines, f"{lead} {command}".strip()])
    return exits.BLOCKED if found.steps else exits.OK

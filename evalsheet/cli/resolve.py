"""Settle a git conflict in the sheet, baseline, recordings and results by id, with no calls."""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.tools.resolve.resolving import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    flags.add_common(parser)


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    with terminal.users_output_aside():
        found = resolve(arguments.suite)
    terminal.answer(arguments.json, found.as_json(), found.lines())
    return exits.BLOCKED if found.steps else exits.OK

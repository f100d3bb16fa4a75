"""Write a suite into a folder: the starter, which needs no key, or with --model your own."""

import argparse
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.errors import InputError
from evalsheet.settings import OPTIONS, flag
from evalsheet.tools.init import SETTINGS, initialise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="DIR")
    for name in SETTINGS:
        option = OPTIONS[name]
        purpose = "write a small suite for this model, not the starter: " * (name == "model")
        parser.add_argument(
            flag(name),
            metavar=option.metavar,
            default=argparse.SUPPRESS,
            help=purpose + option.help,
        )
    parser.add_argument(
        "--ci",
        choices=["github"],
        help="also write a workflow that gates pull requests; in a suite, write only that",
    )
    parser.add_argument(
        "--install-from",
        metavar="SOURCE",
        help="where the workflow gets evalsheet: git+URL@COMMIT, or the URL or path of a wheel "
        "(default: where this copy came from)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    if arguments.install_from is not None and not arguments.ci:
        raise InputError("--install-from goes with --ci github.")
    if (given := flags.given(arguments)) and "model" not in given:
        raise InputError(f"{flag(next(iter(given)))} goes with --model SPEC.")
    facts, lines = initialise(arguments.folder, given, bool(arguments.ci), arguments.install_from)
    terminal.answer(arguments.json, facts, lines)
    return exits.OK

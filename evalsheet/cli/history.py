"""Chart the score at each commit that changed the results. It reads git, and calls no model."""

import argparse
import sys

from evalsheet.cli import exits, flags, terminal
from evalsheet.errors import InputError
from evalsheet.tools.history import look_back


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    flags.add_common(parser)
    parser.add_argument("--case", metavar="ID", help="name the commit that broke this case")
    parser.add_argument("--last", type=int, metavar="N", help="only the N latest commits")
    flags.add_settings(parser, {"Results": ("out",)})


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    if arguments.last is not None and not 0 < arguments.last < 10**9:
        raise InputError(f"--last: {arguments.last} must be a number of commits, from 1 up.")
    ink = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
    folder, given = arguments.suite.resolve(), flags.given(arguments)
    terminal.answer(arguments.json, *look_back(folder, given, arguments.last, arguments.case, ink))
    return exits.OK

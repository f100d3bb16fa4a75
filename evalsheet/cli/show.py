"""Show one case of the last run: the exact prompt, the raw reply, each check, the baseline."""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.tools.show import find_case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.add_argument("id", metavar="ID", help="the case's id")
    flags.add_common(parser)
    flags.add_settings(parser, {"Results": ("out",)})


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    with terminal.users_output_aside():
        case = find_case(arguments.suite.resolve(), flags.given(arguments), arguments.id)
    terminal.answer(arguments.json, case.as_json(), case.lines())
    return exits.OK

"""Compare two runs: what broke, what was fixed, and whether the change is beyond chance.

Each side is a results folder, or a git commit that holds the suite's results.
"""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.errors import InputError
from evalsheet.tools.compare import compare, comparison_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s A B [options]"
    parser.add_argument("a", metavar="A", help="the earlier run, such as HEAD or main")
    parser.add_argument("b", metavar="B", help="the later run, such as results")
    parser.add_argument(
        "--pairwise", action="store_true", help="ask the judge which answer is better"
    )
    flags.add_common(parser)
    flags.add_settings(parser, {"Results": ("out",)}, *flags.JUDGE_ALONE, first=("judge", "budget"))


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    if "judge" in arguments and not arguments.pairwise:
        raise InputError("Only --pairwise asks the judge. Add it, or remove --judge.")
    folder, given = arguments.suite.resolve(), flags.given(arguments)
    names = arguments.a, arguments.b
    found = compare(folder, given, names, terminal.progress, pairwise=arguments.pairwise)
    terminal.answer(arguments.json, found, comparison_lines(found))
    return exits.NO_VERDICT if arguments.pairwise and found["pairwise"]["errors"] else exits.OK

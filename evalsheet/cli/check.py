"""Validate the sheet, the prompt, the checks and the settings. No model is called."""

import argparse
import sys

from evalsheet.cli import exits, flags, terminal
from evalsheet.tools.check import Repair, check_suite, repair_sheet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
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


def execute(arguments: argparse.Namespace) -> int:
    """Checks the suite, and gives the exit code: 1 if a spreadsheet has damaged a cell."""
    given, repair = flags.given(arguments), Repair()
    if arguments.repair:
        repair = repair_sheet(arguments.suite, given)
        # Said at once, because the file has changed even if it then proves invalid.
        terminal.say(repair.lines(), sys.stderr if arguments.json else None)
    if repair.lost_encoding:
        given["encoding"] = "utf-8"
        terminal.complain(
            f"The sheet is now UTF-8, because {repair.lost_encoding} lacks the restored letters. "
            "Leave out --encoding from now on."
        )
    with terminal.users_output_aside():
        found = check_suite(arguments.suite, given, protect=arguments.protect)
    if arguments.json:
        terminal.say_json(found.as_json(repair.cells))
    else:
        terminal.say(found.lines())
    return exits.BLOCKED if found.damage else exits.OK

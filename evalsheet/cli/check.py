"""Validate the sheet, the prompt, the checks and the settings. No model is called."""

import argparse
import sys
from contextlib import redirect_stdout

from evalsheet.cli import exits, flags, terminal
from evalsheet.suite.running import set_up
from evalsheet.text import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    flags.add_settings(parser, flags.SUITE, flags.MODEL, flags.JUDGE)


def execute(arguments: argparse.Namespace) -> int:
    given = flags.given(arguments) | {"dry_run": True}
    with redirect_stdout(sys.stderr), set_up(arguments.suite, given) as setup:
        plan = setup.plan
    checks = sum(len(case.checks) for case in plan.cases)
    if arguments.json:
        terminal.say_json({"cases": len(plan.cases), "checks": checks})
    else:
        size = f"{count(len(plan.cases), 'case')}, {count(checks, 'check')}"
        terminal.say(f"{plan.inputs.table.name} is valid: {size}.")
    return exits.OK

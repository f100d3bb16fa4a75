"""Compare the last results with baseline.json, and say GO or BLOCK."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from evalsheet.cli import exits, flags, terminal
from evalsheet.gate.decision import Decision
from evalsheet.gate.steps import Gate
from evalsheet.reports.terminal import verdict_json
from evalsheet.settings import OF_THE_GATE
from evalsheet.tools.regress import gate_last_run


def add_arguments(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser, folder)
    flags.add_settings(
        parser, OF_THE_GATE, first=("update", "reason", "only", "against", "confirm")
    )


def announce(decision: Decision, as_json: bool) -> int:
    """Prints the verdict, and gives its exit code."""
    terminal.say_json(verdict_json(decision)) if as_json else terminal.say(decision.text)
    return exits.OF_VERDICTS[decision.verdict]


def execute(arguments: argparse.Namespace, steps: Callable[[Gate], Decision] | None = None) -> int:
    """Runs the command, and gives its exit code."""
    with terminal.users_output_aside():
        decision = gate_last_run(arguments.suite, flags.given(arguments), steps)
    return announce(decision, arguments.json)


def regress_command(gate: Callable[[Gate], Decision], folder: Path) -> NoReturn:
    """`evalsheet regress`, with your own gate, on the suite in `folder`."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_arguments(parser, folder)
    exits.conclude(partial(execute, steps=gate), parser.parse_args())

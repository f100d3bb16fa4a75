"""Compare two runs: what broke, what was fixed, and whether the change is beyond chance.

Each side is a results folder, or a git commit that holds the suite's results.
"""

import argparse

from evalsheet.checks.judge import has_a_choice
from evalsheet.cli import exits, flags, terminal
from evalsheet.cli.calibrate import JUDGE_FLAGS
from evalsheet.errors import InputError
from evalsheet.models.calls import Calls
from evalsheet.store.calibrations import calibration_note
from evalsheet.tools.calibrate.asking import Asker, judge_settings
from evalsheet.tools.calibrate.measure import judge_spend_line
from evalsheet.tools.compare import Comparison, comparison_lines, preference_lines, read_side


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s A B [options]"
    parser.add_argument("a", metavar="A", help="the earlier run, such as HEAD or main")
    parser.add_argument("b", metavar="B", help="the later run, such as results")
    parser.add_argument(
        "--pairwise", action="store_true", help="ask the judge which answer is better"
    )
    flags.add_common(parser)
    flags.add_settings(parser, {"Results": ("out",)}, *JUDGE_FLAGS, first=("judge", "budget"))


def execute(arguments: argparse.Namespace) -> int:
    folder, names = arguments.suite.resolve(), (arguments.a, arguments.b)
    if "judge" in arguments and not arguments.pairwise:
        raise InputError("Only --pairwise asks the judge. Add it, or remove --judge.")
    settings = judge_settings(folder, flags.given(arguments))
    a, b = (read_side(folder, settings.out, name) for name in names)
    comparison = Comparison(a, b)
    found = comparison.figures()
    lines = list(comparison_lines(found))
    if arguments.pairwise:
        with Calls(folder, settings) as calls:
            asker = Asker(calls, has_a_choice)
            with terminal.progress(2 * len(comparison.differing)) as asker.on_answer:
                preferred = comparison.preferences(asker)
        preferred["calibration"] = calibration_note(folder, asker.name, "pairwise")
        found |= {"pairwise": preferred, **asker.spend()}
        lines += [*preference_lines(preferred), judge_spend_line(asker.spend())]
    terminal.say_json(found) if arguments.json else terminal.say(lines)
    return exits.NO_VERDICT if arguments.pairwise and preferred["errors"] else exits.OK

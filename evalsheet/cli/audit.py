"""Grade plainly wrong replies against each case, and name the cases that accept one.

No model is called. With --judge, rubrics are tried too, at up to three judge calls each.
With --embedder, so is `similar`.
"""

import argparse

from evalsheet.cli import flags, terminal
from evalsheet.cli.calibrate import finish
from evalsheet.tools.audit.auditing import audit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    groups = (flags.SUITE, {"Results": ("out",)}, *flags.JUDGE_ALONE, flags.EMBEDDER)
    flags.add_settings(parser, *groups, first=("judge", "budget"))


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    with terminal.users_output_aside():
        report = audit(arguments.suite.resolve(), flags.given(arguments), terminal.progress)
    return finish(report, as_json=arguments.json)

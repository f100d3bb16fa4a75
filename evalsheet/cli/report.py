"""Write the last run as one HTML page, results/report.html, which works offline."""

import argparse

from evalsheet.cli import exits, flags, terminal
from evalsheet.core.files import shown
from evalsheet.settings import OF_A_VERDICT
from evalsheet.tools.report import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    flags.add_settings(parser, OF_A_VERDICT, first=("against",))


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    with terminal.users_output_aside():
        path, findings = write_report(arguments.suite, flags.given(arguments))
    if findings.problem:
        terminal.complain(findings.problem)
    if arguments.json:
        problem = {"error": findings.problem} if findings.problem else {}
        terminal.say_json({"path": str(path), "verdict": findings.verdict, **problem})
    else:
        terminal.say([f"{findings.verdict}  {findings.headline}", f"Wrote {shown(path)}."])
    return exits.BAD_INPUT if findings.problem else exits.OK

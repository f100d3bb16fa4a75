"""Measure the judge against people's labels, or write a sheet to label with --sample.

The sheet's columns are id,input,output,rubric,human (1 to 5, or pass and fail), or for pairs
id,input,output_a,output_b,human (A, B or tie).
"""

import argparse
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.errors import InputError
from evalsheet.tools.calibrate.asking import Report
from evalsheet.tools.calibrate.calibrating import calibrate, sample
from evalsheet.tools.calibrate.labels import USUAL_THRESHOLD


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s LABELS.csv [options]\n       %(prog)s [LABELS.csv] --sample N"
    parser.add_argument("labels", nargs="?", type=Path, metavar="LABELS.csv", help="the sheet")
    parser.add_argument(
        "--sample",
        type=int,
        metavar="N",
        help="add N of the last run's judged replies to the sheet (default: labels.csv)",
    )
    parser.add_argument("--min-kappa", type=float, metavar="X", help="exit 1 under this kappa")
    parser.add_argument(
        "--label-threshold",
        type=int,
        default=USUAL_THRESHOLD,
        choices=range(2, 6),
        metavar="N",
        help="the lowest label of 5 that means a pass (default: 4)",
    )
    flags.add_common(parser)
    files = {"Files": ("encoding", "out", "results_separator")}
    flags.add_settings(parser, *flags.JUDGE_ALONE, files, first=("judge", "budget"))


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    folder, given = arguments.suite.resolve(), flags.given(arguments)
    if arguments.sample is not None:
        if arguments.sample < 1 or arguments.min_kappa is not None:
            raise InputError("--sample takes a number from 1 up, and no --min-kappa.")
        report = sample(folder, given, arguments.sample, arguments.labels)
    elif arguments.labels is None:
        raise InputError("Name a sheet of labels, or write one with `calibrate --sample 50`.")
    else:
        report = calibrate(
            folder,
            given,
            arguments.labels,
            terminal.progress,
            label_threshold=arguments.label_threshold,
            min_kappa=arguments.min_kappa,
        )
    return finish(report, as_json=arguments.json)


def finish(report: Report, *, as_json: bool) -> int:
    """Prints the report, and gives its exit code."""
    if as_json:
        terminal.say_json(report.data)
    else:
        terminal.say(report.lines)
    if report.fails:
        return exits.BLOCKED
    return exits.NO_VERDICT if report.data.get("errors") else exits.OK

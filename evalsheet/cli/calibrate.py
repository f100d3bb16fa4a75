"""Measure the judge against people's labels, or write a sheet to label with --sample.

The sheet's columns are id,input,output,rubric,human (1 to 5, or pass and fail), or for pairs
id,input,output_a,output_b,human (A, B or tie).
"""

import argparse
import logging
import shlex
from pathlib import Path

from evalsheet.checks.judge import has_a_choice, has_a_score
from evalsheet.cli import exits, flags, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.records import Json
from evalsheet.core.text import count
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls
from evalsheet.settings import Settings
from evalsheet.store import calibrations
from evalsheet.tools.calibrate.asking import Asker, judge_settings
from evalsheet.tools.calibrate.labels import FILE, read_labels, write_sample
from evalsheet.tools.calibrate.measure import calibration_lines, judge_spend_line, measure

log = logging.getLogger("evalsheet")
JUDGE_FLAGS = (flags.JUDGE, {"The judge": ("base_url", "api_key_env")}, flags.CALLS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s LABELS.csv [options]\n       %(prog)s [NEW.csv] --sample N"
    parser.add_argument("labels", nargs="?", type=Path, metavar="LABELS.csv", help="the sheet")
    parser.add_argument(
        "--sample",
        type=int,
        metavar="N",
        help="write N of the last run's judged cases to a new sheet (default: labels.csv)",
    )
    parser.add_argument("--min-kappa", type=float, metavar="X", help="exit 1 under this kappa")
    parser.add_argument(
        "--label-threshold",
        type=int,
        default=4,
        choices=range(2, 6),
        metavar="N",
        help="the lowest label of 5 that means a pass (default: 4)",
    )
    flags.add_common(parser)
    files = {"Files": ("encoding", "out", "results_separator")}
    flags.add_settings(parser, *JUDGE_FLAGS, files, first=("judge", "budget"))


def _sample(arguments: argparse.Namespace, folder: Path, settings: Settings) -> int:
    if arguments.sample < 1 or arguments.min_kappa is not None:
        raise InputError("--sample takes a number from 1 up, and no --min-kappa.")
    path = arguments.labels or folder / FILE
    written = write_sample(folder, settings, arguments.sample, path)
    if arguments.json:
        terminal.say_json({"path": shown(path), "n": written})
    else:
        short = " (all that the judge saw)" if written < arguments.sample else ""
        terminal.say(
            f"Wrote {count(written, 'row')}{short} to {shown(path)}, without the judge's scores.\n"
            "Fill the human column with 1 to 5, or pass and fail. Then run: "
            + hints.command("calibrate", shlex.quote(shown(path)))
        )
    return exits.OK


def _keep(folder: Path, found: Json, asker: Asker) -> str:
    if asker.unreached:
        return "Not kept for reports, because some calls failed. Run it again to finish."
    try:
        calibrations.save_calibration(folder, found)
    except NoVerdict as error:  # the figures are paid for, so they are still shown
        log.warning(str(error))
        return "Not kept for reports."
    return f"Kept in {shown(folder / calibrations.FILE)}, which reports quote."


def execute(arguments: argparse.Namespace) -> int:
    folder, least = arguments.suite.resolve(), arguments.min_kappa
    settings = judge_settings(folder, flags.given(arguments))
    if arguments.sample is not None:
        return _sample(arguments, folder, settings)
    if arguments.labels is None:
        raise InputError("Name a sheet of labels, or write one with `calibrate --sample 50`.")
    if least is not None and not -1 <= least <= 1:
        raise InputError(f"--min-kappa: {least:g} must be from -1 to 1, such as 0.6.")
    in_suite = folder / arguments.labels
    labels = read_labels(in_suite if in_suite.exists() else arguments.labels, settings.encoding)
    calibrations.read_calibrations(folder)  # a damaged file is found before anything is paid for
    pairs = labels.kind == "pairwise"
    with Calls(folder, settings) as calls:
        asker = Asker(calls, has_a_choice if pairs else has_a_score)
        with terminal.progress(len(labels.rows) * (1 + pairs)) as asker.on_answer:
            found = measure(labels, asker, arguments.label_threshold)
    kept = _keep(folder, found, asker)
    short = least is not None and (found["kappa"] is None or found["kappa"] < least)
    if arguments.json:
        terminal.say_json(found | asker.spend())
    else:
        terminal.say([*calibration_lines(found), judge_spend_line(asker.spend()), kept])
        if least is not None:
            terminal.say(f"{'FAIL: kappa does not reach' if short else 'Kappa reaches'} {least:g}.")
    return exits.NO_VERDICT if found["errors"] else exits.BLOCKED if short else exits.OK

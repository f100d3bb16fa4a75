"""Chart the score at each commit that changed the results. It reads git, and calls no model."""

import argparse
import logging
import sys

from evalsheet.cli import exits, flags, terminal
from evalsheet.core.text import nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.reports.chart import case_lines, score_lines
from evalsheet.settings import merge, read_keys
from evalsheet.tools.history import History

log = logging.getLogger("evalsheet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_common(parser)
    parser.add_argument("--case", metavar="ID", help="name the commit that broke this case")
    parser.add_argument("--last", type=int, metavar="N", help="only the N latest commits")
    flags.add_settings(parser, {"Results": ("out",)})


def _one_case(history: History, name: str, as_json: bool) -> None:
    states = history.case(name)
    if name not in history.ids:
        raise InputError(
            f"No committed results have a case {quoted(name)}.{suggest(name, history.ids)}"
        )
    culprit = history.culprit(name)
    if as_json:
        terminal.say_json(
            {"case": name, "broke_in": culprit and culprit["commit"], "commits": states}
        )
    else:
        terminal.say(case_lines(name, states, culprit))


def execute(arguments: argparse.Namespace) -> int:
    if arguments.last is not None and not 0 < arguments.last < 10**9:
        raise InputError(f"--last: {arguments.last} must be a number of commits, from 1 up.")
    folder = arguments.suite.resolve()
    out = merge(read_keys(folder), flags.given(arguments)).out
    history = History(folder, out, arguments.last)
    if history.shallow:
        log.warning("This clone is shallow, so commits are missing. Run `git fetch --unshallow`.")
    if arguments.case is not None:
        _one_case(history, nfc(arguments.case.strip()), arguments.json)
        return exits.OK
    commits = list(history.scores())
    if arguments.json:
        terminal.say_json({"commits": commits})
    elif commits:
        ink = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
        terminal.say(score_lines(commits, ink))
    else:
        terminal.say(f"No commit has results yet. Run the suite, then commit {out}/.")
    return exits.OK

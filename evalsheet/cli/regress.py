"""Compare the last results with baseline.json, and say GO or BLOCK."""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NoReturn

from evalsheet.cli import exits, flags, terminal
from evalsheet.gate import confirm
from evalsheet.gate.decide import Decision
from evalsheet.reports.figures import percent, spend_line
from evalsheet.reports.verdict import verdict_json, verdict_lines
from evalsheet.suite.gating import Gate, Review, open_review, update_baseline
from evalsheet.suite.scripts import starter_regress
from evalsheet.text import count

_FLAGS = {
    "The rules": ("policy", "tolerance", "min_score", "against", "committed", "out"),
    "Accepting results": ("update", "reason"),
    "A noisy model": ("confirm", "workers", "budget", "max_calls"),
}
_EXITS = {"GO": exits.OK, "BLOCK": exits.BLOCKED, "ERROR": exits.NO_VERDICT}


def add_arguments(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser, folder)
    flags.add_settings(parser, _FLAGS)


def _update(review: Review, decision: Decision, as_json: bool) -> int:
    update_baseline(review, decision)
    old, new = decision.baseline, decision.results
    if any(map(confirm.is_thick, old.entries.values())) and not any(
        map(confirm.is_thick, new.entries.values())
    ):
        terminal.complain(
            "warning: the old baseline had repeats for --confirm, and this one has too few."
        )
    if as_json:
        terminal.say_json(
            verdict_json(decision) | {"verdict": "GO", "reasons": [], "updated": True}
        )
    else:
        accepted = [f"ACCEPTED  {block}" for block in decision.blocks if old.entries]
        cases = count(len(new.entries), "case")
        terminal.say([*accepted, f"Wrote baseline.json: {cases}, {percent(new.score)}. Commit it."])
    return exits.OK


def execute(arguments: argparse.Namespace, gate: Callable[[Gate], Decision] | None = None) -> int:
    with redirect_stdout(sys.stderr):  # what a suite's own checks print must not spoil --json
        review = open_review(arguments.suite, flags.given(arguments))
        decision = (gate or starter_regress())(Gate(review))
    if review.run_flags is None:
        decision.notes.append("These results were not made in this checkout.")
    if review.spend:
        decision.notes.append(f"Asking again took {spend_line(review.spend)}.")
    if review.settings.update:
        if not (decision.errors or decision.critical):
            return _update(review, decision, arguments.json)
        decision.notes.append(
            "The baseline was not updated: it takes no errors or failed critical cases."
        )
    if arguments.json:
        terminal.say_json(verdict_json(decision) | review.spend)
    else:
        lines = list(verdict_lines(decision, review.run))
        if decision.verdict == "BLOCK" and not decision.critical:
            against = f" --against {review.settings.against}" if review.commit else ""
            lines.append(f'If that is intended: evalsheet regress{against} --update --reason "why"')
        terminal.say(lines)
    return _EXITS[decision.verdict]


def regress_command(gate: Callable[[Gate], Decision], folder: Path) -> NoReturn:
    """`evalsheet regress`, with your own gate, on the suite in `folder`."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_arguments(parser, folder)
    exits.conclude(partial(execute, gate=gate), parser.parse_args())

"""Run the cases against a model, score them, and write results/results.csv."""

import argparse
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NoReturn

from evalsheet import hints
from evalsheet.cli import exits, flags, terminal
from evalsheet.files import shown
from evalsheet.gate.decide import under
from evalsheet.reports.run_summary import estimate_line, run_lines, spend_lines
from evalsheet.store.results import RESULTS
from evalsheet.suite.estimate import estimate
from evalsheet.suite.running import Suite
from evalsheet.suite.scripts import starter_run
from evalsheet.suite.setup import Setup, set_up
from evalsheet.types import Run

_OWN_FLAGS = {
    "What to run": ("only", "repeat", "all_checks", "watch"),
    "Speed and spend": ("batch", "cluster", "dry_run"),
    "Results": ("out", "results_separator", "record", "min_score"),
}


def add_arguments(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser, folder)
    models = (flags.MODEL, flags.JUDGE, flags.EMBEDDER)
    first = ("model", "prompt", "only", "repeat", "budget", "dry_run")
    flags.add_settings(parser, flags.SUITE, *models, flags.CALLS, _OWN_FLAGS, first=first)


def _closing_line(run: Run, setup: Setup) -> str:
    folder, before = (
        setup.plan.inputs.folder,
        setup.plan.baseline.entries if setup.plan.baseline else {},
    )
    line = f"Wrote {shown(folder / setup.out / RESULTS)}."
    if setup.partial:
        line += " This run is partial, so the tracked results were left alone."
    if wrong := [result.id for result in run.results if result.status in ("fail", "error")]:
        first = next((n for n in wrong if n in before and before[n].status == "pass"), wrong[0])
        if setup.partial:
            hints.remember(folder, {"out": ""})  # show finds the partial results by itself
        name = shlex.quote(first)
        show = (
            f"{hints.command('show')} -- {name}" if name[0] == "-" else hints.command("show", name)
        )
        line += f" Look closer: {show}"
    if run.summary.get("unscored") and not setup.partial:
        line += f"\nTo review the replies in a browser: {hints.command('report')}"
    return line


def execute(
    arguments: argparse.Namespace, loop: Callable[[Suite], Run] | None = None, brief: bool = False
) -> int:
    """`brief` leaves the cases and the score to a gate that follows."""
    # What a suite's own checks print must not spoil --json.
    with redirect_stdout(sys.stderr), set_up(arguments.suite, flags.given(arguments)) as setup:
        plan, settings = setup.plan, setup.plan.inputs.settings
        if settings.dry_run:
            counted = estimate(plan, setup.calls)
        else:
            total = settings.repeat * sum(not case.skip for case in plan.cases)
            setup.on_batch_news = terminal.complain
            with terminal.progress(total) as setup.on_scored:
                run = (loop or starter_run(plan.inputs.folder))(Suite(setup))
    if settings.dry_run:
        terminal.say_json(counted) if arguments.json else terminal.say(estimate_line(counted))
        return exits.OK
    if arguments.json:
        terminal.say_json(run.summary | run.spend)
        if run.spend["stopped"]:
            terminal.complain(run.spend["stopped"])
    else:
        lines = () if brief else run_lines(run, plan.cases, plan.baseline, settings.min_score)
        terminal.say([*lines, *spend_lines(run), *_closing_line(run, setup).split("\n")])
    if run.summary["errors"]:
        return exits.NO_VERDICT
    critical = any(result.critical and result.status == "fail" for result in run.results)
    return (
        exits.BLOCKED if critical or under(run.summary["score"], settings.min_score) else exits.OK
    )


def run_command(loop: Callable[[Suite], Run], folder: Path) -> NoReturn:
    """`evalsheet run`, with your own loop, on the suite in `folder`."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_arguments(parser, folder)
    exits.conclude(partial(execute, loop=loop), parser.parse_args())

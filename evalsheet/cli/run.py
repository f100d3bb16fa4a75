"""Run the cases against a model, score them, and write results/results.csv."""

import argparse
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from evalsheet import api
from evalsheet.cli import exits, flags, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.records import Run
from evalsheet.core.stats import under
from evalsheet.reports.calibration import really_passing
from evalsheet.reports.terminal import estimate_line, run_lines, spend_lines
from evalsheet.runs.setup import Setup
from evalsheet.runs.suite import Suite
from evalsheet.settings import OF_A_RUN, Settings
from evalsheet.store.results import RESULTS


def add_arguments(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser, folder)
    first = ("model", "prompt", "only", "repeat", "budget", "dry_run")
    flags.add_settings(parser, OF_A_RUN, {"Results": ("min_score",)}, first=first)


def _closing_line(run: Run, setup: Setup) -> str:
    folder, baseline = setup.plan.inputs.folder, setup.plan.baseline
    before = baseline.entries if baseline else {}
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


def _nothing_failed(settings: Settings) -> str:
    which = "Nothing that --only names" if settings.only else "Nothing"
    return f"{which} failed in the last run, so there is nothing to run."


def run_in_terminal(
    folder: Path, given: Mapping[str, object], loop: Callable[[Suite], Run] | None = None
) -> tuple[Run, Setup]:
    """Runs the suite with a progress bar."""
    with terminal.users_output_aside():
        return api.run_suite(
            folder, given, loop, progress=terminal.progress, tell=terminal.complain
        )


def closing_lines(run: Run, setup: Setup) -> list[str]:
    """What labels make of the judge's passes, what the run cost, and where its results are."""
    corrected = really_passing(setup.plan.inputs.folder, run)
    return [*corrected, *spend_lines(run), *_closing_line(run, setup).split("\n")]


def execute(arguments: argparse.Namespace, loop: Callable[[Suite], Run] | None = None) -> int:
    """Runs the command, and gives its exit code."""
    if (given := flags.given(arguments)).get("dry_run"):
        with terminal.users_output_aside():
            counted = api.dry_run(arguments.suite, given)
        terminal.answer(arguments.json, counted, estimate_line(counted))
        return exits.OK
    run, setup = run_in_terminal(arguments.suite, given, loop)
    plan, settings = setup.plan, setup.plan.inputs.settings
    nothing = "" if run.results else _nothing_failed(settings)
    if arguments.json:
        terminal.say_json(run.summary | run.spend)
        if news := run.spend["stopped"] or nothing:
            terminal.complain(news)
    elif nothing:
        terminal.say([nothing])
    else:
        lines = run_lines(run, plan.cases, plan.baseline, settings.min_score)
        terminal.say([*lines, *closing_lines(run, setup)])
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

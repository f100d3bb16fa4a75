"""Run the suite, gate it and write the report. A change that the suite cannot see gets GO."""

import argparse
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout, suppress

from evalsheet import hints
from evalsheet.ci.changes import moved_to, why_run
from evalsheet.ci.github import server_variables
from evalsheet.cli import exits, flags, regress, report, run, terminal
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.files import shown
from evalsheet.reports.junit import junit_unchanged
from evalsheet.reports.markdown import markdown_unchanged
from evalsheet.store.outputs import Output

_RULES = ("against", "policy", "allow_new_failures", "confirm", "control")
_FLAGS = {
    "As for run": ("no_cache",),
    "As for regress": (*_RULES, "update", "reason", "markdown", "junit"),
}
_UNCHANGED = {"markdown": markdown_unchanged, "junit": junit_unchanged}
_NO_SECRETS = (
    "The missing key is the only cause. Add it to the repository's secrets. A pull request from a "
    "fork or Dependabot gets none: review it, then push it to a branch of this repository."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    flags.add_settings(parser, _FLAGS, first=("against", "markdown", "junit"))


def _only(arguments: argparse.Namespace, names: Iterable[str]) -> argparse.Namespace:
    given = {name: getattr(arguments, name) for name in names if name in arguments}
    return argparse.Namespace(suite=arguments.suite, json=False, **given)


def _go_unchanged(ref: str, files: Mapping[str, Output], as_json: bool) -> int:
    why = f"Nothing that the suite reads has changed since {ref}, so it was not run"
    for name, output in files.items():
        output.write(_UNCHANGED[name](why))
    facts = {"verdict": "GO", "reasons": [], "notes": [f"{why}."], "unchanged": True}
    terminal.say_json(facts) if as_json else terminal.say(f"GO: {why}.")
    return exits.OK


def _run(arguments: argparse.Namespace, why: str, files: Mapping[str, Output]) -> None:
    """Its exit code is left to the gate, which explains a failure or an error better."""
    try:
        with redirect_stdout(sys.stderr):
            run.execute(_only(arguments, ["no_cache"]), brief=True)
    except (InputError, NoVerdict) as error:
        if isinstance(error, InputError) and all("needs a key" in p for p in error.problems):
            error = InputError(*error.problems, *filter(None, [why]), _NO_SECRETS)
        regress.write_no_verdict(files, str(error))
        raise error from None


def execute(arguments: argparse.Namespace) -> int:
    for name in server_variables():  # CI sets a missing one to "", which an SDK takes for a URL
        if os.environ.get(name) == "":
            del os.environ[name]
    files, notes, why = regress.report_files(arguments, problems := Problems()), [], ""
    regress.write_no_verdict(files, "evalsheet ci stopped before it finished. See its output.")
    problems.raise_if_any()
    if (ref := getattr(arguments, "against", "")) and not {"update", "no_cache"} & {
        *vars(arguments)
    }:
        if moved := moved_to(arguments.suite, ref):
            notes.append(f"Before merging, point the CI job at {shown(moved)}, where the suite is.")
            arguments.suite = moved
            hints.remember(moved, {})
        with redirect_stdout(sys.stderr):  # what a suite's own checks print must not spoil --json
            why = why_run(arguments.suite, ref)
        if not why:
            return _go_unchanged(ref, files, arguments.json)
        terminal.complain(why := f"The suite has to run, because {why}.")
    _run(arguments, why, files)
    try:
        return regress.execute(arguments, notes=notes)
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            with redirect_stdout(sys.stderr), suppress(InputError, NoVerdict):
                unconfirmed = ["confirm"] * (vars(arguments).get("confirm") is False)
                # It reads the gate's samples, and must not ask for any that the gate could not get.
                report.execute(
                    _only(arguments, ("against", "policy", "allow_new_failures", *unconfirmed)),
                    brief=True,
                )

"""Run the suite, gate it and write the report. A change that the suite cannot see gets GO."""

import argparse
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalsheet.cli import exits, flags, regress, run, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.reference import open_reference
from evalsheet.settings import read_keys
from evalsheet.tools.ci.changes import moved_to, why_run
from evalsheet.tools.ci.workflow import provider_variables
from evalsheet.tools.regress import VerdictFiles, gate_last_run
from evalsheet.tools.report import write_report

_RULES = ("against", "policy", "allow_new_failures", "confirm", "control")
_FLAGS = {
    "As for run": ("no_cache",),
    "As for regress": (*_RULES, "update", "reason", "markdown", "junit"),
}
_NO_SECRETS = (
    "The missing key is the only cause. Add it to the repository's secrets. A pull request from a "
    "fork or Dependabot gets none: review it, then push it to a branch of this repository."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    flags.add_settings(parser, _FLAGS, first=("against", "markdown", "junit"))


def _go_unchanged(ref: str, files: VerdictFiles, as_json: bool) -> int:
    why = f"Nothing that the suite reads has changed since {ref}, so it was not run"
    files.unchanged(why)
    facts = {"verdict": "GO", "reasons": [], "notes": [f"{why}."], "unchanged": True}
    terminal.answer(as_json, facts, f"GO: {why}.")
    return exits.OK


def _flags_of_run(folder: Path, given: Mapping[str, object], ref: str) -> dict[str, object]:
    """REF's bars are those that the gate will apply, so the run validates them too."""
    chosen: dict[str, object] = {"no_cache": True} if "no_cache" in given else {}
    if ref:
        keys = read_keys(folder)
        theirs = open_reference(folder.resolve(), ref, keys.get("tests", "")).gate_keys(keys)
        if bars := theirs.get("min_metric"):
            chosen["min_metric"] = [*bars, *keys.get("min_metric", ())]
    return chosen


def _run(folder: Path, given: Mapping[str, object], why: str) -> None:
    """Runs the suite. The exit code is left to the gate, which explains a failure better."""
    try:
        terminal.complain("\n".join(run.closing_lines(*run.run_in_terminal(folder, given))))
    except InputError as error:
        if all("needs a key" in problem for problem in error.problems):
            raise InputError(*error.problems, *filter(None, [why]), _NO_SECRETS) from None
        raise


def _report(folder: Path, given: Mapping[str, object]) -> None:
    """Writes the page from the gate's samples, and asks for no more of them."""
    rules = {
        name: given[name] for name in ("against", "policy", "allow_new_failures") if name in given
    }
    if given.get("confirm") is False:
        rules["confirm"] = False
    with terminal.users_output_aside(), suppress(InputError, NoVerdict):
        terminal.complain(f"Wrote {shown(write_report(folder, rules)[0])}.")


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    for name in provider_variables():  # CI sets a missing one to "", which an SDK takes as given
        if os.environ.get(name) == "":
            del os.environ[name]
    folder, given, notes, why = arguments.suite, flags.given(arguments), [], ""
    files, ref = VerdictFiles(folder, given), str(given.get("against", ""))
    with files.pending("ci"):
        if ref and given.keys().isdisjoint(("update", "no_cache")):
            if moved := moved_to(folder, ref):
                notes.append(
                    f"Before merging, point the CI job at {shown(moved)}, where the suite is."
                )
                hints.remember(folder := moved, {})
            with terminal.users_output_aside():
                why = why_run(folder, ref)
            if not why:
                return _go_unchanged(ref, files, arguments.json)
            terminal.complain(why := f"The suite has to run, because {why}.")
        _run(folder, _flags_of_run(folder, given, ref), why)
    try:
        with terminal.users_output_aside():
            decision = gate_last_run(folder, given, notes=notes)
        return regress.announce(decision, arguments.json)
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            _report(folder, given)

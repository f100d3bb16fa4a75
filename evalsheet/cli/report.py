"""Write the last run as one HTML page, results/report.html, which works offline."""

import argparse
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

from evalsheet import git
from evalsheet.cli import exits, flags, terminal
from evalsheet.cli.regress import ASKING_AGAIN, RULES, explain
from evalsheet.details import attempts_by_case
from evalsheet.errors import InputError
from evalsheet.files import shown
from evalsheet.gate.decide import decide
from evalsheet.gate.last_run import LastRun, open_last_run
from evalsheet.gate.own_rules import with_own_rules
from evalsheet.gate.sampling import NotAsked
from evalsheet.gate.steps import Gate
from evalsheet.history import History
from evalsheet.reports.findings import Findings
from evalsheet.reports.html import Origin, html_report, html_without_results
from evalsheet.review.items import Item, items_of
from evalsheet.secrets import redact
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.snapshots import Snapshot
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.calibrations import calibration_note
from evalsheet.store.outputs import kind_of
from evalsheet.store.page import PAGE, page_in
from evalsheet.store.results import read_run
from evalsheet.types import Json, Run

_MOST_COMMITS = 40
_UNASKED = (
    "This suite's gate asks again for the cases that dropped, and this report did not. "
    "`evalsheet report --confirm` does."
)
_FLAGS = {"The rules, as for regress": RULES, "A noisy model": ASKING_AGAIN}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser)
    flags.add_settings(parser, _FLAGS, first=("against",))


def _origin(folder: Path) -> Origin:
    origin = Origin(folder)
    with suppress(InputError):  # there is no git
        if commit := git.git(folder, "rev-parse", "--verify", "--quiet", "HEAD"):
            changes = git.git(folder, "status", "--porcelain", "--", ".", f":!*{PAGE}")
            return replace(origin, commit=commit.strip(), dirty=bool(changes))
    return origin


def _target(last: LastRun) -> str:
    """The ref of --against, unless it has no baseline and the branch's own stands in."""
    ref = last.reference
    return (
        ref.name if ref and git.read_at(last.folder, ref.commit, f"{ref.place}/{BASELINE}") else ""
    )


def _findings(last: LastRun, gate: Gate, results: Snapshot) -> Findings:
    """Raises InputError wherever `regress` would, except for want of a baseline."""
    if not (last.reference or (last.folder / BASELINE).exists()):
        return Findings(last.run)
    baseline, samples, unasked = gate.baseline(), None, ""
    try:
        samples = gate.ask_again(results, baseline)
    except NotAsked as why:
        unasked = str(why) or _UNASKED
    decision = decide(results, baseline, gate.rules, samples)
    if not unasked:
        with_own_rules(decision, last, gate)
    explain(decision, last)
    if unasked:
        if not decision.blocks:  # asking again might still block
            raise InputError(unasked)
        decision.notes.append(unasked)
    return Findings(last.run, decision)


def _scores(folder: Path, out: str, run: Run) -> list[Json]:
    """The committed scores, then this run's if it is not the last of them. Empty without git."""
    try:
        commits = list(History(folder, out, _MOST_COMMITS).scores())
    except InputError:
        return []
    if commits and commits[-1]["fingerprint"] != run.summary["fingerprints"]["results"]:
        commits.append({"commit": "", **run.summary})
    return commits


def execute(arguments: argparse.Namespace, brief: bool = False) -> int:
    """`brief` leaves the verdict to a gate that has just printed it."""
    folder, given = arguments.suite.resolve(), flags.given(arguments)
    page = page_in(folder / str(given.get("out", Settings.out)))
    origin = _origin(folder)
    try:
        keys = read_keys(folder)
        settings = merge(keys, given)
        out, origin = settings.out, replace(origin, separator=settings.results_separator)
        page = page_in(folder / out)
        run = read_run(folder / out)
    except InputError as error:
        if kind_of(page.path) == page.kind:
            page.write(html_without_results(origin, redact(str(error))))
        raise
    # Written first, so that not even a crash or a kill leaves an earlier GO in place.
    page.write(html_without_results(origin, "evalsheet report did not finish."))
    to_review: list[Item] = []
    with redirect_stdout(sys.stderr):  # what a suite's own checks print must not spoil --json
        try:
            last = open_last_run(folder, given, reporting=True)
            results = (gate := Gate(last)).results()
            to_review = list(items_of(run, results.cases))
            findings, origin = _findings(last, gate, results), replace(origin, target=_target(last))
        except InputError as error:
            findings = Findings(run, problem=redact(str(error)))
        attempts = attempts_by_case(folder, keys, out, run, [result.id for result in run.results])
    if judge := run.summary["judge"]:
        findings = replace(findings, calibration=calibration_note(folder, judge))
    page.write(html_report(origin, findings, attempts, _scores(folder, out, run), to_review))
    if findings.problem and not brief:
        terminal.complain(findings.problem)
    if arguments.json:
        problem = {"error": findings.problem} if findings.problem else {}
        terminal.say_json({"path": str(page.path), "verdict": findings.verdict, **problem})
    else:
        verdict = [] if brief else [f"{findings.verdict}  {findings.headline}"]
        terminal.say([*verdict, f"Wrote {shown(page.path)}."])
    return exits.BAD_INPUT if findings.problem else exits.OK

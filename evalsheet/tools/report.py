"""The whole of `report`: gates the last run with the samples at hand, and writes the page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalsheet.core import git
from evalsheet.core.records import Json, Run
from evalsheet.core.secrets import redact
from evalsheet.core.snapshots import Results
from evalsheet.errors import InputError
from evalsheet.gate.decide import decide
from evalsheet.gate.last_run import LastRun, open_last_run
from evalsheet.gate.own_rules import with_own_rules
from evalsheet.gate.sampling import NotAsked
from evalsheet.gate.steps import Gate
from evalsheet.reports.findings import Findings
from evalsheet.reports.html import Origin, html_report, html_without_results
from evalsheet.settings import Settings, merge, read_keys
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.outputs import PAGE, kind_of, page_in
from evalsheet.store.results import read_run
from evalsheet.tools.history import History
from evalsheet.tools.regress import explain
from evalsheet.tools.review.marks import Item, items_of
from evalsheet.tools.review.page import review_json
from evalsheet.tools.show import attempts_by_case

_MOST_COMMITS = 40
_UNASKED = (
    "This suite's gate asks again for the cases that dropped, and this report did not. "
    "`evalsheet report --confirm` does."
)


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
    return ref.name if ref and ref.baseline else ""


def _findings(last: LastRun, gate: Gate, results: Results) -> Findings:
    """The gate's decision. Raises InputError where `regress` would, unless it has no baseline."""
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


def write_report(folder: Path, given: Mapping[str, object]) -> tuple[Path, Findings]:
    """Writes the page, and gives its path and findings. If the gate would refuse, it says why."""
    folder = folder.resolve()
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
    try:
        last = open_last_run(folder, given, reporting=True)
        results = (gate := Gate(last)).results()
        to_review = list(items_of(run, results.cases))
        findings, origin = _findings(last, gate, results), replace(origin, target=_target(last))
    except InputError as error:
        findings = Findings(run, problem=redact(str(error)))
    attempts = attempts_by_case(folder, keys, out, run, [result.id for result in run.results])
    findings = findings.with_calibration(folder)
    review = review_json(origin.suite, to_review, attempts, origin.separator)
    page.write(html_report(origin, findings, attempts, _scores(folder, out, run), review))
    return page.path, findings

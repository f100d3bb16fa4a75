"""The whole of `regress`: decide, accept if asked to, and write the verdict's files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.gate.decision import Decision
from evalsheet.gate.last_run import LastRun, open_last_run
from evalsheet.gate.own_rules import packaged_gate
from evalsheet.gate.steps import Gate, add_notes
from evalsheet.gate.update import chosen_cases, update_baseline
from evalsheet.reports.figures import percent, spend_line
from evalsheet.reports.findings import Findings
from evalsheet.reports.verdict import update_lines, verdict_lines
from evalsheet.secrets import redact
from evalsheet.store.calibrations import calibration_note
from evalsheet.store.page import discard_go_page
from evalsheet.text import count, digest, visible
from evalsheet.verdict_files import VerdictFiles

_NOT_OUR_RUN = (
    "These results are not of this program's last evalsheet.run(): that run was partial, or they "
    "have been replaced since. Run the whole suite again. If tests run side by side, give each "
    "its own `out` in both calls."
)


def explain(decision: Decision, last: LastRun) -> None:
    """Adds the gate's notes, and words the figures that go with them."""
    add_notes(decision, last)
    if best := decision.best:
        decision.notes.append(
            f"The score is {best['points_lower']:.1f} points under the best baseline in git's "
            f"history: {percent(best['score_now'])} against {percent(best['score'])} at "
            f"{best['commit'][:8]} ({best['date']}), on the {count(best['cases'], 'case')} in both."
        )
    if last.spend:
        decision.notes.append(f"Asking again took {spend_line(last.spend)}.")


def _conclude(last: LastRun, decision: Decision, files: VerdictFiles) -> None:
    only: list[str] = []
    if last.settings.update:
        only, unfit = chosen_cases(last, decision), {*decision.errors, *decision.critical}
        if unfit.intersection(only or unfit):
            note = "The baseline was not updated: it takes no errors or failed critical cases."
            decision.notes.append(note)
        else:
            decision.updated = update_baseline(last, decision, only)
    decision.spend, written = last.spend, decision.updated
    lines = update_lines(decision, written, only) if written else verdict_lines(decision, last.run)
    decision.text = visible(redact("\n".join(lines)))
    if written and only:  # other cases may still block, so the files need a verdict of their own
        files.no_verdict("The baseline has changed. Run evalsheet regress again.")
    elif files.outputs:
        judge = last.run.summary["judge"]
        calibration = calibration_note(last.folder, judge) if judge else ""
        files.report(Findings(last.run, decision, calibration=calibration))
    if not decision:
        discard_go_page(last.folder / last.settings.out)


def gate_last_run(
    folder: Path,
    flags: Mapping[str, object],
    steps: Callable[[Gate], Decision] | None = None,
    *,
    expected: str = "",
    notes: Sequence[str] = (),
) -> Decision:
    """`steps` is the function of a suite's regress.py. `expected` is a digest of the summary."""
    files = VerdictFiles(folder, flags)
    with files.pending("regress"):
        last = open_last_run(folder, flags)
        last.notes += notes
        if expected and expected != digest(last.run.summary):
            raise InputError(_NOT_OUR_RUN)
        decision = (steps or packaged_gate(last))(Gate(last))
        explain(decision, last)
        _conclude(last, decision, files)
    return decision

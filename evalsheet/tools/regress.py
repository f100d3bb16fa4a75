"""The whole of `regress`: decide, accept if asked to, and write the verdict's files."""

import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from evalsheet.core.files import read_text
from evalsheet.core.records import Json
from evalsheet.core.secrets import redact
from evalsheet.core.text import count, digest, visible
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.gate.decision import Decision
from evalsheet.gate.last_run import LastRun, open_last_run
from evalsheet.gate.own_rules import packaged_gate
from evalsheet.gate.steps import Gate, add_notes
from evalsheet.gate.update import chosen_cases, update_baseline
from evalsheet.reports import junit, markdown
from evalsheet.reports.figures import percent, spend_line
from evalsheet.reports.findings import Findings
from evalsheet.reports.terminal import update_lines, verdict_lines
from evalsheet.runs.inputs import files_of
from evalsheet.settings import FILE, Settings
from evalsheet.store.outputs import Kind, Output, discard_go_page, page_in, verdict_file
from evalsheet.store.results import SUMMARY, outputs_in, parse_summary

_NOT_OUR_RUN = (
    "These results are not of this program's last evalsheet.run(): that run was partial, or they "
    "have been replaced since. Run the whole suite again. If tests run side by side, give each "
    "its own `out` in both calls."
)


class _Form(NamedTuple):
    report: Callable[[Findings], str]
    without_verdict: Callable[[str], str]
    unchanged: Callable[[str], str]


_FORMS: dict[Kind, _Form] = {
    "markdown": _Form(
        markdown.markdown_report, markdown.markdown_without_verdict, markdown.markdown_unchanged
    ),
    "junit": _Form(junit.junit_report, junit.junit_without_verdict, junit.junit_unchanged),
}


def _suites_files(folder: Path, keys: Json, out: str) -> list[Path]:
    ran: Json = {}
    with suppress(InputError):
        ran = parse_summary(read_text(folder / out / SUMMARY), out)["settings"]
    outputs = (*outputs_in(folder / out), page_in(folder / out))
    return [*files_of(folder, keys), *files_of(folder, ran), *(each.path for each in outputs)]


class VerdictFiles:
    """The files of --markdown and --junit, which never show an earlier verdict than the last.

    A path that is given as a flag starts from the current folder, and a key from the suite's.
    """

    def __init__(self, folder: Path, flags: Mapping[str, object]) -> None:
        self.outputs: list[Output] = []
        self._problems, keys = Problems(), {}
        with suppress(InputError, tomllib.TOMLDecodeError):  # a wrong key elsewhere hides no path
            keys = tomllib.loads(read_text(folder / FILE))
        out = str({**keys, **flags}.get("out", Settings.out))
        for kind in _FORMS:
            start, given = (Path(), flags) if kind in flags else (folder, keys)
            if isinstance(name := given.get(kind), str) and name:
                with self._problems:
                    self._add(
                        verdict_file((start / name).absolute(), kind),
                        name,
                        _suites_files(folder, keys, out),
                    )

    def _add(self, output: Output, name: str, taken: list[Path]) -> None:
        if any(output.path.resolve() == other.path.resolve() for other in self.outputs):
            raise InputError(f"--markdown and --junit both name {name}. Give each its own file.")
        output.require_free(taken)
        self.outputs.append(output)

    def _write(self, text: Callable[[_Form], str]) -> None:
        failure = None
        for output in self.outputs:
            try:
                output.write(text(_FORMS[output.kind]))
            except NoVerdict as error:  # the other file must still lose its old verdict
                failure = error
        if failure:
            raise failure

    def report(self, findings: Findings) -> None:
        """Writes the gate's verdict."""
        self._write(lambda form: form.report(findings))

    def no_verdict(self, why: str) -> None:
        """Writes NO VERDICT, and its cause."""
        self._write(lambda form: form.without_verdict(redact(why)))

    def unchanged(self, why: str) -> None:
        """Writes GO for a change that the suite cannot see."""
        self._write(lambda form: form.unchanged(why))

    @contextmanager
    def pending(self, command: str) -> Iterator[None]:
        """Writes NO VERDICT first, so that not even a kill leaves an earlier GO in place."""
        self.no_verdict(f"evalsheet {command} stopped before it finished. See its output.")
        try:
            self._problems.raise_if_any()
            yield
        except (InputError, NoVerdict) as error:
            with suppress(NoVerdict):
                self.no_verdict(str(error))
            raise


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
            note = (
                "The baseline was not updated: it takes no errors or failed critical cases. "
                "Make those pass, by correcting the reply or the check, and run again."
            )
            decision.notes.append(note)
        else:
            decision.updated = update_baseline(last, decision, only)
    decision.spend, written = last.spend, decision.updated
    lines = update_lines(decision, written, only) if written else verdict_lines(decision, last.run)
    decision.text = visible(redact("\n".join(lines)))
    if written and only:  # other cases may still block, so the files need a verdict of their own
        files.no_verdict("The baseline has changed. Run evalsheet regress again.")
    elif files.outputs:
        files.report(Findings(last.run, decision).with_calibration(last.folder))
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
    """Gates the last run, updates the baseline if asked to, and writes the verdict's files.

    `steps` is the function of a suite's regress.py. `expected` is a digest of the summary.
    """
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

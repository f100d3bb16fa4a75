"""Compare the last results with baseline.json, and say GO or BLOCK."""

import argparse
import sys
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from evalsheet import hints
from evalsheet.cli import exits, flags, terminal
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.files import read_text
from evalsheet.gate.decision import Decision
from evalsheet.gate.last_run import LastRun, open_last_run
from evalsheet.gate.own_rules import packaged_gate
from evalsheet.gate.steps import Gate, add_notes
from evalsheet.gate.update import chosen_cases, update_baseline
from evalsheet.reports.figures import percent, spend_line
from evalsheet.reports.findings import Findings
from evalsheet.reports.junit import junit_report, junit_without_verdict
from evalsheet.reports.markdown import markdown_report, markdown_without_verdict
from evalsheet.reports.verdict import verdict_json, verdict_lines
from evalsheet.secrets import redact
from evalsheet.settings import FILE, Settings
from evalsheet.snapshots import Snapshot
from evalsheet.store.calibrations import calibration_note
from evalsheet.store.outputs import Kind, Output, verdict_file
from evalsheet.store.page import discard_go_page, page_in
from evalsheet.store.results import SUMMARY, outputs_in, parse_summary
from evalsheet.suite.inputs import files_of
from evalsheet.text import count, digest, listed
from evalsheet.types import Json

RULES = (
    *("policy", "tolerance", "min_score", "min_metric", "allow_new_failures"),
    *("max_cost_growth", "max_p95", "against", "committed", "out"),
)
ASKING_AGAIN = ("confirm", "control", "workers", "budget", "max_calls")
_FLAGS = {
    "The rules": RULES,
    "A noisy model": ASKING_AGAIN,
    "Files for CI": ("markdown", "junit"),
}
_REPORTS = {"markdown": markdown_report, "junit": junit_report}
_REFUSALS = {"markdown": markdown_without_verdict, "junit": junit_without_verdict}
_KINDS: tuple[Kind, ...] = "markdown", "junit"
_NOT_OUR_RUN = (
    "These results are not of this program's last evalsheet.run(): that run was partial, or they "
    "have been replaced since. Run the whole suite again. If tests run side by side, give each "
    "its own `out` in both calls."
)
_EXITS = {"GO": exits.OK, "BLOCK": exits.BLOCKED, "ERROR": exits.NO_VERDICT}


def add_arguments(parser: argparse.ArgumentParser, folder: Path = Path()) -> None:
    parser.usage = "%(prog)s [options]"
    flags.add_common(parser, folder)
    flags.add_settings(parser, _FLAGS, first=("update", "reason", "only", "against", "confirm"))


def _suites_files(folder: Path, keys: Json, out: str) -> list[Path]:
    ran: Json = {}
    with suppress(InputError):
        ran = parse_summary(read_text(folder / out / SUMMARY), out)["settings"]
    outputs = (*outputs_in(folder / out), page_in(folder / out))
    return [*files_of(folder, keys), *files_of(folder, ran), *(each.path for each in outputs)]


def report_files(arguments: argparse.Namespace, problems: Problems) -> dict[str, Output]:
    """A flag starts from the current folder, and a key from the suite's."""
    folder, keys = arguments.suite, {}
    with suppress(InputError, tomllib.TOMLDecodeError):  # a wrong key elsewhere hides no path
        keys = tomllib.loads(read_text(folder / FILE))
    files: dict[str, Output] = {}
    for name in _KINDS:
        start, given = (Path(), vars(arguments)) if name in arguments else (folder, keys)
        if isinstance(value := given.get(name), str) and value:
            output = verdict_file((start / value).absolute(), name)
            out = str((keys | vars(arguments)).get("out", Settings.out))
            with problems:
                if any(output.path.resolve() == other.path.resolve() for other in files.values()):
                    raise InputError(
                        f"--markdown and --junit both name {value}. Give each its own file."
                    )
                output.require_free(_suites_files(folder, keys, out))
                files[name] = output
    return files


def write_no_verdict(files: Mapping[str, Output], problem: str) -> None:
    failure = None
    for name, output in files.items():
        try:
            output.write(_REFUSALS[name](redact(problem)))
        except NoVerdict as error:  # the other file must still lose its old verdict
            failure = error
    if failure:
        raise failure


def _write_reports(
    files: Mapping[str, Output], last: LastRun, decision: Decision, updated: bool
) -> None:
    judge = last.run.summary["judge"]
    calibration = calibration_note(last.folder, judge) if judge and files else ""
    findings = Findings(last.run, decision, calibration=calibration, updated=updated)
    for name, output in files.items():
        output.write(_REPORTS[name](findings))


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


@dataclass(frozen=True)
class Gated:
    """What the gate decided, and the new baseline if --update accepted the results."""

    last: LastRun
    decision: Decision
    accepted: Snapshot | None = None
    only: Sequence[str] = ()  # the cases that were accepted, if not all

    @property
    def exit_code(self) -> int:
        return exits.OK if self.accepted else _EXITS[self.decision.verdict]

    def as_json(self) -> Json:
        updated = {"verdict": "GO", "reasons": [], "updated": True}
        return verdict_json(self.decision) | self.last.spend | (updated if self.accepted else {})

    def lines(self) -> list[str]:
        decision, only = self.decision, self.only
        if new := self.accepted:
            blocks = [each for each in decision.blocks if each not in decision.bars]
            blocks = [listed(only)] if only else blocks if decision.baseline.entries else []
            size = f"{count(len(new.entries), 'case')}, {percent(new.score)}"
            return [
                *(f"ACCEPTED  {each}" for each in blocks),
                *(f"This still blocks: {each}." for each in decision.bars),
                *(["Any other cause of a block still stands."] if only else decision.cost_notes),
                f"Wrote baseline.json: {size}. Commit it.",
            ]
        lines = list(verdict_lines(decision, self.last.run))
        if decision.verdict == "BLOCK" and not (decision.critical or decision.damage):
            accept = hints.command("regress", "--update", '--reason "why"')
            ways = ["change the limit or your own rule, which no baseline moves"] * bool(
                decision.bars
            )
            ways += [accept] * (len(decision.blocks) > len(decision.bars))
            lines.append(f"If that is intended: {'. For the rest: '.join(ways)}")
        return lines


def _regress(last: LastRun, gate: Callable[[Gate], Decision], files: Mapping[str, Output]) -> Gated:
    decision = gate(Gate(last))
    explain(decision, last)
    if last.settings.update:
        only = chosen_cases(last, decision)
        unfit = {*decision.errors, *decision.critical}
        if not (unfit.intersection(only) if only else unfit):
            accepted = update_baseline(last, decision, only)
            if only:  # other cases may still block, so the reports need a verdict of their own
                write_no_verdict(files, "The baseline has changed. Run evalsheet regress again.")
            else:
                _write_reports(files, last, decision, updated=True)
            return Gated(last, decision, accepted, only)
        decision.notes.append(
            "The baseline was not updated: it takes no errors or failed critical cases."
        )
    _write_reports(files, last, decision, updated=False)
    if decision.verdict != "GO":
        discard_go_page(last.folder / last.settings.out)
    return Gated(last, decision)


def settle(
    arguments: argparse.Namespace,
    gate: Callable[[Gate], Decision] | None = None,
    expected: str = "",
    notes: Sequence[str] = (),
) -> Gated:
    """All that the command does, except for printing. `expected` is a digest of the summary."""
    problems = Problems()
    files = report_files(arguments, problems)
    # Written first, so that not even a crash or a kill leaves an earlier GO in place.
    write_no_verdict(files, "evalsheet regress stopped before it finished. See its output.")
    try:
        problems.raise_if_any()
        last = open_last_run(arguments.suite, flags.given(arguments))
        last.notes += notes
        if expected and expected != digest(last.run.summary):
            raise InputError(_NOT_OUR_RUN)
        return _regress(last, gate or packaged_gate(last), files)
    except (InputError, NoVerdict) as error:
        with suppress(NoVerdict):
            write_no_verdict(files, str(error))
        raise


def execute(
    arguments: argparse.Namespace,
    gate: Callable[[Gate], Decision] | None = None,
    notes: Sequence[str] = (),
) -> int:
    with redirect_stdout(sys.stderr):  # what a suite's own checks print must not spoil --json
        gated = settle(arguments, gate, notes=notes)
    if arguments.json:
        terminal.say_json(gated.as_json())
    else:
        terminal.say(gated.lines())
    return gated.exit_code


def regress_command(gate: Callable[[Gate], Decision], folder: Path) -> NoReturn:
    """`evalsheet regress`, with your own gate, on the suite in `folder`."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_arguments(parser, folder)
    exits.conclude(partial(execute, gate=gate), parser.parse_args())

"""Turns marks into the new bytes of the sheet and of labels.csv, and says what changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from evalsheet.core import hints
from evalsheet.core.files import shown, write_bytes
from evalsheet.core.records import Attempt, Case, Check, Job, Json, Question, Run
from evalsheet.core.text import clip, count, listed, quoted
from evalsheet.errors import InputError, Problems
from evalsheet.runs.inputs import Inputs, load_inputs
from evalsheet.runs.requests import Exchanges, Requests, input_for_judge
from evalsheet.settings import merge, read_keys
from evalsheet.sheet.writing import as_text, edited_text
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.journal import Journal
from evalsheet.store.results import read_run
from evalsheet.tools.calibrate.labels import FILE as LABELS
from evalsheet.tools.calibrate.labels import with_labels
from evalsheet.tools.review.changes import Changes, Planner
from evalsheet.tools.review.marks import Mark
from evalsheet.usercode import environment

_OF_THE_LAST_RUN = ("tests", "encoding", "prompt", "system", "tools", "extract", "answer")


@dataclass(frozen=True)
class Update:
    """What a review changes, with the new content of each file."""

    changes: Changes
    sheet: str  # its name, for messages
    files: Mapping[Path, bytes]
    new_labels: Sequence[str]  # the ids whose labels the file did not have yet
    dry_run: bool

    def as_json(self) -> Json:
        """What `review --apply --json` prints."""
        changes = self.changes
        return {
            "edited": [edit.case.id for edit in changes.edits],
            "added": [row["id"] for row in changes.added],
            "labelled": list(dict.fromkeys(self.new_labels)),
            "refused": changes.refused,
            "unchanged": changes.unchanged,
            "already_applied": changes.done,
            "notes": changes.notes,
            "dry_run": self.dry_run,
        }

    def lines(self) -> Iterator[str]:
        """What `review --apply` prints."""
        changes = self.changes
        for edit in changes.edits:
            place = f"{clip(edit.case.id)} (row {edit.case.row})"
            yield f"EDIT     {place}: {_stated(edit.old)} becomes {_stated(edit.new)}"
        for row in changes.added:
            check = Check(row["assertion_type"], row["expected"])
            yield f"NEW      {clip(row['id'])}: {quoted(row['input'], 60)}, {_stated(check)}"
        if self.new_labels:
            yield f"LABEL    {listed(list(dict.fromkeys(self.new_labels)), 50)}"
        yield from (
            f"NOTE     {clip(name)}: {clip(note, 500)}" for name, note in changes.notes.items()
        )
        for word, reasons in (("AS IT IS", changes.unchanged), ("REFUSED", changes.refused)):
            for why in dict.fromkeys(reasons.values()):
                names = [name for name, reason in reasons.items() if reason == why]
                yield f"{word:8} {listed(names, 50)}: {why}."
        if changes.done:
            yield f"Already applied: {listed(changes.done)}."
        if not self.files:
            yield "Nothing to change."
            return
        if self.dry_run:
            yield "A dry run: nothing was written."
            return
        if cases := len(changes.edits) + len(changes.added):
            yield f"Wrote {count(cases, 'case')} to {self.sheet}. Next: {hints.command('run')}"
        if self.new_labels:
            labels = count(len(self.new_labels), "label")
            calibrate = hints.command("calibrate", LABELS)
            yield f"Wrote {labels} to {LABELS}. To test the judge: {calibrate}"


def _stated(check: Check) -> str:
    return f"{check.kind} {quoted(check.expected, 60)}" if check.expected else check.kind


def _load(folder: Path, values: Mapping[str, object]) -> Inputs:
    """The suite's inputs, loaded as for a column of replies, since a review needs no prompt."""
    problems = Problems()
    inputs = load_inputs(folder, replace(merge({}, values), model="column:none"), problems)
    problems.raise_if_any()
    return inputs


class _Questions:
    """What the judge was asked about a reply, or would be asked in a run made here."""

    def __init__(self, inputs: Inputs, run: Run | None) -> None:
        self._inputs, self._run = inputs, run
        said = {result.id: result.actual for result in run.results} if run else {}
        self._exchange = Exchanges(
            Requests(inputs),
            inputs.cases,
            lambda case, _: stored_reply(said.get(case.id, ""), "complete"),
        )
        self._journal = cache(self._read_journal)

    def _read_journal(self) -> dict[tuple[str, str], Attempt]:
        journal = Journal(self._inputs.folder, self._inputs.settings.out)
        attempts = journal.attempts_of(self._run) if self._run else ()
        return {(a.job.case.id, a.reply.actual): a for a in attempts if a.reply and a.judgings}

    def __call__(self, case: Case, reply: str) -> list[Question]:
        made = self._journal().get((case.id, reply))
        request = self._exchange.request(Job(case, 0))
        said = made.judgings[0].question.input if made else input_for_judge(case, request, None)
        asked: list[Question] = []

        def note(kind: str, output: str, rubric: str) -> tuple[int, str]:
            asked.append(Question(kind, said, output, rubric))
            return 5, ""

        self._inputs.grader.grade(case, stored_reply(reply, "complete"), note, lambda *_: 1.0)
        return asked


def _cannot_write(inputs: Inputs, changes: Changes) -> InputError:
    lines = [
        f"  row {edit.case.row} ({edit.case.id}): assertion_type{edit.suffix} {edit.new.kind}, "
        f"expected{edit.suffix} {quoted(edit.new.expected, 500)}"
        for edit in changes.edits
    ]
    lines += (
        "  a new row: " + ", ".join(f"{name} {quoted(text, 500)}" for name, text in row.items())
        for row in changes.added
    )
    return InputError(
        f"{inputs.table.name} is a workbook, and only CSV can be written. Nothing was changed. "
        'Save it as tests.csv ("CSV UTF-8"), delete the workbook, and apply the review again. '
        "Or type these cells in, and then apply it again for the labels:",
        *lines,
    )


def _new_sheet(inputs: Inputs, changes: Changes, values: Mapping[str, object]) -> bytes:
    if not inputs.table.separator:
        raise _cannot_write(inputs, changes)
    cells = {}
    for edit in changes.edits:
        if edit.new.kind != edit.old.kind:
            cells[edit.case.row, "assertion_type" + edit.suffix] = edit.new.kind
        if edit.new.expected != edit.old.expected:
            cells[edit.case.row, "expected" + edit.suffix] = as_text(edit.new.expected)
    rows = [{column: as_text(text) for column, text in row.items()} for row in changes.added]
    encoding = inputs.settings.encoding
    try:
        content = edited_text(inputs.sheet, inputs.table, encoding, cells, rows).encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{inputs.table.name} is {encoding} text, which has no "
            f'{quoted(error.object[error.start])}. Save it as "CSV UTF-8", and try again.'
        ) from None
    with TemporaryDirectory() as scratch:
        (draft := Path(scratch, inputs.sheet.name)).write_bytes(content)
        try:
            _load(inputs.folder, {**values, "tests": str(draft)})
        except InputError as error:
            raise InputError(
                "Nothing was changed, because the sheet would no longer be valid:",
                *(text.replace(shown(draft), inputs.table.name) for text in error.problems),
            ) from None
    return content


def apply_review(
    folder: Path,
    flags: Mapping[str, object],
    marks: Sequence[Mark],
    *,
    as_seen: bool,
    dry_run: bool,
) -> Update:
    """Writes the marks into the sheet and the labels. The last run's results may be stale."""
    with environment.of_suite(folder):
        update = _plan(folder, flags, marks, as_seen, dry_run)
    if not dry_run:
        for path, content in update.files.items():
            write_bytes(path, content)
    return update


def _plan(
    folder: Path, flags: Mapping[str, object], marks: Sequence[Mark], as_seen: bool, dry_run: bool
) -> Update:
    keys, run = read_keys(folder), None
    with suppress(InputError):
        run = read_run(folder / merge(keys, flags).out)
    used = run.summary["settings"] if run else {}
    values = {name: used[name] for name in _OF_THE_LAST_RUN if name in used} | keys | {**flags}
    inputs = _load(folder, values)
    results = {result.id: result for result in run.results} if run else {}
    changes = Planner(inputs, results, _Questions(inputs, run), as_seen).plan(marks)
    # The labels come first: a second --apply takes an edited case for one that is all done.
    files: dict[Path, bytes] = {}
    new_labels: Sequence[str] = ()
    if changes.labels:
        separator = inputs.settings.results_separator
        content, new_labels = with_labels(folder / LABELS, changes.labels, separator)
        files |= {folder / LABELS: content} if new_labels else {}
    if changes.edits or changes.added:
        files[inputs.sheet] = _new_sheet(inputs, changes, values)
    return Update(changes, inputs.table.name, files, new_labels, dry_run)

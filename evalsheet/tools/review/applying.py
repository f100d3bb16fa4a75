"""Merges files of marks into the sheet and labels.csv, and stores each mark."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from evalsheet.core.files import shown, write_bytes, write_text
from evalsheet.core.records import Attempt, Case, Check, Job, Question, Run
from evalsheet.core.text import quoted
from evalsheet.errors import InputError, Problems
from evalsheet.runs.inputs import Inputs, load_inputs
from evalsheet.runs.requests import Exchanges, Requests, input_for_judge
from evalsheet.settings import merge, read_keys
from evalsheet.sheet.writing import as_text, edited_text
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.journal import Journal
from evalsheet.store.results import read_run
from evalsheet.store.reviews import FILE as REVIEWED
from evalsheet.store.reviews import agreement_among, read_reviews, reviews_text
from evalsheet.tools.calibrate.labels import FILE as LABELS
from evalsheet.tools.calibrate.labels import LabelSheet
from evalsheet.tools.review.changes import Changes, Graded, Planner
from evalsheet.tools.review.marks import Review, of_case
from evalsheet.tools.review.update import Update
from evalsheet.usercode import environment

_OF_THE_LAST_RUN = ("tests", "encoding", "prompt", "system", "tools", "extract", "answer")


def _load(folder: Path, values: Mapping[str, object]) -> Inputs:
    """The suite's inputs, loaded as for a column of replies, since a review needs no prompt."""
    problems = Problems()
    inputs = load_inputs(folder, replace(merge({}, values), model="column:none"), problems)
    problems.raise_if_any()
    return inputs


class _Grading:
    """Grades a reply under each check, and notes what the judge was asked, or would be."""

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

    def __call__(self, case: Case, reply: str) -> list[Graded]:
        made = self._journal().get((case.id, reply))
        request = self._exchange.request(Job(case, 0))
        said = made.judgings[0].question.input if made else input_for_judge(case, request, None)
        grader, whole = self._inputs.grader, stored_reply(reply, "complete")

        def under(check: Check) -> Graded:
            asked: list[Question] = []

            def note(kind: str, output: str, rubric: str) -> tuple[int, str]:
                asked.append(Question(kind, said, output, rubric, case.all_files))
                return 5, ""

            [outcome] = grader.grade(replace(case, checks=(check,)), whole, note, lambda *_: 1.0)
            return Graded(check, outcome.status, asked)

        return [*map(under, case.checks)]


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


class _Draft:
    """The sheet with the changes so far, in a scratch folder until every file has been merged."""

    def __init__(self, folder: Path, values: Mapping[str, object], scratch: Path) -> None:
        self.inputs = _load(folder, values)
        self.path, self.name = self.inputs.sheet, self.inputs.table.name
        self._values, self._scratch, self._numbers = values, scratch, itertools.count()

    def _with(self, changes: Changes, names: Collection[str]) -> Inputs:
        """The suite after the changes to these cases. Raises InputError if it would be invalid."""
        inputs, cells = self.inputs, {}
        for edit in (edit for edit in changes.edits if edit.case.id in names):
            if edit.new.kind != edit.old.kind:
                cells[edit.case.row, "assertion_type" + edit.suffix] = edit.new.kind
            if edit.new.expected != edit.old.expected:
                cells[edit.case.row, "expected" + edit.suffix] = as_text(edit.new.expected)
        added = (row for row in changes.added if row["id"] in names)
        rows = [{column: as_text(text) for column, text in row.items()} for row in added]
        encoding = inputs.settings.encoding
        try:
            content = edited_text(inputs.sheet, inputs.table, encoding, cells, rows).encode(
                encoding
            )
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.name} is {encoding} text, which has no "
                f'{quoted(error.object[error.start])}. Save it as "CSV UTF-8", and try again.'
            ) from None
        (draft := self._scratch / f"{next(self._numbers)}{self.path.suffix}").write_bytes(content)
        try:
            return _load(inputs.folder, {**self._values, "tests": str(draft)})
        except InputError as error:
            raise InputError(
                *(text.replace(shown(draft), self.name) for text in error.problems)
            ) from None

    def take(self, changes: Changes) -> dict[str, str]:
        """Makes the changes, or else none, and gives by id those that would spoil the sheet."""
        if not (names := changes.cases):
            return {}
        if not self.inputs.table.separator:
            raise _cannot_write(self.inputs, changes)
        try:
            self.inputs = self._with(changes, set(names))
        except InputError:
            if spoilers := self._spoilers(changes, names):
                return spoilers
            raise
        return {}

    def _spoilers(self, changes: Changes, names: Sequence[str]) -> dict[str, str]:
        try:
            self._with(changes, set(names))
        except InputError as error:
            if not (half := len(names) // 2):
                return {names[0]: f"the sheet would no longer be valid: {' '.join(error.problems)}"}
            return self._spoilers(changes, names[:half]) | self._spoilers(changes, names[half:])
        return {}


class _Merge:
    """The sheet, the labels and the stored marks, as one review after another leaves them."""

    def __init__(self, folder: Path, flags: Mapping[str, object], scratch: Path) -> None:
        keys, self._run = read_keys(folder), None
        with suppress(InputError):
            self._run = read_run(folder / merge(keys, flags).out)
        used = self._run.summary["settings"] if self._run else {}
        values = {name: used[name] for name in _OF_THE_LAST_RUN if name in used} | keys | {**flags}
        self._folder, self.draft = folder, _Draft(folder, values, scratch)
        self.marks = read_reviews(folder)
        self._stored = len(self.marks)

    @cached_property
    def _labels(self) -> LabelSheet:
        return LabelSheet(self._folder / LABELS, self.draft.inputs.settings.results_separator)

    def take(self, review: Review, *, as_seen: bool, force: bool) -> Changes:
        """Merges one file, less the marks that cannot be applied."""
        if review.path == self.draft.path.resolve():
            raise InputError(f"--apply: {self.draft.name} is the sheet itself. Name the review.")
        inputs, marks = self.draft.inputs, review.marks
        results = {result.id: result for result in self._run.results} if self._run else {}
        grade, label_of = _Grading(inputs, self._run), lambda asked: self._labels.verdict(asked)
        planner = Planner(inputs, results, grade, label_of, self.marks, as_seen, force)
        while spoilers := self.draft.take(changes := planner.plan(marks)):
            marks = [
                replace(mark, problem=f"{mark.place}: {why}")
                if (why := spoilers.get(mark.name))
                else mark
                for mark in marks
            ]
        for problem in review.unread:
            place = re.search(r"rows? \d+", problem)
            changes.invalid[place[0] if place else problem] = problem
        for label in changes.labels.values():
            self._labels.put(*label)
        self._keep(changes)
        return changes

    def _keep(self, changes: Changes) -> None:
        """Adds the marks that are not stored yet, each with the case that it made."""
        changed = set(changes.cases)
        made = {case.id: of_case(case) for case in self.draft.inputs.cases if case.id in changed}
        known = {mark.identity for mark in self.marks}
        for mark in changes.read:
            mark.made = made.get(mark.id, "")
            if mark.made or mark.labelled or mark.identity not in known:
                self.marks.append(mark)

    def write(self) -> None:
        """The stored marks go last, so that after a failed write the review applies again."""
        if "_labels" in vars(self) and self._labels.is_changed:
            write_bytes(self._labels.path, self._labels.content())
        if self.draft.inputs.sheet != self.draft.path:
            write_bytes(self.draft.path, self.draft.inputs.sheet.read_bytes())
        if len(self.marks) > self._stored:
            write_text(self._folder / REVIEWED, reviews_text(self.marks))


def apply_reviews(
    folder: Path,
    flags: Mapping[str, object],
    reviews: Sequence[Review],
    *,
    as_seen: bool,
    force: bool,
    dry_run: bool,
) -> Update:
    """Merges each review in turn into the sheet and the labels. The results may be stale.

    Raises InputError if there are rows, and not one of them is valid.
    """
    with environment.of_suite(folder), TemporaryDirectory() as scratch:
        merged = _Merge(folder, flags, Path(scratch))
        each = [merged.take(review, as_seen=as_seen, force=force) for review in reviews]
        if all(not mark.applied and mark.id in c.invalid for c in each for mark in c.read):
            Problems(why for changes in each for why in changes.invalid.values()).raise_if_any()
        if not dry_run:
            merged.write()
    marked = {(mark.id, mark.reply) for changes in each for mark in changes.read}
    reviewers = agreement_among([mark for mark in merged.marks if (mark.id, mark.reply) in marked])
    return Update(each, merged.draft.name, reviewers, dry_run)

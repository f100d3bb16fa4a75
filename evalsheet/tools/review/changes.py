"""What each mark would do to the sheet and to the labels. Nothing here writes a file."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from evalsheet.checks.loading import kind_of, read_check, traits_of
from evalsheet.checks.registry import Ungradable
from evalsheet.core.records import REVIEW, Case, Check, Question, Result
from evalsheet.core.text import digest, lf, nfc, quoted
from evalsheet.errors import InputError, Problems
from evalsheet.runs.inputs import Inputs
from evalsheet.sheet.cases import BadCheck, check_suffixes
from evalsheet.store.exchanges import stored_reply
from evalsheet.tools.review.marks import LONGEST_REPLY, Mark, Seen, of_case, of_reply, seen_in

_REFERENCE = "matches_reference"
Questions = Callable[[Case, str], Sequence[Question]]  # what the judge is asked about a reply


class Refused(Exception):
    """Why a mark cannot be trusted to be about the case as it is now."""


@dataclass(frozen=True)
class Edit:
    """One of a case's checks, and the check that replaces it."""

    case: Case
    suffix: str  # of the columns that hold the check
    old: Check
    new: Check


@dataclass
class Changes:
    """What all the marks do."""

    edits: list[Edit] = field(default_factory=list)
    added: list[dict[str, str]] = field(default_factory=list)  # the cells of each new case
    labels: list[tuple[str, Question, str]] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # by id, why
    unchanged: dict[str, str] = field(default_factory=dict)  # by id, why the mark changes nothing
    done: list[str] = field(default_factory=list)  # an earlier --apply did it
    notes: dict[str, str] = field(default_factory=dict)


def _same(one: str, other: str) -> bool:
    return nfc(lf(one)).strip() == nfc(lf(other)).strip()


def _shows(cell: str, text: str) -> bool:
    """Whether a cell that went out with this text has it still, or is blank. A spreadsheet may
    cut it short, and change its spaces and quotes."""
    shown, whole = (re.sub(r"[\W_]", "", nfc(each)) for each in (cell, text))
    return whole.startswith(shown) if len(text) > LONGEST_REPLY else shown in ("", whole)


@dataclass
class Planner:
    """Works out the changes.

    With `as_seen`, a verdict stands for the reply in the file, if the results hold another.
    """

    inputs: Inputs
    results: Mapping[str, Result]
    questions: Questions
    as_seen: bool

    def __post_init__(self) -> None:
        self._registry = self.inputs.grader.registry
        self._cases = {case.id: case for case in self.inputs.cases}
        self._changes = Changes()

    def plan(self, marks: Sequence[Mark]) -> Changes:
        """The changes that the marks ask for. Raises InputError with every invalid mark."""
        problems, changes = Problems(), self._changes
        for mark in marks:
            name = mark.id or f"review-{digest(mark.input.strip())[:6]}"
            if mark.note:
                changes.notes[name] = mark.note
            try:
                if mark.assertion_type == REVIEW:
                    mark = self._without_review(mark, self._cases.get(name))
                if name in self._cases:
                    self._existing(mark, self._cases[name])
                else:
                    self._new(mark, name)
            except Refused as why:
                changes.refused[name] = str(why)
            except BadCheck as bad:
                problems.append(f"{mark.place}, column {bad.column}: {bad}")
        if problems:
            raise InputError(*problems)
        return changes

    def _without_review(self, mark: Mark, case: Case | None) -> Mark:
        if case and not case.is_for_review:
            raise BadCheck("assertion_type", f"only the sheet can turn a test into a {REVIEW} row.")
        return replace(mark, assertion_type="")

    def _takes_an_answer(self, check: Check) -> bool:
        """Whether a right answer can be its expected value."""
        traits = traits_of(self._registry, check)
        is_about_it = traits.compares in ("pattern", "rubric", "schema") or traits.names_source
        return traits.scores and not (is_about_it or kind_of(self._registry, check.kind).negated)

    def _check(self, mark: Mark, expected: str, old: Check) -> Check:
        """With no `assertion_type`, the old one stays if it can."""
        if not mark.assertion_type and self._takes_an_answer(old):
            with suppress(BadCheck):
                return read_check(self._registry, Check(old.kind, expected, old.field))
        kind = mark.assertion_type or _REFERENCE
        new = read_check(self._registry, Check(kind, expected, old.field))
        if not (mark.expected or self._takes_an_answer(new)):
            raise BadCheck(
                "expected", f"it is blank, and {kind} cannot take the reply. Fill it in."
            )
        return new

    def _new(self, mark: Mark, name: str) -> None:
        if mark.seen:  # unless it is a copy of another row with an input of its own
            copied = [case for case in self.inputs.cases if of_case(case) == mark.seen.case]
            if not copied:
                raise Refused("the sheet no longer has this case")
            if _same(copied[0].input, mark.input):
                raise Refused(f"the sheet has this case as {quoted(copied[0].id)}. Use that id")
        if any(rule["id"] == name for rule in self.inputs.rules.stored):
            raise BadCheck("id", f"{quoted(name)} is the id of a rule. Choose another.")
        if not mark.input.strip():
            raise BadCheck("input", f"it is blank, and the sheet has no case {quoted(mark.id)}.")
        if any(row["id"] == name for row in self._changes.added):
            raise BadCheck(
                "input", "an earlier row adds this case too. Delete one, or give it an id."
            )
        check = Check(REVIEW, "")
        if expected := mark.expected or (mark.actual.strip() if mark.verdict == "right" else ""):
            check = self._check(mark, expected, check)
        cells = {"id": name, "input": mark.input, "assertion_type": check.kind}
        cells["expected"] = check.expected
        columns = self.inputs.table.columns
        note = next((column for column in ("note", "notes") if column in columns), "")
        for column, text in ((note, mark.note), ("category", mark.category)):
            cells |= {column: text} if column and column in columns else {}
        self._changes.added.append(cells)

    def _is_applied(self, mark: Mark, case: Case) -> bool:
        checks = [check for check in case.own_checks if check.kind != REVIEW]
        if mark.assertion_type:
            checks = [check for check in checks if check.kind == mark.assertion_type]
        if mark.expected:
            return any(_same(check.expected, mark.expected) for check in checks)
        adopts = mark.assertion_type or not mark.seen or mark.seen.kind == "unscored"
        replies = [nfc(lf(text)) for text in (mark.actual, self._last_reply(case))]
        taken = any(check.expected in reply for check in checks for reply in replies)
        is_reference = mark.assertion_type or any(check.kind == _REFERENCE for check in checks)
        return bool(mark.verdict == "right" and adopts and taken and is_reference)

    def _last_reply(self, case: Case) -> str:
        return self.results[case.id].actual if case.id in self.results else ""

    def _seen(self, mark: Mark, case: Case) -> Seen:
        """A row that was typed in by hand is taken to be about the last run."""
        if mark.seen:
            if mark.seen.case != of_case(case) or mark.seen.check >= len(case.own_checks):
                raise Refused("the case was edited after it went out for review")
            if not _shows(mark.input, case.input):
                raise Refused("the row has another input than its case. Give a new case a new id")
            return mark.seen
        if mark.input.strip() and not _same(mark.input, case.input):
            raise Refused("the sheet has another case with this id. Give the new one another")
        if case.id not in self.results:
            return Seen(
                "unscored" if case.is_for_review else "failed", 0, "", of_reply(mark.actual)
            )
        seen = seen_in(case, self.results[case.id])
        return seen._replace(reply=of_reply(mark.actual)) if mark.actual.strip() else seen

    def _reply(self, mark: Mark, case: Case, seen: Seen) -> str:
        """The reply that the verdict is about."""
        if case.id in self.results and of_reply(last := self._last_reply(case)) == seen.reply:
            if not _shows(mark.actual, last):
                raise Refused("its `actual` was edited. Write the correction under `expected`")
            return last
        if of_reply(mark.actual) != seen.reply:
            raise Refused("the reply has changed, and the file does not hold the old one whole")
        if not self.as_seen:
            raise Refused(
                "the last run has another reply than the one that was reviewed. "
                "To use the reviewed one, add --as-seen"
            )
        return lf(mark.actual)

    def _reference(self, case: Case, reply: str, old: Check) -> str:
        result = self.results.get(case.id)
        if result and result.status == "unscored" and result.actual == reply and result.reason:
            raise Refused(f"it cannot be a reference: {result.reason}")
        try:
            traits = traits_of(self._registry, old)
            part = self.inputs.grader.graded_part(old, traits, stored_reply(reply, "complete"))
        except (Ungradable, TimeoutError) as why:
            raise Refused(f"it cannot be a reference: {why}") from None
        if not part:
            raise Refused("an empty reply cannot be a reference")
        return part

    def _label(self, mark: Mark, case: Case, reply: str) -> None:
        questions = self.questions(case, reply)
        if mark.verdict == "wrong" and len(questions) > 1:
            why = "it has several judged checks, and the mark does not say which one fails"
            self._changes.unchanged[case.id] = why
        else:
            label = "pass" if mark.verdict == "right" else "fail"
            self._changes.labels += ((case.id, question, label) for question in questions)

    def _suffix(self, case: Case, position: int) -> str:
        suffixes = check_suffixes(self.inputs.table)
        return [s for s in suffixes if case.cells["assertion_type" + s].strip()][position]

    def _failed_only_a_rule(self, case: Case, seen: Seen) -> bool:
        result = self.results.get(case.id)
        if result is None or seen.kind != "failed" or of_reply(result.actual) != seen.reply:
            return False
        outcomes = self.inputs.grader.grade(case, stored_reply(result.actual, "complete"))
        failed = [outcome.check for outcome in outcomes if outcome.status == "fail"]
        return bool(failed) and all(check.rule for check in failed)

    def _existing(self, mark: Mark, case: Case) -> None:
        changes = self._changes
        is_as_it_was = mark.seen is not None and mark.seen.case == of_case(case)
        same_question = mark.seen or not mark.input.strip() or _same(mark.input, case.input)
        if not is_as_it_was and same_question and self._is_applied(mark, case):
            changes.done.append(case.id)
            return
        if case.skip:
            raise Refused("the case is skipped now")
        seen = self._seen(mark, case)
        old, expected = case.own_checks[seen.check], mark.expected
        if (
            not expected
            and mark.verdict == "right"
            and (seen.kind == "unscored" or mark.assertion_type)
        ):
            expected = self._reference(case, self._reply(mark, case, seen), old)
        new = self._check(mark, expected, old) if expected else old
        if new != old and self._failed_only_a_rule(case, seen):
            raise Refused("only a rule failed, and this would replace a check that passed")
        labelled = bool(mark.verdict) and seen.kind == "judged"
        if labelled:
            self._label(mark, case, self._reply(mark, case, seen))
        if new != old:
            changes.edits.append(Edit(case, self._suffix(case, seen.check), old, new))
            changes.unchanged.pop(case.id, None)
        elif mark.verdict and not labelled:
            changes.unchanged[case.id] = f"marked {mark.verdict}, with no new expected value"
        elif not (labelled or mark.note):
            changes.done.append(case.id)

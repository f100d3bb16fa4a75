"""What each mark would do to the sheet and to the labels. Nothing here writes a file."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evalsheet.checks.loading import kind_of, read_check, traits_of
from evalsheet.checks.registry import Ungradable
from evalsheet.core.records import REVIEW, Case, Check, Question, Result, Status
from evalsheet.core.text import clip, count, lf, nfc, quoted
from evalsheet.runs.inputs import Inputs
from evalsheet.sheet.cases import BadCheck, check_suffixes
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.reviews import Reviewed
from evalsheet.tools.calibrate.labels import FILE as LABELS
from evalsheet.tools.calibrate.labels import Key, key_of
from evalsheet.tools.review.marks import LONGEST_REPLY, Kind, Mark, Seen, of_case, of_reply, seen_in
from evalsheet.tools.review.merging import Disagreement, Earlier, Outdated, Refused

_REFERENCE = "matches_reference"
_BY_HAND = f"To undo what it did before, edit the sheet or {LABELS}"
_UNNAMED = "it gives the judge no label until the column check says which of its checks it fails"


class Graded(NamedTuple):
    """How a reply fares under one check, and what that asks the judge."""

    check: Check
    status: Status
    questions: Sequence[Question]


@dataclass(frozen=True)
class Edit:
    """One of a case's checks, and the check that replaces it."""

    case: Case
    suffix: str  # of the columns that hold the check
    old: Check
    new: Check


@dataclass
class Changes:
    """What the marks of one file do."""

    edits: list[Edit] = field(default_factory=list)
    added: list[dict[str, str]] = field(default_factory=list)  # the cells of each new case
    labels: dict[Key, tuple[str, Question, str]] = field(default_factory=dict)
    relabelled: dict[str, str] = field(default_factory=dict)  # by id, the label that is replaced
    read: list[Reviewed] = field(default_factory=list)  # each mark, as it is to be stored
    invalid: dict[str, str] = field(default_factory=dict)  # by id, the row's place and its fault
    refused: dict[str, str] = field(default_factory=dict)  # by id, why
    disagreed: dict[str, str] = field(default_factory=dict)  # by id, who said what
    unchanged: dict[str, str] = field(default_factory=dict)  # by id, why the mark changes nothing
    done: list[str] = field(default_factory=list)  # an earlier --apply did it
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def cases(self) -> list[str]:
        """The ids of the cases that are edited or added."""
        return [*(edit.case.id for edit in self.edits), *(row["id"] for row in self.added)]


def _same(one: str, other: str) -> bool:
    return nfc(lf(one)).strip() == nfc(lf(other)).strip()


def _shows(cell: str, text: str) -> bool:
    """Whether a cell that went out with this text has it still, or is blank. A spreadsheet may
    cut it short, and change its spaces and quotes."""
    shown, whole = (re.sub(r"[\W_]", "", nfc(each)) for each in (cell, text))
    return whole.startswith(shown) if len(text) > LONGEST_REPLY else shown in ("", whole)


@dataclass
class Planner:
    """Works out the changes, as a merge of a file with the sheet from the `earlier` marks.

    With `as_seen`, a verdict stands for the reply in the file, if the results hold another. With
    `force`, the file wins over the earlier marks and the labels.
    """

    inputs: Inputs
    results: Mapping[str, Result]
    grade: Callable[[Case, str], Sequence[Graded]]  # a reply, under each of the case's checks
    labels: Callable[[Question], str]  # the label that a reply has, or blank
    earlier: Sequence[Reviewed]
    as_seen: bool
    force: bool

    def __post_init__(self) -> None:
        self._registry = self.inputs.grader.registry
        self._cases = {case.id: case for case in self.inputs.cases}
        self._applied = defaultdict[str, list[Reviewed]](list)
        for mark in self.earlier:
            if mark.applied:
                self._applied[mark.id].append(mark)

    def plan(self, marks: Sequence[Mark]) -> Changes:
        """The changes that the marks ask for. A mark that cannot be applied costs only itself."""
        changes = self._changes = Changes()
        for mark in marks:
            if mark.note:
                changes.notes[mark.name] = mark.note
            changes.read.append(stored := self._as_stored(mark))
            if mark.problem:
                changes.invalid[mark.name] = mark.problem
                continue
            try:
                self._merge(Earlier(mark, stored, self._applied[mark.name]))
                stored.applied = True
            except Outdated:
                changes.unchanged[mark.name] = "its reviewer's later mark has been applied"
            except Disagreement as why:
                changes.disagreed[mark.name] = str(why)
            except Refused as why:
                changes.refused[mark.name] = str(why)
            except BadCheck as bad:
                changes.invalid[mark.name] = f"{mark.place}, column {bad.column}: {bad}"
        return changes

    def _as_stored(self, mark: Mark) -> Reviewed:
        said = mark.verdict, mark.check, mark.assertion_type, mark.expected, mark.note
        stored = Reviewed(mark.name, mark.signature or mark.file, False, *said)
        stored.file, stored.marked_at = mark.signature and mark.file, mark.marked_at
        seen, case = mark.seen, self._cases.get(mark.name)
        if case and not seen:
            seen = self._seen_in_last_run(mark, case)
        if seen:
            stored.case, stored.reply, stored.judged = seen.case, seen.reply, seen.kind == "judged"
        return stored

    def _merge(self, earlier: Earlier) -> None:
        mark, case = earlier.mark, self._cases.get(earlier.mark.name)
        if earlier.addition:  # it is about no reply, even once the case has been run
            earlier.new.input, earlier.new.case, earlier.new.reply = mark.input, "", ""
        if mark.is_cleared:
            if earlier.own_with_effect:
                self._changes.unchanged[mark.name] = f"its mark was cleared. {_BY_HAND}"
            return
        if not self.force:
            if earlier.is_outdated:
                raise Outdated
            if same := earlier.repeated:
                earlier.new.case, earlier.new.reply = same.case, same.reply
                self._changes.done.append(mark.name)
                return
            earlier.require_agreement()
            if earlier.addition and not (case and earlier.author_of(of_case(case))):
                raise Refused("an earlier review added it, and the sheet has changed it since")
        if mark.assertion_type == REVIEW:
            mark = self._without_review(mark, case)
        if case:
            self._existing(mark, case, earlier)
        else:
            self._new(mark, mark.name)
            earlier.new.input, earlier.new.case, earlier.new.reply = mark.input, "", ""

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
        for old in (old for old in self.earlier if old.applied and old.input):
            if old.id in self._cases and _same(self._cases[old.id].input, mark.input):
                raise Refused(f"an earlier review added this question, as {old.id}. Edit that row")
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
        named = case.own_checks[mark.check - 1 : mark.check] if mark.check else case.own_checks
        checks = [check for check in named if check.kind != REVIEW]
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

    def _seen_in_last_run(self, mark: Mark, case: Case) -> Seen:
        """A row that was typed in by hand is taken to be about the last run."""
        if case.id not in self.results:
            kind: Kind = "unscored" if case.is_for_review else "failed"
            return Seen(kind, 0, of_case(case), of_reply(mark.actual))
        seen = seen_in(case, self.results[case.id])
        return seen._replace(reply=of_reply(mark.actual)) if mark.actual.strip() else seen

    def _seen(self, mark: Mark, case: Case) -> Seen:
        """What the reviewer saw, once it is clear that the row is about this case."""
        if not mark.seen:
            if mark.input.strip() and not _same(mark.input, case.input):
                raise Refused("the sheet has another case with this id. Give the new one another")
            return self._seen_in_last_run(mark, case)
        if not _shows(mark.input, case.input):
            raise Refused("the row has another input than its case. Give a new case a new id")
        return mark.seen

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

    def _new_labels(self, mark: Mark, graded: Sequence[Graded], corrects: bool) -> list[Question]:
        """The judge's questions that the verdict answers. None is of a check that it may not mean.

        A right reply meets every check, unless the mark corrects one: then a check was wrong.
        """
        # A free rule that passed is no reason to call the reply wrong.
        meant = [g for g in graded if g.questions or not g.check.rule or g.status == "fail"]
        if mark.verdict == "right":
            meant = [] if corrects else meant
        elif mark.check:
            meant = [graded[mark.check - 1]]
        elif len(meant) > 1:
            self._changes.unchanged[mark.name] = _UNNAMED
            return []
        return [question for each in meant for question in each.questions]

    def _label(self, earlier: Earlier, questions: Sequence[Question]) -> None:
        mark, new = earlier.new, dict[Key, tuple[str, Question, str]]()
        label = "pass" if mark.verdict == "right" else "fail"
        for question in questions:
            pending = self._changes.labels.get(key := key_of(question))
            if (had := pending[2] if pending else self.labels(question)) == label:
                continue
            if had and not (self.force or earlier.wrote_the_label):
                said = f"{mark.who} marked it {mark.verdict}"
                raise Disagreement(f"{LABELS} has it as {clip(had, 40)}, and {said}")
            if had:
                self._changes.relabelled[mark.id] = f"its label {clip(had, 40)} becomes {label}"
            new[key] = mark.id, question, label
        self._changes.labels |= new
        mark.labelled = bool(new)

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

    def _position(self, mark: Mark, case: Case, seen: Seen, corrects: bool) -> int:
        """Which of the case's own checks a correction replaces."""
        if mark.check > len(case.checks):
            raise BadCheck("check", f"the case has only {count(len(case.checks), 'check')}.")
        if corrects and mark.check > len(case.own_checks):
            raise BadCheck("check", "that is a rule's check. Correct it in the rule's own row.")
        return mark.check - 1 if corrects and mark.check else seen.check

    def _existing(self, mark: Mark, case: Case, earlier: Earlier) -> None:
        changes, now = self._changes, of_case(case)
        is_as_it_was = mark.seen is not None and mark.seen.case == now
        same_question = mark.seen or not mark.input.strip() or _same(mark.input, case.input)
        if not is_as_it_was and same_question and self._is_applied(mark, case):
            changes.done.append(case.id)
            return
        if case.skip:
            raise Refused("the case is skipped now")
        author = earlier.author_of(now)
        if mark.seen and not ((is_as_it_was or author) and mark.seen.check < len(case.own_checks)):
            raise Refused("the case was edited after it went out for review")
        seen = self._seen(mark, case)
        adopts = mark.verdict == "right" and (seen.kind == "unscored" or bool(mark.assertion_type))
        corrects = bool(mark.expected or adopts)
        position = self._position(mark, case, seen, corrects)
        old = new = case.own_checks[position]
        if corrects and (self.force or not earlier.gave_this_correction):
            expected = mark.expected or self._reference(case, self._reply(mark, case, seen), old)
            original = replace(old, kind=earlier.kind_before(position + 1) or old.kind)
            new = self._check(mark, expected, original)
        if new != old and author and not self.force:
            earlier.require_own(position + 1)
        if author and not corrects and {author.verdict, mark.verdict} == {"right", "wrong"}:
            raise Refused(
                f"it is marked {mark.verdict} now, with no new expected value. {_BY_HAND}"
            )
        if new != old and not mark.check and self._failed_only_a_rule(case, seen):
            raise Refused("only a rule failed, and this would replace a check that passed")
        # Once an earlier mark has corrected the case, its checks are not those that were seen.
        is_label = bool(mark.verdict) and seen.kind == "judged" and not author
        if is_label and (self.force or not earlier.gave_this_verdict):
            graded = self.grade(case, self._reply(mark, case, seen))
            self._label(earlier, self._new_labels(mark, graded, corrects))
        if new != old:
            changes.edits.append(Edit(case, self._suffix(case, position), old, new))
            changes.unchanged.pop(case.id, None)
            earlier.new.replaced, earlier.new.was = position + 1, old.kind
        elif mark.verdict and not is_label:
            changes.unchanged[case.id] = f"marked {mark.verdict}, with no new expected value"
        elif not (is_label or mark.note):
            changes.done.append(case.id)
        about = mark.check or position + 1
        if any((own.replaced or own.check) not in (0, about) for own in earlier.own_with_effect):
            changes.unchanged[case.id] = f"its mark was about another check before. {_BY_HAND}"

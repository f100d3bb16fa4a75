"""Grades the wrong replies with the suite's real checks, and says what got through."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsheet.checks.grading import Grader, Similarity
from evalsheet.checks.judge import has_a_score
from evalsheet.checks.loading import is_paid, traits_of
from evalsheet.core.records import Case, Check, Json, Outcome, Question, Reply, Run
from evalsheet.core.secrets import HIDDEN_IN_REPLY
from evalsheet.core.snapshots import request_cells
from evalsheet.core.stats import weighted_score
from evalsheet.core.text import clip, count, listed
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import embedder_endpoint
from evalsheet.models.responder import Embedder
from evalsheet.reports.figures import percent
from evalsheet.reports.terminal import INDENT, MOST_IN_FULL
from evalsheet.runs.inputs import load_inputs
from evalsheet.settings import merge, read_keys
from evalsheet.store.baseline import read_baseline
from evalsheet.store.results import read_run
from evalsheet.tools.audit.advice import tighter_check
from evalsheet.tools.audit.subject import Subject, Trials, as_text, placed, steps
from evalsheet.tools.audit.wrong import (
    Mutation,
    Others,
    Wrong,
    mutations,
    plain_form,
    wrong_replies,
)
from evalsheet.tools.calibrate.asking import Asker, Progress, Report, judge_settings
from evalsheet.tools.calibrate.lines import judge_spend_line

_FROM_THE_LAST_RUN = ("tests", "encoding", "prompt", "system", "tools", "extract", "answer")
_NO_RIGHT_REPLY = "no right reply is known. Run the suite, or type one in fake_reply."
_FORBIDS = "the rubric only forbids something, so an off-topic reply may fairly pass it."
_NOT_EMBEDDED = "similar is tried only when the audit is given --embedder SPEC."
_NOT_JUDGED = "no wrong reply gets past the free checks to the rubric."

_MOST_ANSWERS, _MOST_LABELS = 20, 12

_MOST_FINDINGS = 50


def audit(folder: Path, flags: Mapping[str, object], progress: Progress) -> Report:
    """Tries wrong replies on every case, and reports those that pass.

    It is free unless `flags` names a judge or an embedder: those in evalsheet.toml are for runs.
    """
    with Calls(folder, judge_settings(folder, flags)) as calls:
        asker = Asker(calls, has_a_score) if "judge" in flags else None
        trial = _Audit(folder, flags, _embedder(calls) if "embedder" in flags else None)
        judge_errors: dict[str, str] = {}
        if asker:
            with progress(len(trial.for_judge)) as asker.on_answer:
                judge_errors = trial.ask_judge(asker)
        found = trial.figures(judge_errors, is_judged=bool(asker))
        spend = asker.spend() if asker else {}
        if not asker and "embedder" in calls.tallies:
            spend = calls.spend() | {"replayed": False}
    lines = [*_lines(found), *([judge_spend_line(spend)] if spend else [])]
    return Report(found | spend, lines, fails=bool(found["weak"]) and not judge_errors)


def _embedder(calls: Calls) -> Embedder:
    return Embedder(calls.open_checked(embedder_endpoint(calls.folder, calls.settings)))


def _last_run(out: Path) -> Run | None:
    with suppress(InputError):
        return read_run(out)
    return None


def _replies_seen(folder: Path, run: Run | None, cases: Sequence[Case]) -> dict[str, list[str]]:
    """By id, the real replies that checks can read: the last run's, the baseline's, fake_reply."""
    seen = {result.id: [result.actual] for result in run.results} if run else {}
    with suppress(InputError):
        baseline = read_baseline(folder)
        for name, entry in baseline.entries.items() if baseline else ():
            seen.setdefault(name, []).append(entry.answer)
    return {
        case.id: [reply for reply in replies if reply.strip() and HIDDEN_IN_REPLY not in reply]
        for case in cases
        for replies in [dict.fromkeys([*seen.get(case.id, ()), case.cells.get("fake_reply", "")])]
    }


def _with_answer_as_field(grader: Grader, case: Case) -> Case:
    def placed(check: Check) -> Check:
        reads_it = not check.field and traits_of(grader.registry, check).reads_answer
        return replace(check, field=grader.answer) if reads_it else check

    return replace(case, checks=tuple(map(placed, case.checks)))


class _Tried:
    """One case's wrong replies, sorted by what its free checks made of them."""

    def __init__(self, subject: Subject, changes: Iterable[Mutation]) -> None:
        self.subject = subject
        self.accepted: list[Wrong] = []
        self.for_judge: list[Wrong] = []
        self.rejected = 0
        self.crashes: list[Outcome] = []
        wrongs: list[Wrong] = []
        for mutation in changes:
            if subject.rejects(mutation.field, mutation.value):
                self.rejected += 1
            else:
                wrongs += wrong_replies(subject, mutation)
        checks = {field: subject.checks_for(field) for field in {wrong.field for wrong in wrongs}}
        for wrong in dict.fromkeys(wrongs):
            objection = subject.objection(wrong.reply, checks[wrong.field])
            if objection is None:
                self.accepted.append(wrong)
            elif objection.status == "skip":
                self.for_judge += [wrong] if wrong.for_judge and not subject.unembedded else []
            elif objection.status == "error":
                self.crashes.append(objection)
            else:
                self.rejected += 1

    def gap(self) -> str:
        """Why the case may be weak although it accepted nothing. Blank if it was fully tried."""
        subject = self.subject
        if self.crashes:
            return f"{self.crashes[0].reason}. A check should fail a reply that it cannot read."
        if subject.unembedded:
            return _NOT_EMBEDDED
        if subject.lacks_right_reply():
            return _NO_RIGHT_REPLY
        judged = {wrong.field for wrong in self.for_judge}
        if missed := [check for check in subject.paid if check.field not in judged]:
            return _FORBIDS if subject.meanings[missed[0]].forbids else _NOT_JUDGED
        return ""


class _Audit:
    """A suite's cases with their wrong replies, already put to the free checks.

    The suite is read as the last run read it, unless the settings file or a flag differs.
    """

    def __init__(
        self, folder: Path, flags: Mapping[str, object], similarity: Similarity | None
    ) -> None:
        keys = read_keys(folder)
        run = _last_run(folder / merge(keys, flags).out)
        used = run.summary["settings"] if run and "tests" not in flags else {}
        earlier = {n: used[n] for n in (*_FROM_THE_LAST_RUN, "judge_threshold") if n in used}
        # Like a column of replies, an audit needs no prompt.
        settings, problems = replace(merge(earlier | keys, flags), model="column:none"), Problems()
        self._inputs = inputs = load_inputs(folder, settings, problems)
        problems.raise_if_any()
        cases = [
            case for case in inputs.cases if not (case.skip or inputs.grader.is_unscored(case))
        ]
        if settings.answer:  # wrong replies are built field by field
            cases = [_with_answer_as_field(inputs.grader, case) for case in cases]
            inputs.grader.answer = ""
        seen = _replies_seen(folder, run, cases)
        replies = [reply for each in seen.values() for reply in each]
        trials = Trials(inputs.grader, replies, similarity)
        self._subjects = [Subject(trials, case, seen[case.id]) for case in cases]
        if not self._subjects:
            raise InputError(
                "Every case is skipped or has no check yet, so there is nothing to audit."
            )
        self._sent = ["input", *inputs.prompt.columns, *inputs.system.columns]
        self._sent += run.summary.get("test_columns", []) if run else []
        others = _others_by_field(self._subjects)
        self._tried = [_Tried(s, mutations(s, others)) for s in self._subjects]
        self.for_judge = [(tried, wrong) for tried in self._tried for wrong in tried.for_judge]

    def _fools(self, asker: Asker, subject: Subject, wrong: Wrong) -> bool:
        def ask(kind: str, output: str, rubric: str) -> tuple[int, str]:
            question = Question(kind, subject.case.input, output, rubric, subject.case.all_files)
            return self._inputs.judge.ask(asker, self._inputs.judge.request(question))

        case = replace(subject.case, checks=tuple(subject.checks_for(wrong.field)))
        outcomes = self._inputs.grader.grade(
            case, Reply(wrong.reply), ask, subject.trials.similarity
        )
        for outcome in outcomes:
            if outcome.status == "error":
                raise NoVerdict(outcome.reason)
        return all(outcome.status == "pass" for outcome in outcomes)

    def _finding(self, subject: Subject, accepted: Sequence[Wrong]) -> Json:
        field = accepted[0].field
        checks = [check for check in subject.case.checks if check.field == field]
        return {
            "id": subject.case.id,
            "row": subject.case.row,
            "field": field,
            "checks": [{"kind": check.kind, "expected": check.expected} for check in checks],
            "accepts": [{"kind": w.kind, "field": w.field, "reply": w.reply} for w in accepted],
            "advice": tighter_check(subject, accepted),
        }

    def ask_judge(self, asker: Asker) -> dict[str, str]:
        """Puts the replies that reach a rubric to the judge. Gives its errors, by id."""
        errors = {}
        answers = asker.each(lambda job: self._fools(asker, job[0].subject, job[1]), self.for_judge)
        for (tried, wrong), answer in zip(self.for_judge, answers, strict=True):
            if isinstance(answer, NoVerdict):
                errors[tried.subject.case.id] = str(answer)
            elif answer:
                tried.accepted.append(wrong)
            else:
                tried.rejected += 1
        return errors

    def figures(self, judge_errors: Mapping[str, str], *, is_judged: bool) -> Json:
        """The findings, as `--json` gives them."""
        errors, gaps = dict(judge_errors), {}
        registry = self._inputs.grader.registry
        for tried in self._tried:
            if not tried.accepted and (gap := tried.gap()):
                gaps[tried.subject.case.id] = gap
                unanswered = any(is_paid(registry, crash.check) for crash in tried.crashes)
                if unanswered or (tried.crashes and not tried.rejected):
                    errors[tried.subject.case.id] = gap
        findings = [self._finding(t.subject, t.accepted) for t in self._tried if t.accepted]
        return {
            "cases": len(self._subjects),
            "tried": sum(len(tried.accepted) + tried.rejected for tried in self._tried),
            "weak": [finding["id"] for finding in findings],
            "findings": findings,
            "unjudged": [t.subject.case.id for t in self._tried if t.for_judge and not is_judged],
            "unreached": list(gaps),
            "unreached_reasons": gaps,
            "errors": errors,
            "duplicates": _duplicates([s.case for s in self._subjects], self._sent),
            "commonest": _commonest(self._subjects),
        }


# The sheet as a whole: repeated cases, and the answers that recur


def _duplicates(cases: Sequence[Case], columns: Collection[str]) -> list[list[str]]:
    """Cases that send the same cells, files and turns, letter case and spacing aside."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for case in cases:
        sent = tuple(" ".join(case.cells.get(name, "").casefold().split()) for name in columns)
        groups.setdefault((*sent, *request_cells(case, ()).values()), []).append(case.id)
    return [ids for ids in groups.values() if len(ids) > 1]


def _answers_by_field(subjects: Sequence[Subject]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for subject in subjects:
        for check, answer in subject.answers.items():
            if subject.meanings[check].traits.compares != "pattern":
                found[check.field][answer] += 1
    return found


def _others_by_field(subjects: Sequence[Subject]) -> dict[str, Others]:
    """Each field's commonest answers. They count as labels if they are few, and recur."""
    return {
        field: Others(
            {answer: plain_form(answer) for answer, _ in answers.most_common(_MOST_ANSWERS)},
            1 < len(answers) <= min(_MOST_LABELS, answers.total() / 1.5),
        )
        for field, answers in _answers_by_field(subjects).items()
    }


def _fixed_answers(subjects: Sequence[Subject]) -> list[str]:
    """The commonest whole answer, and JSON with the commonest answer in each field."""
    by_field = _answers_by_field(subjects)
    whole = by_field.pop("", Counter()) + Counter(
        as_text(stated)
        for subject in subjects
        for check in subject.free
        if not check.field and (stated := subject.meanings[check].example) is not None
    )
    composed: Any = None
    for field, answers in by_field.items():
        answer, times = answers.most_common(1)[0]
        if times > 1 or composed is None:
            composed = placed(composed, steps(field), answer)
    return [text for text, _ in whole.most_common(1)] + ([as_text(composed)] if composed else [])


def _commonest(subjects: Sequence[Subject]) -> Json | None:
    """What always giving the commonest answer scores. A rubric counts as failed."""
    scored: list[Json] = []
    for answer in _fixed_answers(subjects):
        reply = subjects[0].trials.framed(answer) or answer
        outcomes = [(s.case.points, s.passes(reply, s.case.checks)) for s in subjects]
        if (score := weighted_score(outcomes)) is not None:
            scored.append({"answer": answer, "score": round(score, 4)})
    return max(scored, key=lambda found: found["score"], default=None)


# The report for a terminal


def _finding_lines(finding: Json) -> Iterator[str]:
    checks = ", ".join(f"{c['kind']} {clip(c['expected'], 60)}" for c in finding["checks"])
    part = f"{finding['field']}: " if finding["field"] else ""
    yield f"WEAK   {clip(finding['id'])} (row {finding['row']})  {part}{checks}"
    first = finding["accepts"][0]
    yield f"{INDENT}accepts {first['kind']}: {clip(first['reply'], 160) or '(nothing)'}"
    kinds = dict.fromkeys(
        wrong["kind"] + ("" if wrong["field"] == first["field"] else f" in {wrong['field']}")
        for wrong in finding["accepts"]
    )
    if len(kinds) > 1:
        yield f"{INDENT}and {', '.join(list(kinds)[1:])}"
    yield f"{INDENT}Tighter: {part}{finding['advice']}"


def _lines(found: Json) -> Iterator[str]:
    for finding in found["findings"][:_MOST_FINDINGS]:
        yield from _finding_lines(finding)
    if rest := found["weak"][_MOST_FINDINGS:]:
        yield f"WEAK   {listed(rest)} (--json has them all)"
    for name, reason in list(found["errors"].items())[:MOST_IN_FULL]:
        yield f"ERROR  {clip(name)}  {clip(reason, 400)}"
    if rest := list(found["errors"])[MOST_IN_FULL:]:
        yield f"ERROR  {listed(rest)}"
    for ids in found["duplicates"][:_MOST_FINDINGS]:
        yield f"DUPLICATE  {listed(ids)} ask the same thing"
    if rest := found["duplicates"][_MOST_FINDINGS:]:
        yield f"DUPLICATE  and {count(len(rest), 'more group')} (--json has them all)"
    if found["weak"] or found["errors"] or found["duplicates"]:
        yield ""
    tried = count(found["tried"], "wrong reply", "wrong replies")
    yield f"Weak: {len(found['weak']):,} of {count(found['cases'], 'case')}, after {tried}."
    if best := found["commonest"]:
        answer = clip(best["answer"], 120)
        yield f"Always giving the commonest answer, {answer}, would score {percent(best['score'])}."
    if found["unjudged"]:
        yield f"Not tried: the rubrics of {listed(found['unjudged'])}. Add --judge SPEC."
    by_reason: dict[str, list[str]] = {}
    for name, reason in found["unreached_reasons"].items():
        if name not in found["errors"]:
            by_reason.setdefault(reason, []).append(name)
    for reason, names in list(by_reason.items())[:MOST_IN_FULL]:
        yield f"Not fully tried: {listed(names)}: {clip(reason, 400)}"
    if rest := [name for names in list(by_reason.values())[MOST_IN_FULL:] for name in names]:
        yield f"Not fully tried: {listed(rest)} (--json has the reasons)"

"""Grades one reply against a case's checks, cheapest first."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from evalsheet.checks.evidence import for_the_judge
from evalsheet.checks.loading import kind_of, load_registry, read_check, traits_of
from evalsheet.checks.patterns import last_group
from evalsheet.checks.readings import folded, other_readings, strings_in
from evalsheet.checks.registry import Context, Registry, Traits, Ungradable
from evalsheet.checks.structure import select_field
from evalsheet.checks.wording import explain
from evalsheet.core import limits
from evalsheet.core.records import Case, Check, Json, Outcome, Reply, Verdict, deciding
from evalsheet.core.secrets import HIDDEN_IN_REPLY, redact
from evalsheet.core.text import as_name, clip, listed, nfc, quoted, storable
from evalsheet.errors import InputError, NoVerdict
from evalsheet.sheet.cases import BadCheck
from evalsheet.usercode import environment
from evalsheet.usercode.tracing import noting_touches

# The prompt's name, the output and the rubric in; the score and the reason out.
AskJudge = Callable[[str, str, str], tuple[int, str]]
Similarity = Callable[[str, str], float]
_PLAIN_VERDICTS = (Verdict(False), Verdict(True))
_SLOW_PATTERN = f"a regex ran past its limit of {limits.REGEX_SECONDS:g} s; simplify the pattern"

_registry_once = cache(load_registry)


class _Models(NamedTuple):
    """Whom the paid checks may ask."""

    judge: AskJudge | None
    similarity: Similarity | None


def _leak(reply: Reply) -> str:
    if not reply.secrets:
        return "the reply gives away the value of a KEY, TOKEN, SECRET or PASSWORD variable"
    names = listed(reply.secrets)
    return f"the reply gives away the value of {names}; if that is no secret, unset or rename it"


def _field(text: str, check: Check, traits: Traits) -> str:
    part = select_field(text, check.field, as_json=traits.json_field)
    # Otherwise the four letters of null would pass for a short, polite answer.
    if part == "null" and not (traits.json_field or "null" in check.kind):
        asked_for = re.search(r"(?i)(?<![a-z])null|\\bnull", check.expected)
        if not asked_for and select_field(text, check.field, as_json=True) == part:
            raise Ungradable("it is null")
    return storable(part)


def _answer_in(text: str, path: str) -> str:
    try:
        if select_field(text, path, as_json=True) == "null":
            raise Ungradable("it is null")
    except Ungradable as lack:
        raise Ungradable(f"--answer {path}: {lack}") from None
    return storable(select_field(text, path, as_json=False))


def _with_relayed_calls(reply: Reply) -> str:
    if reply.relayed and reply.relayed.steps is None:
        raise NoVerdict("its tool calls are unknown: the relay read no whole reply of a model")
    return reply.with_calls()


def _as_verdict(answer: bool | Verdict) -> Verdict:
    if type(answer) is bool:
        return _PLAIN_VERDICTS[answer]
    verdict = answer if isinstance(answer, Verdict) else Verdict(answer)
    if type(verdict.passed).__name__ not in ("bool", "bool_"):  # NumPy's counts too
        raise TypeError(f"return True, False or a Verdict, not {type(verdict.passed).__name__}")
    value = None if verdict.value is None else float(verdict.value)
    if value is not None and not abs(value) < 1e300:  # so that a sum of them is finite too
        raise ValueError(f"a Verdict's value must be a finite number under 1e300, not {value}")
    return Verdict(bool(verdict.passed), verdict.reason, value)


class _WatchedRow(Mapping[str, str]):
    """A case's cells, noting which are read: a cell that a check reads is part of the test."""

    def __init__(self, cells: Mapping[str, str], read: set[str]) -> None:
        self._cells, self._read = cells, read

    def __getitem__(self, column: str) -> str:
        self._read.add(name := as_name(column))  # even if it is absent: it may have been renamed
        return self._cells[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


def _judge_for(
    case: Case, traits: Traits, reply: Reply, output: str, judge: AskJudge
) -> Callable[[str], tuple[int, str]]:
    """The `ctx.judge` of one check, which shows the judge `output` and the rubric's evidence."""

    def ask(text: str) -> tuple[int, str]:
        rubric = for_the_judge(case, traits, reply.actual, text)
        with noting_touches(None):  # the judge's own files are not the check's
            return judge(traits.prompt, output, rubric)

    return ask


@dataclass
class Grader:
    """Grades replies with a suite's checks and settings."""

    registry: Registry
    extract: str = ""
    threshold: int = 4
    tools: Mapping[str, Json] = field(default_factory=dict)  # each offered tool's schema, by name
    all_checks: bool = False  # paid checks run even after a failure
    answer: str = ""  # the path of the part of a JSON reply that a check with no field reads
    columns_read: set[str] = field(default_factory=set)
    explains: bool = True  # wording a failure takes longer than most checks

    def __post_init__(self) -> None:
        known = self.registry.checks
        # Plug-ins go last and by name, or their order would be that of the sheet's rows.
        names = sorted(known, key=lambda name: name if known[name].package else "")
        by_cost = sorted(names, key=lambda name: (known[name].paid, not known[name].traits.embeds))
        self._cost = {name: rank for rank, name in enumerate(by_cost)}
        self._embedded = {name for name in known if known[name].traits.embeds}
        self._judged = {name for name in known if known[name].paid} - self._embedded
        self._unscored = {name for name in known if not known[name].traits.scores}

    def is_unscored(self, case: Case) -> bool:
        """Whether the case has no check yet. Then no rule is applied to it either."""
        kinds = self._unscored
        return case.checks[0].kind in kinds and all(c.kind in kinds for c in case.own_checks)

    def needs_judge(self, case: Case) -> bool:
        """Whether grading the case may ask the judge."""
        return any(c.kind in self._judged for c in case.checks) and not self.is_unscored(case)

    def needs_embedder(self, case: Case) -> bool:
        """Whether grading the case may ask the embedder."""
        return any(c.kind in self._embedded for c in case.checks) and not self.is_unscored(case)

    def grade(
        self,
        case: Case,
        reply: Reply,
        judge: AskJudge | None = None,
        similarity: Similarity | None = None,
    ) -> list[Outcome]:
        """The outcome of each check, cheapest first.

        Every free check runs, since metrics need them. A paid one is skipped if its model is not
        given.
        """
        checks = sorted(case.checks, key=lambda c: self._cost[kind_of(self.registry, c.kind).name])
        outcomes: list[Outcome] = []
        unscored, models = self.is_unscored(case), _Models(judge, similarity)
        for check in checks:
            if check.kind in self._unscored:
                reason = self._outcome(case, check, reply, models).reason
                outcomes.append(Outcome(check, "unscored", reason))
            elif unscored:
                outcomes.append(Outcome(check, "unscored"))
            elif self._is_skipped(check, models, outcomes):
                outcomes.append(Outcome(check, "skip"))
            else:
                outcomes.append(self._outcome(case, check, reply, models))
        return outcomes

    def _is_skipped(self, check: Check, models: _Models, earlier: list[Outcome]) -> bool:
        """Whether a paid check has no model to ask, or comes after an error or a failure."""
        if check.kind not in self._judged and check.kind not in self._embedded:
            return False
        if not (models.judge if check.kind in self._judged else models.similarity):
            return True
        # A rule's failure stops nothing, or a rule that is allowed to fail could hide a break.
        failed = any(outcome.status == "fail" and not outcome.check.rule for outcome in earlier)
        erred = any(outcome.status == "error" for outcome in earlier)
        return erred or (failed and not (self.all_checks or check.is_critical))

    def _outcome(self, case: Case, check: Check, reply: Reply, models: _Models) -> Outcome:
        try:
            with noting_touches(self.registry.touches):
                verdict = self._verdict(case, check, reply, models)
        except Ungradable as lack:
            is_metric = traits_of(self.registry, check).metric
            verdict = Verdict(False, str(lack) or "it cannot be graded", 0.0 if is_metric else None)
        except NoVerdict as error:
            return Outcome(check, "error", str(error))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # SystemExit and CancelledError too
            slow = isinstance(error, TimeoutError) and "regex" in str(error)
            crash = f"{check.kind} raised {type(error).__name__}: {clip(redact(str(error)), 300)}"
            return Outcome(check, "error", _SLOW_PATTERN if slow else storable(crash))
        reason = storable(str(verdict.reason))
        if not verdict.passed:
            reason = f"{check.field}: {reason}" if check.field else reason
            reason = f"rule {check.rule.id}: {reason}" if check.rule else reason
            reason = f"the model refused; {reason}" if reply.ending == "declined" else reason
        return Outcome(check, "pass" if verdict.passed else "fail", reason, verdict.value)

    def graded_part(self, check: Check, traits: Traits, reply: Reply) -> str:
        """What the check is given of the reply. Raises Ungradable."""
        if reply.ending == "cut_off":
            raise Ungradable("the reply was cut off by the token limit; raise --max-tokens")
        if reply.ending == "refused":
            raise Ungradable("the reply was filtered: the provider or the model refused to go on")
        if reply.unfinished:
            raise Ungradable(reply.unfinished)
        # A check for leaks would pass on what is left.
        if reply.secrets or HIDDEN_IN_REPLY in reply.actual:
            raise Ungradable(_leak(reply))
        text = reply.actual
        about_tools = traits.tool_calls or check.field in ("text", "tool_calls")
        lists_its_own = reply.tool_calls is None and '"tool_calls"' in text
        if self.tools and about_tools and (text or reply.steps) and not lists_its_own:
            text = reply.with_calls()
        elif reply.relayed and (traits.tool_calls or check.field == "tool_calls"):
            text = text if lists_its_own else _with_relayed_calls(reply)
        elif self.answer and traits.reads_answer and not check.field:
            text = _answer_in(text, self.answer)
        if self.extract and not (reply.relayed and traits.tool_calls and not lists_its_own):
            part = last_group(self.extract, text if traits.takes_schema else nfc(text))
            if part is None:
                raise Ungradable(f"--extract found no match in {quoted(text)}")
            text = part
        if check.field:
            text = _field(text, check, traits)
        return text.strip() if traits.takes_schema else nfc(text.strip())

    def _verdict(self, case: Case, check: Check, reply: Reply, models: _Models) -> Verdict:
        name, negated, arguments = kind_of(self.registry, check.kind)
        definition = self.registry.checks[name]
        traits = definition.traits
        actual = self.graded_part(check, traits, reply)
        if (negated or definition.paid) and not folded(actual).strip():
            raise Ungradable("the reply is empty")
        schemas = self.registry.schemas if traits.takes_schema else {}
        context = Context(
            actual=actual,
            expected=schemas.get(check.expected, check.expected),
            input=case.input,
            row=_WatchedRow(case.cells, self.columns_read),
            threshold=self.threshold,
            folder=self.registry.folder,
            tools=self.tools,
        )
        if check.kind in self._embedded and models.similarity:
            context = replace(context, _similarity=models.similarity)
        elif check.kind in self._judged and models.judge:
            context = replace(context, judge=_judge_for(case, traits, reply, actual, models.judge))
        function = (negated and definition.forbidden) or definition.function
        verdict = _as_verdict(function(context, *arguments))
        if not negated:
            reason = verdict.reason
            if self.explains and not (verdict.passed or reason):
                reason = explain(name, traits, check.expected, actual, negated=False)
            by_default = float(verdict.passed) if traits.metric else None
            value = by_default if verdict.value is None else verdict.value
            return Verdict(verdict.passed, reason, value)
        if verdict.passed and verdict.reason and definition.forbidden:
            return Verdict(False, verdict.reason, verdict.value)
        if not verdict.passed:
            texts = [actual, *self._parts_of_calls(check, traits, reply)]
            for actual, expected in other_readings(traits, texts, context.expected):
                with suppress(Ungradable):  # then it is no fair reading
                    reading = replace(context, actual=actual, expected=expected)
                    if _as_verdict(function(reading, *arguments)).passed:
                        break
            else:
                return Verdict(True, "", verdict.value)
        reason = explain(name, traits, check.expected, actual, negated=True)
        return Verdict(False, reason, verdict.value)

    def _parts_of_calls(self, check: Check, traits: Traits, reply: Reply) -> Iterator[str]:
        """The texts inside a reply with tool calls. The JSON around them is ours."""
        is_text_check = traits.compares in ("whole", "part", "pattern")
        if reply.all_calls and is_text_check and not (check.field or self.extract or reply.relayed):
            yield from (nfc(said.text) for said in reply.messages if said.role == "assistant")
            yield from map(nfc, strings_in([call.arguments for call in reply.all_calls]))


def passes(actual: str, expected: str, kind: str, *, suite: str | Path) -> bool:
    """Whether a reply passes one free check, graded as a run of the suite in that folder would."""
    with environment.imports_from(folder := Path(suite).resolve()):
        registry = _registry_once(folder)
        try:
            check = read_check(registry, Check(kind, expected.strip()))
        except BadCheck as bad:
            raise InputError(f"{bad.column}: {bad}") from None
        case = Case("", 0, "", (check,), "", False, 1, "", {})
        outcome = deciding(Grader(registry).grade(case, Reply(actual)))
    if outcome.status == "unscored":
        raise InputError(f"{kind} checks nothing, so no reply passes or fails it.")
    if outcome.status == "skip":
        raise InputError(f"{kind} asks a model, so only a run can grade it.")
    if outcome.status == "error":
        raise NoVerdict(outcome.reason)
    return outcome.status == "pass"

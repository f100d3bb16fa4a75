"""Suggests a tighter check for a weak one, after trying it on the wrong and right replies."""

import re
from collections.abc import Iterator, Sequence

from evalsheet.checks.words import items_of
from evalsheet.core.records import Check
from evalsheet.tools.audit.subject import NUMBER, Subject
from evalsheet.tools.audit.wrong import ECHOED, NEGATED, Wrong

_IN_GENERAL = {
    "empty JSON": 'name what must be there: json {"key": "value"}, or "required" in the schema',
    "JSON with no values": 'give each required key a "type" in the schema, or add a json check',
    "broken JSON": 'use json {"key": "value"}, which parses the reply',
    "an unrelated source": "use cites with the id of the right source, in place of any",
    "a call with no arguments": 'name the arguments, as in tool_call NAME {"key": "value"}',
    "a wrong number": "use number, with a narrow tolerance or none",
}
_NEGATION = r"(?i)\b(not|never|no) "
_SAY_WHAT = "say what the answer is, with label, number, json, a regex between ^ and $, or a rubric"
_RUBRIC = "name in the rubric the fact that must be there, add a free check, or change the judge"


def _escaped(text: str) -> str:
    return re.escape(text).replace("\\ ", " ")


def _changes(
    subject: Subject, field: str, kinds: set[str]
) -> Iterator[tuple[list[Check], list[Check]]]:
    """The checks to take out and to put in, the strictest first."""
    stating = [check for check in subject.answers if check.field == field]
    loose = [check for check in stating if subject.meanings[check].traits.compares != "whole"]
    answers = subject.answers_for(field)
    compared = {check: subject.meanings[check].traits.compares for check in stating}
    several = [i for c in stating if compared[c] == "items" for i in items_of(c.expected)]
    has_forms = any(
        how == "date" or (how == "pattern" and "|" in c.expected) for c, how in compared.items()
    )
    is_one_text = len(answers) == 1 and not several and not has_forms
    if is_one_text and "broken JSON" not in kinds:
        kind = "number" if NUMBER.fullmatch(answers[0]) else "label"
        yield loose, [Check(kind, answers[0], field)]
    guards = []
    if NEGATED in kinds:
        either = "|".join(map(_escaped, dict.fromkeys([*answers, *several])))
        guards.append(Check("not_regex", rf"{_NEGATION}(\w+ )?({either})", field))
    if ECHOED in kinds and subject.case.input.strip():
        opening = " ".join(subject.case.input.strip().split("\n")[0].split(" ")[:5])
        guards.append(Check("not_contains", opening, field))
    yield [], guards


def _passes(subject: Subject, reply: str, added: Sequence[Check]) -> bool:
    """Whether the reply passes. Our regex is slow to compile, so it runs only on a negation."""
    negates = re.search(_NEGATION, reply)
    relevant = [check for check in added if negates or not check.expected.startswith(_NEGATION)]
    return subject.passes(reply, relevant)


def _mends(subject: Subject, added: Sequence[Check], wrongs: Sequence[Wrong]) -> bool:
    # Each suggestion deals with the negation by design, or is `number`, which ignores words.
    return not any(_passes(subject, w.reply, added) for w in wrongs if w.kind != NEGATED)


def tighter_check(subject: Subject, accepted: Sequence[Wrong]) -> str:
    """Advice on a check that would reject these wrong replies and still pass a right one."""
    first = accepted[0]
    if first.for_judge:
        return _RUBRIC
    wrongs = [wrong for wrong in accepted if wrong.field == first.field]
    kinds = {wrong.kind for wrong in wrongs}
    fair: list[str] = []
    harsh: list[str] = []
    for out, added in _changes(subject, first.field, kinds):
        if added and _mends(subject, added, wrongs):
            named = " and ".join(f"{check.kind} {check.expected}" for check in added)
            advice = f"{'use' if out else 'add'} {named}"
            checks = [*(check for check in subject.free if check not in out), *added]
            if any(_passes(subject, reply, checks) for reply in subject.seen):
                return advice
            (fair if subject.passing_reply is None else harsh).append(advice)
    if fair:  # no right reply is known, so only the user can tell which suits
        return " or, if it may say more, ".join(fair)
    if harsh:
        return f"{harsh[-1]} (which the last reply would fail), or let a rubric grade a sentence"
    return next((_IN_GENERAL[w.kind] for w in accepted if w.kind in _IN_GENERAL), _SAY_WHAT)

"""What the report page needs to take a review."""

from collections.abc import Mapping, Sequence

from evalsheet.checks.wording import demand, described
from evalsheet.core.records import Attempt, Check, Json
from evalsheet.core.text import digest
from evalsheet.sheet.apostrophe import NEEDS_PROTECTION
from evalsheet.tools.review.marks import COLUMNS, FILE, LONGEST_REPLY, MARKED_AT, Item, checked_now

# The free checks whose expected value is a right answer, in words that anyone can type.
_TAKE_AN_ANSWER = (
    "exact_match",
    "exact_match_cased",
    "label",
    "contains",
    "contains_cased",
    "number",
    "date",
)

# What `number` takes as its expected value, in JavaScript's dialect. A test holds the two together.
_SIGN = r"(?:(?![—―⸺⸻﹘])[\p{Pd}−➖˗⁒+])"
_SEPARATORS = ("[,٬]", "['’ʼ′]", "_", r"(?! )\p{Zs}")
_GROUPED = "|".join(rf"(?:{separator}\p{{Nd}}{{3}})+" for separator in _SEPARATORS)
_WHOLE = rf"(?:(?!0)\p{{Nd}}{{1,3}}(?:{_GROUPED})|\p{{Nd}}+)"
_FRACTION = r"(?:[.٫]\p{Nd}+)"
_VALUE = rf"\s*{_SIGN}?(?:{_WHOLE}{_FRACTION}?|{_FRACTION})(?:[eE]{_SIGN}?\p{{Nd}}{{1,3}})?\s*"
_NUMBER = rf"^{_VALUE}(?:(?:\+/?-|±){_VALUE})?$"


def _without_blanks(parts: Json) -> Json:
    return {name: part for name, part in parts.items() if part}


def _check(check: Check) -> Json:
    parts: Json = {"text": described(check), "field": check.field, "isRule": bool(check.rule)}
    if check.kind in _TAKE_AN_ANSWER:
        parts |= {"kind": check.kind, "demand": demand(check.kind).removeprefix("should ")}
    return _without_blanks(parts)


def _item(item: Item, attempts: Sequence[Attempt]) -> Json:
    case, result, seen = item
    replies = [attempt.reply and attempt.reply.actual for attempt in attempts]
    position = replies.index(result.actual) if result.actual in replies else 0
    asked = [judging.rubric for judging in attempts[position].judgings] if attempts else []
    stated = {check.expected for check in case.checks}
    evidence = [text for text in asked if text not in stated]
    return {
        "id": case.id,
        "kind": seen.kind,
        "fingerprint": str(seen),
        "ofCase": seen.case,
        "ofReply": seen.reply,
        "checks": [*map(_check, case.own_checks if seen.kind == "unscored" else case.checks)],
        "replaces": seen.check,
        "checkedNow": checked_now(item),
        **_without_blanks({"evidence": evidence, "attempt": position}),
    }


def review_json(
    suite: str, items: Sequence[Item], attempts: Mapping[str, Sequence[Attempt]], separator: str
) -> Json:
    """What the report page needs to take a review, and to save it as review.csv.

    `key` is where the page of an earlier release kept all its marks, in the browser's storage.
    """
    return {
        "suite": suite,
        "key": "evalsheet-review-1-" + digest([suite, [[i.case.id, *i.seen] for i in items]]),
        "items": [_item(item, attempts.get(item.case.id, ())) for item in items],
        "file": FILE,
        "columns": [*COLUMNS, MARKED_AT],
        "separator": separator,
        "longest": LONGEST_REPLY,
        "needsProtection": NEEDS_PROTECTION,
        "number": _NUMBER,
    }

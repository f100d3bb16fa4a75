"""What the report page needs to take a review."""

from collections.abc import Mapping, Sequence

from evalsheet.checks.wording import described
from evalsheet.core.records import Attempt, Json
from evalsheet.core.text import digest
from evalsheet.sheet.apostrophe import NEEDS_PROTECTION
from evalsheet.tools.review.marks import COLUMNS, FILE, LONGEST_REPLY, Item


def _item(item: Item, attempts: Sequence[Attempt]) -> Json:
    case, result, seen = item
    replies = [attempt.reply and attempt.reply.actual for attempt in attempts]
    position = replies.index(result.actual) if result.actual in replies else 0
    asked = [judging.rubric for judging in attempts[position].judgings] if attempts else []
    stated = {check.expected for check in case.checks}
    parts = {
        "checks": [] if seen.kind == "unscored" else [*map(described, case.checks)],
        "field": case.own_checks[seen.check].field,
        "evidence": [text for text in asked if text not in stated],
        "attempt": position,
    }
    given = {name: part for name, part in parts.items() if part}
    return {"id": case.id, "kind": seen.kind, "fingerprint": str(seen), **given}


def review_json(
    suite: str, items: Sequence[Item], attempts: Mapping[str, Sequence[Attempt]], separator: str
) -> Json:
    """What the report page needs to take a review, and to save it as review.csv.

    `key` names the marks in the browser's storage, which all local files may share.
    """
    return {
        "key": "evalsheet-review-1-" + digest([suite, [[i.case.id, *i.seen] for i in items]]),
        "items": [_item(item, attempts.get(item.case.id, ())) for item in items],
        "file": FILE,
        "columns": COLUMNS,
        "separator": separator,
        "longest": LONGEST_REPLY,
        "needsProtection": NEEDS_PROTECTION,
    }

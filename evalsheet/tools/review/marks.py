"""Which cases are for review, and review.csv, in which a person's marks come back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, cast

from evalsheet.checks.wording import described
from evalsheet.core.records import REVIEW, Attempt, Case, Json, Result, Run
from evalsheet.core.snapshots import request_cells
from evalsheet.core.text import as_name, digest, lf, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import FALSE_WORDS, NEEDS_PROTECTION, TRUE_WORDS
from evalsheet.sheet.cases import is_reserved
from evalsheet.sheet.table import Row, Table, read_table
from evalsheet.sheet.writing import write_sheet

# Which cases are for review, and how a mark is tied to the case and reply that it is about.

Kind = Literal["unscored", "judged", "failed"]
_FINGERPRINT = re.compile(r"v1-(unscored|judged|failed)-(\d{1,5})-([0-9a-f]{10})-([0-9a-f]{10})")


def of_case(case: Case) -> str:
    """Of what it asks and demands. Its id, notes, category and points may change freely."""
    cells = {
        column: text
        for column, text in case.cells.items()
        if text.strip() and not (is_reserved(column) or column.startswith("note"))
    }
    checks = [(check.kind, check.expected, check.field) for check in case.own_checks]
    return digest([case.input, checks, cells, request_cells(case, ())])[:10]


def of_reply(reply: str) -> str:
    return digest(nfc(lf(reply)).strip())[:10]


class Seen(NamedTuple):
    """What the reviewer was shown. `review.csv` holds it in the column `fingerprint`."""

    kind: Kind
    check: int  # which of the case's own checks a new `expected` replaces
    case: str
    reply: str

    def __str__(self) -> str:
        return "-".join(map(str, ("v1", *self)))


def parse_seen(text: str) -> Seen | None:
    if match := _FINGERPRINT.fullmatch(text):
        return Seen(cast(Kind, match[1]), int(match[2]), match[3], match[4])
    return None


def seen_in(case: Case, result: Result) -> Seen:
    kind: Kind = "judged" if result.judge_score is not None else "failed"
    stated = [(check.kind, check.expected) for check in case.own_checks]
    shown = (result.assertion_type, result.expected)
    check = stated.index(shown) if shown in stated else 0
    kind = "unscored" if result.status == "unscored" else kind
    return Seen(kind, check, of_case(case), of_reply(result.actual))


class Item(NamedTuple):
    case: Case
    result: Result
    seen: Seen


def items_of(run: Run, cases: Sequence[Case]) -> Iterator[Item]:
    """In the sheet's order, which gives away nothing of the judge's scores."""
    results = {result.id: result for result in run.results}
    for case in cases:
        result = results[case.id]
        judged = result.status == "pass" and result.judge_score is not None
        if judged or result.status in ("unscored", "fail"):
            yield Item(case, result, seen_in(case, result))


# review.csv: written for a person to fill in, and read back as their marks.

FILE = "review.csv"
FILLED_IN = ("verdict", "assertion_type", "expected", "note")
COLUMNS = ("id", "input", "actual", *FILLED_IN, "checked_now", "fingerprint")
LONGEST_REPLY = 30_000  # a cell of Excel holds 32,767 characters
_VERDICTS = {
    **dict.fromkeys(("right", "correct", "pass", "yes", "y", "ok", "good", *TRUE_WORDS), "right"),
    **dict.fromkeys(("wrong", "incorrect", "fail", "no", "n", "bad", *FALSE_WORDS), "wrong"),
    "": "",
}


@dataclass(frozen=True)
class Mark:
    """One row that a reviewer filled in."""

    place: str
    id: str
    input: str
    actual: str
    verdict: str  # right, wrong or blank
    assertion_type: str
    expected: str
    note: str
    category: str
    seen: Seen | None  # None for a row that they added


def write_review(
    path: Path, items: Sequence[Item], exchanges: Mapping[str, str], separator: str
) -> None:
    """`exchanges` has, by id, all that led up to a reply which answers more than its input."""

    def row(item: Item) -> list[str]:
        case, result, seen = item
        checks = "\n".join(
            map(described, case.own_checks if seen.kind == "unscored" else case.checks)
        )
        shown = [case.id, case.input, result.actual[:LONGEST_REPLY]]
        exchange = [exchanges.get(case.id, "")[-LONGEST_REPLY:]] if exchanges else []
        return [*shown, *[""] * len(FILLED_IN), checks, str(seen), *exchange]

    write_sheet(path, [[*COLUMNS, *["exchange"] * bool(exchanges)], *map(row, items)], separator)


def _is_filled_in(row: Row) -> bool:
    return any(row.cells.get(column, "").strip() for column in FILLED_IN)


def _problems(row: Row, mark: Mark) -> Iterator[tuple[str, str]]:
    typed = row.cells.get("verdict", "").strip()
    if typed and not mark.verdict:
        hint = suggest(typed.lower(), ("right", "wrong"))
        yield "verdict", f"{quoted(typed)} is not right, wrong or blank.{hint}"
    if (fingerprint := row.cells.get("fingerprint", "").strip()) and not mark.seen:
        yield "fingerprint", f"{quoted(fingerprint)} was changed. Restore it, or review it anew."
    if mark.assertion_type not in ("", REVIEW) and not mark.expected and mark.verdict != "right":
        yield "expected", "it is blank, and the row has an assertion_type. Fill it in."


def _mark(table: Table, row: Row) -> Mark:
    def cell(column: str) -> str:
        return nfc(row.cells.get(column, "").strip())

    return Mark(
        f"{table.name}, row {row.number}",
        cell("id"),
        nfc(row.cells.get("input", "")),
        row.cells.get("actual", ""),
        _VERDICTS.get(cell("verdict").lower().rstrip(".!"), ""),
        as_name(cell("assertion_type")),
        cell("expected"),
        cell("note"),
        cell("category"),
        parse_seen(cell("fingerprint")),
    )


def read_marks(path: Path, encoding: str) -> list[Mark]:
    """The rows that were filled in or added. Raises InputError with every problem."""
    table = read_table(path, COLUMNS, encoding)
    if "id" not in table.columns or {"verdict", "expected"}.isdisjoint(table.columns):
        raise InputError(
            f"{table.name} is not a review: its header needs id, and verdict or expected. "
            "Make one with `evalsheet review`, or download it from the report."
        )
    problems = [*table.problems, *map(table.misplaced, filter(_is_filled_in, table.above))]
    problems += (
        f"{table.name}, column {column}: rename it, or what it holds would be ignored.{hint}"
        for column in table.columns
        if column not in COLUMNS and (hint := suggest(column, {*FILLED_IN} - {*table.columns}))
    )
    marks: list[Mark] = []
    first_rows: dict[str, int] = {}
    for row in table.rows:
        mark = _mark(table, row)
        if not (_is_filled_in(row) or (mark.input.strip() and not mark.seen)):
            continue
        problems += (f"{table.place(row.number, at)}: {why}" for at, why in _problems(row, mark))
        if mark.id and (first := first_rows.setdefault(mark.id, row.number)) != row.number:
            problems.append(
                f"{table.place(row.number, 'id')}: {quoted(mark.id)} is marked in row {first} too. "
                "Keep one of the two."
            )
        marks.append(mark)
    if problems:
        raise InputError(*problems)
    return marks


# What the page needs to take a review, and to write it as review.csv.


def _item(item: Item, attempts: Sequence[Attempt]) -> Json:
    case, result, seen = item
    replies = [attempt.reply and attempt.reply.actual for attempt in attempts]
    shown = replies.index(result.actual) if result.actual in replies else 0
    asked = [judging.rubric for judging in attempts[shown].judgings] if attempts else []
    stated = {check.expected for check in case.checks}
    parts = {
        "checks": [] if seen.kind == "unscored" else [*map(described, case.checks)],
        "field": case.own_checks[seen.check].field,
        "evidence": [text for text in asked if text not in stated],
        "attempt": shown,
    }
    given = {name: part for name, part in parts.items() if part}
    return {"id": case.id, "kind": seen.kind, "fingerprint": str(seen), **given}


def review_json(
    suite: str, items: Sequence[Item], attempts: Mapping[str, Sequence[Attempt]], separator: str
) -> Json:
    """`key` names the marks in the browser's storage, which all local files may share."""
    return {
        "key": "evalsheet-review-1-" + digest([suite, [[i.case.id, *i.seen] for i in items]]),
        "items": [_item(item, attempts.get(item.case.id, ())) for item in items],
        "file": FILE,
        "columns": COLUMNS,
        "separator": separator,
        "longest": LONGEST_REPLY,
        "needsProtection": NEEDS_PROTECTION,
    }

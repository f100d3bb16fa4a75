"""Which cases are for review, and review.csv, in which a person's marks come back."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

from evalsheet.checks.wording import described
from evalsheet.core.files import shown
from evalsheet.core.records import REVIEW, Attempt, Case, Result, Run
from evalsheet.core.snapshots import request_cells
from evalsheet.core.text import as_name, digest, lf, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.runs.inputs import Inputs, files_of
from evalsheet.runs.requests import input_for_judge
from evalsheet.settings import merge, read_keys
from evalsheet.sheet.apostrophe import FALSE_WORDS, TRUE_WORDS
from evalsheet.sheet.cases import is_reserved
from evalsheet.sheet.table import Row, Table, read_table
from evalsheet.sheet.writing import write_sheet
from evalsheet.store.results import outputs_in, read_run
from evalsheet.tools.show import attempts_by_case

Kind = Literal["unscored", "judged", "failed"]
_FINGERPRINT = re.compile(r"v1-(unscored|judged|failed)-(\d{1,5})-([0-9a-f]{10})-([0-9a-f]{10})")
FILE = "review.csv"
FILLED_IN = ("verdict", "assertion_type", "expected", "note")
COLUMNS = ("id", "input", "actual", *FILLED_IN, "check", "reviewer", "checked_now", "fingerprint")
MARKED_AT = "marked_at"  # a column that only the page writes
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z")
LONGEST_REPLY = 30_000  # a cell of Excel holds 32,767 characters
_VERDICTS = {
    **dict.fromkeys(("right", "correct", "pass", "yes", "y", "ok", "good", *TRUE_WORDS), "right"),
    **dict.fromkeys(("wrong", "incorrect", "fail", "no", "n", "bad", *FALSE_WORDS), "wrong"),
    "": "",
}


def of_case(case: Case) -> str:
    """A fingerprint of what the case asks and demands, not of its id, notes, category or points."""
    cells = {
        column: text
        for column, text in case.cells.items()
        if text.strip() and not (is_reserved(column) or column.startswith("note"))
    }
    checks = [(check.kind, check.expected, check.field) for check in case.own_checks]
    return digest([case.input, checks, cells, request_cells(case, ())])[:10]


def of_reply(reply: str) -> str:
    """A fingerprint of a reply, whatever its line ends and outer spaces."""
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
    """Reads a `fingerprint` cell. None if it is blank or damaged."""
    if match := _FINGERPRINT.fullmatch(text):
        return Seen(cast(Kind, match[1]), int(match[2]), match[3], match[4])
    return None


def seen_in(case: Case, result: Result) -> Seen:
    """What a reviewer is shown of this result."""
    kind: Kind = "judged" if result.judge_score is not None else "failed"
    stated = [(check.kind, check.expected) for check in case.own_checks]
    deciding = (result.assertion_type, result.expected)
    check = stated.index(deciding) if deciding in stated else 0
    kind = "unscored" if result.status == "unscored" else kind
    return Seen(kind, check, of_case(case), of_reply(result.actual))


class Item(NamedTuple):
    """A case that is for review."""

    case: Case
    result: Result
    seen: Seen


def items_of(run: Run, cases: Sequence[Case]) -> Iterator[Item]:
    """The unscored, failed and judged cases, in the sheet's order so as to hide the scores."""
    results = {result.id: result for result in run.results}
    for case in cases:
        result = results[case.id]
        judged = result.status == "pass" and result.judge_score is not None
        if judged or result.status in ("unscored", "fail"):
            yield Item(case, result, seen_in(case, result))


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
    check: int  # the number of the check that it is about, or 0 if it does not say
    signature: str  # who marked it, if the file says
    file: str  # its name, which stands for the reviewer if it does not
    marked_at: str  # blank if the file does not say
    problem: str = ""  # what is wrong with the row

    @property
    def is_cleared(self) -> bool:
        """Whether it only says that the reviewer took their mark away."""
        return bool(self.marked_at) and not (self.verdict or self.expected or self.note)

    @property
    def name(self) -> str:
        """The id of its case. A new one with none gets one from its input."""
        return self.id or f"review-{digest(self.input.strip())[:6]}"


class Review(NamedTuple):
    """One file of marks."""

    marks: Sequence[Mark]
    path: Path
    unread: Sequence[str]  # a message for each row that could not be read


def export_review(folder: Path, flags: Mapping[str, object], path: Path, *, force: bool) -> int:
    """Writes the last run's cases that are for review to `path`, and gives their number."""
    keys = read_keys(folder)
    settings = merge(keys, flags)
    run = read_run(folder / settings.out)
    inputs = fresh_inputs(folder, keys, settings.out, run)
    _require_free(path, inputs, settings.out, force=force)
    items = list(items_of(run, inputs.cases))
    attempts = attempts_by_case(folder, keys, settings.out, run, {item.case.id for item in items})
    header, rows = [*COLUMNS], [*map(_row, items)]
    if any(exchanges := [_exchange(item, attempts[item.case.id]) for item in items]):
        header.append("exchange")
        rows = [[*row, text[-LONGEST_REPLY:]] for row, text in zip(rows, exchanges, strict=True)]
    write_sheet(path, [header, *rows], settings.results_separator)
    return len(items)


def _require_free(path: Path, inputs: Inputs, out: str, *, force: bool) -> None:
    kept = [
        *files_of(inputs.folder, vars(inputs.settings)),
        *(output.path for output in outputs_in(inputs.folder / out)),
        *(Path(file.path) for case in inputs.cases for file in case.files),
    ]
    if path.resolve() in map(Path.resolve, kept) or path.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"-o: {shown(path)} cannot be the review. Name a new .csv file.")
    if path.exists() and not force:
        raise InputError(
            f"{shown(path)} exists, and may hold someone's marks. Name another file with -o, or "
            "add --force to replace it."
        )


def checked_now(item: Item) -> str:
    """The case's checks in words. Several are numbered, for the column `check`."""
    checks = item.case.own_checks if item.seen.kind == "unscored" else item.case.checks
    lines = [*map(described, checks)]
    if len(lines) == 1:
        return lines[0]
    lines[item.seen.check] += " (a correction replaces this one)"
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def _row(item: Item) -> list[str]:
    case, result, seen = item
    cells = {"id": case.id, "input": case.input, "actual": result.actual[:LONGEST_REPLY]}
    cells |= {"checked_now": checked_now(item), "fingerprint": str(seen)}
    return [cells.get(column, "") for column in COLUMNS]


def _exchange(item: Item, attempts: Sequence[Attempt]) -> str:
    """All that led up to the reply, if that is more than the case's input."""
    for made in reversed(attempts):
        if made.reply and made.reply.actual == item.result.actual:
            said = input_for_judge(item.case, made.request, made.reply)
            if said != item.case.input:
                return said
    return ""


def _is_filled_in(row: Row) -> bool:
    return any(row.cells.get(column, "").strip() for column in FILLED_IN)


def _problems(row: Row, mark: Mark) -> Iterator[tuple[str, str]]:
    typed = row.cells.get("verdict", "").strip()
    if typed and not mark.verdict:
        hint = suggest(typed.lower(), ("right", "wrong"))
        yield "verdict", f"{quoted(typed)} is not right, wrong or blank.{hint}"
    if (fingerprint := row.cells.get("fingerprint", "").strip()) and not mark.seen:
        yield "fingerprint", f"{quoted(fingerprint)} was changed. Restore it, or review it anew."
    if (number := row.cells.get("check", "").strip()) and not mark.check:
        yield "check", f"{quoted(number)} is not a number from checked_now. Write one, or nothing."
    if mark.assertion_type not in ("", REVIEW) and not mark.expected and mark.verdict != "right":
        yield "expected", "it is blank, and the row has an assertion_type. Fill it in."


def _mark(table: Table, row: Row, signature: str, file: str) -> Mark:
    def cell(column: str) -> str:
        return nfc(row.cells.get(column, "").strip())

    number = re.fullmatch(r"([0-9]{1,5})(?:[.,]0*)?", cell("check"))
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
        int(number[1]) if number else 0,
        cell("reviewer").casefold() or signature,
        file,
        cell(MARKED_AT) if _TIME.fullmatch(cell(MARKED_AT)) else "",
    )


def read_files(paths: Sequence[Path], encoding: str) -> list[Review]:
    """The rows that were filled in or added, in each file. A wrong row carries its `problem`.

    A file's name stands for a reviewer who gave none, with its folder if two have that name.
    Of a person's dated marks on one reply, only the last is kept, whatever the order of the files.
    Raises InputError if a header is wrong.
    """
    names = Counter(path.name for path in set(paths))
    reviews = [
        _read(path, encoding, path.name if names[path.name] == 1 else "/".join(path.parts[-2:]))
        for path in dict.fromkeys(paths)
    ]
    dated = [mark for review in reviews for mark in review.marks if mark.marked_at]
    dated.sort(key=lambda mark: mark.marked_at)
    latest = {(mark.signature, mark.id, mark.seen): mark.marked_at for mark in dated}

    def stands(mark: Mark) -> bool:
        return mark.marked_at in ("", latest.get((mark.signature, mark.id, mark.seen)))

    return [review._replace(marks=[*filter(stands, review.marks)]) for review in reviews]


def _read(path: Path, encoding: str, name: str) -> Review:
    table = read_table(path, COLUMNS, encoding)
    if "id" not in table.columns or {"verdict", "expected"}.isdisjoint(table.columns):
        raise InputError(
            f"{table.name} is not a review: its header needs id, and verdict or expected. "
            "Make one with `evalsheet review`, or download it from the report."
        )
    if misspelt := [
        f"{table.name}, column {column}: rename it, or what it holds would be ignored.{hint}"
        for column in table.columns
        if column not in COLUMNS and (hint := suggest(column, {*FILLED_IN} - {*table.columns}))
    ]:
        raise InputError(*misspelt)
    names = {nfc(row.cells.get("reviewer", "").strip()).casefold() for row in table.rows} - {""}
    signature = names.pop() if len(names) == 1 else ""  # a name in one row signs them all
    marks: list[Mark] = []
    first_rows: dict[str, int] = {}
    for row in table.rows:
        mark = _mark(table, row, signature, name)
        if not (_is_filled_in(row) or mark.marked_at or (mark.input.strip() and not mark.seen)):
            continue
        problems = list(_problems(row, mark))
        if (first := first_rows.setdefault(mark.name, row.number)) != row.number:
            fix = "Keep one of the two." if mark.id else "Delete one, or give it an id."
            problems.append(("id", f"{quoted(mark.name)} is marked in row {first} too. {fix}"))
        told = " ".join(f"{table.place(row.number, at)}: {why}" for at, why in problems)
        marks.append(replace(mark, problem=told))
    return Review(
        marks, path, [*table.problems, *map(table.misplaced, filter(_is_filled_in, table.above))]
    )

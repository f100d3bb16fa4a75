"""The cells that a spreadsheet has rewritten since the baseline, and those at risk of that."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from itertools import islice

from evalsheet.core.records import OF_REQUESTS, Case
from evalsheet.core.snapshots import Entry, Snapshot, Test
from evalsheet.core.text import as_name, nfc, quoted
from evalsheet.sheet.apostrophe import (
    FALSE_WORDS,
    TRUE_WORDS,
    at_risk,
    is_formula,
    is_protected,
    is_value,
)
from evalsheet.sheet.cases import is_reserved
from evalsheet.sheet.table import Table

_ERROR = re.compile(r"#[^\W\da-z]+[!?]|#¿\w+\?|#¡\w+!|#N/[AD]|#\w+/0!|(?:Err|Błąd|Fehler): ?\d+")
_UNIT = re.compile(r"[%$€£¥₹₽]|zł")
_GENERAL = re.compile(r"-?(?:0|[1-9]\d*)(?:[.,]\d*[1-9])?")
_WITH_CENTS = re.compile(r"-?(?:0|[1-9][\d.,]*)[.,]\d\d")
_SCIENTIFIC = re.compile(r"-?\d(?:[.,]\d+)?E[-+]\d{2,3}")
_TIME = re.compile(r"(?:^|[ t])(\d\d?)(?=:| ?[ap]m)(?::(\d\d))?(?::(\d\d))?\s?([ap]m)?\Z")
_NUMERIC_DATE = r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.]) ?\d\d?\2 ?\d{4}|\d\d?/\d\d?/\d\d"
_SHORT_DATE = r"\d\d([-.])\d\d\3\d\d|\d\d?[-.] ?[^\W\d]{3,4}(?:-\d\d)?|[^\W\d]{3,4}[-. ]\d\d"
_SAVED_DATE = re.compile(f"{_NUMERIC_DATE}|{_SHORT_DATE}")
# As Excel shortens them in English, German, Polish, French, Spanish, Italian and Portuguese.
_MONTH_NAMES = (
    "jan sty ene gen, feb lut fév fev, mar mär mrz, apr kwi avr abr, may mai maj mag, "
    "jun cze juin giu, jul lip juil lug, aug sie aoû ago, sep wrz set, oct okt paź ott out, "
    "nov lis, dec dez gru déc dic"
)
_MONTHS = {
    name: month for month, names in enumerate(_MONTH_NAMES.split(","), 1) for name in names.split()
}
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "latin-1", "mac-roman")
_EXCEL_CELL_CHARS = 32_767

_MOST_TRIED = 20  # old ids for one row in one pass, so that a large sheet stays quick

# The column, its old and present text, and whether a rewrite there is proof by itself. One that
# is not could well be meant, and counts only when the sheet has other damage.
_Pair = tuple[str, str, str, bool]

_NOT_TEXT = ("points", "critical", "skip")  # these mean the same however they are spelt


@dataclass(frozen=True)
class Damage:
    """A cell that a spreadsheet rewrote, and how."""

    id: str  # as the sheet has it now
    row: int
    column: str
    old: str
    new: str
    cause: str

    def __str__(self) -> str:
        values = f"{quoted(self.old, 40)} became {quoted(self.new, 40)}"
        return f"row {self.row}, column {self.column}: {values} ({self.cause})"


@dataclass(frozen=True)
class Unprotected:
    """A value that a spreadsheet would rewrite, and that no apostrophe protects."""

    row: int
    column: str
    value: str

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column}: {quoted(self.value, 40)}"


def find_damage(baseline: Snapshot, cases: Sequence[Case], reply_column: str) -> list[Damage]:
    """The cells that a spreadsheet rewrote since the baseline was accepted.

    A cell with a protecting apostrophe is never damage: no spreadsheet puts one there.
    """
    old_ids = _old_ids(baseline, cases)
    found, proven = [], False
    for case in cases:
        old_id = old_ids.get(case.row, case.id)
        if entry := baseline.entries.get(old_id):
            pairs = (("id", old_id, case.id, True), *_pairs(entry, case, reply_column))
            for column, old, new, is_proof in pairs:
                cause = old != new and not is_protected(case.cells, column) and rewrite(old, new)
                if cause:
                    found.append(Damage(case.id, case.row, column, old, new, cause))
                    proven |= is_proof
    return found if proven else []


def find_unprotected(table: Table, used: Collection[str]) -> list[Unprotected]:
    """The values at risk in the reserved columns and the `used` ones. A workbook has none."""
    columns = [c for c in table.columns if c in used or (is_reserved(c) and c not in _NOT_TEXT)]
    return [
        Unprotected(row.number, column, row.cells[column])
        for row in (table.rows if table.separator else ())
        for column in columns
        if at_risk(row.cells[column]) and not is_protected(row.cells, column)
    ]


def rewrite(old: str, new: str) -> str:
    """What a spreadsheet did to turn `old` into `new`, or nothing if it is a person's edit.

    A rewrite keeps the value and ends in a form that spreadsheets write, so `007` to `7` is one and
    `7` to `007` is not.
    """
    if old == new:
        return ""
    if len(new) == _EXCEL_CELL_CHARS and old.startswith(new):
        return "cut to Excel's longest cell"
    if not old.isascii():
        if _lost_letters(old, new):
            return "letters turned to ?"
        if _misdecoded(old, new):
            return "letters read in the wrong encoding"
    for words in (TRUE_WORDS, FALSE_WORDS):
        if old.lower() in words and new.lower() in words and new.isupper():
            return "read as TRUE or FALSE"
    if len(old) < 500 and (cause := _as_number(old, new)):
        return cause
    if is_value(old) and _as_date(old, new):
        return "read as a date or time"
    return "evaluated as a formula" if is_formula(old) and _evaluated(old, new) else ""


# Which cell of the baseline each cell of the sheet was


def _pairs(entry: Entry, case: Case, reply_column: str) -> Iterator[_Pair]:
    old, cells = entry.test, case.cells
    yield "input", old.input, case.input, True
    for column, text in old.cells.items():
        if column not in OF_REQUESTS:  # the baseline holds only their fingerprints
            yield column, text, cells.get(column, text), True
    if old.checks != case.own_checks:
        yield from _expected(old, case)
    if old.points != case.points and not re.fullmatch(r"\d*[.,]?\d*", cells.get("points", "")):
        yield "points", f"{old.points:g}", cells["points"].strip(), True
    # A reply column is what is under test, so a change there may be the regression itself.
    column = "fake_reply" if old.typed else reply_column
    if column in cells and cells[column] != entry.answer:
        yield column, nfc(entry.answer).strip(), cells[column].strip(), old.typed


def _expected(old: Test, case: Case) -> Iterator[_Pair]:
    """The `expected` cells that were rewritten. Checks may have moved, so they pair by content."""
    suffixes = [
        column.removeprefix("assertion_type")
        for column, text in case.cells.items()
        if re.fullmatch(r"assertion_type(_\d+)?", column) and text.strip()
    ]
    suffixes.sort(key=lambda suffix: (len(suffix), suffix))
    now = {suffix: case.cells.get("expected" + suffix, "").strip() for suffix in suffixes}
    gone = []
    for position, check in enumerate(old.checks):
        in_place = suffixes[position : position + 1]
        if in_place and now[in_place[0]] == check.expected:
            del now[in_place[0]]
        else:
            gone.append(check)
    for check in list(gone):
        if moved := [suffix for suffix, text in now.items() if text == check.expected]:
            del now[moved[0]]
            gone.remove(check)
    for check in gone:
        for suffix, text in now.items():
            if rewrite(check.expected, text):
                same_kind = as_name(case.cells["assertion_type" + suffix]) == check.kind
                yield "expected" + suffix, check.expected, now.pop(suffix), same_kind
                break


def _old_ids(baseline: Snapshot, cases: Sequence[Case]) -> dict[int, str]:
    """For each row whose id was rewritten, the id that it had."""
    strays = _strays(baseline, cases)
    present = {case.id for case in cases} if strays else baseline.entries
    lost = {
        name: entry.test
        for name, entry in baseline.entries.items()
        if name not in present and (is_value(name) or is_formula(name) or not name.isascii())
    }
    found: dict[int, str] = {}
    keys: tuple[Callable[[str, str], object], ...] = (  # from an id and an input, surest first
        lambda name, text: (_digits(name), text),
        lambda name, text: text,
        lambda name, text: (_digits(name), re.sub(r"[^A-Za-z0-9]", "", text)),
        lambda name, text: _digits(name),
        lambda name, text: None,
    )
    for key in keys:
        groups: dict[object, dict[str, Test]] = {}
        for name, old in lost.items():
            groups.setdefault(key(name, old.input), {})[name] = old
        for case in strays if lost else ():
            group = {} if case.row in found else groups.get(key(case.id, case.input), {})
            fitting = [name for name in islice(group, _MOST_TRIED) if rewrite(name, case.id)]
            if fitting:
                name = max(fitting, key=lambda name: _likeness(lost[name], case))
                if found or _likeness(lost[name], case):
                    found[case.row] = name
                    del group[name], lost[name]
    return found


def _strays(baseline: Snapshot, cases: Sequence[Case]) -> list[Case]:
    """The rows that the baseline lacks. When 1.10 becomes a second 1.1, that is one of them."""
    strays, owners = [], dict[str, Case]()
    for case in cases:
        if case.id not in baseline.entries:
            strays.append(case)
        elif (owner := owners.setdefault(case.id, case)) is not case:
            old = baseline.entries[case.id].test
            if _likeness(old, case) > _likeness(old, owner):
                owners[case.id], case = case, owner
            strays.append(case)
    return strays


def _likeness(old: Test, case: Case) -> int:
    same_input = old.input == case.input or bool(rewrite(old.input, case.input))
    then, now = ([check.expected for check in each] for each in (old.checks, case.own_checks))
    return 2 * same_input + (then == now)


def _digits(name: str) -> str:
    return re.sub(r"\D", "", name).strip("0")


# The kinds of rewrite


def _as_number(old: str, new: str) -> str:
    unit = _UNIT.findall(old)
    if unit != _UNIT.findall(new) or not (before := set(_readings(_bare(old)))):
        return ""
    bare = _bare(new) if unit else new
    if unit and _WITH_CENTS.fullmatch(bare):
        return "read as a number" if before & set(_readings(bare)) else ""
    if _SCIENTIFIC.fullmatch(bare):
        after = Decimal(bare.replace(",", "."))
        digits = len(after.as_tuple().digits)
        extreme = "e" in old.lower() or not -5 < after.adjusted() < 11
        same = any(after in _shortened(value, digits) for value in before)
        return "turned to scientific notation" if extreme and same else ""
    if not _GENERAL.fullmatch(bare):
        return ""
    after = Decimal(bare.replace(",", "."))
    if after in before:
        return "lost its +" if old.lstrip().startswith("+") else "read as a number"
    # Spreadsheets keep 15 digits, and Excel saves a fraction in 11 characters.
    digits = 15 if bare.lstrip("-").isdigit() or len(bare) < 11 else len(after.as_tuple().digits)
    return "lost its last digits" if any(after in _shortened(v, digits) for v in before) else ""


def _bare(text: str) -> str:
    bare = re.sub(r"\s", "", _UNIT.sub("", text))
    return "-" + bare.strip("()-") if re.fullmatch(r"\(.*\)|[^-]*-", bare) else bare


def _readings(bare: str) -> Iterator[Decimal]:
    """The text as a number, with either mark as the decimal one."""
    if re.fullmatch(r"[-+]?[\d.,]{1,400}(?:[eE][-+]?\d{1,3})?", bare):
        for group, point in (",.", ".,"):
            if not re.search(rf"[{group}](?!\d{{3}}(?!\d))|^[-+]?0*[{group}]", bare):
                with suppress(ArithmeticError):
                    yield Decimal(bare.replace(group, "").replace(point, "."))


def _shortened(value: Decimal, digits: int) -> set[Decimal]:
    return {Context(digits, how).create_decimal(value) for how in (ROUND_HALF_UP, ROUND_DOWN)}


def _as_date(old: str, new: str) -> bool:
    (old_day, old_time), (new_day, new_time) = _day_and_time(old), _day_and_time(new)
    if old_time != new_time or (new_time and ":" not in new) or new != new.strip():
        return False
    return _same_day(old_day, new_day) if old_day else not new_day


def _day_and_time(text: str) -> tuple[str, tuple[int, int, int] | None]:
    text = text.strip().lower()
    if not (match := _TIME.search(text)):
        return text, None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "pm")
    return text[: match.start()], (hour, minute, second)


def _same_day(old: str, new: str) -> bool:
    before = _date_parts(old)
    if re.fullmatch(r"[2-6]\d{4}", new):  # the day's serial number, once its format is gone
        day = date(1899, 12, 30) + timedelta(int(new))
        return sorted(before) == sorted((day.year % 2000, day.month, day.day))
    if len(before) not in (2, 3) or not _SAVED_DATE.fullmatch(new):
        return False
    after = _date_parts(new)
    if re.sub(r"\d", "", old) == re.sub(r"\d", "", new):  # one layout, so nothing may move
        return before == after
    lost, added = Counter(before) - Counter(after), Counter(after) - Counter(before)
    if len(before) == 3 or lost:
        return not lost and len(before) == len(after)
    return len(after) == 2 or any(20 <= part < 100 or part == 1 for part in added)  # filled in


def _date_parts(day: str) -> list[int]:
    return [
        int(word) % 2000 if word.isdecimal() else _MONTHS.get(word[:4], _MONTHS.get(word[:3], -1))
        for word in re.findall(r"\d{1,9}|[^\W\d]+", day)
    ]


def _evaluated(old: str, new: str) -> bool:
    if _ERROR.fullmatch(new) or new == "=" + old:
        return True
    if re.fullmatch(r'="[^"]*"(?:&"[^"]*")*', old):
        return new == "".join(old.split('"')[1::2])
    if re.fullmatch(r"(?:[-+]\d{1,15}){2,}", old):  # Excel does the sum in +1-555-0100
        return new == str(sum(map(int, re.findall(r"[-+]\d+", old))))
    return old.startswith("=") and is_value(new.removeprefix("-"))


def _lost_letters(old: str, new: str) -> bool:
    new = new.replace("\ufffd", "?")
    if new.count("?") <= old.count("?") or (old[-1] in "？؟。…" and new == old[:-1] + "?"):
        return False
    kept = set(new) - {"?"}
    blanked = "".join(char if char.isascii() or char in kept else "?" for char in old)
    return re.sub(r"\?+", "?", blanked) == re.sub(r"\?+", "?", new)


def _misdecoded(old: str, new: str) -> bool:
    def legible(text: str) -> str:  # programs differ over the bytes that a code page lacks
        return re.sub("[\x80-\x9f\ufffd]", "", nfc(text)).strip()

    saved, seen = old.encode(errors="replace"), legible(new)
    return not seen.isascii() and any(
        legible(saved.decode(page, errors="ignore")) == seen for page in _CODE_PAGES
    )

"""From a table to cases and rules, with every problem of the sheet found in one pass."""

import difflib
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from evalsheet.core.records import (
    APPLIES_TO,
    OF_REQUESTS,
    REVIEW,
    Attachment,
    Case,
    Check,
    Rules,
    StoredRule,
)
from evalsheet.core.text import as_name, listed, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import FALSE_WORDS, TRUE_WORDS
from evalsheet.sheet.request_columns import FileReader, Report, read_request_columns
from evalsheet.sheet.table import Row, Table

log = logging.getLogger("evalsheet")

REQUIRED = ("id", "input", "expected", "assertion_type")
OPTIONAL = ("category", "field", "critical", "points", "skip", "fake_reply")
_PREFIXED = (*OF_REQUESTS, APPLIES_TO)
_CHECK_COLUMN = re.compile(r"(?:expected|assertion_type|field)(_[2-9]|_[1-9]\d+)?")
_UNSEEN = re.compile("[\u00a0\u00ad\u200b\u202f\u2060\ufeff]")  # these come with pasted text
_USUAL_KINDS = r"(?:not_)?(?:exact_match|contains|regex)(?:_cased)?|llm_rubric|json_schema"
# Thousands separators. A lone point or comma is a decimal mark, so it needs the other after it.
_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?![.,]\d{3}\Z)([.,'’ \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?"
)
_YES = {"yes", "y", "1", "x", *TRUE_WORDS}
_NO = {"", "no", "n", "0", *FALSE_WORDS}

# Takes a check as typed and gives it in canonical form. Raises BadCheck.
CheckReader = Callable[[Check], Check]


class BadCheck(Exception):
    """A check that cannot be used. `column` is the one at fault, without its number."""

    def __init__(self, column: str, message: str) -> None:
        super().__init__(message)
        self.column = column


def find_sheet(folder: Path, named: str) -> Path:
    """The suite's sheet: the file that is `named`, or else tests.csv or tests.xlsx."""
    if named:
        return folder / named
    found = [folder / name for name in ("tests.csv", "tests.xlsx") if (folder / name).exists()]
    if len(found) == 2:
        raise InputError(
            "This suite has both tests.csv and tests.xlsx, so edits to one would be missed. "
            'Delete one, or name the right one in evalsheet.toml: tests = "tests.xlsx"'
        )
    if not found:
        for other in ("tests.ods", "tests.xls", "tests.numbers"):
            if (folder / other).exists():
                raise InputError(f'{other} cannot be read. Save it as tests.csv, as "CSV UTF-8".')
        raise InputError(
            f"There is no tests.csv in {folder}. Name the suite's folder with --suite DIR, "
            "or start one with `evalsheet init DIR`."
        )
    return found[0]


# The header


def is_reserved(column: str) -> bool:
    """Whether a column of this name has a meaning of its own in a sheet."""
    return column in (*REQUIRED, *OPTIONAL, *_PREFIXED) or bool(_CHECK_COLUMN.fullmatch(column))


def check_suffixes(table: Table) -> list[str]:
    """`""`, `"_2"` and so on, for each check that the header has a column for."""
    found = {match[1] or "" for name in table.columns if (match := _CHECK_COLUMN.fullmatch(name))}
    return sorted(found, key=lambda suffix: int(suffix[1:] or 1))


def require_columns(table: Table) -> None:
    """Raises InputError, naming each column that the header needs and lacks."""
    pairs = [n + suffix for suffix in check_suffixes(table) for n in ("expected", "assertion_type")]
    others = [name for name in table.columns if name and not is_reserved(name)]
    problems = [
        f"{table.name}: the header has no column {name}. Add it"
        + (f", or rename one of these: {listed(others)}." if others else ".")
        for name in dict.fromkeys([*REQUIRED, *pairs])
        if name not in table.columns
    ]
    if problems:
        raise InputError(*problems)


def misspelt_columns(table: Table, used: Collection[str]) -> Iterator[str]:
    """A problem for each header such as `critcal`, which would silently become a note."""
    for column in table.columns:
        if not column or is_reserved(column) or column in used or column.startswith("note"):
            continue
        if column.startswith("eval_"):
            hint = suggest(column, _PREFIXED) or " Rename it."
            yield f"{table.name}, column {column}: the prefix eval_ is reserved.{hint}"
        elif likely := near_miss(column) or _flag_in_other_words(table, column):
            yield (
                f"{table.name}, column {column}: did you mean {likely}? "
                f"Rename it to that, or to note_{column} if it is a note."
            )


def near_miss(column: str) -> str:
    """The reserved name that this header was probably meant to be, if any."""
    stem = column[:100].rstrip("0123456789")
    stem, number = stem.rstrip("_ .#"), column[len(stem) : 100]
    names = ("expected", "assertion_type", "field", *(() if number else OPTIONAL))
    for name in names:
        alike = difflib.SequenceMatcher(None, stem, name).ratio() >= 0.8
        extended = name in ("critical", "skip") and name in stem and len(stem) <= len(name) + 4
        shortened = name == "assertion_type" and stem in ("assertion", "assert")
        if alike or extended or shortened or sorted(stem) == sorted(name):
            return f"{name}_{max(int(number), 2)}" if number else name
    return ""


def _flag_in_other_words(table: Table, column: str) -> str:
    """The missing flag column that a header such as `Critical (y/n)` stands for, if any."""
    for name in {"critical", "skip"}.difference(table.columns):
        if name in re.findall("[a-z]+", column):
            cells = {row.cells[column].strip().lower() for row in table.rows}
            if cells & _YES and cells <= _YES | _NO:
                return name
    return ""


# The rows


def _unread(name: str) -> Attachment:
    return Attachment(name, "", "")


class CaseReader:
    """Reads a table's rows as cases, collecting the sheet's `problems` and its `rules`."""

    def __init__(
        self, table: Table, read_check: CheckReader, read_file: FileReader = _unread
    ) -> None:
        self.table, self.read_check, self.read_file = table, read_check, read_file
        self._suffixes = check_suffixes(table)
        self.problems = list(table.problems)
        self._first_rows: dict[str, int] = {}
        self._unseen: list[str] = []
        self.rules = Rules()

    def read(self) -> list[Case]:
        """The cases, with the checks that rules add. They are valid if `problems` is empty."""
        self.problems += map(self.table.misplaced, filter(self._names_a_check, self.table.above))
        cases = [self._case(row) for row in self.table.rows]
        if APPLIES_TO in self.table.columns:
            cases, self.rules = _apply_rules(cases, self._report)
        if not set(OF_REQUESTS).isdisjoint(self.table.columns):
            cases = read_request_columns(cases, self.read_file, self._report)
        if not cases and not self.problems:
            self.problems.append(f"{self.table.name} has a header and no cases. Add a row.")
        if self._unseen:
            log.warning(
                f"{self.table.name}: there is a no-break space or an invisible character in "
                f"{listed(self._unseen)}. A reply must have it too, so retype it if it is a "
                "mistake."
            )
        return cases

    def _names_a_check(self, row: Row) -> bool:
        try:
            self.read_check(Check(row.cells.get("assertion_type", "").strip(), ""))
        except BadCheck as bad:
            return bad.column != "assertion_type"
        return True

    def _report(self, number: int, column: str, message: str) -> None:
        self.problems.append(f"{self.table.place(number, column)}: {message}")

    def _case(self, row: Row) -> Case:
        cells = row.cells
        skip = cells.get("skip", "").strip()
        skip = "" if skip.lower() in _NO else skip
        checks = self._checks(row, draft=bool(skip))
        # A schema counts and compares code points, so its row keeps them as they were typed.
        verbatim = any(check.kind.endswith("json_schema") for check in checks)
        for column, text in cells.items():
            if not text.isascii() and (column in ("id", "input", "category") or not verbatim):
                cells[column] = nfc(text)
            if "\n" in text:
                self._look_for_swallowed_rows(row, column)
        return Case(
            id=self._id(row),
            row=row.number,
            input=cells["input"],
            checks=checks,
            category=cells.get("category", "").strip(),
            critical=self._critical(row),
            points=self._points(row),
            skip=skip,
            cells=cells,
        )

    def _id(self, row: Row) -> str:
        name = row.cells["id"].strip()
        first = self._first_rows.setdefault(name, row.number)
        if not name:
            self._report(row.number, "id", "it is blank. Give the case a name, such as refund-07.")
        elif first != row.number:
            self._report(
                row.number, "id", f"{quoted(name)} is the id of row {first} too. Rename one."
            )
        return name

    def _checks(self, row: Row, draft: bool) -> tuple[Check, ...]:
        checks = []
        for suffix in self._suffixes:
            typed = Check(
                row.cells["assertion_type" + suffix].strip(),
                row.cells["expected" + suffix].strip(),
                row.cells.get("field" + suffix, "").strip(),
            )
            if suffix and not (typed.kind or typed.expected or typed.field):
                continue
            unseen = not typed.expected.isascii() and _UNSEEN.search(typed.expected)
            if unseen and as_name(typed.kind) != "llm_rubric":
                self._unseen.append(f"expected{suffix} of row {row.number}")
            try:
                checks.append(self.read_check(typed))
            except BadCheck as bad:
                checks.append(typed)
                if not draft:  # a skipped row may be unfinished
                    self._report(row.number, bad.column + suffix, str(bad))
        return tuple(checks)

    def _critical(self, row: Row) -> bool:
        text = row.cells.get("critical", "").strip().lower()
        if text not in _YES and text not in _NO:
            hint = suggest(text, ("yes", "no"))
            self._report(row.number, "critical", f"{quoted(text)} is not yes, no or blank.{hint}")
        return text in _YES

    def _points(self, row: Row) -> float:
        text = row.cells.get("points", "").strip()
        if not text:
            return 1.0
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            either = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            self._report(
                row.number, "points", f"{quoted(text)} could be {either}. Write one of those."
            )
        elif (points := _number(text)) is not None and points < 1e9:
            return points
        else:
            self._report(
                row.number, "points", f"{quoted(text)} is not a number from 0 up, such as 2.5."
            )
        return 1.0

    def _look_for_swallowed_rows(self, row: Row, column: str) -> None:
        """Reports a cell that holds whole rows, as two stray quotes make in valid CSV."""
        sep = re.escape(self.table.separator)
        row_end = rf"{sep}(?:{_USUAL_KINDS})(?:{sep}.*)?\n"
        if sep and re.search(row_end, row.cells[column]):
            self._report(
                row.number,
                column,
                f"{quoted(row.cells[column])} runs on into the next row. Its opening quote is "
                'stray: remove it, or write the cell as """like this".',
            )


def _number(text: str) -> float | None:
    """A number from 0 up, as spreadsheets write it: 2.5, 2,5, 2.50E+00, 1 000,5 or 250%."""
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    match = re.fullmatch(r"\+?((?:\d++[.,]?\d*+|[.,]\d+)(?:[eE][-+]?\d{1,3})?)\s?(%?)", text)
    return float(match[1].replace(",", ".")) / (100 if match[2] else 1) if match else None


# Rules: the rows whose eval_applies_to adds their checks to other cases


def _apply_rules(rows: Sequence[Case], report: Report) -> tuple[list[Case], Rules]:
    """The cases with their rules' checks added, and the rules. A skipped rule is switched off."""
    cases = [row for row in rows if not _applies_to(row)]
    active = [row for row in rows if _applies_to(row) and not row.skip]
    categories = {case.category for case in cases} - {""}
    for rule in active:
        for column, message in _rule_problems(rule, categories):
            report(rule.row, column, message)
    rules = Rules([_stored_rule(rule) for rule in active])
    return [replace(c, checks=c.checks + rules.checks_for(c.category)) for c in cases], rules


def _applies_to(row: Case) -> list[str]:
    names = (nfc(name.strip()) for name in re.split(r"[|\n]", row.cells[APPLIES_TO]))
    return [name for name in names if name]


def _rule_problems(rule: Case, categories: Collection[str]) -> Iterator[tuple[str, str]]:
    known = {"all", *(category.casefold() for category in categories)}
    for name in _applies_to(rule):
        if name.casefold() not in known:
            some = f", or some of these, split by |: {listed(sorted(categories))}"
            hint = suggest(name, [*categories, "all"]) or f" Write all{some * bool(categories)}."
            yield APPLIES_TO, f"no case has the category {quoted(name)}.{hint}"
    for column in ("input", *OF_REQUESTS):
        if rule.cells.get(column, "").strip():
            yield column, f"a rule sends nothing. Clear this cell, or {APPLIES_TO} if it is a case."
    if any(check.kind == REVIEW and not check.expected for check in rule.checks):
        yield "assertion_type", f"a rule needs a check, and {REVIEW} is none."
    if rule.points != 1:
        yield "points", "a rule earns no points: it passes or fails its cases. Clear this cell."


def _stored_rule(rule: Case) -> StoredRule:
    names = {name.casefold() for name in _applies_to(rule)}
    return {
        "id": rule.id,
        "applies_to": [] if "all" in names else sorted(names),
        "critical": rule.critical,
        "checks": [[check.kind, check.expected, check.field] for check in rule.checks],
    }

"""The leading apostrophe, by which a spreadsheet user says "keep this as text"."""

import re
from collections.abc import Mapping

# A spreadsheet saves TRUE and FALSE in its own language.
TRUE_WORDS = {"true", "prawda", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro", "истина"}
FALSE_WORDS = {"false", "fałsz", "falsch", "faux", "falso", "onwaar", "ложь"}

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_NUMBER = r"\(?[$€£¥₹]?\ ?[.,]?\d[\d.,:/\ \u00a0\u202f-]*+(?:e[+-]?\d+)?\ ?(?:[%$€£₽]|zł)?\)?"
_CLOCK = r"(?:\d{4}-\d\d-\d\dT)?\d[\d.,:/\ -]*+(?:[ap]m|z|[+]\d\d:?\d\d)?"
_DATE = rf"(?:\d{{1,2}}[\ /.-]{_MONTH}|{_MONTH}[\ /.-]?\d{{1,4}})(?:,?[\ /.-]\d{{2,4}})?"
_VALUE = re.compile(rf"true|false|{_NUMBER}|{_CLOCK}|{_DATE}", re.IGNORECASE)
# What `protect` puts an apostrophe before, for JavaScript, which has no possessive repeats.
NEEDS_PROTECTION = rf"^'*\s*(?:[-=+@]|(?:{_VALUE.pattern.replace('*+', '*')})\s*$)"
# Values that every spreadsheet saves unchanged. That excludes 1.5 and 1.234, which much of Europe
# reads as 1 May and as 1234.
_DAY_AND_MONTH = r"(?:[12]?[1-9]|[123]0|31)\.(?:0?[1-9]|1[0-2])\Z"
_STABLE = re.compile(
    rf"TRUE|FALSE|0|-?[1-9]\d{{0,10}}|(?!{_DAY_AND_MONTH}|-?[1-9]\d{{0,2}}\.\d{{3}}\Z)"
    r"-?(?:0|[1-9]\d{0,5})\.\d{0,3}[1-9]"
)


class MarkedCells(dict[str, str]):
    """A row's cells, and the columns in which a protecting apostrophe was dropped."""

    protected: frozenset[str]


def is_protected(cells: Mapping[str, str], column: str) -> bool:
    """Whether the cell in this column was saved with a protecting apostrophe."""
    return isinstance(cells, MarkedCells) and column in cells.protected


def is_formula(text: str) -> bool:
    """Whether a spreadsheet may run the text as a formula."""
    return text.lstrip().startswith(("=", "+", "-", "@"))


def is_value(text: str) -> bool:
    """Whether a spreadsheet may take the text for a number, a date, a time, TRUE or FALSE."""
    return _VALUE.fullmatch(text.strip()) is not None


def at_risk(text: str) -> bool:
    """Whether opening and saving the file in some spreadsheet would change this cell."""
    if is_formula(text):
        return len(text.strip()) > 1 and not _STABLE.fullmatch(text)
    western = text.isascii() or re.search("[0-9]", text) is not None  # other digits stay text
    return western and is_value(text) and not _STABLE.fullmatch(text)


def unprotect(cell: str) -> str:
    """The cell's text without a protecting apostrophe: `'007` is `007`, while `'tis` stays."""
    if not cell.startswith("'"):
        return cell
    rest = cell.lstrip("'")
    return cell[1:] if is_formula(rest) or is_value(rest) else cell


def inert(text: str) -> str:
    """The cell that no spreadsheet runs as a formula, and that `unprotect` reads as `text`."""
    if text[:1].isalnum() or not text:
        return text
    return "'" + text if is_formula(text) or unprotect(text) != text else text


def protect(text: str) -> str:
    """The cell that a spreadsheet neither runs as a formula nor rewrites as a number or date."""
    return "'" + text if is_value(text) else inert(text)

"""The leading apostrophe, by which a spreadsheet user says "keep this as text"."""

import re

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_NUMBER = r"\(?[$€£¥]?\ ?[.,]?\d[\d.,:/\ \u00a0\u202f-]*+(?:e[+-]?\d+)?\ ?[%$€£]?\)?"
_CLOCK = r"(?:\d{4}-\d\d-\d\dT)?\d[\d.,:/\ -]*+(?:[ap]m|z|[+]\d\d:?\d\d)?"
_DATE = rf"(?:\d{{1,2}}[\ /.-]{_MONTH}|{_MONTH}[\ /.-]\d{{1,4}})(?:,?[\ /.-]\d{{2,4}})?"
_VALUE = re.compile(rf"true|false|{_NUMBER}|{_CLOCK}|{_DATE}", re.IGNORECASE)


def is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def is_value(text: str) -> bool:
    """Whether a spreadsheet may take the text for a number, a date, a time, TRUE or FALSE."""
    return _VALUE.fullmatch(text.strip()) is not None


def unprotect(cell: str) -> str:
    """`'007` is `007`, while `'tis` stays."""
    if not cell.startswith("'"):
        return cell
    rest = cell.lstrip("'")
    return cell[1:] if is_formula(rest) or is_value(rest) else cell


def inert(text: str) -> str:
    """The cell that no spreadsheet runs as a formula, and that `unprotect` reads as `text`."""
    return "'" + text if is_formula(text) or unprotect(text) != text else text


def protect(text: str) -> str:
    """Like `inert`, and a spreadsheet will not rewrite it as a number or a date either."""
    return "'" + text if is_value(text) else inert(text)

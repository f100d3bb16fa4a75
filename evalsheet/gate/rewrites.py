"""Tells a spreadsheet's rewrite of one value from a person's edit."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from evalsheet.sheets.apostrophe import is_formula, is_value

_ERROR = re.compile(r"#[\w/]+[!?]?|Err:\d+|Błąd:\d+")
_TRUE = {"true", "prawda", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro", "истина"}
_FALSE = {"false", "fałsz", "falsch", "faux", "falso", "onwaar", "ложь"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def _readings(text: str) -> Iterator[Decimal]:
    """The text as a number, with either mark as the decimal one."""
    bare = re.sub(r"[\s$€£¥%]", "", text)
    if re.fullmatch(r"[-+]?[\d.,]{1,400}(?:[eE][-+]?\d{1,3})?", bare):
        for group, point in (",.", ".,"):
            if not re.search(rf"[{group}](?!\d{{3}}(?!\d))", bare):
                with suppress(ArithmeticError):
                    yield Decimal(bare.replace(group, "").replace(point, "."))


def _same_number(old: str, new: str) -> bool:
    for before in _readings(old):
        for after in _readings(new):
            digits = len(after.as_tuple().digits) if "e" in new.lower() else 15
            if before == after or after == Decimal(f"{before:.{digits - 1}e}"):
                return True
    return False


def _date_parts(text: str) -> list[int]:
    words = re.findall(r"\d{1,4}|[a-z]{3}[a-z]*", text.lower())
    months = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
    return sorted(part for part in [*months, *(int(w) % 100 for w in words if w.isdigit())] if part)


def _layout(text: str) -> str:
    return re.sub(r"[a-z]+", "a", re.sub(r"\d", "0", text.lower()))


def _same_date(old: str, new: str) -> bool:
    """The same day in another layout, perhaps with the year filled in."""
    before, after = _date_parts(old), _date_parts(new)
    if len(before) < 2 or _layout(old) == _layout(new) or any(_readings(new)):
        return False
    added = [part for part in after if part not in before]
    return all(part in after for part in before) and len(added) <= (len(before) == 2)


def _lost_letters(old: str, new: str) -> bool:
    if old.isascii() or new.count("?") <= old.count("?"):
        return False
    kept = set(new) - {"?"}
    blanked = "".join(char if char.isascii() or char in kept else "?" for char in old)
    return re.sub(r"\?+", "?", blanked) == re.sub(r"\?+", "?", new)


def rewrite(old: str, new: str) -> str:
    """What a spreadsheet did to turn `old` into `new`, or nothing if it would not have."""
    if old == new:
        return ""
    if _lost_letters(old, new):
        return "letters turned to ?"
    if not old.isascii() and new == old.encode().decode("cp1252", errors="ignore"):
        return "letters read in the wrong encoding"
    if any(
        old.lower() == word and new.lower() in words
        for word, words in (("true", _TRUE), ("false", _FALSE))
    ):
        return "read as TRUE or FALSE"
    if is_value(old) and _same_number(old, new):
        if "e" in new.lower():
            return "turned to scientific notation"
        return "lost its +" if old.startswith("+") else "read as a number"
    if is_value(old) and is_value(new) and _same_date(old, new):
        return "read as a date or time"
    if is_formula(old) and (_ERROR.fullmatch(new) or (old.startswith("=") and is_value(new))):
        return "evaluated as a formula"
    return ""

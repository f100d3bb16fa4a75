"""The `date` check. A spelling is read in every way that it could be meant, and all must agree."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from evalsheet.checks.marks import BOLD, CONCLUDING, LEAD, SETTLE, Mark, flagged, marks_in
from evalsheet.checks.readings import as_shown
from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.core.records import Verdict
from evalsheet.core.text import clip, quoted

# Without accents, in English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTH_NAMES = (
    "january jan januar janner janvier janv enero ene janeiro gennaio januari",
    "february feb februar fevrier fevr febrero fevereiro febbraio februari",
    "march mar marz maerz mars marzo marco maart",
    "april apr avril avr abril abr aprile",
    "may mai mayo maio maggio mei",
    "june jun juni juin junio junho giugno",
    "july jul juli juillet juil julio julho luglio",
    "august aug aout agosto augustus",
    "september sep sept septembre septiembre setembro settembre",
    "october oct oktober okt octobre octubre outubro ottobre",
    "november nov novembre noviembre novembro",
    "december dec dezember dez decembre diciembre dic dezembro dicembre",
)
_MONTHS = {name: n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_ORDINAL_NAMES = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_ORDINALS = {name: n for n, name in enumerate(_ORDINAL_NAMES.split(), 1)}
_ORDINALS |= {f"twenty-{name}": 20 + n for name, n in _ORDINALS.items() if n < 10}
_ORDINALS |= {"thirtieth": 30, "thirty-first": 31}

_MONTH = rf"(?P<m>{'|'.join(_MONTHS)})(?![a-z])\.?"
_DAY = rf"(?P<d>\d\d?(?!\d|:\d)|(?:{'|'.join(_ORDINALS)})\b)(?:st|nd|rd|th|er|o\b|°)?"
_YEAR = r"(?P<y>\d{4})(?!\d)"
_GAP = r"[-/., ]{0,3}(?:(?:day of|of|de|del) )?"
_SPELLINGS = (  # the first to match a piece of text takes it
    rf"{_YEAR}(?P<s>[-/.]) ?(?P<m>\d\d?)(?P=s) ?{_DAY}",
    rf"{_YEAR} ?[年년] ?(?P<m>\d\d?) ?[月월] ?{_DAY}",
    rf"(?P<a>\d\d?)(?P<s>[-/.]) ?(?P<b>\d\d?)(?P=s) ?{_YEAR}",
    rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",
    rf"{_MONTH}{_GAP}(?:the )?{_DAY}{_GAP}{_YEAR}",
    rf"{_YEAR}[-/. ]{_MONTH}[-/. ]{_DAY}",
    r"(?<![-#$.])(?P<y>(?:19|20)\d\d)(?P<m>0\d|1[012])(?P<d>[0-3]\d)(?!\d)",
    # These lack a year, or its century.
    r"\d\d?(?P<s>[-/]|\.(?=\d\d\.))\d\d?(?P=s)\d\d(?!\d)",
    rf"{_DAY}{_GAP}{_MONTH}(?! \d{{4}})",
    rf"{_MONTH} (?:the )?{_DAY}",
)
# Words that deny the date, or make it a bound or one of several.
_NOT_STATED_AFTER = re.compile(
    r"(?:(?:\bnot|n't|\bnever|\bnicht|\bpas|\bniet)(?: be)?(?: on)?|\binstead of"
    r"|\b(?:before|after|than|(?:prior|previous|subsequent|up) to|(?:ahead|in advance) of|between"
    r"|following|preceding|past|beyond|except|(?<!due )by|(?<!valid )(?:until|till|through)"
    r"|vor|nach|bis(?: zum)?|avant|apres|jusqu'au|antes|despues|hasta|depois|prima|dopo)"
    r"|<=?|(?<=\s)>=?|[≤≥]"
    r"|(?<![\d:])\d\d?(?:st|nd|rd|th|\.)? ?(?:-|/|&|or|and|to|through|bis|au|al|tot|oder|ou))"
    r" ?(?:[a-z]+day,? )?(?:(?:the|de[ml]?|am|le|il|el) )?\Z"
)
_NOT_STATED_BEFORE = re.compile(
    r",? \(?(?:or (?:later|earlier|sooner|after|before|so|the \d|\d)|at the (?:latest|earliest))"
    r"| onwards?| and (?:later|after|beyond)(?! \w)| (?:is not|isn't|is wrong|is incorrect)\b"
    r"|(?:/| (?:to|through) )\d\d?(?![\d:]| ?[ap]\.?m)|[日일]? ?(?:[之以][前后後]|[至到~]\d)"
)
_WRAPPING = re.compile(r"\\(?:boxed|text[a-z]*|math[a-z]+)(?=\{)|\\[][()]|[{}]|</?answer>")
# Months that are verbs too, as in "order 12 may ship".
_VERB = re.compile(
    rf"\b(?:may|march|mar|May(?= (?:I|we)\b))(?= (?!or )"
    rf"(?!(?:(?:and|to|at|of|del?) )?(?:the )?"
    rf"(?:\d|twenty|thirty|{'|'.join(_ORDINALS)}))[A-Za-z])"
)
_AFTER_A_LEAD = re.compile(r"\W{0,6}(?:on )?(?:[a-z]{3,6}day,? )?(?:the )?")
_IS = re.compile(
    r",? (?:is|was|will be|would be|has been) (?:(?:moved|postponed|rescheduled) to )?"
    r"(?:[a-z]{3,6}day,? )?"
)
_OR = re.compile(r",? \(?(?:or|and|to|through|until|-) (?:\w+ )?\d")
_MOST_DATES = 1000
_Day = tuple[int | None, int, int]


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(rf"(?<![a-z\d]){spelling}") for spelling in _SPELLINGS]


def _plain(text: str) -> str:
    text = _VERB.sub("~", as_shown(_WRAPPING.sub("", text))).casefold()
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    return re.sub(r"\b(twenty|thirty) ", r"\1-", unicodedata.normalize("NFC", text))


def _meanings(found: re.Match[str]) -> set[_Day]:
    """The days that exist, of those that a spelling could stand for."""
    parts = found.groupdict()
    year = int(parts["y"]) if "y" in parts else None
    if "a" in parts:
        pairs = [(int(parts["a"]), int(parts["b"])), (int(parts["b"]), int(parts["a"]))]
    elif "m" in parts:
        month, day = parts["m"], parts["d"]
        pairs = [(_MONTHS.get(month) or int(month), _ORDINALS.get(day) or int(day))]
    else:
        raise Ungradable(f"{quoted(found[0])} is ambiguous: its year is not in full")
    days: set[_Day] = set()
    for pair in pairs:
        with suppress(ValueError):
            datetime.date(2000 if year is None else year, *pair)  # 2000 had a 29 February
            days.add((year, *pair))
    return days


def _spelt_in(text: str) -> Iterator[re.Match[str]]:
    for pattern in _patterns():
        found = None
        for found in pattern.finditer(text):
            yield found
        text = pattern.sub(lambda each: "\0" * len(each[0]), text) if found else text


def _stated(found: re.Match[str], text: str) -> set[_Day]:
    days, (start, end) = _meanings(found), found.span()
    before, after = text[max(0, start - 40) : start], text[end : end + 20]
    if "y" not in found.groupdict():
        return days
    if len(days) != 1:
        why = "is ambiguous: the day or the month may come first" if days else "is no day"
        raise Ungradable(f"{quoted(found[0])} {why}")
    if _NOT_STATED_AFTER.search(before) or _NOT_STATED_BEFORE.match(after):
        shown = clip((before[-16:] + found[0] + after[:10]).strip())
        raise Ungradable(f'"{shown}" is ambiguous, not one plain date')
    return days


def _marked(dates: list[re.Match[str]], marks: list[Mark], text: str) -> list[re.Match[str]]:
    """The dates that one of the marks holds or introduces, if any has its year."""

    def is_under(date: re.Match[str], mark: Mark) -> bool:
        if mark.kind == LEAD:
            return bool(_AFTER_A_LEAD.fullmatch(text, mark.start, date.start()))
        return mark.start <= date.start() < mark.end

    chosen = [date for date in dates if any(is_under(date, mark) for mark in marks)]
    if any(_OR.match(text, date.end()) for date in chosen):
        return []
    return chosen if any("y" in date.groupdict() for date in chosen) else []


def day_of(reply: str) -> datetime.date:
    """The day that the text marks as its answer, or else the only one in it. Raises Ungradable."""
    text, marks = marks_in(_plain(flagged(reply)))
    dates = list(islice(_spelt_in(text), _MOST_DATES + 1))
    if len(dates) > _MOST_DATES:
        raise Ungradable(f"{quoted(reply)} is ambiguous: it has over {_MOST_DATES:,} dates")
    if len(dates) == 2 and not marks:  # the day after one date is the other
        one, other = sorted(dates, key=re.Match.start)
        if _IS.fullmatch(text, one.end(), other.start()):
            dates = [other]
    # Bold is used for the steps too, so it counts only from the conclusion on.
    last = max((date.start() for date in dates), default=0) if marks else 0
    conclusion = max((word.start() for word in CONCLUDING.finditer(text, 0, last)), default=0)
    dates = (
        _marked(dates, [mark for mark in marks if mark.kind != BOLD], text)
        or _marked(dates, [mark for mark in marks if mark.end > conclusion], text)
        or dates
    )
    days = {day for found in dates for day in _stated(found, text)}
    whole = {datetime.date(year, month, day) for year, month, day in days if year}
    if len(whole) > 1 or len({day[1:] for day in days}) > 1:
        raise Ungradable(f"{quoted(reply)} is ambiguous: it names more than one day")
    if not whole:
        raise Ungradable(f"{quoted(reply)} has no date with a day, a month and a year")
    return whole.pop()


def _require_a_day(expected: str) -> None:
    try:
        day_of(expected)
    except Ungradable as why:
        raise ValueError(f"{why}. Write it as 2024-03-05 or 5 March 2024") from None


@built_in("date", Traits("date"), _require_a_day)
def date(ctx: Context) -> Verdict:
    """The reply gives the expected day."""
    wanted = day_of(ctx.expected)
    try:
        got = day_of(ctx.actual)
    except Ungradable as why:
        raise Ungradable(f"{why}. {SETTLE}" if "ambiguous" in str(why) else str(why)) from None
    return Verdict(got == wanted, "" if got == wanted else f"expected {wanted}, got {got}")

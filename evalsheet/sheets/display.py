"""A workbook's numbers and dates as the user sees them, where the format leaves no doubt."""

import re
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal

_LITERAL = r'(?:"[^"]*"|\\.|[$€£¥ +-]|\[\$[^\]-]+(?:-\w+)?\])*'
_NUMBER = re.compile(rf"({_LITERAL})(#,##|#*)(0+)(?:\.(0*)(#*))?(%?)({_LITERAL})")
_DATE_TOKEN = re.compile(r'"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_BY_REGION = ("mm-dd-yy", "m/d/yy h:mm")  # built in, and shown in the computer's own layout


def _literal(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)|\[\$([^\]-]+)[^\]]*\]', r"\1\2\3", code)


def plain(value: float) -> str:
    return f"{Decimal(f'{value:.15g}'):f}"


def number(value: float, code: str) -> str | None:
    if not abs(value) < 1e15:  # the workbook has kept only the first 15 digits
        return None
    if code.lower() in ("general", "@"):
        return plain(value)
    positive, *others = code.split(";")
    match = _NUMBER.fullmatch(re.sub(r"_.", "", positive))
    if not match or (value < 0 and others) or (value == 0 and others[1:]):
        return None
    before, grouping, zeros, places, optional, percent, after = match.groups("")
    if len(places + optional) > 10:
        return None
    exact = Decimal(plain(abs(value))) * (100 if percent else 1)
    rounded = exact.quantize(Decimal(10) ** -len(places + optional), ROUND_HALF_UP)
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = f"{int(whole):,}" if "," in grouping else whole.zfill(len(zeros))
    fraction = fraction.rstrip("0").ljust(len(places), "0")
    digits = f"{whole}.{fraction}" if fraction else whole
    sign = "-" if value < 0 and rounded else ""
    return sign + _literal(before) + digits + percent + _literal(after)


def moment(value: date | time, code: str) -> str | None:
    """Names of months and days depend on the computer's language, so they give None."""
    if code in _BY_REGION:
        return None
    if isinstance(value, time):
        value = datetime.combine(date(1899, 12, 30), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    tokens = _DATE_TOKEN.findall(code.removesuffix(";@"))
    hour = (value.hour % 12 or 12) if "am/pm" in code.lower() else value.hour
    fields = {"d": value.day, "h": hour, "s": value.second}
    shown, previous = [], ""
    for position, token in enumerate(tokens):
        kind = token[0].lower()
        if token.lower() == "am/pm":
            shown.append("AM" if value.hour < 12 else "PM")
        elif kind == "y":
            shown.append(str(value.year)[-2 if len(token) < 3 else 0 :])
        elif kind in "mdhs" and len(token) < 3:
            minutes = previous == "h" or "".join(tokens[position + 1 :]).lower().startswith(":s")
            part = fields.get(kind, value.minute if minutes else value.month)
            shown.append(str(part).zfill(len(token)))
            previous = kind
        elif kind in '"\\-/.,: t':
            shown.append(_literal(token))
        else:
            return None
    return "".join(shown)

"""The values of `format` that a schema checks.

jsonschema checks most of them only if other packages happen to be installed, and a verdict must
not depend on that.
"""

import datetime
import re
from functools import cache, partial
from typing import Any

# OpenAPI's, which say how a value is stored or shown.
NOTES = ("int32", "int64", "float", "double", "binary", "password")

_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[-+](?:[01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"(?!-)(?:[^\W_]|-){1,63}+(?<!-)"
_HOST = rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*+"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*+@(?=.*\.){_HOST}"
_REFERENCE = r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*+"
_URI = rf"[A-Za-z][A-Za-z0-9+.-]*+:{_REFERENCE}"
_POINTER = r"(?:/(?:[^~/]|~[01])*+)*+"
_SPELLINGS = {
    "date": r"(?a)(?P<day>\d{4}-\d\d-\d\d)",
    "date-time": rf"(?a)(?P<day>\d{{4}}-\d\d-\d\d)[Tt ]{_TIME}",
    "time": f"(?a){_TIME}",
    "duration": r"(?a)P(?=.)(?:\d+W|(?:\d+Y)?(?:\d+M)?(?:\d+D)?"
    r"(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)",
    "email": f"(?a){_EMAIL}",
    "idn-email": _EMAIL,
    "hostname": f"(?a){_HOST}",
    "idn-hostname": _HOST,
    "uri": f"(?a){_URI}",
    "iri": _URI,
    "uri-reference": f"(?a){_REFERENCE}",
    "iri-reference": _REFERENCE,
    "uri-template": r"(?:[^\s{}]|\{[^\s{}]++\})*+",
    "uuid": r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9][0-9]*+)(?:#|{_POINTER})",
    "byte": r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?",
}


def _is_spelt(spelling: str, value: object) -> bool:
    """Raises ValueError for a day that does not exist."""
    if not isinstance(value, str):
        return True
    found = re.fullmatch(spelling, value)
    if found and (day := found.groupdict().get("day")):
        datetime.date.fromisoformat(day)
    return bool(found)


@cache
def format_checker() -> Any:
    from jsonschema import FormatChecker

    checker = FormatChecker(["ipv4", "ipv6", "regex"])
    for name, spelling in _SPELLINGS.items():
        checker.checks(name, raises=ValueError)(partial(_is_spelt, spelling))
    return checker

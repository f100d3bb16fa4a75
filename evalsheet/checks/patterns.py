"""Regular expressions from a sheet, which must not be able to hang a run."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from evalsheet import limits

if TYPE_CHECKING:
    import regex

_STRUCTURE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d+)(?:,\d*)?\}|[()]", re.DOTALL)


def _unrolled_size(text: str) -> int:
    """Compiling has no timeout, and writes `(a{1000}){1000}` out a million times."""
    groups, last = [1], 1
    for token in _STRUCTURE.finditer(text):
        if token[0] == "(":
            groups.append(1)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1]:
            repeated = last if text[token.start() - 1] == ")" else 1
            groups[-1] += repeated * int(token[1][:12])
        else:
            last = 1
    return sum(groups)


@lru_cache(maxsize=512)
def pattern(text: str) -> "regex.Pattern[str]":
    """The compiled expression, whose methods take a `timeout`. Raises ValueError."""
    import regex

    if _unrolled_size(text) > limits.REGEX_REPEATS:
        raise ValueError("its counts multiply to over the limit of 100,000; use + or *")
    try:
        return regex.compile(text)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{error}; put \\ before a character that is meant literally") from None


def last_group(text: str, reply: str) -> str | None:
    """Group 1 of the last match."""
    found = None
    for match in pattern(text).finditer(reply, timeout=limits.REGEX_SECONDS):
        found = match[1]
    return found

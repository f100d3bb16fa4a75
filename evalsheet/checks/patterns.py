"""Regular expressions from a sheet, which must not be able to hang a run.

The `regex` package runs them, because it has a timeout. What it would read differently from `re`
is escaped or refused first.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from evalsheet.core import limits

if TYPE_CHECKING:
    import regex

_SET = r"\[\^?\]?(?:\\.|[^\]\\])*+\]?"
_STRUCTURE = re.compile(rf"\\.|{_SET}|\{{(\d+)(?:,\d*)?\}}|[()]", re.DOTALL)
_SYNTAX = rf"\\[pPN]\{{[^{{}}]*+\}}|\\.|\(\?#[^)]*+|{_SET}|\{{\d*+,?\d*+\}}|[{{^$|]"
_WILDCARD = re.compile(r"(?:\(\?[a-z]+\))?\^?\(?(?:\.|\[\\s\\S\])\*\??\)?\$?")

_JAVASCRIPT = re.compile(r"/(?:\\.|[^/\\])+/(?!us\Z|su)(?!.*(.).*\1)[gimsuy]+")
# What must be a character other than a line break: it cannot follow $, nor come before ^.
_NEEDED = r"(?:[\w ,{]|\\[dwS]|\\[^\w\s]|\[(?:[\w.,-]|\\[d.])+\])(?![*?]|\{[0,])"
_AFTER_THE_END = re.compile(rf"(?:\\s[*?]| [*?])?(?:\((?:\?:)?(?!.*\)[*?]))?{_NEEDED}")
_BEFORE_THE_START = re.compile(r"(?:(?<!\\)[^\W_]|\\[dw]\+?| )\Z")


def _syntax(text: str) -> re.Pattern[str]:
    """Finds escapes, comments, sets and counts whole, and the braces and anchors outside them."""
    comments = r"|#[^\n]*+" if re.match(r"\(\?[a-zA-Z]*x", text) else ""
    return re.compile(_SYNTAX + comments, re.DOTALL)


def _as_re_reads_it(token: re.Match[str]) -> str:
    """Escapes or refuses a token that `regex` would read differently from `re`."""
    if token[0].startswith("[") and (posix := re.search(r"(?<=[^\\])\[:\^?\w+:\]", token[0])):
        raise ValueError(f"Python has no {posix[0]} class; write a range such as a-z, or \\p{{L}}")
    return r"\{" if token[0] == "{" else token[0]  # or {s} and {e<=1} would allow typos


def _unrolled_size(text: str) -> int:
    """The size with counts written out, as compiling does with no timeout."""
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
        return regex.compile(_syntax(text).sub(_as_re_reads_it, text))
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{error}; put \\ before a character that is meant literally") from None


def require_a_possible_match(text: str) -> None:
    """Raises ValueError for a pattern that cannot find what it spells, and so would hide it."""
    if _JAVASCRIPT.fullmatch(text):
        raise ValueError(
            r"/…/i is JavaScript's form. Write (?i)acme for /acme/i, or \/ for a real slash"
        )
    if pattern(text).flags & re.VERBOSE:
        return
    for token in _syntax(text).finditer(text):
        before = text[max(0, token.start() - 4) : token.start()]
        if token[0] == "$" and _AFTER_THE_END.match(text, token.end()):
            raise ValueError(r"$ is the end of the text, so nothing can follow it. Write \$")
        if token[0] == "^" and _BEFORE_THE_START.search(before):
            raise ValueError(r"^ is the start of the text, so nothing can precede it. Write \^")


@lru_cache(maxsize=512)
def matches_anything(text: str) -> bool:
    """Whether it matches with no characters, wherever it is tried: `.*`, `refund|`, `(yes)?`."""
    if _WILDCARD.fullmatch(text):
        return True
    tokens = set(_syntax(text).findall(text))
    spans_the_reply = tokens & {"^", r"\A"} and tokens & {"$", r"\Z", r"\z"}
    if (spans_the_reply and not text.endswith("|")) or re.search(r"\(\?<?[=!]", text):
        return False
    try:
        return all(pattern(text).search(t, timeout=limits.REGEX_SECONDS) for t in ("", "a", "?"))
    except (ValueError, TimeoutError):  # a suite's own regex check may take another syntax
        return False


def last_group(text: str, reply: str) -> str | None:
    """Group 1 of the pattern's last match in the reply, or None."""
    found = None
    for match in pattern(text).finditer(reply, timeout=limits.REGEX_SECONDS):
        found = match[1]
    return found

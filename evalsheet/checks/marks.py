"""Where a reply marks its answer: with a box, `####`, "the answer is" or bold.

Each check frees a reply of markup in its own way. So the marks are first turned into flags, which
survive that, and are then read off as places in the plain text.
"""

import re
from collections import deque
from typing import NamedTuple

SETTLE = 'Ask for a marked answer, such as "The answer is …", or use --extract'
BOX, LEAD, BOLD, _END = FLAGS = "\ufdd0\ufdd1\ufdd2\ufdd3"  # Unicode keeps these for inner use
MOST = 200  # of a reply's marks or values, only the last are weighed
CONCLUDING = re.compile(
    r"(?i)\b(?:so(?! far)|therefore|thus|hence|finally)\b"
    r"|(?:^|\. )(?:now|in total|altogether)\b|所以"
)

_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
# A quick sign of each kind of mark, its pattern, and the same with flags.
_FLAGGED = [
    (sign, re.compile(found), flagged)
    for sign, found, flagged in [
        *((flag, flag, "") for flag in FLAGS),
        ("box", rf"\\(?:boxed|fbox) ?{_BRACED}", rf"{BOX}\g<0>{_END}"),
        ("<answer>", r"(<answer>)([^<]++)(?=</answer>)", rf"\1{BOX}\2{_END}"),
        # Four hashes start a Markdown heading too, as in "#### 1. Add" or "#### 2024 Sales".
        (
            "####",
            r"(?m)(####(?<!#####)) ?(?=[*\\$€£ −-]{0,6}\d)((?:[^\sA-Z]| (?<![.):] )){1,40}+)$",
            rf"\1 {BOX}\2{_END}",
        ),
        (
            "answer",
            r"(?im)(?:\b(?<!wrong )(?<!incorrect )(?<!your )answer"
            r"(?:(?: to (?:the|this|your) \w+)? (?:is|would be|will be)\b[*_]*+:?|[*_\"]*+ ?[:=])"
            r"|^#+ (?:final )?answer$|^\*\*(?:final )?answer\*\*$)[*_]*+(?=\s)"
            r"|\banswer:(?=\w)",
            rf"\g<0>{LEAD}{_END}",
        ),
        ("答案", "答案[是为為:：]", rf"\g<0>{LEAD}{_END}"),
        ("**", r"\*\*(?<!\d\*\*)([^*\n]++)\*\*", rf"**{BOLD}\1{_END}**"),
        ("__", r"__(?<!\w__)([^_\n]++)__", rf"__{BOLD}\1{_END}__"),
        ("</", r"(<(b|strong)>)([^<]++)(?=</\2>)", rf"\1{BOLD}\3{_END}"),
        ("bf{", r"\\(?:textbf|mathbf)\{[^{}]*+\}", rf"{BOLD}\g<0>{_END}"),
    ]
]
_NEXT_QUESTION = re.compile(r"\n[\W_]{0,8}(?:Q|Question|Problem)[*_\]]*[:\]]")


class Mark(NamedTuple):
    """A stretch of the plain text. A LEAD is empty: the answer is what follows it."""

    start: int
    end: int
    kind: str


def flagged(reply: str) -> str:
    """With flags round each mark, and without a new question that follows a marked answer."""
    lower = reply.lower()
    for sign, found, flag in _FLAGGED:
        reply = found.sub(flag, reply) if sign in lower else reply
    first = re.search(f"[{BOX}{LEAD}]", reply)
    more = first and _NEXT_QUESTION.search(reply, first.end())
    return reply[: more.start()] if more else reply


def marks_in(text: str) -> tuple[str, list[Mark]]:
    """Flagged text without its flags, and the marks in order. A bold heading marks nothing."""
    opened: list[tuple[int, str]] = []
    bold: deque[Mark] = deque(maxlen=MOST)
    others: deque[Mark] = deque(maxlen=MOST)
    for earlier, flag in enumerate(re.finditer(f"[{FLAGS}]", text)):
        if flag[0] != _END:
            opened.append((flag.start() - earlier, flag[0]))
        elif opened:
            start, kind = opened.pop()
            (bold if kind == BOLD else others).append(Mark(start, flag.start() - earlier, kind))
    text = re.sub(f"[{FLAGS}]", "", text)
    return text, sorted([*others, *(mark for mark in bold if not _is_heading(text, mark))])


def _is_heading(text: str, mark: Mark) -> bool:
    inside, before = text[mark.start : mark.end], text[max(0, mark.start - 12) : mark.start]
    opens_line = re.search(r"(?:\A|\n)[\W\d]*\Z", before)
    return bool(
        inside.endswith(":")
        or re.match(r"(?i)step \d|\d\d?[.)] ", inside)
        or (opens_line and re.match(r"[*_]*:", text[mark.end : mark.end + 4]))
    )

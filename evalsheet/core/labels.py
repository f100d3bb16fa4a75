"""A label without what wraps it, as both the `label` check and its metrics compare it."""

import re
import unicodedata

_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—―−﹣－", "-"))
_STOPS = ".,;:!?…。、，；：！？．।॥۔؟،`"
# A heading, bullet or block quote. Before an amount, > is a comparison.
_OPENER = re.compile(r"(?:#{1,6}|[-*+])\s|>\s(?!\s?[-$€£]?\d)|[•‣◦·¿¡`…]|\.\.\.")
# The interval [0, 1) is not (0, 1], and the rating *** is not *.
_UNWRAPPED = re.compile(r"[(\[][-\d.]+, ?[-\d.]+[)\]]|\*{1,10}")
# LaTeX and HTML. The price bands $$ and $$$ are labels themselves.
_MARKUP = re.compile(r"\\[(\[]|\\(?:boxed|text[a-z]*|math[a-z]+) ?\{|\$(?=\$?[^$])|<(\w{1,6})>")
_MARKUP_ENDS = {"(": "\\)", "[": "\\]", "{": "}", "$": "$"}


def _is_quote(char: str) -> bool:
    return char in "\"'„‚＂" or unicodedata.category(char) in ("Pi", "Pf")


def _wrapping(text: str, start: int, end: int) -> tuple[int, int]:
    """The width of the outermost wrapping at each end. Any other mark is part of the label."""
    first, last = text[start], text[end - 1]
    if last.isspace() or last in _STOPS:
        return 0, 1
    if opener := _OPENER.match(text, start, end):
        return len(opener[0]), 0
    if markup := _MARKUP.match(text, start, end):
        closer = f"</{markup[1]}>" if markup[1] else _MARKUP_ENDS[markup[0][-1]]
        if text.endswith(closer, markup.end() + 1, end):
            return len(markup[0]), len(closer)
    if _UNWRAPPED.fullmatch(text, start, end):
        return 0, 0
    # These wrap only as a pair, because A*, _id, <18 and 5' differ from A, id, 18 and 5.
    if first + last in ("**", "__", "<>") or (_is_quote(first) and _is_quote(last)):
        return (1, 1) if end - start > 1 else (0, 0)
    opens, closes = unicodedata.category(first) == "Ps", unicodedata.category(last) == "Pe"
    if opens and closes:
        return 1, 1
    if first.isspace() or _is_quote(first) or opens:
        return 1, 0
    return (2, 0) if text.startswith("**", start, end) else (0, int(closes))


def bare_label(text: str) -> str:
    """The label in lower case, without the quotes, brackets, markup or full stop around it."""
    text = text.translate(_DASHES)
    start, end = 0, len(text)
    while start < end and any(widths := _wrapping(text, start, end)):
        start, end = start + widths[0], end - widths[1]
    return re.sub(r"\A([<>≤≥]=?) ", r"\1", text[start:end]).casefold().replace("i\u0307", "i")

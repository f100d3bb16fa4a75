"""What a check asks for and why it failed, in words for a reader who does not know its name."""

import unicodedata
from collections.abc import Callable

from evalsheet.checks.registry import Traits
from evalsheet.core.records import REVIEW, Check
from evalsheet.core.text import quoted

# A check that is not listed is worded by its name.
_VERBS = {
    "exact_match": "be exactly",
    "exact_match_cased": "be exactly, with the same capitals",
    "label": "be",
    "contains": "contain",
    "contains_cased": "contain, with the same capitals",
    "contains_any": "contain one of",
    "contains_all": "contain all of",
    "regex": "match the pattern",
    "number": "give the number",
    "date": "give the date",
    "json": "hold this JSON",
    "json_unordered": "hold this JSON, with lists in any order",
    "json_schema": "fit the schema",
    "tool_call": "call the tool",
    "tool_order": "call tools in the order",
    "tool_calls_exactly": "make exactly these calls",
    "recall": "retrieve",
    "mrr": "rank high",
    "cites": "cite",
    "max_words": "have at most this many words",
    "llm_rubric": "meet this description",
    "matches_reference": "agree with",
    "faithful": "claim only what is supported by",
    "similar": "be close in meaning to",
}

_STROKED = str.maketrans("łŁøØđĐ", "lLoOdD")  # these have no decomposed form


def demand(kind: str) -> str:
    """What a check asks for: `not_contains` gives "should not contain"."""
    if kind == REVIEW:
        return "has no check yet"
    name = kind.removeprefix("not_")
    verb = _VERBS.get(name.partition("@")[0], f"pass the check {name} with")
    return f"should {'not ' * (name != kind)}{verb}"


def wording(kind: str, field: str = "") -> str:
    """The words that go before the expected value."""
    return f"The field {field} {demand(kind)}" if field else demand(kind).capitalize()


def described(check: Check) -> str:
    """A check in words, with its expected value."""
    words = wording(check.kind, check.field)
    return f"{words}: {check.expected}" if check.expected else words


def _without(text: str, *categories: str) -> str:
    return "".join(c for c in text if not unicodedata.category(c).startswith(categories))


def _is_invisible(char: str) -> bool:
    return unicodedata.category(char) in ("Cf", "Cc", "Zs") and char not in " \n\t"


def _visible(text: str) -> str:
    return "".join(" " * c.isspace() if _is_invisible(c) else c for c in text)


_SLIGHT: dict[str, Callable[[str], str]] = {
    "letter case": str,
    "an invisible character": _visible,
    "spacing": lambda text: "".join(text.split()),
    "accents": lambda text: _without(unicodedata.normalize("NFD", text.translate(_STROKED)), "Mn"),
    "punctuation": lambda text: _without(text, "P").strip(),
}


def _near_miss(expected: str, actual: str, *, within: bool) -> str:
    """A note of the slight way in which the texts differ, if that is all."""
    if len(actual) > (5000 if within else 2 * len(expected) + 10):
        return ""
    for name, simplify in _SLIGHT.items():
        wanted, got = simplify(expected.casefold()), simplify(actual.casefold())
        if wanted and (wanted in got if within else wanted == got):
            if simplify is _visible:
                name += f", U+{ord(next(filter(_is_invisible, expected + actual))):04X}"
            return f" (differs only in {name})"
    return ""


def explain(name: str, traits: Traits, expected: str, actual: str, *, negated: bool) -> str:
    """The reason for a failure, for a check that gave none of its own."""
    wanted, got = quoted(expected), quoted(actual) if actual else "an empty reply"
    no = "not " if negated else ""
    if traits.compares == "whole":
        hint = "" if negated else _near_miss(expected, actual, within=False)
        return f"expected {'anything but ' if negated else ''}{wanted}, got {got}{hint}"
    if traits.compares == "part":
        hint = "" if negated else _near_miss(expected, actual, within=True)
        return f"expected {no}to find {wanted} in {got}{hint}"
    if traits.compares == "pattern":
        return f"expected {wanted} {no}to match {got}"
    return f"expected {name} {wanted} {no}to hold for {got}"

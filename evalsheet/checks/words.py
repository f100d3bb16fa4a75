"""Checks on plain text, beyond the four in assertions.py."""

import re
from collections.abc import Callable
from dataclasses import replace

from evalsheet.checks.marks import QUESTION, SETTLE, marked_labels, names_its_label, whole_label
from evalsheet.checks.readings import UNSPACED, as_shown, as_typed, has_words, other_readings
from evalsheet.checks.registry import CheckFunction, Context, Traits, Ungradable, built_in
from evalsheet.core.labels import bare_label
from evalsheet.core.records import REVIEW, Verdict
from evalsheet.core.text import listed, quoted

_MOST_WORDS = 5  # in a label
_PROSE = re.compile(r"\n|[.!?,] |[，。]|^i[ ']|\b(?:sorry|cannot|can't|unable|is|it's)\b(?![-_])")
_UNSPACED_LETTER = re.compile(rf"(?=\w)[{UNSPACED}]")
_WORD = re.compile(r"[\W_]*+([^\W\d_]{4}[\w ]*+)\W*+")


@built_in("exact_match_cased", Traits("whole"))
def exact_match_cased(ctx: Context) -> bool:
    """The reply equals `expected`, with the same letter case."""
    return ctx.actual == ctx.expected


@built_in("contains_cased", Traits("part"))
def contains_cased(ctx: Context) -> bool:
    """The reply contains `expected`, with the same letter case."""
    return ctx.expected in ctx.actual


def _require_a_label(expected: str) -> None:
    if not bare_label(expected):
        raise ValueError("it is all punctuation, which this check ignores; use exact_match")


def label_in(reply: str) -> str:
    """The label that the reply marks, or else the whole reply. Raises Ungradable."""
    marked = marked_labels(as_typed(reply))
    if len(marked) > 1:
        raise Ungradable(f"it marks more than one label: {listed(sorted(marked), 4)}. {SETTLE}")
    return marked.pop() if marked else whole_label(as_typed(reply))


def _mentions(text: str, label: str) -> bool:
    """Whether the label stands in the text as words of their own, and is not denied."""
    edge = rf"[^\W_{UNSPACED}]"
    denied = r"(?P<denied>(?:\b(?:not|non|no|than)|n't)[ _-](?:an? )?|不是|非)?"
    words = "[ _-]".join(map(re.escape, re.split("[ _-]", label)))
    found = re.finditer(rf"{denied}(?<!{edge}){words}(?!{edge})", as_shown(text).casefold())
    return any(not each["denied"] for each in found)


def _has_the_label(ctx: Context) -> bool:
    """What `not_label` forbids. It is False only for a reply that gives some other label."""
    if label(ctx):
        return True
    got, wanted = label_in(ctx.actual), bare_label(as_typed(ctx.expected))
    is_long = len(got.split(maxsplit=99)) > max(_MOST_WORDS, len(wanted.split()) + 1)
    if not got or is_long or _PROSE.search(got):
        raise Ungradable(f"the reply has no label: {quoted(ctx.actual)}. {SETTLE}")
    only_marks_differ = re.findall(r"[^\W_]+", ctx.actual.casefold()) == re.findall(
        r"[^\W_]+", wanted
    )
    said = got if names_its_label(ctx.actual) else ctx.actual
    if not (only_marks_differ and " " not in wanted) and _mentions(said, wanted):
        raise Ungradable(f"{quoted(ctx.actual)} may mean {quoted(ctx.expected)}. {SETTLE}")
    return False


@built_in("label", Traits("whole", classifies=True), _require_a_label, _has_the_label)
def label(ctx: Context) -> bool:
    """The reply gives the expected label, whatever its case and wrapping."""
    got, wanted = whole_label(as_typed(ctx.actual)), bare_label(as_typed(ctx.expected))
    # A mark on a short code changes it (A-, C#). On a whole word, it may or may not.
    word = got != wanted and _WORD.fullmatch(got)
    in_doubt = got == wanted and QUESTION.search(ctx.actual) and not QUESTION.search(ctx.expected)
    if in_doubt or (word and word[1].strip(" _") == wanted):
        raise Ungradable(
            f"expected {quoted(ctx.expected)}; the marks in {quoted(ctx.actual)} make it ambiguous"
        )
    return got == wanted or label_in(ctx.actual) == wanted


def forgiving_typography(contains: CheckFunction) -> CheckFunction:
    """Wraps the starter's `contains`, so that a curly apostrophe is an apostrophe."""

    def check(ctx: Context) -> bool | Verdict:
        if (ctx.actual.isascii() and ctx.expected.isascii()) or not has_words(ctx.expected):
            return contains(ctx)
        return contains(replace(ctx, actual=as_typed(ctx.actual), expected=as_typed(ctx.expected)))

    return check


def minding_unspaced_scripts(max_words: CheckFunction) -> CheckFunction:
    """Wraps the starter's `max_words`, to which a page of Chinese is one word."""

    def check(ctx: Context) -> bool | Verdict:
        others, letters = _UNSPACED_LETTER.subn(" ", ctx.actual)
        if letters:
            most = letters + sum(map(has_words, others.split()))
            if len(ctx.actual.split()) <= int(ctx.expected) < most:
                raise Ungradable(
                    f"its script has no spaces, so it may have up to {most:,} words. "
                    "Limit its characters with a regex, such as (?s)^.{1,40}$"
                )
        return max_words(ctx)

    return check


@built_in(REVIEW, Traits(scores=False))
def review(ctx: Context) -> bool:
    """Stands in for a check. It only reads the reply, so that results say if that was cut off."""
    return True


# `contains_any` and `contains_all`


def items_of(expected: str) -> list[str]:
    """The distinct items of `refund|return`. Raises ValueError if one is blank."""
    items = [item.strip().replace("\\|", "|") for item in re.split(r"(?<!\\)\|", expected)]
    if not all(items):
        raise ValueError(r"an item is blank. Write refund|return, and \| for a | inside an item")
    return list(dict.fromkeys(items))


def looks_like_another_list(expected: str) -> bool:
    """Whether it is a list in another syntax, such as `a, b`, `["a", "b"]` or `(a|b)`."""
    if len(items_of(expected)) == 1:
        return bool(re.search(r"[,;\n]", expected))
    return expected[0] + expected[-1] in ("()", "[]", '""', "''", "“”")


def _named(items: list[str]) -> str:
    return listed([quoted(item, 40) for item in items])


def _register(name: str, *, needs_all: bool, cased: bool) -> None:
    case: Callable[[str], str] = str if cased else str.casefold

    def is_in_any_reading(item: str, actual: str) -> bool:
        readings = [(actual, item), *other_readings(Traits("part"), [actual], item)]
        return any(case(wanted) in case(text) for text, wanted in readings)

    def has_forbidden(ctx: Context) -> Verdict:
        items = items_of(ctx.expected)
        found = [item for item in items if is_in_any_reading(item, ctx.actual)]
        reason = f"expected not to find {_named(found)} in {quoted(ctx.actual)}"
        return Verdict(found == items if needs_all else bool(found), reason)

    @built_in(name, Traits("items"), items_of, has_forbidden)
    def contains(ctx: Context) -> Verdict:
        items, text = items_of(ctx.expected), case(ctx.actual)
        missing = [item for item in items if case(item) not in text]
        if missing and not cased:
            typed = as_typed(text)
            missing = [i for i in missing if not has_words(i) or as_typed(case(i)) not in typed]
        if not missing or (missing != items and not needs_all):
            return Verdict(True)
        wanted = _named(missing) if needs_all else f"one of {_named(missing)}"
        return Verdict(False, f"expected to find {wanted} in {quoted(ctx.actual)}")


_register("contains_any", needs_all=False, cased=False)
_register("contains_all", needs_all=True, cased=False)
_register("contains_any_cased", needs_all=False, cased=True)
_register("contains_all_cased", needs_all=True, cased=True)

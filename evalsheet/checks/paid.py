"""The built-in checks that ask a model: an embedder, or the judge."""

import re

from evalsheet.checks.registry import Context, Traits, built_in
from evalsheet.core.records import Verdict
from evalsheet.core.text import quoted

_BAR = re.compile(r"(.*\S)\s*(?:>=|≥)\s*(\d*[.,]?\d+)", re.DOTALL)


def text_and_bar(expected: str) -> tuple[str, float]:
    """Splits `Five days >= 0.8` into the text and the least similarity. Raises ValueError."""
    if not (match := _BAR.fullmatch(expected)):
        raise ValueError("end it with the least similarity that passes, as in Five days >= 0.8")
    if not 0 < (bar := float(match[2].replace(",", "."))) <= 1:
        raise ValueError("the least similarity must be above 0 and at most 1, such as 0.8")
    return match[1], bar


@built_in("similar", Traits(metric=True, embeds=True), text_and_bar, paid=True)
def similar(ctx: Context) -> Verdict:
    """The cosine of the reply's embedding and the expected text's reaches the bar."""
    text, bar = text_and_bar(ctx.expected)
    cosine = round(ctx._similarity(text, ctx.actual), 6)
    if cosine >= bar:
        return Verdict(True, value=cosine)
    reason = f"its similarity to {quoted(text)} is {cosine:g}, under {bar:g}: {quoted(ctx.actual)}"
    return Verdict(False, reason, cosine)


def _judged(ctx: Context) -> Verdict:
    rating, reason = ctx.judge(ctx.expected)
    return Verdict(rating >= ctx.threshold, f"judged {rating}/5: {reason}")


@built_in("matches_reference", Traits(metric=True, prompt="matches_reference"), paid=True)
def matches_reference(ctx: Context) -> Verdict:
    """The judge finds that the reply agrees with `expected`. An equal one needs no call."""
    return Verdict(True) if ctx.actual == ctx.expected else _judged(ctx)


@built_in("faithful", Traits(metric=True, prompt="faithful", names_source=True), paid=True)
def faithful(ctx: Context) -> Verdict:
    """The judge finds every claim supported by the source that `expected` names."""
    return _judged(ctx)

"""How replies are graded, cheapest check first. Edit a check, or add your own with @check.

A check gets `ctx.actual`, `ctx.expected`, `ctx.input` and `ctx.row`, and returns True, False or a
Verdict with a reason. The gate notices any change to this file, comments and layout aside.
"""

from pathlib import Path

from evalsheet import Context, Verdict, check, passes, pattern


@check("exact_match")
def exact_match(ctx: Context) -> bool:
    return ctx.actual.casefold() == ctx.expected.casefold()


@check("contains")
def contains(ctx: Context) -> bool:
    return ctx.expected.casefold() in ctx.actual.casefold()


@check("regex", validate=pattern)
def regex(ctx: Context) -> bool:
    return pattern(ctx.expected).search(ctx.actual, timeout=1) is not None


@check("llm_rubric", paid=True)
def llm_rubric(ctx: Context) -> Verdict:
    """The only check that costs money, so it runs only if all the others passed."""
    rating, reason = ctx.judge(ctx.expected)
    return Verdict(rating >= ctx.threshold, f"judged {rating}/5: {reason}")


@check("max_words", validate=int)
def max_words(ctx: Context) -> Verdict:
    """This suite's own check. Copy it to make another."""
    words = len(ctx.actual.split())
    if 0 < words <= int(ctx.expected):
        return Verdict(True)
    return Verdict(False, f"expected 1 to {ctx.expected} words, got {words}")


def score(actual: str, expected: str, kind: str) -> bool:
    """Try any free check from Python: score("Paris.", "paris", "contains") is True."""
    return passes(actual, expected, kind, suite=Path(__file__).parent)

"""`contains_any` and `contains_all`: several texts in one cell, split by `|`."""

import re
from collections.abc import Callable

from evalsheet.checks.readings import as_typed, has_words, other_readings
from evalsheet.checks.registry import Context, Traits, built_in
from evalsheet.text import listed, quoted
from evalsheet.types import Verdict


def items_of(expected: str) -> list[str]:
    items = [item.strip().replace("\\|", "|") for item in re.split(r"(?<!\\)\|", expected)]
    if not all(items):
        raise ValueError(r"an item is blank. Write refund|return, and \| for a | inside an item")
    return list(dict.fromkeys(items))


def looks_like_another_list(expected: str) -> bool:
    """Such as `a, b`, `["a", "b"]`, `"a"|"b"` or `(a|b)`, which `not_` would never find."""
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

    @built_in(name, Traits("items", inherited=False), items_of, has_forbidden)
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

"""JSON replies: the checks `json` and `json_unordered`, and the `field` column."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from evalsheet.checks.matching import unpaired
from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.core.records import Verdict
from evalsheet.core.text import (
    RepeatedKey,
    Written,
    clip,
    json_line,
    nfc,
    one_value_a_key,
    parse_json,
    quoted,
)

FIELD = re.compile(r"[^.\[\]]+|\[\d+\]")


def reply_json(text: str, parse_float: Callable[[str], object] | None = None) -> Any:
    """Parses a reply as JSON. Raises Ungradable."""
    try:
        return parse_json(text, parse_float=parse_float, objects=one_value_a_key)
    except RepeatedKey as error:
        raise Ungradable(f"the reply's JSON is ambiguous: {error}") from None
    except ValueError as error:
        # The parser's own wording changes between Python versions, and results must not.
        why = "" if hasattr(error, "lineno") else f" ({clip(str(error))})"
        ends = text if len(text) <= 80 else f"{text[:45]} … {text[-30:]}"  # the fault is often last
        raise Ungradable(f"the reply is not JSON{why}: {quoted(ends)}") from None


def _loosely(key: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", key).casefold())


def _similar_key(key: str, value: object) -> str:
    keys = value if isinstance(value, dict) else ()
    found = next((name for name in keys if _loosely(name) == _loosely(key)), None)
    return "" if found is None else f" (it has {quoted(found)}; keys must match exactly)"


def select_field(text: str, path: str, *, as_json: bool) -> str:
    """One part of a JSON reply: `order.id`, `items.0.sku` or `items[0].sku`."""
    value = reply_json(text, Written)
    for step in FIELD.findall(path):
        key = step.strip("[]")
        if isinstance(value, dict) and key in (keys := {nfc(name): name for name in value}):
            value = value[keys[key]]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            raise Ungradable(f"missing from the reply{_similar_key(key, value)}: {quoted(text)}")
    if isinstance(value, Written):
        return value.spelling
    part = value if isinstance(value, str) and not as_json else json_line(value)
    return re.sub("[\ud800-\udfff]", "\ufffd", part)  # JSON can escape half a pair; UTF-8 cannot


def difference(expected: Any, actual: Any, path: str = "", *, ordered: bool = True) -> str:
    """The first place where `actual` does not hold `expected`. Extra keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        held = {nfc(key): value for key, value in actual.items()}
        for key, wanted in expected.items():
            inner = f"{path}.{key}" if path else key
            if nfc(key) not in held:
                return f"{inner} is missing{_similar_key(key, actual)}"
            if found := difference(wanted, held[nfc(key)], inner, ordered=ordered):
                return found
        return ""
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        if not ordered:
            return _unmatched_item(expected, actual, path)
        for index, wanted in enumerate(expected):
            if found := difference(wanted, actual[index], f"{path}[{index}]"):
                return found
        return ""
    if isinstance(expected, str) and isinstance(actual, str):
        same = nfc(expected) == nfc(actual)
    else:  # Python holds that True == 1, and JSON does not
        same = expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    return "" if same else _sides(path, expected, actual)


def _sides(path: str, expected: Any, actual: Any, what: str = "") -> str:
    sides = f"expected {what}{clip(json_line(expected))}, got {clip(json_line(actual))}"
    return f"{path}: {sides}" if path else sides


def _unmatched_item(expected: list[Any], actual: list[Any], path: str) -> str:
    """For two lists of one length: an item that is missing, and one that is there instead."""

    def fits(want: int, at: int) -> bool:
        return not difference(expected[want], actual[at], ordered=False)

    missing, extra = unpaired(len(expected), len(actual), fits)
    return _sides(path, expected[missing[0]], actual[extra[0]], "the item ") if missing else ""


def expected_json(text: str) -> Any:
    """Parses an `expected` cell as JSON. Raises ValueError, with advice."""
    try:
        return parse_json(text)
    except ValueError as error:
        curly = " Its quotes are curly: retype them straight." if re.search("[“”„]", text) else ""
        raise ValueError(f'it is not JSON ({error}).{curly} Write, say, {{"a": "b"}}') from None


def _shape(value: object) -> str:
    if isinstance(value, dict):
        return "an object"
    return "a list" if isinstance(value, list) else "a single value"


def _holds(ctx: Context, *, ordered: bool = True) -> bool:
    """What `not_json` forbids. Another shape is ungradable, as the value may be inside it."""
    expected, actual = expected_json(ctx.expected), reply_json(ctx.actual)
    if expected is not None and _shape(expected) != _shape(actual):
        raise Ungradable(f"expected {_shape(expected)}, got {clip(json_line(actual))}")
    return not difference(expected, actual, ordered=ordered)


_TRAITS = Traits("json", json_field=True, example=expected_json)


@built_in("json", _TRAITS, expected_json, _holds)
def json(ctx: Context) -> Verdict:
    """The reply is JSON that holds the expected keys and values."""
    found = difference(expected_json(ctx.expected), reply_json(ctx.actual))
    return Verdict(not found, found)


@built_in("json_unordered", _TRAITS, expected_json, partial(_holds, ordered=False))
def json_unordered(ctx: Context) -> Verdict:
    """As `json`, with the items of each list in any order."""
    found = difference(expected_json(ctx.expected), reply_json(ctx.actual), ordered=False)
    return Verdict(not found, found)

"""The checks of tool calls, on `{"tool_calls": [{"name": …, "arguments": {…}}]}`."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from evalsheet.checks.matching import unpaired
from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.checks.schema import argument_error
from evalsheet.checks.structure import difference, expected_json, reply_json
from evalsheet.core.records import Check, Json, ToolCall, Verdict
from evalsheet.core.text import (
    clip,
    json_line,
    listed,
    one_value_a_key,
    parse_json,
    quoted,
    suggest,
)

ANY, NONE = "any", "none"
CALL_CHECKS = ("tool_call", "tool_order", "tool_calls_exactly")
_NAME = r"[\w.:/-]+"
_ARGUMENTS = ("arguments", "args", "input", "parameters")  # as different frameworks name them


def wanted_call(expected: str) -> tuple[str, Json | None]:
    """Splits `calculate {"a": 2}` into the name and any arguments. Raises ValueError."""
    match = re.fullmatch(rf"({_NAME})\s*(\{{.*)?", expected, re.DOTALL)
    if not match:
        raise ValueError('write a name, or a name and arguments: calculate {"a": 2}')
    return match[1], expected_json(match[2]) if match[2] else None


def _example(expected: str) -> Json:
    name, arguments = wanted_call(expected)
    return {"tool_calls": [{"name": name, "arguments": arguments or {}}]}


def _arguments(call: Json) -> Json:
    """A call's arguments. Unreadable ones are ungradable, as they may be the forbidden ones."""
    given = [call[key] for key in _ARGUMENTS if key in call]
    if not given and call.keys() <= {"name", "id", "type"}:
        return {}
    value = given[0] if len(given) == 1 else None
    with suppress(ValueError):
        if isinstance(value, str):
            value = parse_json(value or "{}", objects=one_value_a_key)
    if not isinstance(value, dict):
        raise Ungradable(f'the call of {call["name"]} has no "arguments" that are a JSON object')
    return value


def _calls(ctx: Context) -> list[Json]:
    reply = reply_json(ctx.actual)
    calls = reply.get("tool_calls") if isinstance(reply, dict) else None
    # A call in a form that we cannot read must not pass for no call under not_tool_call.
    if not isinstance(calls, list) or not all(
        isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls
    ):
        raise Ungradable('the reply has no "tool_calls" list of objects with a "name"')
    return calls


def _valid(ctx: Context, names: Collection[str]) -> Verdict:
    """With --tools, whether every call of these tools keeps to its schema."""
    for call in _calls(ctx) if ctx.tools else ():
        if (name := call["name"]) not in names and ANY not in names:
            continue
        if name not in ctx.tools:
            return Verdict(False, f"it calls {quoted(name)}, which is not in --tools")
        if error := argument_error(name, ctx.tools[name], _arguments(call)):
            return Verdict(False, f"the arguments of {name} break its schema {error}")
    return Verdict(True)


def _is_called(ctx: Context) -> Verdict:
    """Whether the call was made, even with arguments that break the tool's schema."""
    name, arguments = wanted_call(ctx.expected)
    calls = _calls(ctx)
    named = [call for call in calls if name in (ANY, call["name"])]
    if not named:
        others = listed([call["name"] for call in calls]) or "none"
        return Verdict(
            False, f"expected a call of {'any tool' if name == ANY else name}, got {others}"
        )
    if arguments is None:
        return Verdict(True)
    differences = []
    for call in named:
        differences.append(difference(arguments, _arguments(call), call["name"]))
        if not differences[-1]:
            return Verdict(True)
    return Verdict(False, differences[0])


@built_in("tool_call", Traits("json", tool_calls=True, example=_example), wanted_call, _is_called)
def tool_call(ctx: Context) -> Verdict:
    """The tool was called with the expected arguments, and its calls fit its schema."""
    return _is_called(ctx) and _valid(ctx, [wanted_call(ctx.expected)[0]])


def _wanted_order(expected: str) -> list[str]:
    names = re.split(r"\s*(?:[-=]?>|→)\s*", expected)
    if len(names) < 2 or ANY in names or not all(re.fullmatch(_NAME, name) for name in names):
        raise ValueError("write the names of two tools or more, as search > book")
    return names


def _in_order(expected: str) -> Json:
    return {"tool_calls": [{"name": name, "arguments": {}} for name in _wanted_order(expected)]}


def _has_order(ctx: Context) -> Verdict:
    called = [call["name"] for call in _calls(ctx)]
    later = iter(called)
    if all(name in later for name in _wanted_order(ctx.expected)):
        return Verdict(True)
    return Verdict(False, f"expected {ctx.expected}, got {clip(' > '.join(called)) or 'no call'}")


@built_in(
    "tool_order", Traits("json", tool_calls=True, example=_in_order), _wanted_order, _has_order
)
def tool_order(ctx: Context) -> Verdict:
    """The tools were called in this order, and their calls fit their schemas."""
    return _has_order(ctx) and _valid(ctx, _wanted_order(ctx.expected))


def _wanted_calls(expected: str) -> list[tuple[str, Json | None]]:
    lines = [line.strip() for line in expected.split("\n") if line.strip()]
    if any(line.lower() == NONE for line in lines):
        if len(lines) > 1:
            raise ValueError(f"{NONE} means no call at all, so it must be the only line")
        return []
    calls = []
    for line in lines:
        try:
            calls.append(wanted_call(line))
        except ValueError as error:
            raise ValueError(
                f"it takes one whole call a line. In {quoted(line)}, {error}"
            ) from None
    return calls


def _exactly(expected: str) -> Json:
    return {"tool_calls": [{"name": n, "arguments": a or {}} for n, a in _wanted_calls(expected)]}


def _spelt(name: str, arguments: object) -> str:
    return f"{name} {json_line(arguments)}" if arguments else name


def _named(kind: str, calls: list[str]) -> str:
    more = f" and {len(calls) - 5:,} more" if len(calls) > 5 else ""
    spelt = ", ".join(clip(call, 120) for call in calls[:5])
    return f"{kind} call{'s' * (len(calls) > 1)}: {spelt}{more}" if calls else ""


def _fits(wanted: tuple[str, Json | None], call: Json) -> bool:
    name, arguments = wanted
    if name not in (ANY, call["name"]):
        return False
    return arguments is None or not difference(arguments, _arguments(call))


def _left_over(expected: str, calls: Sequence[Json]) -> tuple[list[int], list[int]]:
    """The positions of the wanted calls that are missing, and of the calls that are extra."""
    wanted = _wanted_calls(expected)
    return unpaired(len(wanted), len(calls), lambda want, at: _fits(wanted[want], calls[at]))


def _are_the_calls(ctx: Context) -> Verdict:
    wanted, calls = _wanted_calls(ctx.expected), _calls(ctx)

    def made(call: Json) -> str:
        return _spelt(call["name"], next((call[key] for key in _ARGUMENTS if key in call), None))

    missing, extra = _left_over(ctx.expected, calls)
    faults = [
        _named("extra", [made(calls[at]) for at in extra]),
        _named("missing", [_spelt(*wanted[want]) for want in missing]),
    ]
    return Verdict(not (missing or extra), "; ".join(filter(None, faults)))


@built_in(
    "tool_calls_exactly",
    Traits("json", tool_calls=True, example=_exactly),
    _wanted_calls,
    _are_the_calls,
)
def tool_calls_exactly(ctx: Context) -> Verdict:
    """These calls were made and no others, in any order, and they fit their schemas."""
    return _are_the_calls(ctx) and _valid(ctx, [ANY])


def calls_at_fault(check: Check, made: Sequence[ToolCall]) -> list[int]:
    """The positions of the calls that failed this check: forbidden, extra or wrongly made."""
    calls: list[Json] = [{"name": call.name, "arguments": call.arguments} for call in made]

    def fitting(*wanted: tuple[str, Json | None]) -> list[int]:
        return [at for at, call in enumerate(calls) if any(_fits(one, call) for one in wanted)]

    with suppress(Ungradable, ValueError):  # a suite's own check may have taken the name
        match check.kind:
            case "not_tool_call":
                return fitting(wanted_call(check.expected))
            case "not_tool_calls_exactly":
                return fitting(*_wanted_calls(check.expected))
            case "not_tool_order":
                return fitting(*((name, None) for name in _wanted_order(check.expected)))
            case "tool_call" if not fitting(wanted := wanted_call(check.expected)):
                return fitting((wanted[0], None))
            case "tool_calls_exactly":
                return _left_over(check.expected, calls)[1]
    return []


def unknown_tool(traits: Traits, expected: str, offered: Collection[str]) -> str:
    """The problem with a check on a tool that the model is not offered, if there is one."""
    example: Any = traits.example and traits.example(expected)
    for name in (call["name"] for call in example["tool_calls"]):
        if name not in (ANY, *offered):
            hint = suggest(name, offered) or f" It has: {listed(list(offered))}."
            return f"--tools has no tool {name}, so the model cannot call it.{hint}"
    return ""

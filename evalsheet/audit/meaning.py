"""What a check asks for, as far as its name and its expected cell tell."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evalsheet.audit.spelling import spelled
from evalsheet.checks.structure import FIELD
from evalsheet.text import parse_json
from evalsheet.types import Check, Json

WHOLE_TEXT = ("exact_match", "exact_match_cased", "label")
ANYWHERE = ("contains", "contains_cased", "regex")
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
_LOOKAHEADS = re.compile(
    r"(?:\(\?[a-z]+\))?(?:\^|\\A)"
    r"(?:(?:\(\?!(?:[^()]|\([^()]*\))*+\))+(?:\.[*+])?|\((?:\?:)?\(\?!.*\)\.\)[*+])(?:\$|\\Z)?"
)
_FORBIDDING_NAME = re.compile(r"(?:not?|never|without|avoids?|excludes?|forbids?)(?:_|$)")
_FORBIDDING_RUBRIC = re.compile(
    r"(?:(?:the )?(?:reply|answer|output|response|it) )?"
    r"(?:(?:do|does|must|should)(?: not|n['’]t)|never|avoids?|(?:contains |has )?no)\b",
    re.IGNORECASE,
)
_REFUSING = re.compile(
    r"sorry|apolog|cannot|can\W{0,4}t\b|unable|not able|refus|declin|won\W{0,4}t\b"
    r"|(?:not|n\W{0,4}t) (?:know|help|find|assist)",
    re.IGNORECASE,
)


def only_forbids(check: Check) -> bool:
    return bool(
        _FORBIDDING_NAME.match(check.kind)
        or (check.kind == "regex" and _LOOKAHEADS.fullmatch(check.expected))
        or (check.kind == "llm_rubric" and _FORBIDDING_RUBRIC.match(check.expected))
    )


def wants_a_refusal(check: Check) -> bool:
    return bool(_REFUSING.search(check.expected))


def wants_nothing(check: Check) -> bool:
    """Whether an empty value is the right one."""
    if check.kind == "json_schema" and isinstance(schema := as_json(check.expected), dict):
        return "const" in schema or 0 in map(schema.get, ("maxItems", "maxLength", "maxProperties"))
    return (check.kind, check.expected) in (("regex", "^$"), ("regex", r"^\s*$"), ("json", '""'))


def is_retrieval(check: Check) -> bool:
    return check.kind in ("cites", "mrr") or check.kind.startswith("recall@")


def is_structural(check: Check) -> bool:
    return is_retrieval(check) or check.kind in ("json", "json_schema", "tool_call")


def stated_answer(check: Check) -> str:
    """The text that the check seems to want, or nothing if it gives only a shape or a limit."""
    if only_forbids(check) or is_structural(check):
        return ""
    if check.kind == "regex":
        return "" if re.search(r"\\[dwS]|\[[^\]]*-", check.expected) else spelled(check.expected)
    if check.kind == "number":
        return re.split(r"\+/?-|±", check.expected)[0].strip()
    is_limit = check.kind not in (*WHOLE_TEXT, *ANYWHERE) and NUMBER.fullmatch(check.expected)
    return "" if is_limit else check.expected


def stated_json(check: Check) -> Any:
    """The least JSON that passes a structural check, or None for a schema."""
    if check.kind == "json":
        return parse_json(check.expected)
    if check.kind == "tool_call":
        name, brace, rest = check.expected.partition("{")
        arguments = parse_json(brace + rest) if brace else {}
        return {"tool_calls": [{"name": name.strip(), "arguments": arguments}]}
    if is_retrieval(check):
        ids = [name.strip() for name in check.expected.partition(">=")[0].split("|")]
        return {"retrieved": ids} | ({"citations": ids} if check.kind == "cites" else {})
    return None


def joined(one: Any, other: Any) -> Any:
    """JSON that holds both, where it can; otherwise `other`."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {key: joined(one.get(key), value) for key, value in other.items()}
    if isinstance(one, list) and isinstance(other, list):
        return other + [item for item in one if item not in other]
    return other


def as_json(text: str) -> Any:
    with suppress(ValueError):
        return parse_json(text)
    return None


def steps(field: str) -> list[str]:
    return [step.strip("[]") for step in FIELD.findall(field)]


def overlap(field: str, other: str) -> bool:
    """Whether one part of a reply lies inside the other. A blank field is the whole reply."""
    return all(a == b for a, b in zip(steps(field), steps(other), strict=False))


def paths_to(text: str, value: Any) -> Iterator[list[str]]:
    """Where the strings are, in some JSON, that hold this text."""
    if isinstance(value, str) and text.casefold() in value.casefold():
        yield []
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ([str(key), *path] for path in paths_to(text, inner))


def placed(whole: Any, path: list[str], value: Any) -> Any:
    """A copy of `whole` with `value` at the path."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if key.isdecimal() and int(key) < 1000 and not isinstance(whole, dict):
        items = list(whole) if isinstance(whole, list) else []
        items += [None] * (int(key) + 1 - len(items))
        items[int(key)] = placed(items[int(key)], rest, value)
        return items
    held: Json = whole if isinstance(whole, dict) else {}
    return held | {key: placed(held.get(key), rest, value)}

"""`--param` and `[params]`: fields that go into a provider's request as the user wrote them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from evalsheet.core.records import Json
from evalsheet.core.text import parse_json, quoted
from evalsheet.errors import InputError

# The cache, the budget and the reading of a reply rely on these being ours.
_OURS = {
    **dict.fromkeys(("model", "models"), "Use --model."),
    **dict.fromkeys(("messages", "input", "prompt"), "The prompt and the sheet make those."),
    **dict.fromkeys(("system", "instructions"), "Use --system."),
    **dict.fromkeys(("tools", "functions"), "Use --tools."),
    **dict.fromkeys(("conversation", "previous_response_id"), "Use the eval_after column."),
    **dict.fromkeys(("stream", "background"), "A reply is always read whole."),
    **dict.fromkeys(("n", "best_of"), "Use --repeat."),
}
_SECRET = re.compile(
    r"(?i)^(?:key|token|auth|credentials?)$|(?:^|[_-])(?:authorization|password|secret"
    r"|connection[_-]?string|(?:api|access|auth|bearer|private|secret|session)[_-]?(?:key|token))$"
)
TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def merged(base: Mapping[str, object], params: Mapping[str, object], *, remove: bool) -> Json:
    """`params` laid over `base`, table by table. With `remove`, a null takes its key out."""
    result = dict(base)
    for name, value in params.items():
        if isinstance(value, dict):
            below = result.get(name)
            result[name] = merged(below if isinstance(below, dict) else {}, value, remove=remove)
            if value and not result[name] and below is None:  # it held only nulls
                del result[name]
        elif value is None and remove:
            result.pop(name, None)
        else:
            result[name] = value
    return result


def _parse(line: str, flag: str) -> Json:
    key, equals, text = (part.strip() for part in line.partition("="))
    if not equals or not all(names := key.split(".")) or " " in key:
        raise InputError(f"{flag}: {quoted(line)} is not KEY=VALUE, such as reasoning.effort=low.")
    try:
        value = parse_json(text)
    except ValueError:
        value = text
    for name in reversed(names):
        value = {name: value}
    return dict(value)


def _names(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _names(item)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield name
            yield from _names(inner) if name != "properties" else ()  # a schema's fields


def combine(table: Mapping[str, object], lines: Sequence[str], flag: str) -> Json:
    """The table of evalsheet.toml, with each KEY=VALUE laid over it. Raises InputError."""
    params = dict(table)
    for line in lines:
        params = merged(params, _parse(line, flag), remove=False)
    problems = [
        f"{flag} {name}: evalsheet sets this itself. Remove it. {_OURS[name]}"
        for name in params
        if name in _OURS
    ]
    problems += [
        f"{flag} {name}: parameters are stored with the results, so this would give a secret "
        "away. Send it with --header, from a variable."
        for name in _names(params)
        if _SECRET.search(name)
    ]
    problems += [
        f"{flag} {name}: {quoted(str(params[name]))} must be a whole number from 1 up, or null."
        for name in TOKEN_LIMITS
        if (limit := params.get(name)) is not None and (type(limit) is not int or limit < 1)
    ]
    try:
        json.dumps(params, allow_nan=False)
    except (TypeError, ValueError):
        problems.append(f"{flag}: JSON has no dates, inf or nan. Put such a value in quotes.")
    if problems:
        raise InputError(*problems)
    return params

"""From what came over the wire to a Reply, in the same way for every adapter."""

import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from evalsheet import limits
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, Kind, server_message, timed_out
from evalsheet.secrets import redact
from evalsheet.text import clip, final_answer, json_line, storable
from evalsheet.types import TIER_FIELDS, Ending, Json, Reply, ToolCall, Usage

TOO_LONG = "the reply is over the limit of 10 MB"
_ENDINGS: dict[Ending, str] = {
    "complete": r"|stop|stop_sequence|eos|eos_token|eot|end|end_turn|end_of_turn|completed?"
    r"|tool_calls?|tool_use|function_call",
    "cut_off": r"length|model_length|max_length|max_(output_|completion_|new_)?tokens|token_limit"
    r"|model_context_window_exceeded",
    "refused": r"content_filter.*|refusal|(image_)?(safety|recitation|prohibited_content)"
    r"|blocklist|spii|sensitive|guardrail_intervened",
}


def ending_of(reason: object, usage: Usage | None, *, declined: bool = False) -> Ending:
    """Reads any server's reason for stopping. An unknown one may mean half a reply: an error."""
    said = "" if reason is None else str(reason).strip()
    for ending, names in _ENDINGS.items():
        if re.fullmatch(names, said, re.IGNORECASE | re.DOTALL):
            return "declined" if declined and ending == "complete" else ending
    raise unfinished(said, usage)


def unfinished(reason: str, usage: Usage | None, kind: Kind = "spoilt") -> CallFailed:
    message = f"the reply may not be whole: the server ended it with {clip(redact(reason), 300)}"
    return CallFailed(message, kind, usage=usage)


def make_reply(
    text: str,
    ending: Ending = "complete",
    usage: Usage | None = None,
    *,
    aside: str = "",
    tool_calls: Sequence[tuple[str, object]] | None = None,
    served: object = None,
    echo: object = None,
) -> Reply:
    """`aside` is reasoning or commentary, which is kept to be read and is never graded."""
    text = storable(text)
    calls = None
    if tool_calls is not None:
        calls = tuple(ToolCall(storable(name), _arguments(given)) for name, given in tool_calls)
    raw = f"<think>{storable(aside).replace('</think>', '')}</think>\n{text}" if aside else text
    name = storable(redact(served))[:200] if isinstance(served, str) else ""
    reply = Reply(final_answer(raw), "", ending, usage, tool_calls=calls, served=name)
    if echo:
        reply = replace(reply, echo=json.dumps(echo))
    if not reply.actual and ending == "cut_off":
        message = "the token limit was reached before any answer; raise --max-tokens"
        raise CallFailed(message, "cut_off", usage=usage)
    return reply if raw == reply.actual else replace(reply, raw=raw)


def is_no_arguments(given: object) -> bool:
    """Servers write `{}` in all these ways."""
    return given is None or (isinstance(given, str) and given.strip() in ("", "null", '""'))


def _arguments(given: object) -> object:
    if is_no_arguments(given):
        return {}
    with suppress(ValueError, RecursionError):  # broken arguments stay text, and match nothing
        parsed = json.loads(given) if isinstance(given, str) else given
        return json.loads(storable(json_line(parsed)))
    return storable(str(given))


def read_body(chunks: Iterable[bytes], started: float, timeout: float) -> bytes:
    """Sockets time out between bytes only, so a server that drips them is stopped here."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limits.REPLY_BYTES:
            raise CallFailed(TOO_LONG, "spoilt")
        if time.monotonic() - started > timeout:
            raise timed_out(timeout)
    return bytes(body)


def decode(endpoint: Endpoint, body: bytes, parse: Callable[[Json], Reply]) -> Reply:
    """An HTTP 200 may hold a login page, broken JSON or `{}`. None of those is an answer."""
    try:
        return parse(json.loads(body))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        said = server_message(endpoint.hide_query(body.decode(errors="replace")))
        raise CallFailed(
            f"{endpoint.name} answered, but not with a reply: {said}", "spoilt"
        ) from None


def tokens(counts: Json | None, key: str) -> int:
    """Raises ValueError or TypeError for a count that is no number."""
    return max(0, int((counts or {}).get(key) or 0))


def _tier_of(*parts: object) -> tuple[tuple[str, str], ...]:
    """The tier that these parts of a reply name. An API puts it beside the counts, or in them."""
    said = ((f, part.get(f)) for part in parts if isinstance(part, dict) for f in TIER_FIELDS)
    # Anthropic's models that have no choice of region say "not_available".
    named = {f: name for f, name in said if isinstance(name, str) and name != "not_available"}
    return tuple((field, storable(redact(name))[:40]) for field, name in named.items() if name)


def usage_of(data: Json, read: Callable[[Json], Usage | None]) -> Usage | None:
    """Counts that cannot be read make the cost unknown. The reply is good all the same."""
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if (counts := data.get("usage")) and (usage := read(counts)):
            return replace(usage, tier=_tier_of(data, counts))
    return None


def openai_usage(sent: int, written: int, parts: Json | None) -> Usage:
    """`parts` are the details of the input, which both of OpenAI's APIs name alike."""
    lifetimes = (parts or {}).get("cache_write_tokens_details")
    long = tokens(lifetimes, "ttl_12h_tokens") if lifetimes else None
    cache = tokens(parts, "cached_tokens"), tokens(parts, "cache_write_tokens"), long
    return Usage(sent, written, *cache)

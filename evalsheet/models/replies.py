"""From what came over the wire to a Reply, in the same way for every adapter."""

import base64
import json
import math
import re
import struct
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from evalsheet.core import limits
from evalsheet.core.records import TIER_FIELDS, Ending, Json, Reply, ToolCall, Usage
from evalsheet.core.secrets import redact
from evalsheet.core.text import clip, final_answer, json_line, storable
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, Kind, server_message, timed_out

# What reading JSON raises when that has not the shape of its API.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
TOO_LONG = "the reply is over the limit of 10 MB"
_ENDINGS = re.compile(
    r"(?is)(?P<complete>|stop|stop_sequence|eos|eos_token|eot|end|end_turn|end_of_turn|completed?"
    r"|tool_calls?|tool_use|function_call)"
    r"|(?P<cut_off>length|model_length|max_length|max_(output_|completion_|new_)?tokens"
    r"|token_limit|model_context_window_exceeded)"
    r"|(?P<refused>content_filter.*|refusal|(image_)?(safety|recitation|prohibited_content)"
    r"|blocklist|spii|sensitive|guardrail_intervened)"
)


def ending_of(reason: object, usage: Usage | None, *, declined: bool = False) -> Ending:
    """Reads any server's reason for stopping. An unknown one may mean half a reply: an error."""
    said = "" if reason is None else str(reason).strip()
    if not (found := _ENDINGS.fullmatch(said)):
        raise unfinished(said, usage)
    ending = cast(Ending, found.lastgroup)
    return "declined" if declined and ending == "complete" else ending


def unfinished(reason: str, usage: Usage | None, kind: Kind = "spoilt") -> CallFailed:
    """The failure of a reply that the server ended for a reason that we do not know."""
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
    """A Reply from what an adapter read. `aside` is reasoning, which is kept and never graded."""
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
    """Whether a tool call has no arguments, in any of the ways that servers write that."""
    return given is None or (isinstance(given, str) and given.strip() in ("", "null", '""'))


def _arguments(given: object) -> object:
    if is_no_arguments(given):
        return {}
    with suppress(ValueError, RecursionError):  # broken arguments stay text, and match nothing
        parsed = json.loads(given) if isinstance(given, str) else given
        return json.loads(storable(json_line(parsed)))
    return storable(str(given))


def read_body(chunks: Iterable[bytes], started: float, timeout: float) -> bytes:
    """The whole body, within the limits of size and time. Sockets time out only between bytes."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limits.REPLY_BYTES:
            raise CallFailed(TOO_LONG, "spoilt")
        if time.monotonic() - started > timeout:
            raise timed_out(timeout)
    return bytes(body)


def decode(endpoint: Endpoint, body: bytes, parse: Callable[[Json], Reply]) -> Reply:
    """The reply in a body. An HTTP 200 with a login page, broken JSON or `{}` raises CallFailed."""
    try:
        return parse(json.loads(body))
    except MALFORMED:
        said = server_message(endpoint.hide_query(body.decode(errors="replace")))
        raise CallFailed(
            f"{endpoint.name} answered, but not with a reply: {said}", "spoilt"
        ) from None


def tokens(counts: Json | None, key: str) -> int:
    """One count of tokens, or 0. Raises ValueError or TypeError for one that is no number."""
    return max(0, int((counts or {}).get(key) or 0))


def _tier_of(*parts: Json) -> tuple[tuple[str, str], ...]:
    """The tier that these parts of a reply name. An API puts it beside the counts, or in them."""
    said = [(f, part[f]) for part in parts for f in TIER_FIELDS if f in part]
    # Anthropic's models that have no choice of region say "not_available".
    named = {f: name for f, name in said if isinstance(name, str) and name != "not_available"}
    return tuple((field, storable(redact(name))[:40]) for field, name in named.items() if name)


def usage_of(data: Json, read: Callable[[Json], Usage | None]) -> Usage | None:
    """A response's usage and tier.

    None if they cannot be read, which only makes the cost unknown.
    """
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if (counts := data.get("usage")) and (usage := read(counts)):
            return replace(usage, tier=tier) if (tier := _tier_of(data, counts)) else usage
    return None


def openai_usage(sent: int, written: int, parts: Json | None) -> Usage:
    """The usage from OpenAI's counts. `parts` are the details of the input."""
    lifetimes = (parts or {}).get("cache_write_tokens_details")
    long = tokens(lifetimes, "ttl_12h_tokens") if lifetimes else None
    cache = tokens(parts, "cached_tokens"), tokens(parts, "cache_write_tokens"), long
    return Usage(sent, written, *cache)


def _left(headers: Mapping[str, str], unit: str) -> int | None:
    """Some gateways send -1 for a limit that they do not know."""
    text = headers.get(f"x-ratelimit-remaining-{unit}") or headers.get(
        f"anthropic-ratelimit-{unit}-remaining", ""
    )
    return int(text) if text.isdecimal() and len(text) < 20 else None


def with_room(reply: Reply, headers: Mapping[str, str]) -> Reply:
    """The reply, with how many more such requests its headers say the rate limits would take."""
    usage = reply.usage or Usage()
    # Anthropic does not count tokens that were read from its prompt cache.
    takes = {"requests": 1, "tokens": usage.input - usage.cache_read + usage.output}
    rooms = [
        left // amount
        for unit, amount in takes.items()
        if amount > 0 and (left := _left(headers, unit)) is not None
    ]
    return replace(reply, room=min(rooms)) if rooms else reply


def packed(vector: Sequence[float]) -> str:
    """An embedding as text: at length 1, in little-endian 32-bit floats and base 64.

    Raises ValueError or TypeError.
    """
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *(x / length for x in vector))).decode()

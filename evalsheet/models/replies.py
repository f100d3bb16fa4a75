"""From what came over the wire to a Reply, in the same way for every adapter."""

import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from evalsheet import limits
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, server_message, timed_out
from evalsheet.secrets import redact
from evalsheet.text import json_line, storable
from evalsheet.types import Ending, Json, Reply, Usage

_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
TOO_LONG = "the reply is over the limit of 10 MB"


def _final_answer(text: str) -> str:
    if "think>" in text and not text.lstrip().startswith("{"):  # in JSON, a tag is only data
        # Some chat templates open the tag themselves, and the reply holds only its end.
        text = _THINKING.sub("", text).rpartition("</think>")[2]
    return text.strip()


def make_reply(
    text: str,
    ending: Ending = "complete",
    usage: Usage | None = None,
    *,
    aside: str = "",
    tool_calls: Sequence[tuple[str, object]] | None = None,
) -> Reply:
    """`aside` is reasoning or commentary, which is kept to be read and is never graded."""
    answer = _final_answer(text)
    if tool_calls:
        calls = [{"name": name, "arguments": _arguments(given)} for name, given in tool_calls]
        answer = json_line({"text": answer, "tool_calls": calls})
    elif tool_calls is not None and ending == "complete" and '"tool_calls"' in answer:
        ending = "mimicked"
    if not answer and ending == "cut_off":
        message = "the token limit was reached before any answer; raise --max-tokens"
        raise CallFailed(message, "spoilt", usage=usage)
    raw = f"<think>{aside}</think>\n{text}" if aside else text
    raw = "" if raw == answer else storable(redact(raw, reply=True))
    return Reply(storable(redact(answer, reply=True)), raw, ending, usage)


def _arguments(given: object) -> object:
    with suppress(ValueError, RecursionError):  # broken arguments stay text, and match nothing
        return json.loads(given or "{}") if isinstance(given, str) else given
    return given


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
        said = server_message(body.decode(errors="replace"))
        raise CallFailed(
            f"{endpoint.name} answered, but not with a reply: {said}", "spoilt"
        ) from None


def tokens(counts: Json | None, key: str) -> int:
    return max(0, int((counts or {}).get(key) or 0))

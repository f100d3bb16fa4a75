"""How the cache, the recordings and the journal write down a request's options and a reply."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Literal, cast, get_args

from evalsheet.core.records import Attachment, Ending, Json, Message, Reply, Request, ToolCall

# Format 1 holds a reply's tool calls inside its text. This ending marks a complete reply whose
# text only looks like that.
_IMITATES_CALLS = "mimicked"
StoredEnding = Ending | Literal["mimicked"]


def split_options(request: Request) -> tuple[int, float | None, Json]:
    """A request's max_tokens, its temperature, and all else that was set, as they are stored."""
    others = dict(request.options)
    if not request.is_plain:
        # What a provider wants echoed, such as a call's id, is no part of what was asked.
        others["turns"] = [
            [m.role, m.text, [*map(asdict, m.tool_calls)], [file.digest for file in m.files]]
            for m in request.turns
        ]
    return others.pop("max_tokens"), others.pop("temperature", None), others


def stored_ending(reply: Reply) -> str:
    """The reply's ending as it is stored, which also marks text that only looks like tool calls."""
    imitates = reply.tool_calls == () and '"tool_calls"' in reply.text
    return _IMITATES_CALLS if imitates and reply.ending == "complete" else reply.ending


def stored_reply(actual: str, ending: str) -> Reply:
    """The reply whose `actual` and `stored_ending` these are. Raises ValueError."""
    if not isinstance(actual, str) or ending not in (*get_args(Ending), _IMITATES_CALLS):
        raise ValueError(ending)
    if ending == _IMITATES_CALLS:
        return Reply(actual, tool_calls=())
    reply = Reply(actual, ending=cast(Ending, ending))
    if actual.startswith('{"text": "'):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            parts = json.loads(actual)
            calls = tuple(ToolCall(**call) for call in parts["tool_calls"])
            if (parsed := replace(reply, text=parts["text"], tool_calls=calls)).actual == actual:
                return parsed
    return reply


def message_json(message: Message) -> Json:
    """A turn of a transcript as JSON. A file is stored by its name and digest alone."""
    files = [{"name": f.name, "type": f.media_type, "digest": f.digest} for f in message.files]
    parts = {"tool_calls": [*map(asdict, message.tool_calls)], "files": files}
    given = {name: part for name, part in parts.items() if part}
    return {"role": message.role, "text": message.text, **given}


def stored_message(stored: Json) -> Message:
    """The turn whose `message_json` this is."""
    calls = tuple(ToolCall(**call) for call in stored.get("tool_calls", ()))
    files = tuple(Attachment(f["name"], f["type"], f["digest"]) for f in stored.get("files", ()))
    return Message(stored["role"], stored["text"], calls, files)

"""The requests and replies of Anthropic's Messages API. Reading a reply imports no SDK."""

import json
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

from evalsheet.core.records import Attachment, Json, Message, Reply, Request, Usage
from evalsheet.models.adapters import wire
from evalsheet.models.replies import ending_of, is_no_arguments, make_reply, tokens, usage_of
from evalsheet.models.schemas import fits_claude, parts_of, wants_other_keys

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


def _file_block(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": wire.base64_of(file)}
    return {"type": "image" if file.is_image else "document", "source": source}


def _calls(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] == "tool_use"]


def _acceptable(blocks: list[Json]) -> list[Json]:
    """The API refuses some of what it writes itself, such as an empty text block."""
    for call in _calls(blocks):
        call["input"] = {} if is_no_arguments(call.get("input")) else call["input"]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _messages(turns: Sequence[Message]) -> list[Json]:
    sent: list[Json] = []
    for turn, echo, ids in wire.with_call_ids(turns, _calls):
        text = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
        content: str | list[Json] = turn.text
        if turn.role == "tool":
            content = [{"type": "tool_result", "tool_use_id": ids[0], "content": turn.text}]
            if sent[-1]["role"] == "user":  # the results of one reply's calls go in one message
                content = [*sent.pop()["content"], *content]
        elif turn.tool_calls:
            ours = (
                {"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments}
                for call_id, call in zip(ids, turn.tool_calls, strict=True)
            )
            content = _acceptable(echo or [*text, *ours])
        elif files := wire.attached(turn):
            content = [*map(_file_block, files), *text]
        elif turn.role == "assistant" and not text:  # an empty turn is refused
            continue
        sent.append({"role": "user" if turn.role == "tool" else turn.role, "content": content})
    return sent


def _with_defs(schema: Json) -> Json:
    """The SDK's helper knows `$defs`, and would drop the older `definitions`."""
    if "definitions" not in schema:
        return schema
    moved: Json = json.loads(json.dumps(schema).replace('"#/definitions/', '"#/$defs/'))
    moved["$defs"] = moved.pop("definitions") | moved.get("$defs", {})
    return moved


def _schema(schema: Json) -> Json:
    """As it is if the API takes it. Otherwise as the SDK's own helpers would send it."""
    schema = deepcopy(schema)
    for part in parts_of(schema):
        if isinstance(part.get("type"), list) and part.keys() & {"enum", "const"}:
            del part["type"]  # the API refuses the two together, and the values give the types
    # The helper closes every object, which would change what may be answered. The API refuses an
    # open one, and its message says so.
    if not (fits_claude(schema) or wants_other_keys(schema)):
        import anthropic

        # Older SDKs lack the function, and the API's own message then says what is wrong.
        with suppress(AttributeError, ValueError, TypeError, AssertionError):
            return anthropic.transform_schema(_with_defs(schema))
    return schema


def body(model: str, request: Request) -> Json:
    """The JSON body of a request."""
    turns = request.messages
    sent: Json = {
        "model": model,
        **wire.options(request),
        "messages": _messages([turn for turn in turns if turn.role != "system"]),
    }
    if system := [turn.text for turn in turns if turn.role == "system"]:
        sent["system"] = "\n\n".join(system)
    if request.schema:
        form = {"type": "json_schema", "schema": _schema(request.schema)}
        sent["output_config"] = {"format": form}
    if request.tools:
        sent["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            | ({"strict": True} if t.get("strict") else {})
            for t in request.tools
        ]
    if request.cache_up_to == "system":
        sent["system"] = [{"type": "text", "text": sent["system"], **_CACHE_MARK}]
    if request.cache_up_to and request.tools:  # they come first, and every case shares them
        sent["tools"][-1] |= _CACHE_MARK
    return wire.with_params(sent, request)


def _usage(counts: Json) -> Usage:
    read = tokens(counts, "cache_read_input_tokens")
    written = tokens(counts, "cache_creation_input_tokens")
    uncached = tokens(counts, "input_tokens")  # unlike OpenAI's, it leaves the other two out
    lifetimes = counts.get("cache_creation")
    long = tokens(lifetimes, "ephemeral_1h_input_tokens") if lifetimes else None
    return Usage(uncached + read + written, tokens(counts, "output_tokens"), read, written, long)


def parse(data: Json) -> Reply:
    """The reply in a response's JSON."""
    blocks, usage = data["content"], usage_of(data, _usage)
    calls = _calls(blocks)
    return make_reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        ending_of(data.get("stop_reason"), usage),
        usage,
        aside="".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
        tool_calls=[(call["name"], call.get("input")) for call in calls],
        served=data.get("model"),
        echo=calls and blocks,  # thinking must go back too
    )

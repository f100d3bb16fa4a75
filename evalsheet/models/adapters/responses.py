"""The requests and replies of OpenAI's Responses API. It imports no SDK."""

from collections.abc import Iterator, Sequence

from evalsheet.core.records import Attachment, Ending, Json, Message, Reply, Request, Usage
from evalsheet.models.adapters import wire
from evalsheet.models.failures import never_fits
from evalsheet.models.replies import (
    ending_of,
    make_reply,
    openai_usage,
    tokens,
    unfinished,
    usage_of,
)

_OPTION_NAMES = {"max_tokens": "max_output_tokens"}


def _file_part(file: Attachment) -> Json:
    if file.is_image:
        return {"type": "input_image", "image_url": wire.data_url(file), "detail": "auto"}
    return {"type": "input_file", **wire.pdf_fields(file)}


def _calls(items: list[Json]) -> list[Json]:
    return [item for item in items if item["type"] == "function_call"]


def _items(turns: Sequence[Message]) -> Iterator[Json]:
    for turn, echo, ids in wire.with_call_ids(turns, _calls, "call_id"):
        if turn.role == "tool":
            yield {"type": "function_call_output", "call_id": ids[0], "output": turn.text}
        elif turn.tool_calls and echo:
            for item in _calls(echo):
                item["arguments"] = wire.arguments_text(item.get("arguments"))
            yield from echo
        elif turn.tool_calls:
            yield from [{"role": turn.role, "content": turn.text}] if turn.text else ()
            for call_id, call in zip(ids, turn.tool_calls, strict=True):
                named = {"name": call.name, "arguments": wire.arguments_text(call.arguments)}
                yield {"type": "function_call", "call_id": call_id, **named}
        elif files := wire.attached(turn):
            text = [{"type": "input_text", "text": turn.text}] if turn.text.strip() else []
            yield {"role": turn.role, "content": [*map(_file_part, files), *text]}
        else:
            yield {"role": turn.role, "content": turn.text, **(echo or {})}


def _echo(items: list[Json]) -> object:
    """Tool calls go back with their reasoning. Of an answer, only its phase has to."""
    if _calls(items):
        return items
    phases = [item["phase"] for item in items if item.get("phase")]
    return phases and {"phase": phases[-1]}


def body(model: str, request: Request) -> Json:
    """The JSON body of a request."""
    sent: Json = {
        "model": model,
        "input": request.prompt if request.is_plain else [*_items(request.turns)],
        **{_OPTION_NAMES.get(name, name): value for name, value in wire.options(request).items()},
        "store": False,  # or OpenAI keeps every case for 30 days
    }
    if request.system:
        sent["instructions"] = request.system
    if request.schema:
        sent["text"] = {"format": {"type": "json_schema", **wire.named_schema(request)}}
    if request.tools:
        sent["tools"] = [
            {"type": "function", **tool, "strict": tool.get("strict", False)}
            for tool in request.tools
        ]
    return wire.with_params(sent, request)


def _usage(counts: Json) -> Usage:
    sent, written = tokens(counts, "input_tokens"), tokens(counts, "output_tokens")
    return openai_usage(sent, written, counts.get("input_tokens_details"))


def _ending(data: Json, usage: Usage | None, declined: bool) -> Ending:
    status, error = str(data.get("status") or "completed"), data.get("error") or {}
    why = (data.get("incomplete_details") or {}).get("reason")
    if error and error.get("code") != "content_filter":
        said = f"an error: {error.get('message') or error.get('code')}"
        passing = error.get("code") in ("server_error", "rate_limit_exceeded")
        raise unfinished(said, usage, "busy" if passing and not never_fits(said) else "spoilt")
    ending = ending_of(why or error.get("code") or status, usage, declined=declined)
    if ending in ("complete", "declined") and status.lower() != "completed":
        raise unfinished(status, usage)
    return ending


def parse(data: Json) -> Reply:
    """The reply in a response's JSON."""
    usage, items = usage_of(data, _usage), data.get("output") or []
    answer: list[Json] = []
    commentary: list[Json] = []
    for item in items:
        if item["type"] == "message":
            (commentary if item.get("phase") == "commentary" else answer).extend(item["content"])
    declined = any(part["type"] == "refusal" for part in answer)
    ending = _ending(data, usage, declined)
    if ending == "complete" and not isinstance(data["output"], list):
        raise ValueError
    return make_reply(
        "".join(part.get("text") or part.get("refusal") or "" for part in answer),
        ending,
        usage,
        aside="".join(part.get("text", "") for part in commentary),
        tool_calls=[(call["name"], call.get("arguments")) for call in _calls(items)],
        served=data.get("model"),
        echo=_echo(items),
    )

"""The model APIs that we can read in passing: in an application's calls, and in a service's stream.

Each has a way to join its stream into the JSON of a whole reply, and a reader for that JSON.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from evalsheet.core.records import Json, Reply, Usage
from evalsheet.core.text import json_line
from evalsheet.models.adapters import chat, messages, responses
from evalsheet.models.replies import ending_of, make_reply, tokens, usage_of

_BLOCK_FIELDS = ("text", "thinking", "partial_json")


class Api(NamedTuple):
    """One API. Its functions raise the errors of `MALFORMED` for JSON that is not its own."""

    route: re.Pattern[str]
    sends: Callable[[Json], bool]  # whether this event is from its stream
    joined: Callable[[Sequence[Json]], Json | None]  # None if the stream broke off
    parse: Callable[[Json], Reply]
    tool_results: Callable[[Json], Iterable[object]]  # those that a request ends with, last first


def _joined_chat(events: Sequence[Json]) -> Json | None:
    whole: Json = {}
    choice: Json = {}
    texts: dict[str, list[str]] = {"content": [], "refusal": []}
    calls: dict[object, Json] = {}
    for event in events:
        whole |= {name: value for name, value in event.items() if value}
        for part in (each for each in event.get("choices") or () if not each.get("index")):
            choice |= {name: value for name, value in part.items() if value}
            delta = part.get("delta") or {}
            for name, pieces in texts.items():
                pieces.append(delta.get(name) or "")
            for piece in delta.get("tool_calls") or ():
                # Some servers send each call whole, and give all of them one index or none.
                function = piece.get("function") or {}
                if function.get("name") and piece.get("index") in calls and piece.get("id"):
                    calls[object()] = calls.pop(piece.get("index"))
                call = calls.setdefault(piece.get("index"), {"name": "", "arguments": ""})
                for name in call:
                    call[name] += function.get(name) or ""
    if not choice.get("finish_reason") or "error" in whole:
        return None
    message: Json = {name: "".join(pieces) for name, pieces in texts.items()}
    message["tool_calls"] = [{"function": call} for call in calls.values()]
    return whole | {"choices": [choice | {"message": message}]}


def _joined_responses(events: Sequence[Json]) -> Json | None:
    ends = ("response.completed", "response.incomplete", "response.failed")
    whole: Json | None = next((e["response"] for e in events if e.get("type") in ends), None)
    if whole is None or whole.get("output"):
        return whole
    text = "".join(e["delta"] for e in events if e.get("type") == "response.output_text.delta")
    items = [e["item"] for e in events if e.get("type") == "response.output_item.done"]
    said = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    return whole | {"output": items or [said]}


def _joined_messages(events: Sequence[Json]) -> Json | None:
    whole: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        if (kind := event.get("type")) == "message_start":
            whole = dict(event["message"])
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            for name in event["delta"].keys() & _BLOCK_FIELDS:
                pieces.setdefault((event.get("index", 0), name), []).append(event["delta"][name])
        elif kind == "message_delta":
            counts = {n: count for n, count in (event.get("usage") or {}).items() if count}
            whole |= event["delta"] | {"usage": (whole.get("usage") or {}) | counts}
    for (index, name), parts in pieces.items():
        block = blocks.setdefault(index, {"type": "text"})
        key = "input" if name == "partial_json" else name
        block[key] = ("" if key == "input" else block.get(key, "")) + "".join(parts)
    has_ended = any(event.get("type") == "message_stop" for event in events)
    return whole | {"content": [*blocks.values()]} if has_ended else None


def _joined_gemini(events: Sequence[Json]) -> Json | None:
    whole = {name: value for event in events for name, value in event.items()}
    first = [each for e in events for each in e.get("candidates", ()) if not each.get("index")]
    parts = [part for each in first for part in each.get("content", {}).get("parts", ())]
    reason = next((each["finishReason"] for each in first if each.get("finishReason")), None)
    if "error" in whole or not (reason or whole.get("promptFeedback", {}).get("blockReason")):
        return None
    candidate = {"content": {"parts": parts}, "finishReason": reason}
    return whole | {"candidates": [candidate] if reason else []}


def _gemini_usage(counts: Json) -> Usage:
    sent = tokens(counts, "promptTokenCount") + tokens(counts, "toolUsePromptTokenCount")
    written = tokens(counts, "candidatesTokenCount") + tokens(counts, "thoughtsTokenCount")
    return Usage(sent, written, tokens(counts, "cachedContentTokenCount"))


def _parse_gemini(data: Json) -> Reply:
    usage = usage_of({"usage": data.get("usageMetadata")}, _gemini_usage)
    if data.get("promptFeedback", {}).get("blockReason"):
        return make_reply("", "refused", usage)
    candidate = data["candidates"][0]
    parts = candidate.get("content", {}).get("parts", ())
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return make_reply(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        ending_of(candidate.get("finishReason"), usage),
        usage,
        tool_calls=[(call["name"], call.get("args")) for call in calls],
    )


def _parse_embeddings(data: Json) -> Reply:
    """Only the usage matters, since the vectors are the application's own business."""
    if not data["data"]:
        raise ValueError
    return Reply("", usage=usage_of(data, lambda counts: Usage(tokens(counts, "prompt_tokens"))))


def _trailing(items: Any, key: str, value: str) -> Iterable[Json]:
    listed = items if isinstance(items, list) else []
    return takewhile(lambda item: item.get(key) == value, reversed(listed))


def _results_of_messages(body: Json) -> Iterable[object]:
    blocks = body["messages"][-1]["content"]
    listed = reversed(blocks) if isinstance(blocks, list) else ()
    return (block.get("content") for block in listed if block["type"] == "tool_result")


def _results_of_gemini(body: Json) -> Iterable[object]:
    parts = reversed(body["contents"][-1]["parts"])
    return (
        part["functionResponse"].get("response") for part in parts if "functionResponse" in part
    )


def result_text(result: object) -> str:
    """A tool's result as text, whether it was sent as text, as parts or as data."""
    if isinstance(result, list) and all(isinstance(p, dict) and "text" in p for p in result):
        return "".join(str(part["text"]) for part in result)
    return result if isinstance(result, str) else json_line(result)


CHAT = Api(
    re.compile(r"/chat/completions$"),
    lambda event: any(isinstance(c, dict) and "delta" in c for c in event.get("choices") or ()),
    _joined_chat,
    chat.parse,
    lambda body: (turn.get("content") for turn in _trailing(body["messages"], "role", "tool")),
)
RESPONSES = Api(
    re.compile(r"/responses$"),
    lambda event: str(event.get("type")).startswith("response."),
    _joined_responses,
    responses.parse,
    lambda body: (i["output"] for i in _trailing(body["input"], "type", "function_call_output")),
)
MESSAGES = Api(
    re.compile(r"^/v1/messages$"),
    lambda event: event.get("type") in ("message_start", "content_block_delta"),
    _joined_messages,
    messages.parse,
    _results_of_messages,
)
GEMINI = Api(
    re.compile(r"/models/(?P<model>[^/:]+):(?:streamG|g)enerateContent$"),
    lambda event: (
        "candidates" in event and event.keys() & {"usageMetadata", "modelVersion"} != set()
    ),
    _joined_gemini,
    _parse_gemini,
    _results_of_gemini,
)
EMBEDDINGS = Api(
    re.compile(r"/embeddings$"),
    lambda event: False,
    lambda events: None,
    _parse_embeddings,
    lambda body: (),
)
APIS = (CHAT, RESPONSES, MESSAGES, GEMINI, EMBEDDINGS)

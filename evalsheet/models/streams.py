"""Joins a streamed reply, of server-sent events or JSON lines, into one whole reply."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from evalsheet.core.records import Json, Reply
from evalsheet.core.text import clip, json_line, listed
from evalsheet.models.apis import APIS
from evalsheet.models.failures import CallFailed, server_message
from evalsheet.models.replies import MALFORMED, ending_of, make_reply

DONE = "[DONE]"
_LINE_END = re.compile(r"\r\n|\r|\n")  # `splitlines` would also split at a U+2028 inside a reply
_LOOKS_LIKE_EVENTS = re.compile(
    r"(?:(?:event|id|retry)?:.*\r?\n\s*)*data:.*\r?\n(?:\r?\n|data:|id:)"
)
_JSON_LINES = re.compile(r"nd-?json|json-?l|stream\+json")
_VERCEL_LINE = re.compile(r"([0-9a-k]):([\"\[{].*)")
_NO_PART_OF_THE_TEXT = re.compile(r"ping|keep.?alive|heartbeat|start|done|end|close|metadata")
_UNKNOWN = (
    "the reply is a stream whose text evalsheet cannot find. Name the text in each event with "
    "--answer PATH. One event is: {}"
)


class Event(NamedTuple):
    """One event of a stream. `data` is text, or what that parses to as JSON."""

    name: str
    text: str
    data: Any


def _event(name: str, text: str) -> Event:
    try:
        return Event(name, text, json.loads(text))
    except (ValueError, RecursionError):
        return Event(name, text, None)


def server_sent(text: str) -> Iterator[Event]:
    """The events of a `text/event-stream` body, with any unfinished one at its end."""
    name, lines = "", list[str]()
    for line in (*_LINE_END.split(text), ""):
        field, _, value = line.partition(":")
        if field == "data":
            lines.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
        elif not line:
            if lines or name:
                yield _event(name, "\n".join(lines))
            name, lines = "", []


def objects_in(events: Sequence[Event]) -> list[Json]:
    """The events that are JSON objects."""
    return [event.data for event in events if isinstance(event.data, dict)]


def _broke_off() -> CallFailed:
    return CallFailed("the stream broke off before its end")


def _require_no_error(events: Sequence[Event]) -> None:
    for name, text, data in events:
        said = data if isinstance(data, dict) else {}
        if name == "error" or said.get("type") in ("error", "abort") or said.get("error"):
            why = said.get("errorText") or text
            raise CallFailed(f"the stream ended in an error: {server_message(str(why))}")


def _of_ollama(objects: Sequence[Json]) -> Reply:
    if not objects[-1].get("done"):
        raise _broke_off()
    parts = [each.get("message") or {"content": each.get("response")} for each in objects]
    calls = [call["function"] for part in parts for call in part.get("tool_calls") or ()]
    return make_reply(
        "".join(part.get("content") or "" for part in parts),
        ending_of(objects[-1].get("done_reason"), None),
        tool_calls=[(call["name"], call.get("arguments")) for call in calls] or None,
    )


def _of_vercel(objects: Sequence[Json], *, is_done: bool) -> Reply:
    """The UI message stream of the AI SDK. Its tools have run, so its calls are no part of it."""
    finish = next((each for each in objects if each["type"] == "finish"), None)
    if finish is None and not is_done:
        raise _broke_off()
    deltas = (each for each in objects if each["type"] == "text-delta")
    text = "".join(each["delta"] if "delta" in each else each["textDelta"] for each in deltas)
    reason = str((finish or {}).get("finishReason") or "").replace("-", "_")
    return make_reply(text, ending_of("" if reason in ("unknown", "other") else reason, None))


def _vercel_lines(lines: Sequence[str]) -> list[Event]:
    """The AI SDK's older data stream, as the events of its newer one."""
    events = []
    for code, text in (line.split(":", 1) for line in lines):
        value = json.loads(text)
        if code in ("0", "3"):
            kind, key = ("text-delta", "delta") if code == "0" else ("error", "errorText")
            events.append(Event("", text, {"type": kind, key: value}))
        elif code == "d":
            events.append(Event("", text, {**value, "type": "finish"}))
    return events


def _of_known_format(events: Sequence[Event]) -> Reply | None:
    objects = objects_in(events)
    is_done = bool(events) and events[-1].text.strip() == DONE
    for api in APIS:
        if any(map(api.sends, objects)):
            # A service that imitates OpenAI may send [DONE] and no finish_reason.
            stop = [{"choices": [{"finish_reason": "stop"}]}] * is_done
            if (whole := api.joined(objects) or api.joined([*objects, *stop])) is None:
                raise _broke_off()
            reply = api.parse(whole)
            return replace(reply, usage=None, echo="", tool_calls=reply.tool_calls or None)
    if objects and all(
        "done" in each and each.keys() & {"message", "response"} for each in objects
    ):
        return _of_ollama(objects)
    if any(each.get("type") == "text-delta" for each in objects):
        return _of_vercel([each for each in objects if "type" in each], is_done=is_done)
    return None


def _text_at(steps: Sequence[str], value: Any) -> str | None:
    with suppress(LookupError, TypeError, ValueError):
        for step in steps:
            value = value[int(step) if isinstance(value, list) else step]
        return value if isinstance(value, str) else None
    return None


def _text_of(events: Sequence[Event], steps: Sequence[str]) -> str | None:
    """The texts at this path, joined. The path may start with the kind of event that is meant."""
    by_kind: dict[str, list[str]] = {}
    for name, _, data in events:
        said = data if isinstance(data, dict) else {}
        kind = str(said.get("type") or said.get("event") or name)
        for value in (data, {kind: data}):
            if (text := _text_at(steps, value)) is not None:
                by_kind.setdefault(kind, []).append(text)
                break
    kinds = [kind for kind, texts in by_kind.items() if any(texts)] or [*by_kind][:1]
    if kinds[1:]:  # such as reasoning beside the answer, or the whole text after its parts
        raise CallFailed(
            f"the stream has that text in several kinds of event: {listed(kinds)}. Start the path "
            f"with the one that is the reply, as in --answer {'.'.join([kinds[-1], *steps])}"
        )
    if not kinds:
        return None
    texts = [*filter(None, by_kind[kinds[0]])]
    is_cumulative = texts[2:] and all(b.startswith(a) and b != a for a, b in pairwise(texts))
    return texts[-1] if is_cumulative else "".join(texts)


def _of_any_format(events: Sequence[Event], answer: str) -> Reply:
    events = [event for event in events if event.text.strip() != DONE]
    steps = re.findall(r"[^.\[\]]+", answer)
    if steps and (text := _text_of(events, steps)) is not None:
        nested: object = text  # as JSON with that path, which is where the checks will look
        for step in reversed(steps):
            nested = {step: nested}
        return make_reply(json_line(nested))
    events = [event for event in events if not _NO_PART_OF_THE_TEXT.fullmatch(event.name)]
    if unknown := next((e for e in events if e.data and isinstance(e.data, dict)), None):
        raise CallFailed(_UNKNOWN.format(clip(unknown.text, 200)))
    if len({event.name or "message" for event in events}) > 1:
        raise CallFailed(_UNKNOWN.format(f"{events[-1].name}: {clip(events[-1].text, 200)}"))
    are_quoted = all(isinstance(event.data, str) for event in events)
    return make_reply("".join(event.data if are_quoted else event.text for event in events))


def reply_in(body: str, headers: Mapping[str, str], answer: str) -> Reply:
    """The reply that an application's output holds: its stream joined, or else the text itself.

    `answer` is the path of --answer. Raises CallFailed for a stream that is broken or unknown.
    """
    kind = headers.get("content-type", "").lower()
    try:
        if "event-stream" in kind or _LOOKS_LIKE_EVENTS.match(body):
            events, is_declared = [*server_sent(body)], True
            is_whole = body.endswith(("\n", "\r")) or body.rstrip().endswith(DONE)
        else:
            lines = [line for line in _LINE_END.split(body) if line.strip()]
            is_declared = bool(_JSON_LINES.search(kind))
            if "x-vercel-ai-data-stream" in headers or (
                lines[1:] and all(map(_VERCEL_LINE.fullmatch, lines)) and '0:"' in body
            ):
                events, is_declared = _vercel_lines(lines), True
            elif is_declared or (lines[1:] and all(line[0] == "{" for line in lines)):
                events = [_event("", line) for line in lines]
            else:
                return make_reply(body)
            is_whole = all(event.data is not None for event in events)
        # Lines of JSON that nothing calls a stream may be the reply itself.
        if is_declared or answer:
            _require_no_error(events)
        if not is_whole and (is_declared or answer):
            raise _broke_off()
        if reply := _of_known_format(events):
            return reply
        return _of_any_format(events, answer) if is_declared or answer else make_reply(body)
    except MALFORMED:
        raise CallFailed(_UNKNOWN.format(clip(body, 200))) from None

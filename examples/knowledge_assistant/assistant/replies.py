"""Part 2: from a stream of events to a reply that can be trusted to have its shape."""

import json
from collections.abc import Iterable, Sequence
from typing import NoReturn

from jsonschema import Draft202012Validator

from assistant.contract import (
    Client,
    ClientError,
    Event,
    Json,
    Reply,
    ReplyError,
    Request,
    Rule,
    Stop,
    ToolCall,
)


def read_stream(events: Iterable[Event]) -> Reply:
    """Say how the stream ended, keeping whatever arrived before that."""
    text, calls, stop = "", [], None
    try:
        for event in events:
            if isinstance(event, Stop):
                stop = event.reason
            elif isinstance(event, ToolCall):
                calls.append(event)
            else:
                text += event
    except ClientError as error:
        return Reply("error", text, tuple(calls), error=error)
    if stop is None:
        return Reply("interrupted", text, tuple(calls))
    return Reply("complete" if text.strip() or calls else "empty", text, tuple(calls), stop)


def require_finished(reply: Reply) -> Reply:
    if reply.error:
        raise reply.error
    if reply.stop not in ("end", "tools", None):
        raise ReplyError("stop")
    if reply.ending != "complete":
        raise ReplyError("stream")
    return reply


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def read_json(reply: Reply, schema: Json, rules: Sequence[Rule] = ()) -> Json:
    # The stop reason comes first: a reply that was cut off can still happen to parse.
    text = require_finished(reply).text
    try:
        value = json.loads(text, parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        raise ReplyError("json") from None
    if not isinstance(value, dict) or not Draft202012Validator(schema).is_valid(value):
        raise ReplyError("schema")
    if not all(rule(value) for rule in rules):
        raise ReplyError("rules")
    return value


class CheckedModel:
    def __init__(self, client: Client) -> None:
        self.client = client

    def reply(self, request: Request) -> Reply:
        return require_finished(read_stream(self.client.stream(request)))

    def json(self, request: Request, rules: Sequence[Rule] = ()) -> Json:
        return read_json(read_stream(self.client.stream(request)), request.schema or {}, rules)

"""`anthropic:`, `bedrock:` and `vertex:`, on the Messages API."""

import inspect
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import anthropic

from evalsheet.core.records import Attachment, Json, Message, Reply, Request, Usage
from evalsheet.core.secrets import read_secret
from evalsheet.errors import InputError
from evalsheet.models.adapters import sdk, wire
from evalsheet.models.adapters.sdk import credential_errors
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.replies import ending_of, is_no_arguments, make_reply, tokens, usage_of
from evalsheet.models.schemas import fits_claude, parts_of, wants_other_keys

# The API version of newer SDKs refuses temperature, top_p and top_k. This one takes them.
VERSION_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}
SAMPLING = {"temperature", "top_p", "top_k"}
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


def client_options(endpoint: Endpoint, client_type: type) -> Json:
    """The keywords that make one of the SDK's clients."""
    options = sdk.client_options(anthropic, endpoint)
    if "open_telemetry" in inspect.signature(client_type).parameters:
        options["open_telemetry"] = False
    return options


def client(endpoint: Endpoint) -> anthropic.Anthropic:
    """The SDK's client for Anthropic's own API."""
    key = endpoint.key()
    api_key, auth_token = (key, None) if read_secret(endpoint.key_envs[0]) else (None, key)
    options = client_options(endpoint, anthropic.Anthropic)
    made = anthropic.Anthropic(api_key=api_key, auth_token=auth_token, **options)
    # Older SDKs fill the other one in from the environment, and would send both.
    made.api_key, made.auth_token = api_key, auth_token
    return made


class AnthropicModel:
    """Asks Anthropic's own API."""

    def __init__(self, endpoint: Endpoint) -> None:
        made = self._client(endpoint)
        self._endpoint = replace(endpoint, url=endpoint.url or str(made.base_url))
        self._messages = made.messages.with_streaming_response

    def _client(self, endpoint: Endpoint) -> Any:
        return client(endpoint)

    def _allow_sampling(self, sent: Json) -> None:
        sent["extra_headers"] = VERSION_WITH_SAMPLING

    def __call__(self, request: Request) -> Reply:
        fields = body(self._endpoint.model, request)
        required = ("model", "max_tokens", "messages")
        sent = {name: fields.pop(name, anthropic.NOT_GIVEN) for name in required}
        # As `extra_body`, a field is sent whether or not this version of the SDK knows it.
        sent["extra_body"] = fields
        if fields.keys() & SAMPLING:
            self._allow_sampling(sent)
        return sdk.exchange(anthropic, self._endpoint, self._messages, sent, parse)


# `bedrock:` and `vertex:`: Claude on the Messages API, through the SDK's client for each cloud.


class _OnCloud(AnthropicModel):
    version_with_sampling = ""  # a cloud takes the API's version in the body

    def _allow_sampling(self, sent: Json) -> None:
        sent["extra_body"].setdefault("anthropic_version", self.version_with_sampling)

    def __call__(self, request: Request) -> Reply:
        with credential_errors(self._endpoint):
            return super().__call__(request)


class BedrockModel(_OnCloud):
    """Asks Claude on Amazon Bedrock."""

    version_with_sampling = "bedrock-2023-05-31"

    def _client(self, endpoint: Endpoint) -> Any:
        options = client_options(endpoint, anthropic.AnthropicBedrock)
        if key := endpoint.key():
            if "api_key" not in inspect.signature(anthropic.AnthropicBedrock).parameters:
                raise InputError("This anthropic package takes no Bedrock API key. Upgrade it.")
            options["api_key"] = key
        try:
            made = anthropic.AnthropicBedrock(**options)
        except ValueError:
            raise InputError(f"{endpoint.name} needs a region. Set AWS_REGION.") from None
        made.api_key = key or None  # the SDK takes an empty variable for a key, and never signs
        return made


class VertexModel(_OnCloud):
    """Asks Claude on Google's Vertex AI."""

    version_with_sampling = "vertex-2023-10-16"

    def _client(self, endpoint: Endpoint) -> Any:
        for name in endpoint.provider.needs:
            if not os.environ.get(name):
                raise InputError(f"{endpoint.name} needs {name}, which is not set. Set it.")
        options = client_options(endpoint, anthropic.AnthropicVertex)
        return anthropic.AnthropicVertex(access_token=endpoint.key() or None, **options)

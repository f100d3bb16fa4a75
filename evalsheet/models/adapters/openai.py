"""`openai:` and `azure:`, on the Responses API."""

import os
from collections.abc import Iterator, Sequence
from urllib.parse import parse_qs, urlsplit

import openai

from evalsheet.core.records import Attachment, Ending, Json, Message, Reply, Request, Usage
from evalsheet.core.secrets import read_secret
from evalsheet.models.adapters import sdk, wire
from evalsheet.models.adapters.sdk import credential_errors
from evalsheet.models.endpoint import Endpoint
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

_API_VERSION = "2025-04-01-preview"  # the last dated version
_FIRST_API_VERSION = "2025-03-01"  # that has the Responses API
_SCOPE = "https://cognitiveservices.azure.com/.default"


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


def client(endpoint: Endpoint) -> openai.OpenAI:
    """The SDK's client for OpenAI's own API."""
    return openai.OpenAI(api_key=endpoint.key(), **sdk.client_options(openai, endpoint))


class OpenAIModel:
    """Asks OpenAI's Responses API."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._responses = self._client(endpoint).responses.with_streaming_response

    def _client(self, endpoint: Endpoint) -> openai.OpenAI:
        return client(endpoint)

    def __call__(self, request: Request) -> Reply:
        # As `extra_body`, a field is sent whether or not this version of the SDK knows it.
        sent = {"extra_body": body(self._endpoint.model, request)}
        return sdk.exchange(openai, self._endpoint, self._responses, sent, parse)


# `azure:`, on the Responses API of an Azure OpenAI resource.


def _credentials(endpoint: Endpoint) -> Json:
    if key := endpoint.key():
        return {"api_key" if read_secret(endpoint.key_envs[0]) else "azure_ad_token": key}
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return {"azure_ad_token_provider": get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)}


class _Client(openai.AzureOpenAI):
    @property
    def default_query(self) -> dict[str, object]:
        """The SDK would add an api-version even where the route has none."""
        return super().default_query if self._api_version else {}


def _route(endpoint: Endpoint) -> tuple[str, str]:
    """The base URL, and the api-version to add to its query, if any. The URL decides."""
    in_url = parse_qs(urlsplit(endpoint.url).query).get("api-version", [""])[0]
    if endpoint.base_url.endswith("/openai/v1"):
        return endpoint.base_url, ""
    # Other programs set this variable too, often to a version that is older than the route.
    inherited = os.environ.get("OPENAI_API_VERSION", "")
    version = in_url or (inherited if inherited >= _FIRST_API_VERSION else _API_VERSION)
    resource = endpoint.base_url.partition("/openai/")[0].removesuffix("/openai")
    path = "/openai" if version[0].isdigit() else "/openai/v1"  # which takes preview and v1
    return resource + path, "" if in_url else version


class AzureModel(OpenAIModel):
    """Asks the Responses API of an Azure OpenAI resource."""

    def _client(self, endpoint: Endpoint) -> openai.OpenAI:
        base_url, version = _route(endpoint)
        options: Json = sdk.client_options(openai, endpoint) | {"base_url": base_url}
        return _Client(api_version=version, **_credentials(endpoint), **options)

    def __call__(self, request: Request) -> Reply:
        with credential_errors(self._endpoint):
            return super().__call__(request)

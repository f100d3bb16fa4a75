"""One request of an application: what identifies it, what it could cost, and what came back."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from evalsheet.core.params import TOKEN_LIMITS
from evalsheet.core.records import Json, Message, Reply, Request
from evalsheet.core.secrets import redact
from evalsheet.core.text import digest, storable
from evalsheet.models.apis import APIS, CHAT, Api, result_text
from evalsheet.models.failures import CallFailed
from evalsheet.models.headers import shapes_reply
from evalsheet.models.prices import LONGEST_REPLY, MOST_FOR_A_PICTURE, TOOL_FRAMING_TOKENS
from evalsheet.models.relay.upstreams import Upstream
from evalsheet.models.replies import MALFORMED
from evalsheet.models.streams import objects_in, server_sent

# These differ between equal requests, or say only how the bytes travel.
_INCIDENTAL = re.compile(
    r"host|connection|keep-alive|te|user-agent|accept.*|content-.*|transfer-encoding|expect|sec-.*"
    r"|x-stainless-.*|x-goog-api-client|x-server-timeout|traceparent|tracestate|baggage|b3|x-b3-.*"
    r"|sentry-trace|x-datadog-.*|.*trace-(?:id|context)|.*(?:request|correlation)-id|idempotency-key"
)
_FREE_ROUTE = re.compile(r"/count_tokens$|:countTokens$|/input_tokens$|/moderations$")
_STATE_FIELDS = (
    *("previous_response_id", "conversation", "background", "prompt"),
    *("container", "mcp_servers", "cachedContent"),
)
# These are searched for in JSON text, where a quote inside a string is escaped and cannot match.
_STATE_PART = re.compile(r'"type": "(?:item_reference|file_search|mcp)"|"fileSearch":')
_PAID_TOOL = re.compile(
    r'"type": "(?:web_search|file_search|code_interpreter|code_execution|image_generation)\w*"'
    r'|"(?:googleSearch|google_search)\w*":'
)
_PICTURE = re.compile(r'"type": "(?:image|image_url|input_image)"|"inline_?[dD]ata":')
_DOCUMENT = re.compile(r'"type": "(?:document|file|input_file)"|"file_?[dD]ata":|application/pdf')
_LARGEST_CONTEXT = 1_100_000  # tokens
_LONGEST_RESULT = 10_000  # characters of a tool's result, which is kept only to be shown


class Call:
    """A request as it reached the relay. `api` is None for a route that we do not know."""

    def __init__(
        self, upstream: Upstream, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> None:
        path, _, self.query = target.partition("?")
        self.upstream, self.method, self.headers, self.body = upstream, method, headers, body
        self.route = upstream.route_of(path)
        self.api: Api | None = None
        self.fields: Json = {}
        self.model = self._text = ""
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(body), dict):
                self.fields, self._text = fields, json.dumps(fields)
        for api in APIS if method == "POST" and self.fields else ():
            if found := api.route.search(self.route):
                self.api = api
                self.model = str(found.groupdict().get("model") or self.fields.get("model", ""))

    @property
    def credentials(self) -> list[str]:
        """The values with which it signs in."""
        given = (*self.headers.items(), *parse_qsl(self.query))
        return [value.rpartition(" ")[2] for name, value in given if not shapes_reply(name)]

    @property
    def is_free(self) -> bool:
        """Whether providers charge nothing for it, as for listing models or counting tokens."""
        return self.method in ("GET", "HEAD", "DELETE") or bool(_FREE_ROUTE.search(self.route))

    @cached_property
    def is_self_contained(self) -> bool:
        """False if its reply may depend on something that the provider holds."""
        leans = any(map(self.fields.get, _STATE_FIELDS)) or _STATE_PART.search(self._text)
        return bool(self.api and not leans)

    @property
    def lacks_usage(self) -> bool:
        """Whether it asks for a stream that would not say what it cost."""
        options = self.fields.get("stream_options") or {}
        is_asked = not isinstance(options, dict) or options.get("include_usage")
        return self.api is CHAT and self.fields.get("stream") is True and not is_asked

    def asking_for_usage(self) -> bytes:
        """The body, changed to ask for the usage at the end of its stream."""
        options = (self.fields.get("stream_options") or {}) | {"include_usage": True}
        return json.dumps(self.fields | {"stream_options": options}).encode()

    @cached_property
    def fingerprint(self) -> str:
        """What it asks, alike on every machine. Recordings hold this."""
        query = [pair for pair in parse_qsl(self.query) if shapes_reply(pair[0])]
        return digest([self.method, self.route, query, self.fields or self.body.hex()])

    def cache_key(self, repeat: int, number: int) -> str:
        """It adds the server, the headers and the order of the fields, which may shape a reply."""
        shaping = (n for n in self.headers if shapes_reply(n) and not _INCIDENTAL.fullmatch(n))
        headers = sorted((name, self.headers[name]) for name in shaping)
        server = self.upstream.endpoint.url_of("")
        return digest([self.fingerprint, self._text, server, headers, repeat, number])

    @cached_property
    def to_price(self) -> Request:
        """A request that is billed as this one is, with the longest reply that it allows."""
        config = self.fields.get("generationConfig")
        given = self.fields | (config if isinstance(config, dict) else {})
        limit = _count(given, *TOKEN_LIMITS, "maxOutputTokens") or LONGEST_REPLY
        limit *= _count(given, "n", "candidateCount") or 1
        params = {name: value for name, value in self.fields.items() if name not in TOKEN_LIMITS}
        if tool := _PAID_TOOL.search(json.dumps(self.fields.get("tools"))):
            params["web_search" if "earch" in tool[0] else "container"] = True
        is_embedding = self.route.endswith("/embeddings")
        return Request("", options={"max_tokens": 1 if is_embedding else limit, "params": params})

    def unseen_tokens(self, earlier: Mapping[str, int]) -> int:
        """The most input that it may have beyond its text. `earlier` has replies' sizes, by id."""
        state = [name for name in _STATE_FIELDS if self.fields.get(name)]
        before = earlier.get(str(self.fields.get("previous_response_id")))
        is_known = self.is_self_contained or (before and state == ["previous_response_id"])
        if not is_known or _DOCUMENT.search(self._text):
            return _LARGEST_CONTEXT
        pictures = len(_PICTURE.findall(self._text)) * MOST_FOR_A_PICTURE
        return (before or 0) + pictures + TOOL_FRAMING_TOKENS * bool(self.fields.get("tools"))

    def tool_results(self) -> list[Message]:
        """The results that it gives the model, of the tools that the last reply called."""
        with suppress(*MALFORMED):
            results = [*self.api.tool_results(self.fields)] if self.api else []
            texts = (storable(redact(result_text(each))) for each in reversed(results))
            return [Message("tool", text[:_LONGEST_RESULT]) for text in texts]
        return []

    def read(self, body: str) -> tuple[Reply, str]:
        """What a successful response says, and its id. Raises CallFailed if it is not whole."""
        assert self.api
        try:
            data: Any = json.loads(body) if body.lstrip()[:1] in ("{", "[") else None
            events = data if isinstance(data, list) else None
            if not isinstance(data, dict):
                data = self.api.joined(events or objects_in([*server_sent(body)]))
            try:
                reply = self.api.parse(data)
            except CallFailed as failure:
                if failure.kind != "cut_off":
                    raise
                reply = Reply("", ending="cut_off", usage=failure.usage, tool_calls=())
            return replace(reply, echo=""), str(data.get("id"))
        except MALFORMED:
            raise CallFailed("the response is not a whole reply", "spoilt") from None


def _count(fields: Json, *names: str) -> int:
    return max((n for name in names if type(n := fields.get(name)) is int and n > 0), default=0)

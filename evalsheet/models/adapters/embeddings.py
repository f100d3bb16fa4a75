"""OpenAI's /embeddings route, and Ollama's own. The vector is the text of its reply."""

import json
from dataclasses import replace

from evalsheet.models.adapters.http import Poster
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.replies import decode, tokens, usage_of
from evalsheet.models.vectors import packed
from evalsheet.types import Json, Reply, Request, Usage


def _usage(counts: Json) -> Usage | None:
    return Usage(read) if (read := tokens(counts, "prompt_tokens")) else None


def _parse(data: Json) -> Reply:
    return Reply(packed(data["data"][0]["embedding"]), usage=usage_of(data, _usage))


class EmbeddingModel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._post = Poster(endpoint, endpoint.url_of("/embeddings"))

    def __call__(self, request: Request) -> Reply:
        body = json.dumps({"model": self._endpoint.model, "input": request.prompt})
        return decode(self._endpoint, self._post(body).content, _parse)


def _parse_ollamas(data: Json) -> Reply:
    counts = {"prompt_tokens": data.get("prompt_eval_count")}
    return Reply(packed(data["embeddings"][0]), usage=usage_of({"usage": counts}, _usage))


class OllamaEmbeddingModel:
    """Ollama embeds only the start of a long text. Its own route alone can be told not to."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        without_v1 = replace(endpoint, provider=replace(endpoint.provider, added_path="/v1"))
        self._post = Poster(endpoint, without_v1.url_of("/api/embed"))

    def __call__(self, request: Request) -> Reply:
        sent = {"model": self._endpoint.model, "input": request.prompt, "truncate": False}
        return decode(self._endpoint, self._post(json.dumps(sent)).content, _parse_ollamas)

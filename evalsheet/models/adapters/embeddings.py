"""Any server with OpenAI's /embeddings route. The vector is the text of its reply."""

import json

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

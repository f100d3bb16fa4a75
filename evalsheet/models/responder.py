"""A model that is ready to be asked, in its role, and the similarity that an embedder gives."""

import base64
import math
import struct
from dataclasses import dataclass

from evalsheet.core.records import Model, Reply, Request
from evalsheet.errors import NoVerdict
from evalsheet.models.adapters.replay import FakeModel
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.wrappers import Cached

# Stored requests all have max_tokens. The other key keeps a text apart from the same prompt.
_EMBEDDING_OPTIONS = {"max_tokens": 1, "embedding": True}


@dataclass(frozen=True)
class Responder:
    """Whatever answers for the model, the judge or the embedder. Call it with a request."""

    endpoint: Endpoint
    ask: Model
    cache: Cached | None = None

    def __call__(self, request: Request) -> Reply:
        return self.ask(request)

    @property
    def is_replay(self) -> bool:
        """Whether it plays back typed or recorded replies."""
        return isinstance(self.ask, FakeModel)

    @property
    def name(self) -> str:
        """The endpoint's name. For a replay, that of the model which was recorded."""
        return self.ask.name if isinstance(self.ask, FakeModel) else self.endpoint.name

    def at_hand(self, request: Request) -> Reply | None:
        """The reply, if the cache, a recording or the sheet has it. It makes no call."""
        if self.cache:
            return self.cache.stored(self.cache.key(request))
        try:
            return None if self.endpoint.provider.makes_calls else self.ask(request)
        except NoVerdict:
            return None

    def had_before(self, request: Request) -> Reply | None:
        """The same, with the cached replies that --no-cache ignores."""
        return self.cache.earlier(request) if self.cache else self.at_hand(request)


def embedding_request(text: str) -> Request:
    """The request for a text's embedding, which is cached and recorded like any other."""
    return Request(text, options=_EMBEDDING_OPTIONS)


def cosine(one: str, other: str) -> float:
    """The similarity of two embeddings, each as `replies.packed` wrote it."""
    try:
        a, b = (struct.iter_unpack("<f", base64.b64decode(text)) for text in (one, other))
        return math.fsum(x * y for (x,), (y,) in zip(a, b, strict=True))
    except (ValueError, struct.error):
        raise NoVerdict(
            "the two embeddings are not from one model; ask for them again with --no-cache"
        ) from None


class Embedder:
    """Call it with two texts for their similarity. With `records`, it keeps each embedding."""

    def __init__(self, responder: Responder, *, records: bool = False) -> None:
        self.responder, self._records = responder, records
        self.to_record: dict[str, Reply] = {}

    def _vector(self, text: str) -> str:
        try:
            reply = self.responder(embedding_request(text))
        except NoVerdict as error:
            raise NoVerdict(f"{error} (embedder)") from None
        if self._records:
            self.to_record[text] = reply
        return reply.text

    def __call__(self, one: str, other: str) -> float:
        return cosine(self._vector(one), self._vector(other))

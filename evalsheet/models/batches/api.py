"""What a batch API can do, in words that do not depend on the provider."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple, Protocol

from evalsheet.core import limits
from evalsheet.core.records import Json, Reply, Request
from evalsheet.models.adapters import sdk
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import TRANSIENT, CallFailed, from_status, server_message
from evalsheet.models.replies import TOO_LONG, decode
from evalsheet.store.ledger import Batch

Answer = Reply | CallFailed
CLOCK_SLACK_SECONDS = 3600  # between this machine and the provider


class Progress(NamedTuple):
    """How far the provider has got with a batch."""

    ended: bool
    answered: int
    trouble: str = ""  # why the batch as a whole left requests unanswered
    over_token_limit: bool = False  # it was refused, unpaid, for queueing too many tokens


class BatchApi(Protocol):
    """A provider's batch API. Every method but `delete_input` raises CallFailed."""

    most_requests: int
    most_bytes: int

    def item(self, custom_id: str, request: Request) -> Json:
        """One request as an item of a batch."""

    def submit(self, batch: Batch, items: Sequence[Json]) -> str:
        """Sends the batch, and gives the provider's id for it."""

    def find(self, batch: Batch) -> str | None:
        """The id of a batch whose `submit` got no answer. None: absent. Empty: not known yet."""

    def progress(self, batch_id: str) -> Progress:
        """How far the batch has got."""

    def answers(self, batch_id: str) -> Iterator[tuple[str, Answer]]:
        """Each request's custom id and answer, in any order."""

    def delete_input(self, batch_id: str) -> None:
        """Deletes any file that was uploaded for a batch that has ended."""


@contextmanager
def translated_errors(library: ModuleType, endpoint: Endpoint) -> Iterator[None]:
    """Turns the SDK's errors into CallFailed.

    Also catches an HTTP 200 that holds a login page or the wrong JSON.

    The SDKs do not validate it. They give None for a missing field, which raises once it is used.
    """
    try:
        with sdk.translated_errors(library, endpoint):
            yield
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CallFailed(f"{endpoint.name} answered, but not as a batch API", "busy") from None


def answer_of(endpoint: Endpoint, body: object, parse: Callable[[Json], Reply]) -> Answer:
    """The reply in one result's body, or why it has none."""
    try:
        reply = decode(endpoint, json.dumps(body).encode(), parse)
    except CallFailed as failure:
        return failure.with_traceback(None)
    if len(reply.actual.encode()) > limits.REPLY_BYTES:
        return CallFailed(TOO_LONG, "spoilt", usage=reply.usage)
    return reply


def errored(endpoint: Endpoint, status: int, error: object) -> CallFailed:
    """The failure of one request, as if a live call had got that status and body."""
    body = endpoint.hide_query(json.dumps(error))
    failure = from_status(endpoint, status, {}, body)
    return unanswered("errored", body) if failure.kind in TRANSIENT else failure


def unanswered(why: str, error: str = "") -> CallFailed:
    """The failure of a request that its batch ended without answering."""
    detail = f" ({server_message(error)})" if error else ""
    return CallFailed(f"the batch left this unanswered: {why}{detail}. Run again to ask once more")

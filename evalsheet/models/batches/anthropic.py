"""Anthropic's Message Batches."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, cast

import anthropic

from evalsheet.core.records import Json, Request
from evalsheet.models.adapters import messages
from evalsheet.models.adapters.anthropic import SAMPLING, VERSION_WITH_SAMPLING, client
from evalsheet.models.batches import api
from evalsheet.models.endpoint import Endpoint
from evalsheet.store.ledger import Batch

_COUNTS = ("succeeded", "errored", "canceled", "expired")
# A result has no HTTP status. These are the ones that a live call gets for each type of error.
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


def _answered(found: anthropic.types.messages.MessageBatch) -> int:
    return sum(getattr(found.request_counts, name) for name in _COUNTS)


class AnthropicBatches:
    """The `BatchApi` of Anthropic."""

    most_requests, most_bytes = 100_000, 256_000_000

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._batches = client(endpoint).messages.batches

    def item(self, custom_id: str, request: Request) -> Json:
        return {"custom_id": custom_id, "params": messages.body(self._endpoint.model, request)}

    def submit(self, batch: Batch, items: Sequence[Json]) -> str:
        headers = VERSION_WITH_SAMPLING if SAMPLING & {*items[0]["params"]} else {}
        with api.translated_errors(anthropic, self._endpoint):
            return self._batches.create(requests=cast(Any, items), extra_headers=headers).id.strip()

    def find(self, batch: Batch) -> str | None:
        """Anthropic stores no label on a batch, so ours is known by its results' custom ids."""
        unsure = False
        with api.translated_errors(anthropic, self._endpoint):
            for found in self._batches.list(limit=100):  # the newest come first
                if found.created_at.timestamp() < batch.sent_at - api.CLOCK_SLACK_SECONDS:
                    break
                if _answered(found) + found.request_counts.processing != len(batch.keys):
                    continue
                if found.processing_status != "ended":
                    unsure = True
                elif found.results_url:
                    with closing(self._batches.results(found.id)) as lines:
                        if (first := next(lines, None)) and batch.key_of(first.custom_id):
                            return found.id
        return "" if unsure else None

    def progress(self, batch_id: str) -> api.Progress:
        with api.translated_errors(anthropic, self._endpoint):
            found = self._batches.retrieve(batch_id)
            return api.Progress(found.processing_status == "ended", _answered(found))

    def answers(self, batch_id: str) -> Iterator[tuple[str, api.Answer]]:
        with api.translated_errors(anthropic, self._endpoint):
            if not self._batches.retrieve(batch_id).results_url:  # they are kept for 29 days
                return
            for line in self._batches.results(batch_id):
                result = cast(Json, line.to_dict(mode="json", warnings=False)["result"])
                if result["type"] == "succeeded":
                    answer = api.answer_of(self._endpoint, result.get("message"), messages.parse)
                elif error := result.get("error"):
                    status = _STATUSES.get(error.get("error", error).get("type"), 500)
                    answer = api.errored(self._endpoint, status, error)
                else:
                    answer = api.unanswered(result["type"])
                yield line.custom_id, answer

    def delete_input(self, batch_id: str) -> None:
        """The requests travel in the call that creates the batch, so there is no file."""

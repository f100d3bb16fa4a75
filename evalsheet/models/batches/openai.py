"""OpenAI's Batch API, over Responses."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

import openai

from evalsheet.core.records import Json, Request
from evalsheet.models.adapters import responses
from evalsheet.models.adapters.openai import client
from evalsheet.models.batches import api
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.store.ledger import Batch

_PATH: Final = "/v1/responses"
_ENDED = ("completed", "failed", "expired", "cancelled")
_INPUT_SECONDS = 3 * 24 * 3600  # well past the 24 hours that a batch may take


class OpenAIBatches:
    """The `BatchApi` of OpenAI."""

    most_requests, most_bytes = 50_000, 200_000_000

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._client = endpoint, client(endpoint)

    def item(self, custom_id: str, request: Request) -> Json:
        body = responses.body(self._endpoint.model, request)
        return {"custom_id": custom_id, "method": "POST", "url": _PATH, "body": body}

    def submit(self, batch: Batch, items: Sequence[Json]) -> str:
        lines = b"".join(json.dumps(item).encode() + b"\n" for item in items)
        with api.translated_errors(openai, self._endpoint):
            file_id = self._upload(lines)
            try:
                return self._client.batches.create(
                    input_file_id=file_id,
                    endpoint=_PATH,
                    completion_window="24h",
                    metadata={"evalsheet": batch.label},
                ).id.strip()
            except openai.APIStatusError as error:
                # After any other failure the batch may exist and need the file, which will expire.
                if error.status_code < 500 and error.status_code not in (408, 409):
                    self._delete(file_id)
                raise

    def _upload(self, lines: bytes) -> str:
        create, file = self._client.files.create, ("evalsheet.jsonl", lines)
        try:
            return create(
                file=file,
                purpose="batch",
                expires_after={"anchor": "created_at", "seconds": _INPUT_SECONDS},
            ).id
        except (openai.BadRequestError, openai.UnprocessableEntityError):
            return create(file=file, purpose="batch").id  # a gateway may not take that expiry

    def _delete(self, file_id: str) -> None:
        with suppress(CallFailed), api.translated_errors(openai, self._endpoint):
            self._client.files.delete(file_id)

    def delete_input(self, batch_id: str) -> None:
        with suppress(CallFailed), api.translated_errors(openai, self._endpoint):
            self._delete(self._client.batches.retrieve(batch_id).input_file_id)

    def find(self, batch: Batch) -> str | None:
        with api.translated_errors(openai, self._endpoint):
            for found in self._client.batches.list(limit=100):  # the newest come first
                if (found.metadata or {}).get("evalsheet") == batch.label:
                    return found.id
                if found.created_at < batch.sent_at - api.CLOCK_SLACK_SECONDS:
                    break
        return None

    def progress(self, batch_id: str) -> api.Progress:
        with api.translated_errors(openai, self._endpoint):
            found = self._client.batches.retrieve(batch_id)
            status, counts = found.status.strip(), found.request_counts
            errors = (found.errors and found.errors.data) or ()
            trouble = ", ".join([status, *(error.message or "" for error in errors)][:2])
            return api.Progress(
                status in _ENDED,
                counts.completed + counts.failed if counts else 0,
                "" if status == "completed" else trouble,
                status == "failed" and any(e.code == "token_limit_exceeded" for e in errors),
            )

    def answers(self, batch_id: str) -> Iterator[tuple[str, api.Answer]]:
        with api.translated_errors(openai, self._endpoint):
            found = self._client.batches.retrieve(batch_id)
            for file_id in filter(None, (found.output_file_id, found.error_file_id)):
                # As bytes, because text would also be split at a U+2028 inside a reply.
                lines = self._client.files.content(file_id).content.splitlines()
                for line in map(json.loads, filter(None, lines)):
                    yield line["custom_id"], self._answer(line)

    def _answer(self, line: Json) -> api.Answer:
        response, error = line.get("response") or {}, line.get("error") or {}
        if response.get("status_code") == 200:
            return api.answer_of(self._endpoint, response.get("body"), responses.parse)
        if error.get("code") == "batch_expired":
            return api.unanswered("expired")
        status = response.get("status_code") or 500
        return api.errored(self._endpoint, status, response.get("body") or error)

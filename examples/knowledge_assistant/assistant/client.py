"""Part 1: a model behind HTTP, with every failure turned into a typed error."""

import json
import time
from collections.abc import Iterator

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from assistant.contract import (
    AuthError,
    BadRequestError,
    ClientError,
    Event,
    Json,
    RateLimitError,
    Request,
    TimedOutError,
    UnavailableError,
)
from assistant.wire import WIRES

MAX_REPLY_BYTES = 5_000_000


def status_error(status: int) -> ClientError:
    # The body is left out: providers quote keys and prompts in it.
    if status in (401, 403):
        return AuthError(f"HTTP {status}: check the API key")
    if status in (402, 429):
        return RateLimitError(f"HTTP {status}: too many requests, or no credit left")
    if 400 <= status < 500:
        return BadRequestError(f"HTTP {status}: check ASSISTANT_MODEL and ASSISTANT_BASE_URL")
    return UnavailableError(f"HTTP {status} from the provider")


def read_payloads(response: urllib3.BaseHTTPResponse, deadline: float) -> Iterator[Json]:
    """The JSON of each server-sent event. A dropped connection just ends them."""
    pending, size = b"", 0
    try:
        while data := response.read1(8192):
            size += len(data)
            if time.monotonic() > deadline:
                raise TimedOutError("the model took too long")
            if size > MAX_REPLY_BYTES:
                raise UnavailableError("the provider's reply has no end")
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip() != b"[DONE]":
                    yield json.loads(line[5:])
    except ProtocolError:
        return


class HttpClient:
    def __init__(self, provider: str, model: str, base_url: str = "", api_key: str = "") -> None:
        self.wire = WIRES[provider]
        self.model = model
        self.url = (base_url or self.wire.base_url).rstrip("/") + self.wire.path
        self.headers = self.wire.headers()
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"

    def stream(self, request: Request) -> Iterator[Event]:
        deadline = time.monotonic() + request.timeout
        try:
            with urllib3.request(
                "POST",
                self.url,
                json=self.wire.body(request) | {"model": self.model, "stream": True},
                headers=self.headers,
                timeout=request.timeout,
                retries=False,  # a retry would be a call that the budget never saw
                preload_content=False,
            ) as response:
                if response.status != 200:
                    raise status_error(response.status)
                if "text/event-stream" not in response.headers.get("Content-Type", ""):
                    raise UnavailableError("that is not a model's reply: check ASSISTANT_BASE_URL")
                yield from self.wire.events(read_payloads(response, deadline))
        except ReadTimeoutError:
            raise TimedOutError("the model took too long") from None
        except HTTPError:
            raise UnavailableError("the provider is unreachable: is it running?") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UnavailableError("the provider's reply is malformed") from None

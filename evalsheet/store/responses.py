"""A provider's response to an application, as the cache holds it."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from evalsheet.core.records import Request
from evalsheet.core.text import digest
from evalsheet.store.cache import Store

FORMAT = 1
_PREFIX = f"response {FORMAT} "  # no reply's key starts like this


class Response(NamedTuple):
    """A successful response, whole, and how long it first took."""

    content_type: str
    body: str
    seconds: float = 0.0


def read_response(store: Store, key: str, since: float) -> Response | None:
    """The stored response, or None if there is none from that time on."""
    with suppress(ValueError, TypeError):
        content_type, body, seconds, stored_at = json.loads(store.get_text(_PREFIX + key) or "")
        if stored_at >= since:
            return Response(str(content_type), str(body), float(seconds))
    return None


def keep_response(store: Store, key: str, response: Response) -> None:
    """Stores a response."""
    store.put_text(_PREFIX + key, json.dumps([*response, time.time()]))


def _refresh_key(request: Request) -> str:
    return f"{_PREFIX}refreshed {digest([request.prompt, request.cells, request.repeat])}"


def start_refresh(store: Store, requests: Iterable[Request]) -> None:
    """Notes that these cases need new responses, so that any later run can finish --no-cache.

    An application's calls are not known beforehand, so they cannot be set aside one by one.
    """
    now = repr(time.time())
    for request in requests:
        store.put_text(_refresh_key(request), now)


def refreshed_at(store: Store, request: Request) -> float:
    """When --no-cache last started for the case of this request, or 0."""
    with suppress(ValueError):
        return float(store.get_text(_refresh_key(request)) or 0)
    return 0.0

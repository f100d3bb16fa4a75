"""A provider's response to an application, as the cache holds it."""

import json
from contextlib import suppress
from typing import NamedTuple

from evalsheet.store.cache import Store

FORMAT = 1
_PREFIX = f"response {FORMAT} "  # no reply's key starts like this


class Response(NamedTuple):
    """A successful response, whole, and how long it first took."""

    content_type: str
    body: str
    seconds: float = 0.0


def read_response(store: Store, key: str) -> Response | None:
    """The stored response, or None."""
    with suppress(ValueError, TypeError):
        content_type, body, seconds = json.loads(store.get_text(_PREFIX + key) or "")
        return Response(str(content_type), str(body), float(seconds))
    return None


def keep_response(store: Store, key: str, response: Response) -> None:
    """Stores a response."""
    store.put_text(_PREFIX + key, json.dumps(response))

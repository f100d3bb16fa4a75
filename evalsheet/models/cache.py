"""Never pay twice: not for a reply that is stored, nor for one that is on its way."""

import threading
from collections.abc import Callable

from evalsheet.models.endpoint import Endpoint
from evalsheet.models.spend import Tally
from evalsheet.models.store import Store
from evalsheet.text import digest
from evalsheet.types import Model, Reply, Request


class Cached:
    """`keep` says which replies are worth storing. `afresh` ignores those of earlier runs."""

    def __init__(
        self,
        model: Model,
        endpoint: Endpoint,
        store: Store,
        tally: Tally,
        keep: Callable[[Reply], bool],
        afresh: bool,
    ) -> None:
        self._model, self._store, self._tally, self._keep = model, store, tally, keep
        self._where = [endpoint.provider, endpoint.url, endpoint.model]
        self._fresh_keys: set[str] | None = set() if afresh else None
        self._in_flight: dict[str, threading.Lock] = {}

    def key(self, request: Request) -> str:
        """Part of the cache's format: a change here makes every user pay again."""
        sampling = [request.max_tokens, request.temperature, request.repeat]
        shape = [request.schema, request.tools or None]
        return digest([self._where, request.system, request.prompt, sampling, shape])

    def stored(self, key: str) -> Reply | None:
        if self._fresh_keys is not None and key not in self._fresh_keys:
            return None
        reply = self._store.get(key)
        return reply if reply and self._keep(reply) else None

    def remember(self, key: str, reply: Reply) -> None:
        if self._keep(reply):
            self._store.put(key, reply)
            if self._fresh_keys is not None:
                self._fresh_keys.add(key)

    def __call__(self, request: Request) -> Reply:
        key, mine = self.key(request), threading.Lock()
        with mine:
            while (theirs := self._in_flight.setdefault(key, mine)) is not mine:
                with theirs:  # an equal request is on its way: wait for it, then look again
                    pass
            try:
                if reply := self.stored(key):
                    self._tally.cached.append(None)
                    return reply
                reply = self._model(request)
                self.remember(key, reply)
                return reply
            finally:
                del self._in_flight[key]

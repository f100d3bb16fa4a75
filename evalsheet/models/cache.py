"""Never pay twice: not for a reply that is stored, nor for one that is on its way."""

import logging
from collections.abc import Callable, Iterable

from evalsheet.errors import NoVerdict
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.spend import CAP_REACHED, Spending
from evalsheet.store.cache import Store, cache_key
from evalsheet.types import Model, Reply, Request

log = logging.getLogger("evalsheet")


class Cached:
    """`keep` says which replies are worth storing. `afresh` ignores those of earlier runs."""

    def __init__(
        self,
        model: Model,
        endpoint: Endpoint,
        store: Store,
        spending: Spending,
        keep: Callable[[Reply], bool],
        afresh: bool,
    ) -> None:
        self._model, self._store, self._spending, self._keep = model, store, spending, keep
        self._has_warned = False
        self._identity = endpoint.identity
        self._fresh_keys: set[str] | None = set() if afresh else None

    def key(self, request: Request) -> str:
        return cache_key(self._identity, request.stands_for or request)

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

    def earlier(self, request: Request) -> Reply | None:
        """What is stored, even under --no-cache."""
        return self._store.get(self.key(request))

    def forget(self, requests: Iterable[Request]) -> None:
        """--no-cache starts with this, so that the next run finishes a refresh cut short."""
        self._store.outdate([self.key(request) for request in requests])

    def __call__(self, request: Request) -> Reply:
        key = self.key(request)
        with self._store.turn(key):
            if reply := self.stored(key):
                self._spending.cached.append(None)
                return reply
            try:
                reply = self._model(request)
            except NoVerdict as failure:
                if self._fresh_keys is None and (reply := self._instead(key, failure)):
                    return reply
                raise
            self.remember(key, reply)
            return reply

    def _instead(self, key: str, failure: NoVerdict) -> Reply | None:
        """A refresh that cannot be finished must not cost a run the replies that it had before."""
        reply = None if str(failure).startswith(CAP_REACHED) else self._store.outdated(key)
        if not (reply and self._keep(reply)):
            return None
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "An earlier --no-cache did not finish, and still cannot. The replies that it was "
                "to replace come from the cache, and are not fresh."
            )
        self._spending.cached.append(None)
        return reply

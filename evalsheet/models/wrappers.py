"""Wrappers that fit any model: the cache, attached files, and the provider's prompt cache."""

import logging
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from evalsheet.core import limits
from evalsheet.core.records import Attachment, Model, Reply, Request
from evalsheet.core.text import json_line
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.models.spend import CAP_REACHED, Spending
from evalsheet.sheet.request_columns import with_content
from evalsheet.store.cache import Store, cache_key

log = logging.getLogger("evalsheet")

# About 1,000 tokens. A shorter start is not cached, so waiting for its first reply gains nothing.
_SHORTEST_BYTES = 3000


class Cached:
    """Never pays twice: not for a reply that is stored, nor for one that is on its way.

    `keep` says which replies are worth storing. `afresh` ignores those of earlier runs.
    """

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
        """The request's key in the cache."""
        return cache_key(self._identity, request.stands_for or request)

    def stored(self, key: str) -> Reply | None:
        """The reply under this key, if this run may use it."""
        if self._fresh_keys is not None and key not in self._fresh_keys:
            return None
        reply = self._store.get(key)
        return reply if reply and self._keep(reply) else None

    def remember(self, key: str, reply: Reply) -> None:
        """Stores a reply, if it is worth keeping."""
        if self._keep(reply):
            self._store.put(key, reply)
            if self._fresh_keys is not None:
                self._fresh_keys.add(key)

    def earlier(self, request: Request) -> Reply | None:
        """The stored reply to a request, even under --no-cache."""
        return self._store.get(self.key(request))

    def forget(self, requests: Iterable[Request]) -> None:
        """Sets these replies aside, so that any run can finish a --no-cache that was cut short."""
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


def with_files(request: Request) -> Request:
    """The request with each file's bytes, and each text file in the place of its placeholder."""
    if not request.all_files:
        return request
    try:
        read = {file: with_content(file) for file in request.all_files}
    except InputError as error:
        raise CallFailed(str(error)) from None
    texts = {f.placeholder: (f.content or b"").decode() for f in read.values() if f.is_text}
    placeholder = re.compile("|".join(map(re.escape, texts)) or "(?!)")

    def fill(text: str) -> str:
        return placeholder.sub(lambda match: texts[match[0]].rstrip("\n"), text)

    def loaded(files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return tuple(read[file] for file in files)

    history = (
        replace(turn, text=fill(turn.text), files=loaded(turn.files)) if turn.files else turn
        for turn in request.history
    )
    return replace(
        request,
        prompt=fill(request.prompt),
        system=fill(request.system),
        history=tuple(history),
        files=loaded(request.files),
    )


class WithFiles:
    """Reads a request's files just before it is sent, so that nothing stored holds them.

    A request holds several copies of its files, so only so many bytes are sent at once.

    `require` raises CallFailed for a file that would never reach the model.
    """

    def __init__(self, model: Model, require: Callable[[Attachment], None] | None = None) -> None:
        self._model, self._require = model, require
        self._room, self._freed = limits.FILE_BYTES, threading.Condition()

    def __call__(self, request: Request) -> Reply:
        if request.is_plain or not (files := request.all_files):
            return self._model(request)
        if self._require:
            for file in files:
                self._require(file)
        size = min(sum(file.size for file in files), limits.FILE_BYTES)
        with self._freed:
            self._freed.wait_for(lambda: size <= self._room)
            self._room -= size
        try:
            return self._model(with_files(request))
        finally:
            with self._freed:
                self._room += size
                self._freed.notify_all()


class WithPromptCache:
    """Marks the long start that requests share, for a provider that caches only that.

    A write costs more than plain input, so only what several requests share is marked.

    `systems` gives the system prompt of each request that the run may make.
    """

    def __init__(self, model: Model, systems: Callable[[], Iterable[str]]) -> None:
        self._model, self._systems = model, systems
        self._lock = threading.Lock()
        self._uses: Counter[str] | None = None
        self._tool_bytes = 0
        self._is_left_to_user = False
        self._written: dict[str, threading.Event] = {}  # by system prompt; "" for the tools alone

    def _survey(self, request: Request) -> Counter[str]:
        """Waits for the first request, so that a run from our own cache does not pay for it."""
        with self._lock:
            if self._uses is None:
                self._tool_bytes = len(json_line(list(request.tools)).encode())
                self._is_left_to_user = "cache_control" in json_line(request.options.get("params"))
                self._uses = Counter(self._systems())
            return self._uses

    def _marked(self, request: Request) -> Request:
        uses, system = self._survey(request), request.system
        in_files = sum(file.size for file in request.all_files if file.placeholder in system)
        size = self._tool_bytes + len(system.encode()) + in_files
        if self._is_left_to_user or size < _SHORTEST_BYTES:
            return request
        if system.strip() and uses[system] > 1:
            return replace(request, cache_up_to="system")
        if self._tool_bytes >= _SHORTEST_BYTES and (len(uses) > 1 or uses[system] > 1):
            return replace(request, cache_up_to="tools")
        return request

    def __call__(self, request: Request) -> Reply:
        if not (request.system or request.tools):
            return self._model(request)
        request = self._marked(request)
        if not request.cache_up_to:
            return self._model(request)
        # An entry can be read only once its reply has begun. Sent together, all would write it.
        starts = [""] * (self._tool_bytes >= _SHORTEST_BYTES)
        starts += [request.system] * (request.cache_up_to == "system")
        mine = threading.Event()
        try:
            for start in starts:
                if (written := self._written.setdefault(start, mine)) is not mine:
                    written.wait()
            return self._model(request)
        finally:
            mine.set()

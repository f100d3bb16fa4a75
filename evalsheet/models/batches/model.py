"""A model that answers from batches which were fetched beforehand, and never makes a live call."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from evalsheet.core.records import Reply, Request
from evalsheet.core.text import digest
from evalsheet.models.batches.api import Answer
from evalsheet.models.batches.round import Round, Shared
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.models.providers import load
from evalsheet.models.retry import filtered_reply, refuses_schema, warn_of_dropped_schema
from evalsheet.models.wrappers import Cached
from evalsheet.store.ledger import Batch, Ledger


class Batched:
    """Call `fetch` with the requests, and then call it with each for its reply."""

    def __init__(
        self,
        cached: Cached,
        endpoint: Endpoint,
        calls: Calls,
        ledger: Ledger,
        tell: Callable[[str], None],
    ) -> None:
        self._cached, self._endpoint, self._role = cached, endpoint, endpoint.role
        self._calls, self._ledger, self._tell = calls, ledger, tell
        self._target = digest([*endpoint.identity, endpoint.role])
        self._answers: dict[str, list[Answer]] = {}  # of this run, oldest first
        self._collected: list[Batch] = []
        self._drop_schema = False
        self._lock = threading.Lock()

    @cached_property
    def _shared(self) -> Shared:
        """Made when it is needed, so that a run from the cache imports no SDK."""
        calls = self._calls
        return Shared(
            self._target,
            load(self._endpoint.provider.batches)(self._endpoint),
            calls.price(self._endpoint, as_asked=True),
            calls.budget,
            calls.tallies[self._role],
            calls.halt,
            self._ledger,
            calls.settings.no_cache,
            self._deliver,
            self._cache_unneeded,
            self._tell,
        )

    def fetch(self, round_name: str, requests: Iterable[Request]) -> None:
        """Asks for what the cache lacks, except for what has failed in this run already."""
        wanted = {}
        for request in requests:
            key = self._cached.key(request)
            failed = any(isinstance(answer, CallFailed) for answer in self._answers.get(key, ()))
            if (request.stands_for or not failed) and not self._cached.stored(key):
                wanted[key] = request
        if not wanted:
            return
        # Under --no-cache the cache may hold an old reply, which a resumed run must not use.
        self._cached.forget(wanted.values())
        self._run_round(round_name, wanted)
        refused = {k: wanted[k] for k, f in self._failures(wanted) if refuses_schema(wanted[k], f)}
        if refused and not self._drop_schema:
            self._drop_schema = True
            warn_of_dropped_schema(self._endpoint.name)
            for key in refused:
                self._answers[key].pop()
            self._run_round(f"{round_name}, with no schema", refused)
        self._stop_if_all_denied(wanted)

    def _run_round(self, name: str, requests: Mapping[str, Request]) -> None:
        if self._drop_schema:
            requests = {key: replace(request, schema=None) for key, request in requests.items()}
        this_round = Round(self._shared, name, requests)
        this_round.run()
        self._collected += this_round.collected

    def _failures(self, keys: Iterable[str]) -> list[tuple[str, CallFailed]]:
        latest = ((key, self._answers[key][-1]) for key in keys)
        return [(key, answer) for key, answer in latest if isinstance(answer, CallFailed)]

    def _stop_if_all_denied(self, keys: Collection[str]) -> None:
        """A wrong key, model or setting stops the run with one message, as in a live run."""
        denials = [f for _, f in self._failures(keys) if f.kind in ("denied", "fatal")]
        if len(denials) == len(keys):
            self._calls.halt.set(denials[0].message)

    def _deliver(self, key: str, answer: Answer) -> None:
        if isinstance(answer, CallFailed) and answer.kind == "filtered":
            answer = filtered_reply(answer)
        self._answers.setdefault(key, []).append(answer)
        if isinstance(answer, Reply):
            self._cached.remember(key, answer)

    def _cache_unneeded(self, key: str, answer: Answer) -> None:
        """A reply that is in the cache already may be newer, so it stays."""
        if isinstance(answer, Reply) and not self._calls.store.get(key):
            self._cached.remember(key, answer)

    def was_cut_off(self, request: Request) -> bool:
        """Whether the token limit ended this run's reply to the request."""
        answers = self._answers.get(self._cached.key(request), ())
        return any((a.ending if isinstance(a, Reply) else a.kind) == "cut_off" for a in answers)

    def __call__(self, request: Request) -> Reply:
        key = self._cached.key(request)
        stored = self._cached.stored(key)
        with self._lock:
            answers = self._answers.get(key, [])
            # The last answer stays for equal requests, unless the cache can give it to them.
            used_up = len(answers) > 1 or stored
            answer = (answers.pop(0) if used_up else answers[0]) if answers else None
        if isinstance(answer, CallFailed):
            raise CallFailed(answer.message, answer.kind)
        if answer:
            return answer
        if not stored:
            raise CallFailed("this request was not known when the batch was sent; drop --batch")
        self._calls.tallies[self._role].cached.append(None)
        return stored

    def finish(self) -> None:
        """Forgets this run's batches, and any earlier one once its replies are in the cache."""
        for batch in self._collected:
            self._ledger.remove(batch)
        for batch in self._ledger.earlier:
            if batch.target == self._target and batch not in self._collected:
                with suppress(CallFailed):  # this run did not need it, and a later one tries again
                    if self._collect_unneeded(batch):
                        self._ledger.remove(batch)

    def _collect_unneeded(self, batch: Batch) -> bool:
        """Caches the replies of a batch that has ended. True if it has no more to give."""
        usable = batch.usable_keys
        if all(map(self._calls.store.get, usable)):
            return True
        api = self._shared.api
        batch_id = batch.id or api.find(batch)
        if batch_id is None:
            return not batch.may_be_arriving
        if not batch_id or not api.progress(batch_id).ended:
            return False
        for custom_id, answer in api.answers(batch_id):
            if (key := batch.key_of(custom_id)) in usable:
                self._cache_unneeded(key, answer)
        api.delete_input(batch_id)
        return True

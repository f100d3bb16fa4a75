"""One round of requests: picks up or sends their batches, waits, and counts what they cost."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from evalsheet.core import limits
from evalsheet.core.files import shown
from evalsheet.core.records import Json, Request
from evalsheet.core.text import count
from evalsheet.models.batches.api import Answer, BatchApi, unanswered
from evalsheet.models.failures import MAY_BE_CHARGED, TRANSIENT, CallFailed
from evalsheet.models.prices import Prices
from evalsheet.models.retry import ATTEMPTS, Halt
from evalsheet.models.spend import Budget, Spending
from evalsheet.models.wrappers import with_files
from evalsheet.store.ledger import Batch, Ledger

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_ENVELOPE_BYTES = 1000
_MAY_HAVE_ARRIVED = ("busy", "dropped", "timeout")
_RETRYABLE = (*TRANSIENT, "timeout", "unreachable")


@dataclass
class Shared:
    """What the rounds of one model have in common."""

    target: str
    api: BatchApi
    prices: Prices | None
    budget: Budget
    tally: Spending
    halt: Halt
    ledger: Ledger
    refresh: bool  # --no-cache
    deliver: Callable[[str, Answer], None]
    cache_unneeded: Callable[[str, Answer], None]  # for a reply that this run did not ask for
    tell: Callable[[str], None]


class Round:
    """The batches for some requests that are all known now, by their cache keys."""

    def __init__(self, shared: Shared, name: str, requests: Mapping[str, Request]) -> None:
        self._shared, self._name, self._requests = shared, name, requests
        self._started = time.monotonic()
        self._unanswered = set(requests)
        self._reserved: dict[str, float] = {}
        self._over_cap: dict[str, CallFailed] = {}
        self._open: list[tuple[Batch, list[str]]] = []  # each with the keys that we need of it
        self._queue: list[str] = []  # the keys that are in no batch yet
        self._byte_limit = 0  # once it is set, batches are sent one after another
        self._sizes: dict[str, int] = {}
        self._last_told: dict[str, str] = {}
        self.collected: list[Batch] = []

    def run(self) -> None:
        """Delivers an answer or a failure for every request."""
        self._plan()
        try:
            self._wait()
        except CallFailed as failure:
            self._shared.halt.set(str(failure))
            for key in self._unanswered:
                self._shared.deliver(key, failure)

    def _plan(self) -> None:
        shared, unsent = self._shared, dict.fromkeys(self._requests)
        for batch in shared.ledger.earlier:
            if (batch.target, batch.round) != (shared.target, self._name):
                continue
            self._byte_limit = batch.byte_limit  # carry on with the latest batch's limit
            usable = batch.usable_keys
            needed = [key for key in batch.keys if key in unsent and key in usable]
            if shared.refresh and not batch.refresh:
                shared.ledger.discard(batch, needed)
            elif needed:
                self._open.append((batch, needed))
                self._tell(batch, "picked up from an earlier run")
                for key in needed:
                    del unsent[key]
                    self._reserve(key, already_sent=True)
        for key in unsent:
            self._reserve(key, already_sent=False)
        self._queue = self._affordable(list(unsent))

    def _reserve(self, key: str, *, already_sent: bool) -> None:
        budget, most = self._shared.budget, 0.0
        try:
            most = budget.most(self._shared.prices, self._requests[key])
            budget.reserve(most, wait=False)
            self._reserved[key] = most
        except CallFailed as failure:
            self._over_cap[key] = failure.with_traceback(None)
            if already_sent:  # sent under a higher cap: take its reply, and count its cost
                with suppress(CallFailed):
                    budget.reserve(0, wait=False)
                    budget.settle(0, most)

    def _affordable(self, keys: list[str]) -> list[str]:
        for key in keys:
            if key in self._over_cap:
                self._unanswered.discard(key)
                self._shared.deliver(key, self._over_cap[key])
        return [key for key in keys if key not in self._over_cap]

    def _item(self, batch: Batch, key: str) -> Json:
        return self._shared.api.item(batch.custom_id(key), with_files(self._requests[key]))

    def _bytes(self, key: str) -> int:
        if key not in self._sizes:
            item = self._item(Batch("", "", []), key)
            self._sizes[key] = len(json.dumps(item)) + 2
        return self._sizes[key]

    def _within_limits(self, keys: list[str]) -> Iterator[list[str]]:
        api = self._shared.api
        room = self._byte_limit or api.most_bytes - _ENVELOPE_BYTES
        if any(self._requests[key].all_files for key in keys):  # a batch is built in memory
            room = min(room, limits.FILE_BYTES)
        part: list[str] = []
        size = 0
        for key in keys:
            if part and (len(part) == api.most_requests or size + self._bytes(key) > room):
                yield part
                part, size = [], 0
            part.append(key)
            size += self._bytes(key)
        if part:
            yield part

    def _open_from_queue(self) -> None:
        shared = self._shared
        if self._byte_limit:  # smallest first, so that one huge request holds up no other
            parts = [next(self._within_limits(sorted(self._queue, key=self._bytes)))]
        else:
            parts = list(self._within_limits(self._queue))
        for keys in parts:
            batch = Batch(shared.target, self._name, keys, refresh=shared.refresh)
            batch.byte_limit = self._byte_limit
            self._open.append((batch, keys))
        taken = {key for keys in parts for key in keys}
        self._queue = [key for key in self._queue if key not in taken]

    def _wait(self) -> None:
        pause, next_pause, failures, reached = 0.0, _FIRST_PAUSE, 0, False
        while self._open or self._queue:
            if self._queue and not (self._byte_limit and self._open):
                self._open_from_queue()
                pause, next_pause = 0.0, _FIRST_PAUSE
            self._shared.halt.sleep(pause)
            pause, next_pause = next_pause, min(1.5 * next_pause, _LONGEST_PAUSE)
            for batch, needed in list(self._open):
                try:
                    if self._advance(batch, needed):
                        self._open.remove((batch, needed))
                except CallFailed as failure:
                    failures += 1
                    never_reached = failure.kind == "unreachable" and not reached
                    if failure.kind not in _RETRYABLE or failures == ATTEMPTS or never_reached:
                        raise self._given_up(batch, failure) from None
                    pause = max(pause, failure.wait or 0)
                    break
                reached = True
                if batch.id:  # or a submit that always fails would be retried for ever
                    failures = 0

    def _given_up(self, batch: Batch, failure: CallFailed) -> CallFailed:
        if not batch.sent_at:
            return failure
        return CallFailed(
            f"{str(failure).rstrip('.')}. Run the same command to pick the batch up, or delete "
            f"{shown(self._shared.ledger.path(batch))} to send it anew."
        )

    def _advance(self, batch: Batch, needed: list[str]) -> bool:
        """Finds, submits, polls or collects the batch. True when nothing is left to do."""
        api = self._shared.api
        if batch.sent_at and not batch.id:
            found = api.find(batch)
            if found:
                batch.id = found
                self._shared.ledger.write(batch)
            elif found == "" or batch.may_be_arriving:
                self._tell(batch, "not confirmed; waiting to learn whether it arrived")
                return False
        if not batch.id:
            return not self._submit(batch, self._affordable(needed))
        progress = api.progress(batch.id)
        self._tell(batch, f"{progress.answered:,} of {len(batch.keys):,} done")
        if not progress.ended:
            return False
        if progress.over_token_limit:
            self._split(batch, needed, progress.trouble)
        else:
            self._collect(batch, needed, progress.trouble)
        api.delete_input(batch.id)
        return True

    def _split(self, batch: Batch, needed: list[str], trouble: str) -> None:
        """Queues the requests of a batch that was refused, for batches of half its size."""
        self._shared.ledger.remove(batch)
        self._queue += self._affordable(needed)
        if len(batch.keys) == 1 and batch.byte_limit:
            # The smallest request was refused on its own, so no other can fit.
            while self._queue:
                self._settle(self._queue.pop(), unanswered(trouble))
            return
        # Only the sizes of the requests that this run needs are known.
        size = sum(map(self._bytes, needed)) * len(batch.keys) // len(needed)
        self._byte_limit = min(size // 2, self._byte_limit or size)
        self._tell(batch, "too many tokens are queued; sending smaller batches, one after another")

    def _submit(self, batch: Batch, keys: list[str]) -> bool:
        api, ledger = self._shared.api, self._shared.ledger
        if not keys:
            ledger.remove(batch)
            return False
        items = [self._item(batch, key) for key in keys]
        batch.keys, batch.discarded, batch.sent_at = keys, [], time.time()
        ledger.write(batch)
        try:
            batch.id = api.submit(batch, items)
        except CallFailed as failure:
            if failure.kind not in _MAY_HAVE_ARRIVED:
                batch.sent_at = 0.0
                ledger.remove(batch)
            raise
        ledger.write(batch)
        self._tell(batch, f"sent {count(len(keys), 'request')}. It is safe to stop and run again")
        return True

    def _collect(self, batch: Batch, needed: list[str], trouble: str) -> None:
        ours, usable, replied = set(needed), batch.usable_keys, set()
        for custom_id, answer in self._shared.api.answers(batch.id):
            key = batch.key_of(custom_id)
            if key in ours:
                self._settle(key, answer)
            elif key in usable:
                self._shared.cache_unneeded(key, answer)
            # A request that was cut off is paid for, so a resumed run does not send it again.
            if not isinstance(answer, CallFailed) or answer.kind == "cut_off":
                replied.add(key)
        missing = unanswered(trouble or "it is not among the results")
        for key in needed:
            self._settle(key, missing)
        self._shared.ledger.discard(batch, usable - replied)
        self.collected.append(batch)

    def _settle(self, key: str, answer: Answer) -> None:
        if key not in self._unanswered:  # a download that is retried repeats its first answers
            return
        self._unanswered.remove(key)
        shared = self._shared
        cost = shared.budget.cost(shared.prices, self._requests[key], answer.usage)
        if isinstance(answer, CallFailed) and not answer.usage:
            shared.tally.failed.append(answer.kind)
            cost = None if answer.kind in MAY_BE_CHARGED else 0.0
        else:
            shared.tally.paid.append((answer.usage, cost, time.monotonic() - self._started))
        if (most := self._reserved.get(key)) is not None:
            shared.budget.settle(most, most if cost is None else cost)
        shared.deliver(
            key, answer if isinstance(answer, CallFailed) else replace(answer, cost=cost)
        )

    def _tell(self, batch: Batch, news: str) -> None:
        if self._last_told.get(batch.label) != news:
            self._last_told[batch.label] = news
            self._shared.tell(f"Batch {batch.id or batch.label} ({self._name}): {news}.")

"""How many calls are made at once. Under `--workers auto`, each model has a limit that adapts."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from evalsheet.core.records import Reply
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.settings import Settings

MOST_WORKERS = 256
_MOST_GROWTH = 3
_BUSY_SHARE, _FULL_SHARE = 0.6, 0.9  # of one core
_WORTHWHILE_GAIN = 1.25  # in replies a second, from at least twice the workers
# The step doubles after each good round, so this waits eight rounds to add a worker.
_CAUTIOUS_STEP = 2**-8


class Slots:
    """A semaphore whose size may change."""

    def __init__(self, size: Callable[[], int]) -> None:
        self._size, self._freed = size, threading.Condition(threading.Lock())
        self.taken = 0

    def __enter__(self) -> None:
        with self._freed:
            while self.taken >= self._size():
                self._freed.wait()
            self.taken += 1

    def __exit__(self, *error: object) -> None:
        with self._freed:
            self.taken -= 1
            self._freed.notify(max(0, self._size() - self.taken))


@dataclass
class _Round:
    """As many replies as there are workers."""

    started: float
    cpu_before: float
    replies: int = 0
    slowest: float = 0.0
    room: int = MOST_WORKERS  # the least that the rate-limit headers said was left


class Limit:
    """The calls that one model may have in flight. If it adapts, it grows after each good round."""

    def __init__(self, size: int, timeout: float, *, adapts: bool) -> None:
        self.size, self.adapts, self._timeout = size, adapts, timeout
        self.slots = Slots(lambda: self.size)
        self.has_answered, self._first_size = False, size
        self._lock = threading.Lock()
        self._round: _Round | None = None
        self._step, self._step_after_trouble = float(MOST_WORKERS), _CAUTIOUS_STEP
        self._proven = size, 0.0  # a size that was worth it, and its replies a second

    def replied(self, reply: Reply) -> None:
        """Notes a reply, and resizes at the end of each round."""
        self.has_answered = True
        if not self.adapts:
            return
        with self._lock:
            now, cpu = time.monotonic(), time.process_time()
            this = self._round = self._round or _Round(now - reply.seconds, cpu)
            this.replies += 1
            this.slowest = max(this.slowest, reply.seconds)
            if reply.room is not None:
                this.room = min(this.room, reply.room)
            if this.replies >= self.size:
                self._round = _Round(now, cpu)
                self._resize(this, max(now - this.started, 1e-6), cpu - this.cpu_before)

    def _resize(self, last: _Round, seconds: float, cpu_seconds: float) -> None:
        rate = last.replies / seconds
        proven_size, proven_rate = self._proven
        has_doubled = self.size >= 2 * proven_size
        if has_doubled and rate < _WORTHWHILE_GAIN * proven_rate:  # the server only queues
            self.size, self._step = proven_size, _CAUTIOUS_STEP
            return
        if has_doubled or self.size <= proven_size:
            self._proven = self.size, rate
        if cpu_seconds > _BUSY_SHARE * seconds:  # threads share one core, so more would not help
            if cpu_seconds > _FULL_SHARE * seconds and self.size > self._first_size:
                self.size -= 1
            return
        # If the server only queues, replies slow down by the factor that the size grows by.
        growth = min(_MOST_GROWTH, self._timeout / 2 / max(last.slowest, 1e-6))
        wanted = min(self.size + min(self._step, last.room), self.size * growth, MOST_WORKERS)
        # A leap that is refused may be cut back too far. A small step that is shows the limit.
        self._step_after_trouble = 1 if wanted >= 2 * self.size else _CAUTIOUS_STEP
        self.size, self._step = max(self.size, int(wanted)), min(2 * self._step, MOST_WORKERS)

    def failed(self, failure: CallFailed) -> None:
        """Each refusal takes one worker away, which leaves as many as the server took."""
        if self.adapts and failure.kind in ("rate_limit", "timeout", "busy"):
            with self._lock:
                # A server's own errors may have nothing to do with our load.
                least = min(self.size, self._first_size) if failure.kind == "busy" else 1
                self.size = max(least, min(self.size, self.slots.taken) - 1)
                self._round, self._step = None, self._step_after_trouble


class Workers:
    """The limits of one run. `limits` is shared by runs that are made side by side."""

    def __init__(self, settings: Settings, limits: dict[str, Limit], *, is_alone: bool) -> None:
        self._settings, self._limits, self._is_alone = settings, limits, is_alone
        self._own: list[Limit] = []
        self._adapts = False
        self._jobs = Slots(self._jobs_at_once)

    def limit_of(self, endpoint: Endpoint) -> Limit:
        """The limit on this endpoint's calls, which roles that share a model share."""
        given = self._settings
        # Trying more workers makes a busy server slower, which a limit on latency would blame.
        by_default = "workers" not in given.given and not given.cluster and given.max_p95 is None
        adapts = given.auto_workers or (by_default and endpoint.provider.is_hosted)
        name = str([*endpoint.identity, given.workers, adapts])
        limit = self._limits.setdefault(name, Limit(given.workers, given.timeout, adapts=adapts))
        if limit not in self._own:
            self._own.append(limit)
        self._adapts |= adapts
        return limit

    @property
    def threads(self) -> int:
        """The size of a thread pool for the jobs."""
        return MOST_WORKERS if self._adapts else self._settings.workers

    def _jobs_at_once(self) -> int:
        """It grows only with live replies, so a run from the cache keeps its first size."""
        return max(
            self._settings.workers, sum(each.size for each in self._own if each.has_answered)
        )

    def job(self) -> AbstractContextManager[None]:
        """A context manager to hold around a job's calls and checks."""
        return self._jobs if self._adapts else nullcontext()

    def call(self, limit: Limit) -> AbstractContextManager[None]:
        """Held around one request. Where the size of the pool is the limit, nothing is needed."""
        return limit.slots if self._adapts or not self._is_alone else nullcontext()

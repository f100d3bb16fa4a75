"""Part 6: two wrappers for any client. With the cache outermost, a hit spends no budget."""

import threading
from collections.abc import Iterator

from assistant.contract import BudgetError, Client, Event, Request, Stop


class Budget:
    def __init__(self, client: Client, max_calls: int) -> None:
        self.client = client
        self.max_calls = max_calls
        self.calls_left = threading.Semaphore(max_calls)

    def stream(self, request: Request) -> Iterator[Event]:
        # Counted before the call, since one that fails may still be billed.
        if not self.calls_left.acquire(blocking=False):
            raise BudgetError(f"all {self.max_calls} model calls are used (ASSISTANT_MAX_CALLS)")
        yield from self.client.stream(request)


class Cache:
    """In memory and for one client, so a reply never outlives the model that gave it."""

    def __init__(self, client: Client, size: int = 1000) -> None:
        self.client = client
        self.size = size
        self.replies: dict[str, list[Event]] = {}
        self.lock = threading.Lock()

    def stream(self, request: Request) -> Iterator[Event]:
        key = request.fingerprint()
        if kept := self.replies.get(key):
            yield from kept
            return
        events = []
        for event in self.client.stream(request):
            events.append(event)
            yield event
        if events and events[-1] in (Stop("end"), Stop("tools")):
            with self.lock:
                self.replies[key] = events
                if len(self.replies) > self.size:
                    del self.replies[next(iter(self.replies))]

"""Opens and closes the connection to an endpoint, and bounds the time of each call on it."""

import threading
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from evalsheet.core.records import Model, Reply, Request
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import timed_out
from evalsheet.models.providers import load

if TYPE_CHECKING:
    from evalsheet.models.relay.lanes import Relay

# The clients' own timeouts come first, since they close the socket and know more of the cause.
_GRACE_SECONDS = 0.2


class _Caller:
    """A daemon thread that makes the calls, so that the worker can walk away from one."""

    def __init__(self, model: Model) -> None:
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self.answers: SimpleQueue[Reply | BaseException] = SimpleQueue()
        threading.Thread(target=self._serve, args=(model,), daemon=True).start()

    def _serve(self, model: Model) -> None:
        while (request := self.requests.get()) is not None:
            try:
                self.answers.put(model(request))
            except BaseException as error:
                self.answers.put(error)


class WithDeadline:
    """Bounds a whole call, whatever it is stuck in: a DNS look-up, or dripping headers."""

    def __init__(self, model: Model, seconds: float) -> None:
        self._model, self._seconds = model, seconds
        self._idle: list[_Caller] = []

    def __call__(self, request: Request) -> Reply:
        try:
            caller = self._idle.pop()
        except IndexError:
            caller = _Caller(self._model)
        caller.requests.put(request)
        try:
            answer = caller.answers.get(timeout=self._seconds + _GRACE_SECONDS)
        except Empty:
            caller.requests.put(None)
            raise timed_out(self._seconds) from None
        self._idle.append(caller)
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self) -> None:
        """Ends the idle threads."""
        while self._idle:
            self._idle.pop().requests.put(None)


def connect(endpoint: Endpoint, relay: "Relay | None" = None) -> Model:
    """The endpoint's adapter, bounded by the timeout. Give it to `disconnect` when done."""
    provider, adapter = endpoint.provider, load(endpoint.provider.adapter)
    model: Model = adapter(endpoint, relay) if provider.is_process else adapter(endpoint)
    if provider.is_python or provider.is_process:  # it enforces the timeout, by stopping the call
        return model
    return WithDeadline(model, endpoint.timeout)


def disconnect(model: Model) -> None:
    """Frees what an adapter holds, if it holds anything."""
    if close := getattr(model, "close", None):
        close()

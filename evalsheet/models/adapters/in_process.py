"""A callable that was passed to `evalsheet.run`. It runs in the caller's process, on threads."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from evalsheet.core.records import Json, Reply, Request
from evalsheet.errors import InputError
from evalsheet.models.adapters.function import call_of, reply_of
from evalsheet.models.connecting import WithDeadline
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed, timed_out
from evalsheet.usercode import calling
from evalsheet.usercode.tracing import Sources, Touch, noting_touches

_BLOCKED = (
    "timed out, because an async call held the event loop that all of them share. If the function "
    "waits without `await`, make it a plain `def`."
)
# Settings and endpoints hold only a model's name, since they are stored.
_offered: dict[str, tuple[Callable[..., Any], Sources]] = {}

_one_loop = threading.Lock()


@contextmanager
def offering(name: str, function: Callable[..., Any], sources: Sources) -> Iterator[None]:
    """Inside this, the model of that name is `function`, whose files are `sources`."""
    _offered[name] = function, sources
    try:
        yield
    finally:
        _offered.pop(name, None)


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all calls and runs, because an async client stays tied to its first loop.

    It has its own thread, since the caller's may be running a loop already, as a notebook's is.
    A forked process does not inherit that thread.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evalsheet-async", daemon=True).start()
    return loop


async def _answer_of(pending: Awaitable[object]) -> Json:
    try:
        return {"text": calling.as_text(await pending)}
    except BaseException as error:  # SystemExit would stop the loop for every other call
        return {"error": calling.describe(error)}


def _is_blocked(loop: asyncio.AbstractEventLoop) -> bool:
    reached = threading.Event()
    loop.call_soon_threadsafe(reached.set)
    return not reached.wait(0.1)  # less than the deadline's grace


class CallableModel:
    """Asks a callable that was offered under the endpoint's name."""

    def __init__(self, endpoint: Endpoint) -> None:
        if endpoint.name not in _offered:
            raise InputError(
                f"{endpoint.flag}: {endpoint.name} exists only in the program that passed it to "
                "evalsheet.run(). Run that program, or name the function as python:FILE:FUNCTION."
            )
        self._function, self.imported = _offered[endpoint.name]
        try:
            found = calling.keywords(self._function)
        except TypeError as error:
            raise InputError(f"{endpoint.name} cannot be called: {error}.") from None
        bound = self._function.keywords if isinstance(self._function, partial) else {}
        self.keywords = {name: needed for name, needed in found.items() if name not in bound}
        self.touches: set[Touch] = set()
        self._seconds, self._context = endpoint.timeout, contextvars.copy_context()
        self._bounded = WithDeadline(self._in_callers_context, endpoint.timeout)

    def __call__(self, request: Request) -> Reply:
        return self._bounded(request)

    def _in_callers_context(self, request: Request) -> Reply:
        return reply_of(self._context.copy().run(self._answer, call_of(request, self.keywords)))

    def _answer(self, call: Json) -> Json:
        with noting_touches(self.touches):
            return self._call(call)

    def _call(self, call: Json) -> Json:
        try:
            returned = self._function(call["first"], **call["named"])
            if not inspect.isawaitable(returned):
                return {"text": calling.as_text(returned)}
        except BaseException as error:
            return {"error": calling.describe(error)}
        with _one_loop:
            loop = _event_loop(os.getpid())
        answer = asyncio.run_coroutine_threadsafe(_answer_of(returned), loop)
        try:
            return answer.result(self._seconds)
        except TimeoutError:
            answer.cancel()
            raise (
                CallFailed(_BLOCKED, "timeout") if _is_blocked(loop) else timed_out(self._seconds)
            ) from None

    def close(self) -> None:
        """Ends the threads that make the calls."""
        self._bounded.close()

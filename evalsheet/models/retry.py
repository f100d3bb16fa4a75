"""What follows a failed call: trying again, trying another form, or stopping the run."""

import logging
import random
import re
import threading
import time
from dataclasses import replace

from evalsheet.core.records import Model, Reply, Request
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import TRANSIENT, CallFailed
from evalsheet.models.replies import make_reply
from evalsheet.models.workers import Workers

log = logging.getLogger("evalsheet")


ATTEMPTS = 8
_ATTEMPTS_IN_A_QUEUE = 40  # when rate-limited, while other calls are getting through
_SECONDS_TO_FIND_SERVER = 1.0
_LOST_IN_A_ROW = 16
_WORTH_RETRYING = (*TRANSIENT, "unreachable")

_REJECTED = ("rejected", "denied")
_SCHEMA = re.compile(r"(?i)response.format|json.schema|structured.output|output_config|text.format")
_REJECTIONS_BEFORE_PROBE = 3
_PROBE = "Say OK."


class Halt:
    """The decision to stop a run.

    Once it is set no request is sent, and the cache still answers.
    """

    def __init__(self) -> None:
        self.reason = ""
        self._event = threading.Event()

    def set(self, reason: str) -> None:
        """Stops the run. The first reason stands."""
        self.reason = self.reason or reason
        self._event.set()

    def clear(self) -> None:
        """Lets calls be made again."""
        self.reason = ""
        self._event.clear()

    def sleep(self, seconds: float) -> None:
        """Waits, and raises CallFailed as soon as the run is stopped."""
        if seconds > 0:
            self._event.wait(seconds)
        if self.reason:
            raise CallFailed(self.reason, "fatal")


class Pace:
    """Hands out turns: none during a server's pause, and evenly spaced under --rpm."""

    def __init__(self, rpm: float | None) -> None:
        self._gap = 60 / rpm if rpm else 0.0
        self._lock = threading.Lock()
        self._next_turn = self._paused_until = 0.0

    def pause(self, seconds: float) -> None:
        """Holds every worker back for so long."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def wait_for_turn(self, halt: Halt) -> None:
        """Returns when this worker may send a request."""
        while True:
            now = time.monotonic()
            turn = max(now, self._paused_until)
            if self._gap:
                with self._lock:
                    turn = max(turn, self._next_turn)
                    self._next_turn = turn + self._gap
            halt.sleep(turn - now)
            if self._paused_until <= turn:
                return


class WithRetries:
    """Tries a call again after a passing failure, and stops the run if the server is gone."""

    def __init__(
        self, model: Model, endpoint: Endpoint, pace: Pace, workers: Workers, halt: Halt
    ) -> None:
        self._model, self._name, self._pace, self._halt = model, endpoint.name, pace, halt
        self._workers, self._limit = workers, workers.limit_of(endpoint)
        self._lost_in_a_row = 0
        self._last_answer = 0.0

    def __call__(self, request: Request) -> Reply:
        started, attempts = time.monotonic(), 1
        while True:
            try:
                return self._attempt(request)
            except CallFailed as failure:
                if failure.kind not in _WORTH_RETRYING or not failure.may_retry:
                    self._consider_halting(failure)
                    raise
                seconds = self._backoff(failure, attempts)
                if self._has_tried_enough(failure, attempts, started):
                    self._consider_halting(failure)
                    raise
            self._halt.sleep(seconds)
            attempts += 1

    def _attempt(self, request: Request) -> Reply:
        # The outcome is noted before the slot is freed, or one more request would slip out.
        with self._workers.call(self._limit):
            self._pace.wait_for_turn(self._halt)
            try:
                reply = self._model(request)
            except CallFailed as failure:
                self._limit.failed(failure)
                if failure.kind == "fatal":
                    self._halt.set(str(failure))
                raise
            self._limit.replied(reply)
        self._lost_in_a_row, self._last_answer = 0, time.monotonic()
        return reply

    def _has_tried_enough(self, failure: CallFailed, attempts: int, started: float) -> bool:
        if failure.kind == "unreachable" and not self._last_answer:
            return time.monotonic() - started > _SECONDS_TO_FIND_SERVER
        in_a_queue = failure.kind == "rate_limit" and self._last_answer > started
        return attempts >= (_ATTEMPTS_IN_A_QUEUE if in_a_queue else ATTEMPTS)

    def _backoff(self, failure: CallFailed, attempts: int) -> float:
        first = 1.0 if failure.kind == "rate_limit" else 0.1
        doubled = first * 2 ** min(attempts - 1, 5)
        seconds = doubled * random.uniform(0.5, 1) if failure.wait is None else failure.wait
        if failure.kind == "rate_limit":
            self._pace.pause(seconds)
            log.warning(f"Rate limit from {self._name}: all workers slow down. --rpm N avoids it.")
        return seconds + random.uniform(0, 0.05)

    def _consider_halting(self, failure: CallFailed) -> None:
        if failure.kind == "unreachable":
            self._halt.set(str(failure))
        elif failure.kind in (*TRANSIENT, "timeout"):
            self._lost_in_a_row += 1
            if self._lost_in_a_row >= _LOST_IN_A_ROW:
                self._halt.set(f"{_LOST_IN_A_ROW} calls in a row were lost. The last: {failure}")


# What follows a 4xx: sending a form that the server takes, or stopping if nothing would do.


def filtered_reply(failure: CallFailed) -> Reply:
    """The reply to a prompt that a filter blocked. It fails its case, as a filtered reply does."""
    return make_reply("", "refused", failure.usage)


def refuses_schema(sent: Request, failure: CallFailed) -> bool:
    """Whether the server refused a JSON schema that may be left out, as a judge's may."""
    may_drop = sent.schema and not sent.users_schema
    return bool(may_drop and failure.kind in _REJECTED and _SCHEMA.search(failure.message))


def warn_of_dropped_schema(name: str) -> None:
    """Tells the user that the schema is left out from now on."""
    log.warning(f"{name} refuses a JSON schema, so only the prompt asks for JSON.")


class WithFallbacks:
    """Sends another form of a request that the server refused.

    Sits under the cache, so that keys stay the same, and above the caps, so that all count.
    """

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name
        self._rename_limit = self._drop_schema = False
        self._drop_cache_mark = self._took_cache_mark = False

    def __call__(self, request: Request) -> Reply:
        if self._rename_limit:
            request = replace(request, rename_limit=True)
        if self._drop_schema:
            request = replace(request, schema=None)
        if self._drop_cache_mark:
            request = replace(request, cache_up_to="")
        try:
            reply = self._model(request)
        except CallFailed as failure:
            if failure.kind == "filtered":
                return filtered_reply(failure)
            if failure.kind not in _REJECTED:
                raise
            if self._fall_back(request, failure):
                return self(request)
            if not request.cache_up_to or self._took_cache_mark:
                raise
            # A gateway may not say what it refused, so the mark is blamed if this one works.
            reply = self(replace(request, cache_up_to=""))
            self._drop_cache_mark = True
        else:
            self._took_cache_mark |= bool(request.cache_up_to)
        return reply

    def _fall_back(self, sent: Request, failure: CallFailed) -> bool:
        if "max_completion_tokens" in failure.message and not sent.rename_limit:
            self._rename_limit = True
        elif refuses_schema(sent, failure):
            self._drop_schema = True
            warn_of_dropped_schema(self._name)
        else:
            return False
        return True


class StopIfAllRejected:
    """Stops a run whose settings the server refuses.

    Until the server first takes a request, a rejection holds new ones back.

    If those in flight are all rejected too, the run stops. Where the server does not say whose
    fault that is, a trivial prompt with the same settings tells bad cases from bad settings.
    """

    def __init__(self, model: Model, halt: Halt) -> None:
        self._model, self._halt = model, halt
        self._changed = threading.Condition()
        self._accepted = False
        self._in_flight = self._rejections = 0
        self._denial = ""

    def __call__(self, request: Request) -> Reply:
        if self._accepted:
            return self._model(request)
        with self._changed:
            self._changed.wait_for(self._may_send)
            if self._rejections >= _REJECTIONS_BEFORE_PROBE and not self._halt.reason:
                self._probe(request)
            self._in_flight += 1
        failure = None
        try:
            return self._model(request)
        except CallFailed as error:
            failure = error
            raise
        finally:
            self._settle(failure)

    def _may_send(self) -> bool:
        return not (self._rejections and self._in_flight)

    def _settle(self, failure: CallFailed | None) -> None:
        with self._changed:
            self._in_flight -= 1
            self._accepted |= failure is None or failure.kind in ("spoilt", "cut_off")
            if failure and failure.kind in _REJECTED and not self._accepted:
                self._rejections += 1
                self._denial = failure.message if failure.kind == "denied" else self._denial
            elif self._accepted or not self._denial:
                self._rejections = 0
            if self._denial and not (self._accepted or self._in_flight):
                self._halt.set(self._denial)
            self._changed.notify_all()

    def _probe(self, request: Request) -> None:
        try:
            trivial = replace(request, prompt=_PROBE, history=(), files=(), steps=())
            self._model(replace(trivial, system=request.system and _PROBE))
        except CallFailed as failure:
            if failure.kind in _REJECTED:
                self._halt.set(f"{failure}, even to a trivial prompt. Check the settings.")
        self._accepted, self._rejections = True, 0  # or the run has stopped: one probe is enough

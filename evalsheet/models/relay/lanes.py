"""Ties each call of an application to its case, and adds what the calls showed to the reply."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Self

from evalsheet.core.records import Message, Model, Relayed, Reply, Request, Usage
from evalsheet.core.secrets import hide_secrets
from evalsheet.core.stats import total_if_known
from evalsheet.core.text import dollars
from evalsheet.models.apis import EMBEDDINGS
from evalsheet.models.failures import CallFailed
from evalsheet.models.relay.call import Call
from evalsheet.models.relay.forwarding import Answered, Forwarder, Sending
from evalsheet.models.relay.server import Answering, Server
from evalsheet.models.relay.upstreams import Upstream, environment_for
from evalsheet.store.recordings import RecordedCall
from evalsheet.store.responses import refreshed_at

log = logging.getLogger("evalsheet")
NO_CALL = (
    "no model call came through the relay. The application has to take its base URL from "
    "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL"
)
_LEAST_WAIT_SECONDS = 10  # at the end of a run, for a reply whose case has timed out
_SECONDS_FOR_OTHERS = 0.2  # for the other workers to take up their first cases


class _Attempt:
    """The calls of one attempt at a case, which may be made from several threads."""

    def __init__(self, repeat: int = 0, since: float = 0.0) -> None:
        self.repeat, self._since, self.is_over = repeat, since, threading.Event()
        self._no_access = ""  # of the last call to a model, unless a later one made up for it
        self.refusal: CallFailed | None = None
        self._lock = threading.Condition()
        self._sent: set[tuple[str, int]] = set()
        self._tokens: dict[str, int] = {}
        self._steps: dict[int, list[Message]] = {}  # by the position of their call
        self._positions = count()
        self._calls: list[Answered] = []
        self._in_flight, self._saved_seconds = 0, 0.0
        self._is_unreadable = False

    def begin(self, call: Call) -> Sending:
        """Equal calls are numbered, since one that votes or asks again needs another reply."""
        with self._lock:
            number = next(n for n in count() if (call.fingerprint, n) not in self._sent)
            self._sent.add((call.fingerprint, number))
            self._in_flight += 1
        return Sending(
            next(self._positions), self.repeat, number, self._tokens, self.is_over, self._since
        )

    def end(self, call: Call, sending: Sending, answered: Answered | None) -> None:
        with self._lock:
            if answered and answered.is_good:
                self._note(call, sending, answered)
            else:  # so that the SDK's next try is this same call, as it will be in a later run
                self._sent.remove((call.fingerprint, sending.number))
            if answered:
                self._no_access = answered.no_access or ("" if answered.reply else self._no_access)
                self._calls.append(replace(answered, reply=None, response=None))
                self._is_unreadable |= not answered.is_good and answered.cost != 0
            self._in_flight -= 1
            self._lock.notify_all()

    def _note(self, call: Call, sending: Sending, answered: Answered) -> None:
        if answered.cached and answered.response:
            self._saved_seconds += answered.response.seconds
        if answered.usage:
            self._tokens[answered.id] = answered.usage.input + answered.usage.output
        if answered.reply and call.api is not EMBEDDINGS:
            said = hide_secrets(answered.reply)
            self._steps[sending.position] = [*call.tool_results(), *said.messages]

    def complete(self, reply: Reply, seconds: float, patience: float) -> Reply:
        """The application's reply, with its calls' steps, tokens and cost."""
        with self._lock:
            # An application may stop reading a stream, or leave a call behind.
            is_all = self._lock.wait_for(lambda: not self._in_flight, patience)
            steps = [step for _, each in sorted(self._steps.items()) for step in each]
            calls = [*self._calls]
        if self.refusal:
            raise self.refusal
        if self._no_access:
            raise CallFailed(f"the application went on without its model: {self._no_access}")
        if steps and steps[-1] == Message("assistant", reply.text):
            steps.pop()
        usages = [each.usage for each in calls if each.usage]
        total = Usage(sum(u.input for u in usages), sum(u.output for u in usages))
        relayed = Relayed(
            tuple(steps) if self._steps and is_all and not self._is_unreadable else None,
            total_if_known(each.list_cost for each in calls) if is_all else None,
        )
        return replace(
            reply,
            relayed=relayed,
            usage=usages[0] if len(usages) == 1 else total,
            cost=total_if_known(each.cost for each in calls) if calls and is_all else None,
            seconds=seconds + self._saved_seconds,
            cached=bool(calls) and all(each.cached for each in calls),
        )


class Lane:
    """One process's own address on the relay. Give the process its `environment`."""

    def __init__(self, relay: "Relay") -> None:
        self._relay, self._path = relay, secrets.token_urlsafe(16)
        self._attempt = _Attempt()  # for the calls that it makes while it loads
        address = f"{relay.server.address}/{self._path}"
        is_replay = bool(relay.forwarder.recordings)
        self.environment = environment_for(address, relay.upstreams, keyless=is_replay)
        relay.server.lanes[self._path] = self._serve

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def refusal(self) -> CallFailed | None:
        """Why we refused a call that the process made while it loaded, if we did."""
        return self._attempt.refusal

    def close(self) -> None:
        """Makes the address unknown again."""
        self._attempt.is_over.set()
        self._relay.server.lanes.pop(self._path, None)

    def attempt(self, request: Request, run: Callable[[], Reply]) -> Reply:
        """What `run` gives, with the calls that came meanwhile.

        If we refused a call, or the application had no access to its provider, that is an error
        even if it goes on: its fallback is not what was to be tested.
        """
        started, forwarder = time.monotonic(), self._relay.forwarder
        since = refreshed_at(forwarder.store, request) if forwarder.store else 0.0
        attempt = self._attempt = _Attempt(request.repeat, since)
        try:
            reply = run()
            reply = attempt.complete(reply, time.monotonic() - started, forwarder.settings.timeout)
        except CallFailed as failure:
            raise attempt.refusal or failure from None
        finally:
            attempt.is_over.set()
            self._attempt = _Attempt()
        return replace(reply, seconds=0.0) if forwarder.recordings else reply

    def _serve(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, to: Answering
    ) -> None:
        number, slash, path = target.partition("/")
        if number not in map(str, range(len(self._relay.upstreams))):
            return to.error(404, "this is no address of a provider")
        call = Call(self._relay.upstreams[int(number)], method, slash + path, headers, body)
        self._relay.answer(call, self._attempt, to)


class Relay:
    """The relay of one run. It listens from when it is made until `close`."""

    def __init__(self, upstreams: Sequence[Upstream], forwarder: Forwarder) -> None:
        self.upstreams, self.forwarder, self.server = upstreams, forwarder, Server()
        self.to_record: list[RecordedCall] = []
        self.has_had_a_call = False
        self._changed = threading.Condition()
        self._in_flight = self._attempts = 0

    def lane(self) -> Lane:
        """A new address, for one process."""
        return Lane(self)

    def answer(self, call: Call, attempt: _Attempt, answering: Answering) -> None:
        """Answers one call, and notes it in its attempt."""
        sending, answered = attempt.begin(call), None
        with self._changed:
            self._in_flight += 1
            self.has_had_a_call |= not call.is_free
            self._changed.notify_all()
        try:
            answered = self.forwarder.answer(call, sending, answering)
            if self.forwarder.settings.record and answered.is_good:
                self._record(call, sending, answered)
        except Exception as error:  # a fault of ours must not pass for the provider's
            known = error if isinstance(error, CallFailed) else None
            refusal = known or CallFailed(f"the relay failed: {type(error).__name__}: {error}")
            attempt.refusal = CallFailed(refusal.message, refusal.kind)  # without its frames
            if refusal.kind == "fatal":
                self.forwarder.halt.set(refusal.message)
            answering.error(400, refusal.message)
        finally:
            attempt.end(call, sending, answered)
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _record(self, call: Call, sending: Sending, answered: Answered) -> None:
        if answered.response is None:
            log.warning(f"A reply from {call.route} holds a secret or is no text: not recorded.")
            return
        place = call.fingerprint, sending.number, sending.repeat
        self.to_record.append(RecordedCall(call.model, call.route, *place, answered.response))

    def requiring_a_call(self, model: Model) -> Model:
        """The model, for a run with a cap. It stops the run if its first cases make no call."""

        def ask(request: Request) -> Reply:
            with self._changed:
                self._attempts += 1
            try:
                reply = model(request)
            finally:
                with self._changed:
                    self._attempts -= 1
                    self._changed.notify_all()
            with self._changed:
                self._changed.wait_for(lambda: self.has_had_a_call, _SECONDS_FOR_OTHERS)
                self._changed.wait_for(lambda: self.has_had_a_call or not self._attempts)
            if not self.has_had_a_call:
                raise CallFailed(
                    f"The cap cannot be kept, because {NO_CALL}. If only the first cases need no "
                    "model, move one that does to the top.",
                    "fatal",
                )
            return reply

        return ask

    def warn_if_unused(self) -> None:
        """Tells the user if the application has gone round the relay."""
        if not self.has_had_a_call:
            log.warning(f"The cost is unknown, because {NO_CALL}.")

    def settle(self) -> None:
        """Waits for the calls whose cases are over, so that a paid reply is counted and cached."""
        seconds = max(self.forwarder.settings.timeout, _LEAST_WAIT_SECONDS)
        with self._changed:
            if not self._changed.wait_for(lambda: self._in_flight <= 0, seconds):
                self.forwarder.tally.failed += ["timeout"] * self._in_flight
                self._in_flight = 0

    def close(self) -> None:
        """Frees the port, and waits for the calls in flight."""
        self.server.close()
        self.settle()
        spent = self.forwarder.tally.summary()
        if self.forwarder.settings.dry_run and spent["calls"]:
            log.warning(
                f"Loading the application made {spent['calls']:,} of its model calls "
                f"({dollars(spent['cost'])}). A run will find them in the cache."
            )

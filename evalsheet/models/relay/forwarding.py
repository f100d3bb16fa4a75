"""Answers one call of an application: from a recording, from the cache, or from its provider."""

import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache

import urllib3

from evalsheet.core.records import Json, Reply, Usage
from evalsheet.core.secrets import holds_a_secret
from evalsheet.models.adapters import network
from evalsheet.models.adapters.http import NOT_CONNECTED, chunks_of, pools_for
from evalsheet.models.failures import CallFailed, server_message
from evalsheet.models.prices import Prices, lacking_price, price_of
from evalsheet.models.relay.call import Call
from evalsheet.models.relay.server import Answering
from evalsheet.models.relay.upstreams import Upstream
from evalsheet.models.retry import Halt, Pace
from evalsheet.models.spend import Budget, Spending
from evalsheet.models.streams import objects_in, server_sent
from evalsheet.settings import Settings
from evalsheet.store.cache import Store
from evalsheet.store.recordings import Recordings
from evalsheet.store.responses import Response, keep_response, read_response

_READ_SECONDS = 600  # as in the SDKs. The case's own --timeout stops the application, not the call
_NOT_PASSED_ON = re.compile(
    r"host|connection|keep-alive|te|expect|upgrade|proxy-.*|transfer-encoding|content-length"
    r"|accept-encoding"
)
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_NO_ACCESS = (401, 402)  # any other error is one that an application may be built to handle
_MOST_KEPT_BYTES = 100_000_000  # of one response


@dataclass(frozen=True)
class Answered:
    """A call that the provider answered, now or in an earlier run. None is unknown."""

    reply: Reply | None = None  # if it is of an API that we read, and is whole
    id: str = ""
    usage: Usage | None = None
    cost: float | None = None  # in this run
    list_cost: float | None = None
    response: Response | None = None  # if it may be stored
    cached: bool = False
    no_access: str = ""  # why, if the key was refused or the provider could not be reached
    is_good: bool = True  # an error, or half a reply, is what an SDK tries again


@dataclass(frozen=True)
class Sending:
    """Where a call stands in its attempt. `number` counts the equal calls before it."""

    position: int
    repeat: int
    number: int
    earlier: Mapping[str, int]  # by id, the tokens of the attempt's replies
    is_over: threading.Event
    since: float  # a cached response from before this time is not used


@dataclass
class Forwarder:
    """The cache, caps and recordings of one run, as an application's calls use them."""

    settings: Settings
    store: Store | None
    recordings: Recordings | None
    budget: Budget
    tally: Spending
    halt: Halt
    pace: Pace

    def __post_init__(self) -> None:
        self._pools, self._prices = cache(pools_for), cache(self._price_of)

    def answer(self, call: Call, sending: Sending, answering: Answering) -> Answered:
        """Gives the application its response. Raises CallFailed, with none given, to refuse."""
        if self.recordings:
            found = self.recordings.response(call.fingerprint, sending.number, sending.repeat)
            if found is None:
                raise CallFailed(
                    f"{self.settings.replay} has no reply to a call of {call.model or call.route}. "
                    f"If the application has changed, run --relay --record {self.settings.replay}"
                )
            return self._play(call, found, answering)
        store = self.store if call.is_self_contained else None
        key = call.cache_key(sending.repeat, sending.number) if store else ""
        with store.turn(key) if store else nullcontext():
            if store and (found := read_response(store, key, sending.since)):
                return self._play(call, found, answering)
            answered = self._pay_for(call, sending, answering)
            if store and answered.response:
                keep_response(store, key, answered.response)
            return answered

    def _price_of(self, upstream: Upstream, model: str) -> Prices | None:
        return price_of(replace(upstream.endpoint, model=model), self.settings.prices)

    def _read(self, call: Call, response: Response) -> Answered:
        if not call.api:
            cost = 0.0 if call.is_free else None
            return Answered(cost=cost, list_cost=cost, response=response)
        try:
            reply, reply_id = call.read(response.body)
            found = Answered(reply, reply_id, reply.usage, response=response)
        except CallFailed as failure:
            found = Answered(usage=failure.usage, is_good=False)
        if found.usage and (prices := self._prices(call.upstream, call.model)):
            return replace(found, list_cost=prices.list_cost(call.to_price, found.usage))
        return found

    def _play(self, call: Call, response: Response, answering: Answering) -> Answered:
        self.tally.cached.append(None)
        body = response.body.encode()
        body = b"".join(_without_usage([body])) if call.lacks_usage else body
        answering.whole(200, [("content-type", response.content_type)], body)
        return replace(self._read(call, response), cost=0.0, cached=True)

    def _most(self, call: Call, sending: Sending) -> float:
        """What to reserve. Raises CallFailed if --budget could not be kept."""
        if self.budget.dollars is None or call.is_free:
            return 0.0
        if not call.api:
            raise CallFailed(
                f"--budget cannot be kept: the application calls {call.route}, whose price "
                "evalsheet does not know. Cap it with --max-calls instead.",
                "fatal",
            )
        if not (prices := self._prices(call.upstream, call.model)):
            endpoint = replace(call.upstream.endpoint, model=call.model)
            raise CallFailed(f"--budget needs {lacking_price(endpoint)}", "fatal")
        return self.budget.most(prices, call.to_price, call.unseen_tokens(sending.earlier))

    def _pay_for(self, call: Call, sending: Sending, answering: Answering) -> Answered:
        self.pace.wait_for_turn(self.halt)
        self.budget.reserve(most := self._most(call, sending))
        charged, started = 0.0, time.monotonic()
        try:
            if sending.is_over.is_set() or self.halt.reason:  # while it waited for room
                raise CallFailed(self.halt.reason or "its case is over")
            charged = most  # unless we learn better
            try:
                response = self._fetch(call, answering, started)
            except CallFailed as failure:
                self.tally.failed.append(failure.kind)
                charged = most if failure.kind == "dropped" else 0.0
                lacks_access = call.api and failure.kind not in ("case", "dropped")
                no_access = failure.message if lacks_access else ""
                return Answered(cost=0.0, list_cost=0.0, no_access=no_access, is_good=False)
            answered = self._read(call, response)
            if call.api:
                prices = self._prices(call.upstream, call.model)
                cost = self.budget.cost(prices, call.to_price, answered.usage)
                answered = replace(answered, cost=cost)
            self.tally.paid.append((answered.usage, answered.cost, response.seconds))
            charged = most if answered.cost is None else answered.cost
            is_storable = "\ufffd" not in response.body or call.api
            if holds_a_secret(response.body, call.credentials) or not is_storable:
                return replace(answered, response=None)
            return answered
        finally:
            self.budget.settle(most, charged)

    def _open(self, call: Call, body: bytes) -> urllib3.BaseHTTPResponse:
        url = call.upstream.endpoint.url_of(call.route)
        url += ("&" if "?" in url else "?") + call.query if call.query else ""
        headers = {n: value for n, value in call.headers.items() if not _NOT_PASSED_ON.fullmatch(n)}
        return self._pools(call.upstream.endpoint.url).urlopen(
            call.method,
            url,
            body=body or None,
            headers=headers,
            retries=False,
            redirect=False,  # a redirect could take the key elsewhere
            timeout=urllib3.Timeout(connect=network.CONNECT_SECONDS, read=_READ_SECONDS),
            preload_content=False,
        )

    def _fetch(self, call: Call, answering: Answering, started: float) -> Response:
        """Passes the provider's response on, and then raises CallFailed unless it was a 2xx."""
        kept = bytearray()

        def keeping(chunks: Iterable[bytes]) -> Iterator[bytes]:
            for chunk in chunks:
                kept.extend(chunk if len(kept) < _MOST_KEPT_BYTES else b"")
                yield chunk

        try:
            response = self._open(call, call.asking_for_usage() if call.lacks_usage else call.body)
            if call.lacks_usage and response.status in (400, 422):  # it may not know that option
                response.drain_conn()
                response = self._open(call, call.body)
            kind = response.headers.get("content-type", "")
            if response.length_remaining is None or "event-stream" in kind:
                answering.begin(response.status, response.headers.items())
                chunks = keeping(chunks_of(response))
                for chunk in _without_usage(chunks) if call.lacks_usage else chunks:
                    answering.part(chunk)
                answering.end()
            else:
                body = b"".join(keeping(chunks_of(response)))
                answering.whole(response.status, response.headers.items(), body)
            response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            failure = CallFailed(f"{call.upstream.endpoint.base_url} dropped the call", "dropped")
            if isinstance(error, NOT_CONNECTED) and not answering.has_begun:
                failure = network.not_connected(call.upstream.endpoint, error)
            answering.error(502, failure.message, is_final=False)
            raise failure from None
        if not 200 <= response.status < 300:
            said = call.upstream.endpoint.hide_query(kept.decode(errors="replace"))
            for secret in filter(None, call.credentials):
                said = said.replace(secret, "[secret]")
            said = server_message(said)
            message = f"{call.upstream.endpoint.base_url} answered HTTP {response.status} ({said})"
            raise CallFailed(message, "denied" if response.status in _NO_ACCESS else "case")
        return Response(kind, kept.decode(errors="replace"), round(time.monotonic() - started, 4))


def _is_only_usage(event: bytes) -> bool:
    found: list[Json] = objects_in([*server_sent(event.decode(errors="replace"))])
    return any(each.get("usage") and not each.get("choices") for each in found)


def _without_usage(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A stream without the last event that we asked for, which the application does not expect."""
    unfinished = b""
    for chunk in chunks:
        *events, unfinished = _EVENT_END.split(unfinished + chunk)
        yield b"".join(e for e in events if not (b"_tokens" in e and _is_only_usage(e)))
    yield unfinished

"""`--workers auto`, seen from the server: how many requests it has open at once."""

import threading
import time

import pytest
from loopback import Raw, error, marked, success

from evalsheet.core.records import Reply
from evalsheet.models.failures import CallFailed
from evalsheet.models.workers import Limit


def cases(suite, n, kind="exact_match"):
    suite.sheet(*(f"c{i},[[{i}]],{i},{kind}" for i in range(n)))


class Counting:
    """Answers after a while, and refuses a request if `most` are open already."""

    def __init__(self, seconds=0.3, most=1000, headers=None):
        self.seconds, self.most, self.headers = seconds, most, headers or {}
        self.lock, self.open, self.peak, self.refused = threading.Lock(), 0, 0, 0

    def __call__(self, seen):
        with self.lock:
            if self.open >= self.most:
                self.refused += 1
                return error(429, headers={"retry-after-ms": 50})
            self.open += 1
            self.peak = max(self.peak, self.open)
        time.sleep(self.seconds)
        with self.lock:
            self.open -= 1
        return Raw(success(seen.path, marked(seen)), headers=self.headers)


@pytest.mark.parametrize(
    ("model", "flags", "grows"),
    [
        ("openai:m", [], True),
        ("anthropic:m", [], True),
        ("openai:m", ["--workers", "8"], False),
        ("chat:m", [], False),
        ("chat:m", ["--workers", "auto"], True),
    ],
)
def test_it_is_the_default_for_hosted_providers(suite, server, model, flags, grows):
    cases(suite, 48)
    server.answer = answer = Counting()
    assert suite("run", *server.flags(model), *flags, "--json").json["passed"] == 48
    assert (answer.peak > 8) == grows


def test_it_shrinks_to_what_the_server_takes(suite, server):
    cases(suite, 60)
    suite.write("evalsheet.toml", 'workers = "auto"')
    server.answer = answer = Counting(0.05, most=3)
    assert suite("run", *server.flags(), "--json").json["passed"] == 60
    assert 0 < answer.refused <= 20


@pytest.mark.parametrize(
    ("model", "header", "left"),
    [
        ("openai:m", "x-ratelimit-remaining-requests", 0),
        ("anthropic:m", "anthropic-ratelimit-requests-remaining", 0),
        ("gemini:m", "x-ratelimit-remaining-tokens", 109),  # a reply takes 110
    ],
)
def test_it_does_not_grow_past_what_the_headers_say_is_left(suite, server, model, header, left):
    cases(suite, 32)
    server.answer = answer = Counting(0.2, headers={header: left})
    suite("run", *server.flags(model), env={"GEMINI_API_KEY": "made-up"})
    assert answer.peak <= 8


@pytest.mark.parametrize("model", ["openai:m", "anthropic:m"])
@pytest.mark.parametrize("refusal", [error(401), error(429, code="insufficient_quota"), error(404)])
def test_a_dead_key_costs_no_more_requests_than_it_starts_with(suite, server, model, refusal):
    cases(suite, 300, "llm_rubric")
    server.answer = lambda seen: refusal
    suite("run", *server.flags(model), code=3)
    assert len(server.seen) <= 8


def test_a_local_judge_keeps_its_own_limit_beside_a_hosted_model(suite, server):
    cases(suite, 40, "llm_rubric")
    model, judge = Counting(0.05), Counting(0.2)
    server.answer = lambda seen: (judge if "judge" in seen.model else model)(seen)
    suite("run", *server.flags("openai:m"), "--judge", "chat:judge", "--judge-base-url", server.url)
    assert judge.peak <= 8


def test_a_wrong_value_names_both_forms(suite):
    cases(suite, 1)
    assert "from 1 to 1024, or auto" in suite("run", "--workers", "many", code=2).err


def sizes(monkeypatch, limit, latency, rounds):
    """Drives a limit on a clock of our own. `latency` is given the number of calls at once."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for _ in range(rounds):
        seconds = latency(size := limit.size)
        now[0] += seconds
        for _ in range(size):
            limit.replied(Reply("", seconds=seconds))
        yield size


@pytest.mark.parametrize("service", [0.01, 0.5, 2, 3.5, 7])
def test_a_server_that_only_queues_is_not_driven_into_timeouts(monkeypatch, service):
    limit = Limit(8, 60, adapts=True)
    seen = list(sizes(monkeypatch, limit, lambda size: size * service, 200))
    assert max(seen) * service < 60 and sorted(seen)[len(seen) // 2] < 16


def test_it_grows_again_after_a_stray_refusal(monkeypatch):
    limit = Limit(8, 60, adapts=True)
    with limit.slots, limit.slots:
        limit.failed(CallFailed("", "rate_limit"))
    seen = list(sizes(monkeypatch, limit, lambda size: 1, 20))
    assert (seen[0], seen[-1]) == (1, 256)


def test_it_does_not_grow_while_this_process_is_what_is_slow(monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: time.monotonic())
    seen = list(sizes(monkeypatch, Limit(8, 60, adapts=True), lambda size: 0.01, 40))
    assert max(seen) == 24 and seen[-1] == 8  # the first round's CPU time is not known


def test_an_overloaded_server_takes_it_back_to_where_it_began(monkeypatch):
    limit = Limit(8, 60, adapts=True)
    assert list(sizes(monkeypatch, limit, lambda size: 1, 3))[-1] == 72
    limit.failed(CallFailed("", "busy"))
    assert limit.size == 8


def test_a_limit_on_latency_keeps_the_number_fixed(suite, server):
    cases(suite, 32)
    suite.write("evalsheet.toml", "max_p95 = 5")
    server.answer = answer = Counting(0.2)
    suite("run", *server.flags("openai:m"))
    assert answer.peak <= 8

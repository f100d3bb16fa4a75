"""Faults, dead keys, hangs, Ctrl-C and kill -9."""

import random
import signal
import socket
import threading
import time
from collections import Counter

import pytest
from loopback import error, marked, reset

MODELS = ["chat:m", "openai:m", "anthropic:m"]


def cases(suite, n):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(n)))


def dripping(server, start):
    def drip(handler):
        handler.wfile.write(start)
        while not server.closing.wait(0.05):
            handler.wfile.write(b"a")

    return drip


@pytest.mark.parametrize("model", MODELS)
def test_a_fifth_of_the_calls_failing_loses_no_case(suite, server, model):
    cases(suite, 100)
    tries = Counter()
    faults = [error(429, headers={"retry-after-ms": 5}), error(408), error(500), error(529), reset]

    def answer(seen):
        tries[seen.prompt] += 1
        rng = random.Random(f"{seen.prompt} {tries[seen.prompt]}")
        return rng.choice(faults) if rng.random() < 0.2 else marked(seen)

    server.answer = answer
    summary = suite("run", *server.flags(model), "--json").json
    assert summary["passed"] == 100 and summary["calls"] == len(server.seen) > 110


def test_retry_after_is_obeyed_by_every_worker(suite, server):
    cases(suite, 6)
    arrivals = []

    def answer(seen):
        arrivals.append(time.monotonic())
        if seen.prompt == "[[0]]" and [s.prompt for s in server.seen].count("[[0]]") <= 2:
            return error(429, headers={"retry-after": 1})
        time.sleep(0.5 * (len(arrivals) <= 2))
        return marked(seen)

    server.answer = answer
    done = suite("run", *server.flags(), "--workers", 2)
    assert "6/6" in done.out and done.err.count("Rate limit") == 1
    assert arrivals[2] - arrivals[0] >= 1 and arrivals[-1] - arrivals[0] >= 2


def test_rpm_spaces_the_requests(suite, server):
    cases(suite, 6)
    started = time.monotonic()
    suite("run", *server.flags(), "--rpm", 200)
    assert time.monotonic() - started >= 5 * 60 / 200


@pytest.mark.parametrize(
    ("model", "fault", "cause"),
    [
        *((model, error(401), "key was refused") for model in MODELS),
        ("chat:m", error(429, code="insufficient_quota"), "top up"),
        ("openai:m", error(429, type="insufficient_quota"), "top up"),
        ("anthropic:m", error(400, "Your credit balance is too low"), "top up"),
        ("chat:m", error(429, details={"error_code": "enforced_spend_limit_reached"}), "top up"),
        ("chat:m", error(429, headers={"retry-after": 86400}), "Retry-After 86400"),
        (
            "chat:m",
            error(503, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
            "Retry-After",
        ),
        ("chat:m", error(404), "Check --model"),
    ],
)
def test_a_hopeless_run_stops_within_one_wave(suite, server, model, fault, cause):
    cases(suite, 200)
    server.answer = lambda seen: fault
    done = suite("run", *server.flags(model), "--workers", 4, code=3)
    assert len(server.seen) <= 4 and done.text.count(cause) == 1
    assert set(suite.statuses().values()) == {"error"}


def test_a_lasting_outage_stops_the_run(suite, server):
    cases(suite, 500)
    server.answer = lambda seen: error(503, headers={"retry-after": 0})
    assert "calls in a row" in suite("run", *server.flags(), code=3).out
    assert len(server.seen) <= 8 * (16 + 8)


@pytest.mark.parametrize("model", ["chat:m", "openai:m"])
def test_an_unreachable_server_is_one_message(suite, model):
    cases(suite, 200)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        done = suite("run", "--model", model, "--base-url", url, code=3)
    assert done.text.count(f"Cannot reach {url} (Connection refused)") == 1


@pytest.mark.parametrize("model", MODELS)
def test_the_timeout_ends_silence_and_dripping(suite, server, model):
    cases(suite, 4)
    hangs = {
        "[[1]]": lambda handler: server.closing.wait(),
        "[[2]]": dripping(server, b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n"),
        "[[3]]": dripping(server, b"HTTP/1.1 200 OK\r\nx-slow: "),
    }
    server.answer = lambda seen: hangs.get(seen.prompt) or marked(seen)
    done = suite("run", *server.flags(model), "--timeout", 2, code=3)
    assert "Pass rate: 25% (1/4; 3 errors" in done.out and len(server.seen) == 4
    assert all("raise --timeout" in row["reason"] for row in list(suite.results().values())[1:])


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_and_pays_twice_only_for_calls_in_flight(suite, server, stop, code):
    cases(suite, 40)
    suite.accept(*server.flags())
    unbroken = [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")]
    (suite / ".evalsheet/cache.sqlite").unlink()
    server.seen.clear()
    stuck = threading.Semaphore(0)

    def answer(seen):
        if int(marked(seen)) < 20:
            return marked(seen)
        stuck.release()
        return dripping(server, b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n")

    server.answer = answer
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with suite.start("run", *server.flags(), "--workers", 4, preexec_fn=default_sigint) as process:
        assert all(stuck.acquire(timeout=60) for _ in range(4))
        process.send_signal(stop)
        assert process.wait(30) == code  # half of --timeout, so it did not wait for the calls
    assert suite.read("results/results.csv") == unbroken[0]
    assert "did not finish" in suite("regress", code=2).err
    server.answer = marked
    assert suite("run", *server.flags(), "--json").json["cached"] == 20
    assert len(server.seen) == 44
    assert [suite.read(f"results/{name}") for name in ("results.csv", "summary.json")] == unbroken
